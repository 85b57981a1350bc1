"""Writing a table that is in memory to a new file.

The peer is tfx-bsl's encoder feeding TensorFlow's writer, whose gzip is zlib at level 6. Its columns are made lists
before the clock starts, and it rounds float64, which we keep exactly. Ours takes the table as it is, and writes the
annex. The gzip figures use the first third of each workload's rows, for both sides. The peer's time for `one_kilobyte`,
a table of 15 rows, is a bare write in place; ours includes the schema, a hidden name and a rename.

Memory is that of a whole process. The LazyFrame scans the Parquet file, whose row groups are 15 MB. Polars
reads several row groups ahead, so with groups of 250 MB the same write takes over 2 GB; `convert` does not.
"""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import tfr_arrow as tfr
from benchmarks.harness import Bench, Figure, duration, ours, peer

FLOORS = {
    "clicks": 20,
    "tiny": 20,
    "tokens": 6,
    "embeddings": 6,
    "images": 2.5,
    "doubles": 2,
    "nested": 2,
    "one_kilobyte": 2,
}
# A workload, a level, the floor for speed and the ceiling for size.
GZIP = [("clicks", None, 10, 1.3), ("tokens", None, 8, 1.3), ("clicks", 6, 2, 1.02)]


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


def table_file(bench: Bench, name: str, share: int = 1) -> str:
    """A workload, or its first rows, as one batch in an Arrow IPC file."""
    path = bench.folder / f"{name}-{share}.arrow"
    if not path.exists():
        table = {"doubles": doubles, "nested": nested}.get(name, lambda: tfr.read_table(bench.workload(name)))()
        with pa.ipc.new_file(draft := path.with_suffix(".draft"), table.schema) as writer:
            writer.write_table(table[: len(table) // share].combine_chunks())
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


def run(bench: Bench) -> Iterator[Figure]:
    def jobs(path: str, **options: object) -> dict:
        arguments = path, bench.scratch, options
        return {
            "ours": ours("write:write_tfrecord", *arguments),
            "tfx-bsl and TensorFlow": peer("tensorflow_write:tfx_write", *arguments),
        }

    def figures(name: str, timings: dict, floor: float, ceiling: float | None = None) -> Iterator[Figure]:
        own, other = timings.values()
        detail = ", ".join(f"{label} {duration(timing.seconds)}" for label, timing in timings.items())
        yield Figure(name, other.seconds / own.seconds, "x", detail, floor=floor)
        if ceiling:
            detail = f"{own.bytes_written / 1e6:.1f} MB against {other.bytes_written / 1e6:.1f} MB"
            yield Figure(
                f"{name}, size", own.bytes_written / other.bytes_written, "of the size", detail, ceiling=ceiling
            )

    for workload, floor in FLOORS.items():
        if bench.wants(name := f"write_tfrecord, {workload}"):
            yield from figures(name, bench.race(jobs(table_file(bench, workload)), rounds=2, patience=2), floor)
    if bench.wants(name := "write_tfrecord against one thread just writing the bytes, images"):
        bare = ours("write:just_the_bytes", bench.workload("images"), bench.scratch)
        yield from bench.share(name, jobs(table_file(bench, "images"))["ours"], bare)
    for workload, level, floor, ceiling in GZIP:
        if bench.wants(name := f"write_tfrecord with gzip{f' level {level}' * bool(level)}, {workload}"):
            racing = jobs(table_file(bench, workload, 3), compression="gzip", compression_level=level)
            yield from figures(name, bench.race(racing, rounds=2, patience=2), floor, ceiling)

    calls = {
        "a 2 GB Parquet file": "tfr.convert(source",
        "a 2 GB LazyFrame": "import polars; tfr.write_tfrecord(polars.scan_parquet(source)",
    }
    for what, call in calls.items():
        for seed in (None, 1):
            if bench.wants(name := f"peak memory writing {what}{', shuffled' * bool(seed)}"):
                dest = bench.scratch / "out.tfrecord"
                dest.unlink(missing_ok=True)
                setup = f"import tfr_arrow as tfr; source, dest = {large_parquet(bench)!r}, {str(dest)!r}"
                yield from bench.peak_memory(name, f"{setup}; {call}, dest, shuffle={seed})", 600)
