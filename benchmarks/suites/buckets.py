"""Buckets.

`read_table` of clicks from a stand-in server on loopback, which waits 30 ms before each answer and shares our cores. No
real store was measured. We connect, list and decode. The peer only downloads: it is the client that we use, already
connected and told the names and sizes, at the better of two levels of concurrency. A shard has 100 records.
"""

from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import Bench, Contest, Figure, local_peer, ours
from benchmarks.slow_bucket import serving

DELAY, SHARDS = 0.03, 1000


def run(bench: Bench) -> Iterator[Figure]:
    return bench.measure(contests(bench))


def contests(bench: Bench) -> Iterator[Contest]:
    large = {"large": Path(bench.workload("clicks")).read_bytes()}
    files = sorted(Path(bench.part("clicks", 0.4, SHARDS)).iterdir())
    shards = {f"shards/{path.name}": path.read_bytes() for path in files}
    for case, source, objects, levels, stores in [
        ("one file", "large", large, (16, 48), ("S3", "Google", "Azure")),
        (f"{SHARDS:,} shards", "shards/", shards, (48, 128), ("S3", "Google")),
    ]:
        sizes = {key: len(content) for key, content in objects.items()}
        with serving(objects, DELAY) as port:
            for store in stores:
                peers = {f"Download, {n} at once": local_peer("buckets:fetch", store, port, sizes, n) for n in levels}
                yield Contest(f"{store}, {case}", ours("buckets:read", store, port, source), peers)
