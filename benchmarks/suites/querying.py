"""Querying in place.

The group-by sums `label` for each `C0`, two of the 40 click columns. TensorFlow only parses those two, given their
types, and groups nothing. Each engine is also timed on `read_table` of the two columns, the read included. A dataset is
opened once and then queried, except in the figures that say "with opening", which include listing and sampling.
Counting checks every CRC, and is compared with one thread that reads the bytes into a reused buffer.
"""

from collections.abc import Iterator

from benchmarks.harness import Bench, Figure, duration, ours, peer

ENGINES = ("pyarrow", "Polars", "scan_tfrecord", "DuckDB", "DataFusion")


def run(bench: Bench) -> Iterator[Figure]:
    clicks = bench.workload("clicks")
    yield from _group_bys(bench, clicks)
    whole = ours("query:to_table", clicks)
    yield from bench.share(
        "DuckDB group-by of one column against to_table", ours("query:duckdb_labels", clicks), whole, 2 / 3
    )
    yield from bench.share("a filter that keeps 1% against to_table", ours("query:one_percent", clicks), whole, 0.7)
    for name in ("clicks", "images"):
        path = bench.workload(name)
        jobs = ours("read:count", path), ours("read:just_the_bytes", path)
        yield from bench.share(f"count against reading the bytes, {name}", *jobs, 3)
    for name in ("clicks_2gb", "small_files"):
        if bench.wants(label := f"dataset head with opening, {name}"):
            [timing] = bench.race({"head": ours("query:head", bench.workload(name))}, rounds=2).values()
            yield Figure(label, timing.seconds, "s", ceiling=0.5)


def _group_bys(bench: Bench, clicks: str) -> Iterator[Figure]:
    engines = [engine for engine in ENGINES if bench.wants(f"group-by through {engine}")]
    if not engines:
        return
    [(theirs, _)] = bench.race({"TensorFlow": peer("tensorflow_read:parse", clicks, ["C0", "label"])}).values()
    for engine in engines:
        jobs = {
            job: ours(f"query:{job}", clicks, engine) for job in ("group_by", "open_and_group_by", "read_then_group_by")
        }
        query, opened, read = (timing.seconds for timing in bench.race(jobs, rounds=2).values())
        name = f"group-by through {engine}"
        detail = f"{duration(query)}, with opening {duration(opened)}, TensorFlow {duration(theirs)}"
        yield Figure(name, theirs / query, "x", detail, floor=12)
        detail = f"{duration(query)} against {duration(read)}"
        yield Figure(f"{name} against read_table first", query / read, "of the time", detail, ceiling=1.3)
