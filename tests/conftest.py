import os

import pytest

# Every kernel access is checked in the tests. NUMBA_BOUNDSCHECK=0 runs them as users do.
os.environ.setdefault("NUMBA_BOUNDSCHECK", "1")


@pytest.fixture
def chunk_bytes(monkeypatch):
    """Call it with a size to make every pass read in chunks that small, so that small files meet the joins."""
    from tfr_arrow.tfrecord.container import TFRecordContainer

    streams = TFRecordContainer.streams

    def use(size):
        monkeypatch.setattr(TFRecordContainer, "streams", lambda self, splits, _: streams(self, splits, size))

    return use
