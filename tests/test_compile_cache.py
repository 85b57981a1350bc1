"""Numba's cache of compiled kernels. Counting raw records compiles the least."""

import os

from tests.support import run_python, write_records


def test_the_cache_is_used_and_a_damaged_one_does_no_harm(tmp_path):
    rows, cache = write_records(tmp_path / "rows", [b"a", b"b"]), tmp_path / "cache"

    def count():
        code = "import sys, tfr_arrow as tfr; print(tfr.count(sys.argv[1], payload='raw'))"
        return run_python("-c", code, rows, env={"NUMBA_CACHE_DIR": str(cache)}).stdout.strip()

    def written():
        return {path: path.stat().st_mtime_ns for path in cache.rglob("*.nb?")}

    assert count() == "2"
    first = written()
    assert first and count() == "2" and written() == first
    for path in first:
        os.truncate(path, path.stat().st_size // 2)  # As after a crash.
    assert count() == "2"
