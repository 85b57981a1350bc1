"""Ray Data, and conversions that resume.

One local Ray node has all the cores, and its workers are warm. Ray's own reader and writer are so slow that they get a
slice of clicks, in a file or block for each core, and rates are compared. Reads are materialized, and writes start from
materialized blocks. The killed conversion is a whole command, start-up included, killed at 70% of a clean run's time.
Planning is `read_tfrecord` and a filter on 100,000 one-kilobyte files in a fresh driver, up to the finished tasks; its
memory is the growth of that process's peak.
"""

import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

import tfr_arrow as tfr
from benchmarks.harness import ENVIRONMENT, Bench, Figure, duration
from benchmarks.local_ray import local_ray
from tfr_arrow._threads.cores import usable_cores

SLICE_ROWS_A_CORE = 2000
READ, WRITE = "Ray Data, read clicks", "Ray Data, write clicks"
CONVERT = "Ray against threads, convert 2 GB of clicks to Parquet"
PLAN = "Ray Data, plan 100,000 files"
RESUME = "resume after a kill at 70%, against a clean run"

PLANNING = """
import json, os, pickle, sys, time, ray.data, tfr_arrow.ray
def peak(): return int(open('/proc/self/status').read().split('VmHWM:')[1].split()[0]) * 1024 / 1e6
def tasks(source):
    dataset = tfr_arrow.ray.read_tfrecord(source).filter(expr=ray.data.expressions.col("label") == 1)
    dataset.schema()
    return dataset._logical_plan.dag.input_dependencies[0].datasource.get_read_tasks(1)
ray.init(os.environ["RAY_ADDRESS"])
before, start = peak(), time.perf_counter()
many = tasks(sys.argv[1])
seconds, after = time.perf_counter() - start, peak()
sizes = [max(len(pickle.dumps(task)) for task in some) for some in (many, tasks(sys.argv[1] + "/00"))]
print(json.dumps([seconds, before, after, *sizes]))
"""


def run(bench: Bench) -> Iterator[Figure]:
    if bench.wants(RESUME):
        yield _resuming(bench)
    parts = {READ: _reading, WRITE: _writing, CONVERT: _converting, PLAN: _planning}
    if wanted := [part for name, part in parts.items() if bench.wants(name)]:
        with local_ray(usable_cores(), store_bytes=1 << 30):
            for part in wanted:
                yield from part(bench)


def _empty_scratch(bench: Bench) -> None:
    shutil.rmtree(bench.scratch, ignore_errors=True)
    bench.scratch.mkdir()


def _best(bench: Bench, job: Callable[[], object], runs: int) -> float:
    """The first run warms the workers."""
    times = []
    for _ in range(runs):
        _empty_scratch(bench)
        start = time.perf_counter()
        job()
        times.append(time.perf_counter() - start)
    return min(times)


def _against_ray(name: str, clicks: str, our_seconds: float, ray_seconds: float) -> Figure:
    our_rate, ray_rate = tfr.count(clicks) / our_seconds, SLICE_ROWS_A_CORE * usable_cores() / ray_seconds
    return Figure(name, our_rate / ray_rate, "x", f"ours {our_rate:,.0f} rows/s, Ray's {ray_rate:,.0f}", floor=30)


def _slice_of(bench: Bench) -> list[str]:
    rows = tfr.read_table(bench.workload("clicks"), payload="raw", n_rows=SLICE_ROWS_A_CORE * usable_cores())
    dest = f"{bench.folder}/clicks_slice/"
    return tfr.write_tfrecord(rows.select(["record"]), dest, payload="raw", shards=usable_cores(), overwrite=True).files


def _reading(bench: Bench) -> Iterator[Figure]:
    import ray.data

    clicks, files = bench.workload("clicks"), _slice_of(bench)
    ours = _best(bench, lambda: tfr.ray.read_tfrecord(clicks).materialize(), 5)
    theirs = _best(bench, lambda: ray.data.read_tfrecords(files, override_num_blocks=len(files)).materialize(), 2)
    yield _against_ray(READ, clicks, ours, theirs)


def _writing(bench: Bench) -> Iterator[Figure]:
    import ray.data

    clicks, dest = bench.workload("clicks"), f"{bench.scratch}/out/"
    whole = tfr.ray.read_tfrecord(clicks).materialize()
    rows = tfr.read_table(clicks, n_rows=SLICE_ROWS_A_CORE * usable_cores())
    some = ray.data.from_arrow(
        [rows.slice(start, SLICE_ROWS_A_CORE) for start in range(0, len(rows), SLICE_ROWS_A_CORE)]
    )
    ours = _best(bench, lambda: tfr.ray.write_tfrecord(whole, dest), 5)
    yield _against_ray(WRITE, clicks, ours, _best(bench, lambda: some.write_tfrecords(dest), 2))


def _converting(bench: Bench) -> Iterator[Figure]:
    path, dest = bench.workload("clicks_2gb"), f"{bench.scratch}/out/"
    on_ray = _best(bench, lambda: tfr.convert(path, dest, engine="ray"), 3)
    on_threads = _best(bench, lambda: tfr.convert(path, dest), 3)
    yield Figure(
        CONVERT, on_ray / on_threads, "of the time", f"{duration(on_ray)} against {duration(on_threads)}", ceiling=2
    )
    rate = os.path.getsize(path) / 1e6 / on_ray / usable_cores()
    yield Figure("Ray, convert clicks to Parquet, rate a core", rate, "MB/s", "of input, both passes")


def _many_files(bench: Bench) -> Path:
    folder, content = bench.folder / "100000_files", Path(bench.workload("one_kilobyte")).read_bytes()
    if not (folder / "99" / "999").exists():
        for group in range(100):
            (folder / f"{group:02}").mkdir(parents=True, exist_ok=True)
            for number in range(1000):
                (folder / f"{group:02}" / f"{number:03}").write_bytes(content)
    return folder


def _planning(bench: Bench) -> Iterator[Figure]:
    command = [sys.executable, "-c", PLANNING, str(_many_files(bench))]
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout
    seconds, before, after, many, few = json.loads(output.splitlines()[-1])
    yield Figure(f"{PLAN}, time", seconds, "s", ceiling=10)
    yield Figure(
        f"{PLAN}, memory", after - before, "MB", f"beside {before:.0f} MB for Ray and the imports", ceiling=300
    )
    yield Figure(f"{PLAN}, a task's pickle against that for 1,000", many / few, "x", f"{many:,} bytes", ceiling=1.05)


def _resuming(bench: Bench) -> Figure:
    command = [sys.executable, "-m", "tfr_arrow", "convert", bench.workload("clicks_2gb"), f"{bench.scratch}/out/"]

    def convert(*flags: str, timeout: float | None = None) -> None:
        subprocess.run([*command, *flags], env=ENVIRONMENT, check=True, stdout=subprocess.DEVNULL, timeout=timeout)

    plain, clean = _best(bench, convert, 2), _best(bench, lambda: convert("--resume"), 2)
    reruns = []
    for _ in range(2):
        _empty_scratch(bench)
        with suppress(subprocess.TimeoutExpired):
            convert("--resume", timeout=0.7 * clean)
            raise RuntimeError("the conversion ended before it could be killed")
        start = time.perf_counter()
        convert("--resume")
        reruns.append(time.perf_counter() - start)
    rerun = min(reruns)
    detail = f"{' and '.join(map(duration, reruns))} against {duration(clean)}; without resume, {duration(plain)}"
    return Figure(RESUME, rerun / clean, "of the time", detail, ceiling=0.8)
