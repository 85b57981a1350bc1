"""Lazy readers.

Each against `read_table` of the same file, with opening and the sample counted. What Polars needs to take a decoded
table in is added to `read_table` where Polars reads. Counting is on a source that is already open, against `count`.
"""

from collections.abc import Iterator

from benchmarks.harness import Bench, Figure, duration, ours

READERS = ("read_batches", "dataset", "scan_tfrecord")


def run(bench: Bench) -> Iterator[Figure]:
    for workload in ("rough_clicks", "rough_tokens", "images", "sequences"):
        if not bench.wants(workload):
            continue
        path = bench.workload(workload)
        jobs = {reader: ours("read:through", reader, path) for reader in ("read_table", *READERS)}
        jobs |= {"intake": ours("read:engine_alone", "Polars", path), "count": ours("read:count", path)}
        jobs |= {engine: ours("lazy:count_through", engine, path) for engine in ("Polars", "DuckDB")}
        times = {name: timing.seconds for name, timing in bench.race(jobs, rounds=2, shared=True).items()}
        for reader in READERS:
            base = times["read_table"] + times["intake"] * (reader == "scan_tfrecord")
            yield _share(f"{reader} against read_table, {workload}", times[reader], base, 1.2)
        for engine in ("Polars", "DuckDB"):
            yield _share(f"counting in {engine} against count, {workload}", times[engine], times["count"], 1.3)
    clicks = bench.workload("clicks")
    jobs = {reader: ours("lazy:filtered_group_by", reader, clicks) for reader in ("scan_tfrecord", "read_table")}
    yield from bench.share("a filtered group-by against read_table first", *jobs.values(), 1.2, shared=True)


def _share(name: str, seconds: float, base: float, ceiling: float) -> Figure:
    return Figure(name, seconds / base, "of the time", f"{duration(seconds)} against {duration(base)}", ceiling=ceiling)
