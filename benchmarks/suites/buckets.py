"""Buckets, web servers and the Hub.

The server is a small one on loopback that waits 30 ms before each answer. Our time includes making the client, listing
and decoding. It is set against the longer of two others: a read of the same files from local disk, and the time that
the same client, already connected and told the names and sizes, needs to fetch the bytes alone, at the best of three
levels of concurrency. The shards have 100 records each.
"""

import shutil
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import Bench, Figure, duration, ours
from benchmarks.slow_bucket import serving

DELAY = 0.03
STORES = "S3", "Google", "Azure", "HTTP", "Hub"
CONCURRENCY = 16, 48, 128


def run(bench: Bench) -> Iterator[Figure]:
    large, shards = Path(bench.workload("clicks")), _shards(bench)
    cases = {
        "one large file": (large, "large", {"large": large.read_bytes()}),
        "1,024 shards": (shards, "shards/", {f"shards/{path.name}": path.read_bytes() for path in shards.iterdir()}),
    }
    for case, (local, source, objects) in cases.items():
        sizes = {key: len(objects[key]) for key in sorted(objects)}
        with serving(objects, DELAY) as port:
            for store in STORES:
                if bench.wants(name := f"{store}, {case}"):
                    jobs = {count: ours("buckets:fetch", store, port, sizes, count) for count in CONCURRENCY}
                    jobs |= {"ours": ours("buckets:read", store, port, source, list(sizes))}
                    jobs |= {"local": ours("read:read_table", str(local))}
                    times = {label: timing.seconds for label, timing in bench.race(jobs, 2, shared=True).items()}
                    alone = min(times[count] for count in CONCURRENCY)
                    detail = (
                        f"{duration(times['ours'])}; bytes alone {duration(alone)}, local {duration(times['local'])}"
                    )
                    yield Figure(name, times["ours"] / max(alone, times["local"]), "of the time", detail, ceiling=1.3)


def _shards(bench: Bench) -> Path:
    folder = bench.folder / "shards_1024"
    if not folder.exists():
        contents = [path.read_bytes() for path in sorted(Path(bench.workload("small_files")).iterdir())]
        draft = bench.folder / ".shards_1024.draft"
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir()
        for number in range(1024):
            start = number * 10 % len(contents)
            (draft / f"train-{number:05d}-of-01024").write_bytes(b"".join(contents[start : start + 10]))
        draft.rename(folder)
    return folder
