"""Kernels compile and run whatever the state of Numba's cache. Counting raw records compiles the least."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor

from tests.support import ROOT, run_python, write_records

COUNT = "import sys, tfr_arrow as tfr; print(tfr.count(sys.argv[1], payload='raw'), tfr.__file__)"


def test_an_install_where_no_cache_can_be_written(tmp_path):
    """A file stands wherever a cache folder would go, which stops even root, as permissions would not."""
    install, blocked = tmp_path / "install", tmp_path / "blocked"
    shutil.copytree(ROOT / "tfr_arrow", install / "tfr_arrow", ignore=shutil.ignore_patterns("__pycache__"))
    for path in [blocked, *(module.with_name("__pycache__") for module in install.rglob("__init__.py"))]:
        path.touch()
    rows = write_records(tmp_path / "rows", [b"a", b"b"])
    before = set(tmp_path.rglob("*"))
    homes = dict.fromkeys(["NUMBA_CACHE_DIR", "HOME", "XDG_CACHE_HOME"], str(blocked / "cache"))
    done = run_python("-c", COUNT, rows, env={"PYTHONPATH": str(install), **homes}, cwd=install)
    assert (done.stdout.split(), done.stderr) == (["2", str(install / "tfr_arrow" / "__init__.py")], "")
    assert set(tmp_path.rglob("*")) == before


def test_many_processes_that_start_at_once_on_an_empty_cache(tmp_path):
    rows, cache = write_records(tmp_path / "rows", [b"a", b"b"]), tmp_path / "cache"

    def count(_=None):
        done = run_python("-c", COUNT, rows, env={"NUMBA_CACHE_DIR": str(cache)})
        return done.stdout.split()[0], done.stderr

    with ThreadPoolExecutor(5) as starter:
        assert list(starter.map(count, range(5))) == [("2", "")] * 5
    written = {path: path.stat().st_mtime_ns for path in cache.rglob("*.nb?")}
    assert written and count() == ("2", "")
    assert {path: path.stat().st_mtime_ns for path in cache.rglob("*.nb?")} == written

    # As after a crash or a full disk.
    for path in written:
        os.truncate(path, path.stat().st_size // 2)
    assert count() == ("2", "")
