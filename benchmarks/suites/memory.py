"""Memory.

The peak resident memory of a whole process, with Python and the imports, from one run.
"""

import shutil
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

import tfr_arrow as tfr
from benchmarks.harness import ENVIRONMENT, Bench, Figure

PRINT_PEAK = "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"


def run(bench: Bench) -> Iterator[Figure]:
    clicks, large = bench.workload("clicks"), bench.workload("clicks_2gb")
    parquet = bench.made("large_groups.parquet", partial(_large_groups, bench))
    to_parquet = "tfr.convert(source, out + '.parquet')"
    for name, source, code in [
        ("`convert` 180 MB of clicks to Parquet", clicks, to_parquet),
        ("`convert` 2 GB of clicks to Parquet", large, to_parquet),
        ("`read_batches` of 2 GB of clicks", large, "for _ in tfr.read_batches(source): pass"),
        (
            "`convert` 1 GB of Parquet, in row groups of 250 MB, to shuffled TFRecord",
            parquet,
            "tfr.convert(source, out + '.tfrecord', shuffle=1)",
        ),
        (
            "`write_tfrecord` of a Polars LazyFrame that scans the same file",
            parquet,
            "import polars; tfr.write_tfrecord(polars.scan_parquet(source), out)",
        ),
    ]:
        if bench.wants(name):
            _peak_bytes(bench, source, code)  # The first run may have to compile kernels.
            yield Figure(name, f"{_peak_bytes(bench, source, code) / 1e6:,.0f} MB")


def _peak_bytes(bench: Bench, source: str, code: str) -> int:
    shutil.rmtree(bench.scratch)
    bench.scratch.mkdir()
    program = f"import sys, tfr_arrow as tfr\nsource, out = sys.argv[1:]\n{code}\n{PRINT_PEAK}"
    command = [sys.executable, "-c", program, source, str(bench.scratch / "out")]
    return 1024 * int(subprocess.check_output(command, env=ENVIRONMENT))


def _large_groups(bench: Bench, path: Path) -> None:
    table = pa.concat_tables([tfr.read_table(bench.workload("embeddings"))] * 4)
    pq.write_table(table, path, row_group_size=len(table) // 4, use_dictionary=False, compression="none")
