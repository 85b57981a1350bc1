"""Many files and `inspect`.

The 100,000 files are hard links to 100 small ones.
"""

import os
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import Bench, Figure, Job, ours


def run(bench: Bench) -> Iterator[Figure]:
    small_files = bench.workload("small_files")
    paths = sorted(Path(small_files).iterdir())
    yield from _seconds(bench, "head of 5,000 files", ours("storage:head", small_files), 0.5)
    jobs = {"ours": ours("read:read_table", small_files), "bytes": ours("storage:just_the_files", small_files)}
    yield from bench.share("read_table of 5,000 files against only opening and reading them", *jobs.values())
    many = _many_files(bench.folder / "many_files", paths[:100])
    yield from _seconds(bench, "planning 100,000 files", ours("storage:plan", many), 10)
    code = f"import tfr_arrow; tfr_arrow.read_batches({many!r})"
    yield from bench.peak_memory("peak memory of planning 100,000 files", code, 300)

    for name in ("clicks", "images", "tokens"):
        path = bench.workload(name)
        jobs = {"inspect": ours("storage:inspect", path), "read": ours("read:read_table", path)}
        yield from bench.share(f"inspect against read_table, {name}", *jobs.values())
    code = f"import tfr_arrow; tfr_arrow.inspect({bench.workload('images')!r})"
    yield from bench.peak_memory("peak memory of inspect, images", code, 500)


def _seconds(bench: Bench, name: str, job: Job, ceiling: float | None = None) -> Iterator[Figure]:
    if bench.wants(name):
        yield Figure(name, bench.race({"ours": job}, rounds=2)["ours"].seconds, "s", ceiling=ceiling)


def _many_files(folder: Path, originals: list[Path]) -> str:
    if not folder.exists():
        draft = folder.with_name(f".{folder.name}.draft-{os.getpid()}")
        draft.mkdir()
        for number in range(100_000):
            os.link(originals[number % len(originals)], draft / f"train-{number:06d}-of-100000")
        draft.rename(folder)
    return str(folder)
