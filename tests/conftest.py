import os
import signal

import pytest

import benchmarks.local_ray  # noqa: F401  Ray reads its settings when any test first imports it.

# Every kernel access is checked in the tests. NUMBA_BOUNDSCHECK=0 runs them as users do.
os.environ.setdefault("NUMBA_BOUNDSCHECK", "1")
# A background job ignores Ctrl-C, and so would the processes that the tests send it to.
signal.signal(signal.SIGINT, signal.default_int_handler)
# Rewritten asserts still run under python -O.
pytest.register_assert_rewrite("tests.support", "tests.mindrecord_support")


@pytest.fixture
def chunk_bytes(monkeypatch):
    """Call it with a size to make every pass read in chunks that small, so that small files meet the joins."""
    from tfr_arrow._formats.tfrecord.container import TFRecordContainer

    streams = TFRecordContainer.streams

    def use(size):
        monkeypatch.setattr(
            TFRecordContainer, "streams", lambda self, splits, _, columns: streams(self, splits, size, columns)
        )

    return use


@pytest.fixture
def tune(monkeypatch):
    """Call it as `tune(RUN_BYTES=9000)` to shrink a size, so that a small input meets the code for large ones."""

    from tests.support import modules_with

    def use(**sizes):
        for name, value in sizes.items():
            for module in modules_with(name):
                monkeypatch.setattr(module, name, value)

    return use


@pytest.fixture(scope="module")
def twins(tmp_path_factory):
    from tests.querying import write_twins

    return write_twins(tmp_path_factory.mktemp("twins"))
