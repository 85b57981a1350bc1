"""Readers as part of a process: Ctrl-C, being abandoned, forks, exit, other libraries, and memory."""

import gc
import gzip
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import pyarrow as pa
import pytest

import tfr_arrow as tfr
from tests.support import ROOT, example, frame, run_python

needs_posix = pytest.mark.skipif(os.name != "posix", reason="it needs fork and signals")
ROWS = 40_000
READERS = {
    "read_batches": "tfr.read_batches(path, infer_schema_bytes=1 << 16, threads=3)",
    "sharded": "tfr.read_batches(path, infer_schema_bytes=1 << 16, threads=3, shard=(1, 2))",
    "training_batches": "tfr.training_batches(path, 64, infer_schema_bytes=1 << 16, threads=3, shuffle_buffer=500)",
}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """A plain and a gzip file of the same 42 MB."""
    folder = tmp_path_factory.mktemp("files")
    content = b"".join(frame(example({"id": n, "blob": bytes(1000)})) for n in range(1000)) * (ROWS // 1000)
    (folder / "plain").write_bytes(content)
    (folder / "gzip").write_bytes(gzip.compress(content, 1))
    assert tfr.read_table(folder).num_rows == 2 * ROWS
    return folder


def our_threads():
    return [thread for thread in threading.enumerate() if thread.name.startswith("tfr_arrow")]


def open_files(folder):
    links = [Path(f"/proc/self/fd/{name}").resolve() for name in os.listdir("/proc/self/fd")]
    return [link for link in links if folder.resolve() in link.parents]


INTERRUPTED = """
import os, signal, sys, threading, time
import tfr_arrow as tfr

path, dest = sys.argv[1], sys.argv[2]
long = [path] * 3000  # Over 100 GB to decode.
jobs = {
    "read_table": lambda **options: tfr.read_table(long, columns=["id"], **options),
    "read_batches": lambda **options: sum(map(len, tfr.read_batches(long, infer_schema_bytes=1 << 16, **options))),
    "read_all": lambda **options: tfr.read_batches(long, columns=["id"], **options).read_all(),
    "count": lambda **options: tfr.count(long, **options),
    "convert": lambda **options: tfr.convert(long, dest, columns=["id"], **options),
    "training_batches": lambda **options: next(
        tfr.training_batches(long, 8, columns=["id"], shuffle_buffer=10**12, infer_schema_bytes=1 << 16, **options)
    ),
}
for name, job in jobs.items():
    reports, sent = [], threading.Lock()

    def interrupt_once_under_way(done, total):
        reports.append(done)
        if len(reports) >= 5 and sent.acquire(blocking=False):
            threading.Thread(target=os.kill, args=(os.getpid(), signal.SIGINT)).start()

    try:
        job(progress=interrupt_once_under_way, threads=3)
    except KeyboardInterrupt:
        pass
    else:
        sys.exit(f"{name} ran to its end")
    left = [thread for thread in threading.enumerate() if thread.name.startswith("tfr_arrow")]
    assert not left and not os.listdir(os.path.dirname(dest)), (name, left)
    print(name, len(reports))
"""


@needs_posix
@pytest.mark.parametrize("name", ["plain", "gzip"])
def test_ctrl_c_stops_within_a_few_chunks_and_leaves_nothing(files, tmp_path, name):
    """A chunk takes milliseconds, so counting them stands in for a clock."""
    done = run_python("-c", INTERRUPTED, files / name, tmp_path / "out.parquet")
    chunks = {job: int(count) for job, count in map(str.split, done.stdout.splitlines())}
    assert len(chunks) == 6 and max(chunks.values()) < 40, chunks


@needs_posix
def test_ctrl_c_ends_the_command_without_a_traceback_or_an_output(files, tmp_path):
    (tmp_path / "long.list_tfrecord").write_text(f"{files / 'gzip'}\n" * 3000)
    (out := tmp_path / "out").mkdir()
    command = [sys.executable, "-m", "tfr_arrow", "convert", tmp_path / "long.list_tfrecord", out / "rows.parquet"]
    with subprocess.Popen(command, cwd=ROOT, stderr=subprocess.PIPE, text=True) as process:
        while process.poll() is None and not any(out.iterdir()):
            time.sleep(0.02)
        process.send_signal(signal.SIGINT)
        errors = process.communicate(timeout=60)[1]
    assert process.returncode == 130 and "Traceback" not in errors and not any(out.iterdir())


@needs_posix
def test_a_ctrl_c_that_python_drops_comes_again():
    code = """
import signal, time
from tfr_arrow._cli.main import insisting_on_ctrl_c

class Finalised:
    def __del__(self):
        signal.raise_signal(signal.SIGINT)

with insisting_on_ctrl_c():
    Finalised()
    try:
        for _ in range(3000):
            time.sleep(0.01)
    except KeyboardInterrupt:
        time.sleep(0.7)
        print("cleaned up")
"""
    assert run_python("-c", code).stdout == "cleaned up\n"


@pytest.mark.skipif(sys.platform != "linux", reason="it looks for open files in /proc")
@pytest.mark.parametrize("reader", READERS)
def test_an_abandoned_reader_frees_its_threads_files_and_memory(files, reader):
    gc.collect()
    threads, allocated = our_threads(), pa.total_allocated_bytes()
    gc.disable()  # Dropping the last reference must be enough.
    try:
        batches = eval(READERS[reader], {"tfr": tfr, "path": [files / "gzip"] * 4})
        next(batches)
        assert our_threads() != threads and open_files(files)
        del batches
        assert our_threads() == threads and not open_files(files)
        assert pa.total_allocated_bytes() - allocated < 1 << 20
    finally:
        gc.enable()


@pytest.mark.parametrize("reader", ["read_batches", "training_batches"])
def test_memory_stays_flat_behind_a_stalled_consumer(files, reader):
    before = pa.total_allocated_bytes()
    batches = eval(READERS[reader], {"tfr": tfr, "path": [files / "plain", files / "gzip"] * 50})
    for _ in range(12 if reader == "read_batches" else 1000):
        next(batches)
    held = -1
    while held != (held := pa.total_allocated_bytes()):
        time.sleep(0.3)
    assert held - before < (250 + 3 * 125) << 20  # Of 4 GB.


FORKS = f"""
import os, sys, warnings
import tfr_arrow as tfr

warnings.simplefilter("ignore", DeprecationWarning)
path = [sys.argv[1] + "/gzip", sys.argv[1] + "/plain"] * 3

def in_a_child(check):
    if not (child := os.fork()):
        import signal
        signal.alarm(60)
        check()
        sys.exit(0)  # Through the exit hooks, with the parent's reader still open.
    assert os.waitpid(child, 0)[1] == 0, check.__name__

def a_new_reader_works():
    assert tfr.read_table(path[:2], columns=["id"], threads=3).num_rows == {2 * ROWS}

def the_old_reader_is_refused():
    try:
        for _ in reader:
            pass
    except RuntimeError as error:
        assert "fork" in str(error)
    else:
        raise AssertionError("it ended as if it had given every row")

def rows(batch):
    return len(batch["id"])

a_new_reader_works()
in_a_child(a_new_reader_works)
for source in sys.argv[2:]:
    reader = eval(source)
    seen = 0
    for check in [a_new_reader_works, the_old_reader_is_refused]:
        seen += rows(next(reader))
        in_a_child(check)
    print(seen + sum(map(rows, reader)))
"""


@needs_posix
def test_fork_after_use_and_while_a_reader_is_open(files):
    done = run_python("-c", FORKS, files, READERS["read_batches"], READERS["training_batches"])
    assert done.stdout.split() == [str(6 * ROWS)] * 2 and not done.stderr


def test_the_process_exits_cleanly_with_readers_open(files):
    opening = "".join(f"readers.append({reader}); next(readers[-1])\n" for reader in READERS.values())
    code = f"import sys, tfr_arrow as tfr\npath, readers = [sys.argv[1]] * 40, []\n{opening}sys.exit(7)"
    done = run_python("-c", code, files / "gzip", check=False)
    assert (done.returncode, done.stderr) == (7, "")


def test_importing_loads_neither_numba_nor_polars():
    done = run_python("-c", "import sys, tfr_arrow; print(*{'numba', 'polars', 'pandas'} & set(sys.modules))")
    assert done.stdout.split() == []


@pytest.mark.parametrize("first", ["tensorflow", "tfr_arrow"])
def test_tensorflow_imported_before_or_after(tmp_path, first):
    pytest.importorskip("tensorflow", reason="it checks that TensorFlow and we can share a process")
    # Two Examples end to end are one, in a form that makes us load protobuf's, which TensorFlow has its own of.
    (tmp_path / "rows").write_bytes(frame(example({"a": 1}) + example({"a": 2})))
    steps = {
        "tensorflow": "import tensorflow as tf; [record] = tf.data.TFRecordDataset(path).as_numpy_iterator(); "
        "print(*tf.train.Example.FromString(record).features.feature['a'].int64_list.value)",
        "tfr_arrow": "import tfr_arrow as tfr; print(*tfr.read_table(path)['a'].to_pylist())",
    }
    order = [first, *(steps.keys() - {first}), first]
    done = run_python("-c", "\n".join(["import sys; path = sys.argv[1]", *map(steps.get, order)]), tmp_path / "rows")
    assert done.stdout.split() == ["2"] * 3


@needs_posix
@pytest.mark.parametrize("query", ["select sum(id) from data", "select count(*) from range(1000000000000000)"])
def test_ctrl_c_ends_a_query(files, tmp_path, query):
    (tmp_path / "long.list_tfrecord").write_text(f"{files / 'gzip'}\n" * 30_000)
    # DuckDB writes this file just before it starts on the query.
    queries = f"copy (select 1) to '{tmp_path / 'started.csv'}'; {query}"
    command = [sys.executable, "-m", "tfr_arrow", "sql", queries, tmp_path / "long.list_tfrecord"]
    with subprocess.Popen(command, cwd=ROOT, stderr=subprocess.PIPE, text=True) as process:
        while process.poll() is None and not (tmp_path / "started.csv").exists():
            time.sleep(0.02)
        time.sleep(0.3)
        process.send_signal(signal.SIGINT)
        try:
            errors = process.communicate(timeout=60)[1]
        finally:
            process.kill()
    assert process.returncode == 130 and "Traceback" not in errors
