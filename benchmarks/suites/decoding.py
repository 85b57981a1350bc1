"""Decoding, round by round.

We and the peers take turns for five rounds, and a figure is the median of the rounds' ratios to the fastest peer. The
peers are those of the section on reading. A group-by sums `label` for each value of a text column. It opens the source
each time, with no catalog, while TensorFlow only parses the two columns, given their types.
"""

from collections.abc import Iterator

from benchmarks.harness import Bench, Contest, Figure, ours, peer
from benchmarks.suites.reading import readers

READ_FLOORS = {
    "rough_clicks": 12,
    "clicks": 15,
    "rough_tokens": 10,
    "embeddings": 6,
    "sequences": 5,
    "unpacked": 5,
    "wide_integers": 5,
    "images": 2,
}
# A workload, the column to group by, and the engine.
GROUP_BYS = [
    ("rough_clicks", "country", "scan_tfrecord"),
    ("rough_clicks", "country", "DuckDB"),
    ("clicks", "C0", "DuckDB"),
]


def run(bench: Bench) -> Iterator[Figure]:
    return bench.median_speedups(_contests(bench))


def _contests(bench: Bench) -> Iterator[Contest]:
    for workload, floor in READ_FLOORS.items():
        if bench.wants(name := f"read_table of {workload}"):
            path = bench.workload(workload)
            yield Contest(name, ours("read:read_table", path), readers(path), floor)
    for workload, key, engine in GROUP_BYS:
        if bench.wants(name := f"group-by of {workload} through {engine}, with opening"):
            path = bench.workload(workload)
            peers = {"TensorFlow": peer("tensorflow_read:parse", path, [key, "label"])}
            yield Contest(name, ours("query:open_and_group_by", path, engine, key), peers, 10)
    for workload in ("rough_tokens", "tokens"):
        if bench.wants(name := f"convert of {workload} to Parquet"):
            path = bench.workload(workload)
            peers = {"tfx-bsl and pyarrow": peer("tensorflow_read:tfx_to_parquet", path, bench.scratch)}
            yield Contest(name, ours("read:to_parquet", path, bench.scratch), peers, 5)
