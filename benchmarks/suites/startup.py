"""Start-up.

Whole processes, the best of several runs. The first convert is the README's command with an empty kernel cache.
"""

import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator

from benchmarks.harness import ENVIRONMENT, ROOT, Bench, Figure, duration


def seconds(*arguments: str, **environment: str) -> float:
    start = time.perf_counter()
    subprocess.run([sys.executable, *arguments], env=ENVIRONMENT | environment, check=True, capture_output=True)
    return time.perf_counter() - start


def run(bench: Bench) -> Iterator[Figure]:
    head = "-m", "tfr_arrow", "head", bench.workload("one_kilobyte")
    runs = [(seconds(*head), seconds("-c", "import pyarrow")) for _ in range(7)]
    warm, base = map(min, zip(*runs, strict=True))
    detail = f"{duration(warm)} against {duration(base)}"
    yield Figure("tfr-arrow head, over importing pyarrow", warm - base, "s", detail, ceiling=0.7)
    cold = []
    for _ in range(2):
        with tempfile.TemporaryDirectory() as empty:
            convert = "-m", "tfr_arrow", "convert", str(ROOT / "examples" / "sample.tfrecord"), f"{empty}/out.parquet"
            cold.append(seconds(*convert, NUMBA_CACHE_DIR=empty))
    yield Figure("the first convert", min(cold), "s", ceiling=5)
