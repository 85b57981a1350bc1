"""Converting and editing.

To make Parquet, tfx-bsl decodes batches and feeds pyarrow's writer; the size of each output is in brackets. "A loop" is
the usual Python loop over protobuf's Examples, with TensorFlow's reader and writer. The pictures are 5 to 45 KB each.
"""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

import tfr_arrow as tfr
from benchmarks.harness import Bench, Contest, Figure, ours, peer, size_written
from benchmarks.tables import converted

LOOP, LOOP_SHARE = "A loop", 0.04


def run(bench: Bench) -> Iterator[Figure]:
    return bench.measure(contests(bench))


def contests(bench: Bench) -> Iterator[Contest]:
    out = bench.scratch / "out"
    for name in ("clicks", "tokens", "embeddings", "images"):
        path = bench.workload(name)
        peers = {"tfx-bsl and pyarrow": peer("tensorflow_read:tfx_to_parquet", path, out)}
        job = ours("library:call", "convert", [path, f"{out}.parquet"])
        yield Contest(f"{name} to Parquet", job, peers, size_written)

    job = ours("library:call", "convert", [converted(bench, "clicks", "csv"), f"{out}.tfrecord"])
    loop = peer("tensorflow_loops:from_csv", converted(bench, "clicks", "csv", LOOP_SHARE), out, share=LOOP_SHARE)
    yield Contest("clicks from CSV", job, {LOOP: loop})

    for name, label, share in (("clicks", "label", 0.25), ("images", "image/class/label", 1)):
        path = bench.workload(name)
        loop = peer("tensorflow_loops:relabel", bench.part(name, share) if share < 1 else path, out, label, share=share)
        yield Contest(f"`rewrite` one feature of {name}", ours("library:relabel", path, out, label), {LOOP: loop})

    folder = bench.made("pictures", _pictures)
    job = ours("library:call", "pack", [folder, f"{out}.tfrecord"])
    yield Contest("`pack` 20,000 pictures", job, {LOOP: peer("tensorflow_loops:pack", folder, out)})
    packed = bench.made("pictures.tfrecord", partial(tfr.pack, folder))
    job = ours("library:call", "extract", [packed, out], {"name_by": "path"})
    yield Contest("`extract` 20,000 pictures", job, {LOOP: peer("tensorflow_loops:extract", packed, out)})


def _pictures(folder: Path) -> None:
    """Noise behind a JPEG's first bytes, since no contender decodes them."""
    draw = np.random.default_rng(0)
    for number in range(20_000):
        path = folder / f"class{number % 100}" / f"{number}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(b"\xff\xd8\xff\xe0" + draw.bytes(int(draw.integers(5_000, 45_000))))
