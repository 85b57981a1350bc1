"""MindRecord's two workloads, and our writer on them."""

import numpy as np
import pyarrow as pa

INDEXED = {
    "small": [*(f"count{n}" for n in range(4)), *(f"score{n}" for n in range(4)), "word0", "word1"],
    "large": ["label"],
}


def table_of(kind, rows):
    random = np.random.default_rng(0)
    if kind == "large":
        return pa.table(
            {"label": random.integers(0, 1000, rows, np.int32), "image": [random.bytes(100_000) for _ in range(rows)]}
        )
    columns = {f"count{n}": random.integers(0, 10 ** (2 * n + 2), rows) for n in range(4)}
    columns |= {f"score{n}": random.random(rows, np.float32) for n in range(4)}
    columns |= {f"word{n}": random.integers(10**9, 10**10, rows).astype(str) for n in range(2)}
    tokens = pa.FixedSizeListArray.from_arrays(random.integers(0, 30_000, rows * 128, np.int32), 128)
    return pa.table({**columns, "tokens": tokens})


def write(kind, rows, path):
    import tfr_arrow as tfr

    table = table_of(kind, rows)
    return lambda: tfr.write_mindrecord(table, path, index_fields=INDEXED[kind])
