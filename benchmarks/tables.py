"""The tables that writers start from."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import tfr_arrow as tfr
from benchmarks.contenders import mindrecord_rows
from benchmarks.harness import Bench


def doubles() -> pa.Table:
    draw = np.random.default_rng(0)
    return pa.table({f"x{index}": draw.standard_normal(100_000) for index in range(20)})


def nested() -> pa.Table:
    """A struct that is sometimes null, and a list of structs."""
    draw, rows = np.random.default_rng(1), 200_000
    offsets = np.concatenate([[0], np.cumsum(draw.integers(8, size=rows))])
    ages, cities = draw.integers(90, size=rows, dtype=np.int32), pa.array(draw.choice(["Oslo", "Lima", "Pune"], rows))
    items = [draw.integers(10**6, size=offsets[-1]), draw.random(offsets[-1], np.float32)]
    return pa.table({
        "user": pa.StructArray.from_arrays([ages, cities], ["age", "city"], mask=pa.array(draw.random(rows) < 0.1)),
        "items": pa.ListArray.from_arrays(offsets, pa.StructArray.from_arrays(items, ["id", "score"])),
    })  # fmt: skip


MADE = {"doubles": doubles, "nested": nested, "mindrecord": lambda: mindrecord_rows.table_of("small", 100_000)}


def table_file(bench: Bench, name: str, rows: int | None = None) -> str:
    """A workload, or its first rows, as one batch in an Arrow IPC file."""
    path = bench.folder / f"{name}-{rows or 'all'}.arrow"
    if not path.exists():
        table = MADE.get(name, lambda: tfr.read_table(bench.workload(name)))()
        with pa.ipc.new_file(draft := path.with_suffix(".draft"), table.schema) as writer:
            writer.write_table(table[:rows].combine_chunks())
        draft.rename(path)
    return str(path)


def large_parquet(bench: Bench) -> str:
    """Over 2 GB: embeddings, which do not compress, in row groups of 15 MB, several of which Polars holds."""
    path = bench.folder / "embeddings_2gb.parquet"
    if not path.exists():
        table = tfr.read_table(bench.workload("embeddings"))
        with pq.ParquetWriter(
            draft := path.with_suffix(".draft"), table.schema, use_dictionary=False, compression="none"
        ) as writer:
            for _ in range(9):
                writer.write_table(table, row_group_size=5000)
        draft.rename(path)
    return str(path)
