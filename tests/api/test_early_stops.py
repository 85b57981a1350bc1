"""A query that stops early leaves no thread behind, and the process then exits cleanly."""

import gc
import threading

import pytest

import tfr_arrow as tfr
from tests.support import example, frame, run_python

STOPS = {
    "pyarrow": "reader = data.scanner().to_reader(); reader.read_next_batch(); data.head(1)",
    "pyarrow.dataset": "ds.Scanner.from_dataset(data).head(1)\n"
    "held = ds.Scanner.from_dataset(data).to_batches(); next(held)",
    "pyarrow.acero": "ds.Scanner.from_batches(data).head(1)",
    "polars": "for scan in polars.scan_pyarrow_dataset(data), tfr.scan_tfrecord(path):\n"
    "    scan.filter(id=1).head(1).collect(engine='streaming')",
    "duckdb": "duckdb.from_arrow(data).filter('id = 1').limit(1).fetchall()",
    "datafusion": "c = datafusion.SessionContext(); c.register_dataset('d', data)\n"
    "c.sql('select * from d limit 1').collect()",
}


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    path = tmp_path_factory.mktemp("stops") / "a"
    path.write_bytes(frame(example({"id": 1, "text": "x" * 50})) * 600_000)
    return path


@pytest.mark.parametrize("module", STOPS)
def test_the_process_exits_cleanly(path, module):
    pytest.importorskip(module, reason="an optional query engine")
    code = f"import {module}, pyarrow.dataset as ds, tfr_arrow as tfr; path = {str(path)!r}\n"
    code += f"data = tfr.dataset(path, fragment_bytes=8 << 20, infer_schema_bytes=1000)\n{STOPS[module]}"
    assert run_python("-c", code, timeout=100).stderr == ""


def test_an_abandoned_scan_frees_its_threads(path):
    data = tfr.dataset(path, threads=2, infer_schema_bytes=1000)
    before = set(threading.enumerate())
    gc.disable()
    try:
        batches = data.to_batches()
        next(batches)
        assert set(threading.enumerate()) - before
        del batches
        data.head(1), data.take([5]), data.take([5], filter=data.partition_expression)
        assert not set(threading.enumerate()) - before
    finally:
        gc.enable()
