import gzip
import os
import sys
from contextlib import contextmanager

import pytest

from tests.support import write_records

_watchers = []
sys.addaudithook(lambda event, details: event == "open" and [seen.append(details[0]) for seen in _watchers])


@contextmanager
def opened_in(folder):
    """Afterwards, the set has the names of the folder's files that this process opened."""
    names, seen = set(), []
    _watchers.append(seen)
    try:
        yield names
    finally:
        _watchers.remove(seen)
        paths = [os.fsdecode(path) for path in seen if not isinstance(path, int)]
        names.update(os.path.basename(path) for path in paths if path.startswith(f"{folder}/"))


def rows_of(shard, count=50):
    numbers = range(shard * count, (shard + 1) * count)
    return [
        {"id": n, "label": n % 7, "name": f"n{n}", "tags": [n, 1], "image": bytes([255, n % 256]) * 400}
        for n in numbers
    ]


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TFR_ARROW_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(params=[bytes, gzip.compress], ids=["plain", "gzip"])
def data(tmp_path, request, tune):
    """Four shards, whose catalog has row groups that begin and end inside files."""
    tune(GROUP_ROWS=70)
    for shard in range(4):
        write_records(tmp_path / "data" / f"{shard}.tfrecord", rows_of(shard), request.param)
    return tmp_path / "data"


@pytest.fixture
def plain(tmp_path):
    for shard in range(4):
        write_records(tmp_path / "data" / f"{shard}.tfrecord", rows_of(shard))
    return tmp_path / "data"
