"""Write sample.tfrecord: 1,000 made-up shop visits, as plain Examples."""

import random
from pathlib import Path

import pyarrow as pa

import tfr_arrow as tfr

draw = random.Random(0)
rows = range(1000)
table = pa.table(
    {
        "id": list(rows),
        "label": [int(draw.random() < 0.3) for _ in rows],
        "site": [draw.choice(["news", "shop", "video"]) for _ in rows],
        "price": [draw.randrange(100, 10_000) / 100 if draw.random() < 0.9 else None for _ in rows],
        "tags": [draw.sample(["new", "sale", "gift", "eco"], draw.randrange(4)) for _ in rows],
        "embedding": [[draw.gauss(0, 1) for _ in range(8)] for _ in rows],
    }
)
tfr.write_tfrecord(table, Path(__file__).with_name("sample.tfrecord"), plain=True, overwrite=True)
