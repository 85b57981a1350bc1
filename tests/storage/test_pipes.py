"""The first rows of a pipe are read without waiting for its end."""

import gzip
import json
import os
import random
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress

import pyarrow as pa
import pyarrow.compute as pc
import pytest

import tfr_arrow as tfr
from tests.support import ROOT, example, frame

pytestmark = pytest.mark.skipif(os.name == "nt", reason="needs named pipes")
FRAMES = [frame(example({"i": i, "b": random.Random(i).randbytes(5000)})) for i in range(2000)]


@contextmanager
def pipe_of(path, content, stays_open=True):
    """A named pipe whose writer, if it `stays_open`, gives no end of file until the test is over or has hung."""
    is_over = threading.Event()

    def write():
        with suppress(BrokenPipeError), open(path, "wb", buffering=0) as pipe:
            pipe.write(content)
            if stays_open and not is_over.wait(120):
                has_hung.append(True)

    has_hung, writer = [], threading.Thread(target=write, daemon=True)
    os.mkfifo(path)
    writer.start()
    try:
        yield path
    finally:
        is_over.set()
        writer.join()
    assert not has_hung


@pytest.mark.parametrize("pack", [bytes, lambda data: gzip.compress(data, 1)[:-4]], ids=["plain", "gzip"])
@pytest.mark.parametrize("written", [3, 2000])
def test_a_pipe_that_never_ends(tmp_path, pack, written):
    with pipe_of(tmp_path / "pipe", pack(b"".join(FRAMES[:written]))) as pipe:
        table = tfr.read_table(pipe, n_rows=3, include_file_paths="path")
    assert (table["i"].to_pylist(), table["path"][0].as_py()) == ([0, 1, 2], str(pipe))


def test_a_filter_reads_as_far_as_it_must_and_problems_are_reported_once(tmp_path):
    content = b"".join([FRAMES[0], frame(b"\x0a\x7f"), *FRAMES[1:], frame(example({"i": -1, "late": 1}))])
    losses = []
    with pipe_of(tmp_path / "pipe", content) as pipe:
        table = tfr.read_table(pipe, n_rows=1, filter=pc.field("late") == 1, on_error="skip", on_problem=losses.append)
    assert (table["i"].to_pylist(), len(losses)) == ([-1], 1)


def test_a_pipe_that_ends_early(tmp_path):
    with pipe_of(tmp_path / "whole", b"".join(FRAMES[:2]), stays_open=False) as pipe:
        assert tfr.read_table(pipe, n_rows=5).num_rows == 2
    with pipe_of(tmp_path / "cut", FRAMES[0][:-1], stays_open=False) as pipe, pytest.raises(tfr.TruncatedFileError):
        tfr.read_table(pipe, n_rows=5)


def test_a_pipe_of_something_else_fails_early(tmp_path):
    with pipe_of(tmp_path / "pipe", b"y\n" * 10**6) as pipe, pytest.raises(tfr.CorruptRecordError, match="text"):
        tfr.read_table(pipe, n_rows=1)


def test_a_pipe_of_mindrecord_is_read_whole(tmp_path):
    tfr.write_mindrecord(pa.table({"i": [1, 2, 3]}), tmp_path / "made")
    with pipe_of(tmp_path / "pipe", (tmp_path / "made").read_bytes(), stays_open=False) as pipe:
        assert tfr.read_table(pipe, n_rows=2)["i"].to_pylist() == [1, 2]


def test_head_of_standard_input():
    command = [sys.executable, "-m", "tfr_arrow", "head", "-", "-n", "2", "--columns", "i", "--json"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0, cwd=ROOT) as head:
        head.stdin.write(b"".join(FRAMES[:3]))
        assert head.wait(200) == 0
        assert list(map(json.loads, head.stdout)) == [{"i": 0}, {"i": 1}]
