"""Workers that all start at once, as on a new cluster, whatever state the compile cache is in."""

import shutil
from concurrent.futures import ThreadPoolExecutor

from tests.support import ROOT, run_python, write_records

WORKERS = 4
COUNT = "import sys, tfr_arrow; print(tfr_arrow.count(sys.argv[1], payload='raw'), tfr_arrow.__file__)"


def start_together(path, workers, **keywords):
    with ThreadPoolExecutor(workers) as pool:
        return set(pool.map(lambda _: run_python("-c", COUNT, path, **keywords).stdout.strip(), range(workers)))


def test_workers_that_fill_an_empty_cache_together_leave_it_usable(tmp_path):
    path = write_records(tmp_path / "data", [b"record"] * 10)
    env = {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    expected = {f"10 {ROOT / 'tfr_arrow' / '__init__.py'}"}
    assert start_together(path, WORKERS, env=env) == expected
    assert list((tmp_path / "cache").rglob("*.nbi"))
    assert start_together(path, 1, env=env) == expected


def test_workers_need_no_folder_that_can_take_the_cache(tmp_path):
    path = write_records(tmp_path / "data", [b"record"] * 10)
    package = shutil.copytree(ROOT / "tfr_arrow", tmp_path / "tfr_arrow", ignore=shutil.ignore_patterns("__pycache__"))
    # A file in each folder's way, since permissions do not stop root.
    (package / "_kernels" / "__pycache__").touch()
    env = dict.fromkeys(["NUMBA_CACHE_DIR", "HOME", "XDG_CACHE_HOME"], str(path))
    assert start_together(path, 2, env=env, cwd=tmp_path) == {f"10 {package / '__init__.py'}"}
    assert not list(tmp_path.rglob("*.nbi"))
