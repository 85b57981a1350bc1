"""Writing a table that is in memory to a new file.

The peer is tfx-bsl's encoder feeding TensorFlow's writer, whose gzip is zlib at level 6. Its columns are made lists
before the clock starts, and it rounds float64, which we keep exactly. Ours takes the table as it is, and writes the
annex. The gzip figures use the first third of each workload's rows, for both sides.

Memory is that of a whole process. The LazyFrame scans the Parquet file, whose row groups are 15 MB. Polars
reads several row groups ahead, so with groups of 250 MB the same write takes over 2 GB; `convert` does not.
"""

from collections.abc import Iterator

from benchmarks.harness import Bench, Figure, duration, ours, peer
from benchmarks.tables import large_parquet, table_file

FLOORS = {
    "clicks": 20,
    "tiny": 20,
    "tokens": 6,
    "embeddings": 6,
    "images": 2.5,
}
# A workload, its rows, a level, the floor for speed and the ceiling for size.
GZIP = [("clicks", 83_000, None, 10, 1.3), ("tokens", 20_000, None, 8, 1.3), ("clicks", 83_000, 6, 2, 1.02)]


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
    for workload, rows, level, floor, ceiling in GZIP:
        if bench.wants(name := f"write_tfrecord with gzip{f' level {level}' * bool(level)}, {workload}"):
            racing = jobs(table_file(bench, workload, rows), compression="gzip", compression_level=level)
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
