"""Reads and writes from a thread that goes on after the main one has ended, when Python's own pools refuse work."""

import json

import pytest

from tests.s3_server import serving_s3
from tests.support import run_python

LATE = """
import json, sys, threading, traceback
import tfr_arrow as tfr

def work():
    threading.main_thread().join()
    import numpy as np, pyarrow as pa
    table = pa.table({"a": np.arange(ROWS), "b": np.arange(ROWS) / 7, "k": np.arange(ROWS) % 3})
    for job in json.load(sys.stdin):
        try:
            print(eval(job, globals() | locals()))
        except Exception:
            print(job, traceback.format_exc())

ROWS = 300_000
threading.Thread(target=work).start()
"""


def assert_all_rows(folder, jobs):
    done = run_python("-c", LATE, cwd=folder, input=json.dumps(jobs))
    assert done.stdout.splitlines() == ["300000"] * len(jobs) and not done.stderr, done.stdout + done.stderr


def test_on_disk(tmp_path):
    pytest.importorskip("pandas", reason="it is one of the sources")
    jobs = [
        "tfr.write_tfrecord(table, 'a.tfrecord', threads=3).rows",
        "tfr.write_tfrecord(table, 'z.tfrecord.gz', shards=2, shuffle=1, threads=3).rows",
        "tfr.write_tfrecord(table.to_pandas(), 'parts/', partition_by='k').rows",
        "tfr.write_tfrecord(tfr.scan_tfrecord('a.tfrecord'), 'lazy.tfrecord.zst').rows",
        "tfr.write_tfrecord(tfr.dataset('parts/'), 'scanned.tfrecord').rows",
        "tfr.write_mindrecord(table, 'a.mindrecord', threads=3).rows",
        "tfr.convert('a.mindrecord', 'a.parquet', threads=3).rows",
        "tfr.convert('a.parquet', 'a.arrow').rows",
        "tfr.convert('parts/', 'resumed/', to='parquet', resume=True).rows",
        "(tfr.repair('a.tfrecord', 'repaired.tfrecord'), tfr.count('repaired.tfrecord'))[1]",
        "tfr.read_table('z.tfrecord@2.gz', threads=3).num_rows",
        "tfr.read_batches('a.tfrecord').read_all().num_rows",
        "sum(len(batch['a']) for batch in tfr.training_batches('parts/', 999, shuffle_buffer=99))",
        "sum(1 for _ in tfr.RecordIterator('a.tfrecord'))",
    ]
    assert_all_rows(tmp_path, jobs)


def test_in_a_bucket(tmp_path):
    with serving_s3() as new_bucket:
        bucket = new_bucket()
        folder, file = bucket.uri("parts/"), bucket.uri("a.tfrecord")
        jobs = [
            f"tfr.write_tfrecord(table, {folder!r}, partition_by='k').rows",
            f"tfr.convert({folder!r}, {file!r}).rows",
            f"sum(1 for _ in tfr.RecordIterator({file!r}))",
            f"tfr.read_table({file!r}).num_rows",
        ]
        assert_all_rows(tmp_path, jobs)


def test_a_write_that_is_left_half_read_does_not_hold_up_the_exit():
    code = (
        "from tfr_arrow._threads.write_pool import map_shared; left = map_shared(abs, range(99), 3); print(next(left))"
    )
    assert run_python("-c", code, timeout=60).stdout == "0\n"
