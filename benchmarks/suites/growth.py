"""Growth.

The CPU time of a whole process on 19,000 columns over that on 1,900, both of 1,000 rows. Ten is linear.

The LazyFrame scans 1 GB of Parquet in row groups of 250 MB. Polars holds several of those at once, so we give the peak
of a process in which Polars only hands over its batches, and what writing them adds to it.
"""

import os
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import tfr_arrow as tfr
from benchmarks.harness import ENVIRONMENT, Bench, Figure, duration
from benchmarks.workloads import ensure

JOBS = {
    "Parquet to TFRecord": "tfr.convert(source, dest, overwrite=True)",
    "TFRecord to Parquet": "tfr.convert(dest, dest + '.parquet', overwrite=True)",
    "training_batches": "sum(1 for _ in tfr.training_batches(dest, 64))",
}


def _wide(columns: int, path: Path) -> None:
    draw = np.random.default_rng(0)
    arrays = (draw.random(1000, np.float32) if n % 2 else draw.integers(1000, size=1000) for n in range(columns))
    pq.write_table(pa.table({f"c{n}": array for n, array in enumerate(arrays)}), path)


def _large_groups(bench: Bench, path: Path) -> None:
    table = pa.concat_tables([tfr.read_table(bench.workload("embeddings"))] * 4)
    pq.write_table(table, path, row_group_size=len(table) // 4, use_dictionary=False, compression="none")


def _made(bench: Bench, name: str, write: partial[None]) -> str:
    return str(ensure(bench.folder, name, {name: write}))


def _cpu_seconds(code: str) -> float:
    before = os.times()
    subprocess.run([sys.executable, "-c", code], env=ENVIRONMENT, check=True)
    after = os.times()
    return after.children_user + after.children_system - before.children_user - before.children_system


def run(bench: Bench) -> Iterator[Figure]:
    bench.scratch.mkdir(exist_ok=True)
    dest = str(bench.scratch / "out.tfrecord")
    if bench.wants("ten times the columns"):
        seconds = {}
        for columns in (1900, 1900, 19_000):  # The first may have to compile.
            source = _made(bench, f"{columns}_columns.parquet", partial(_wide, columns))
            for job, code in JOBS.items():
                seconds[job, columns] = _cpu_seconds(f"import tfr_arrow as tfr; source, dest = {source, dest}; {code}")
        for job in JOBS:
            few, many = seconds[job, 1900], seconds[job, 19_000]
            detail = f"{duration(many)} against {duration(few)}"
            yield Figure(f"ten times the columns, {job}", many / few, "of the time", detail, ceiling=10)
    if bench.wants(name := "peak memory of a LazyFrame over large row groups"):
        source = _made(bench, "large_groups.parquet", partial(_large_groups, bench))
        scan = f"import polars; frame = polars.scan_parquet({source!r})"
        [alone] = bench.peak_memory(f"{name}, Polars alone", f"{scan}\nfor _ in frame.collect_batches(lazy=True): pass")
        [both] = bench.peak_memory(
            name, f"{scan}; import tfr_arrow; tfr_arrow.write_tfrecord(frame, {dest!r}, overwrite=True)"
        )
        yield alone
        yield Figure(f"{name}, added by writing", both.value - alone.value, "MB", ceiling=600)
