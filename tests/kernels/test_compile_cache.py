"""The cache of compiled kernels. Counting raw records compiles the least."""

import ast
import ctypes
import os
import shutil
import sys

import pytest

from tests.support import ROOT, run_python, write_records

COUNT = """
import sys, tfr_arrow as tfr
from numba.core import event
with event.install_recorder("numba:compile") as compiles:
    print(tfr.count("rows", payload="raw"), "compiled" if compiles.buffer else "loaded")
"""
PR_CAPBSET_DROP, CAP_DAC_OVERRIDE = 24, 1


@pytest.fixture
def site(tmp_path):
    """A folder with a copy of the package and a file of two records."""
    shutil.copytree(ROOT / "tfr_arrow", tmp_path / "tfr_arrow", ignore=shutil.ignore_patterns("__pycache__"))
    write_records(tmp_path / "rows", [b"a", b"b"])
    return tmp_path


def obey_permissions():
    """Even as root, the program that this process runs next cannot write to a read-only folder."""
    ctypes.CDLL(None).prctl(PR_CAPBSET_DROP, CAP_DAC_OVERRIDE)


def count(site, code=COUNT, env=(), **keywords):
    places = {"PYTHONPATH": "", "NUMBA_CACHE_DIR": "", "HOME": str(site), "XDG_CACHE_HOME": str(site / "home")}
    return run_python("-B", "-c", code, cwd=site, env=places | dict(env), **keywords).stdout.strip()


def test_the_cache_is_used_and_a_damaged_one_is_mended(site):
    assert [count(site), count(site)] == ["2 compiled", "2 loaded"]
    for path in site.rglob("*.nb?"):
        os.truncate(path, path.stat().st_size // 2)  # As after a crash.
    assert [count(site), count(site)] == ["2 compiled", "2 loaded"]


@pytest.mark.skipif(sys.platform != "linux", reason="it needs Linux's capabilities")
@pytest.mark.parametrize(("warmed", "used"), [("", ""), ("cache", "cache"), ("", "empty")])
def test_a_warmed_cache_that_is_read_only_is_used(site, warmed, used):
    assert count(site, env={"NUMBA_CACHE_DIR": warmed}) == "2 compiled"
    (site / "empty").mkdir()
    for path in [site, *site.rglob("*")]:
        path.chmod(0o555)
    (site / "empty").chmod(0o755)
    read_only = "import os; assert not os.access('tfr_arrow', os.W_OK)"
    assert count(site, read_only + COUNT, {"NUMBA_CACHE_DIR": used}, preexec_fn=obey_permissions) == "2 loaded"


def test_each_cpu_has_files_of_its_own(site):
    other = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""}
    assert count(site) == "2 compiled"
    first = {path: path.read_bytes() for path in site.rglob("*.nb?")}
    assert count(site, env=other) == "2 compiled"
    assert first == {path: path.read_bytes() for path in first}
    assert [count(site), count(site, env=other)] == ["2 loaded"] * 2


@pytest.mark.parametrize(
    ("module", "old", "new"),
    [("crc.py", "crc >> 15", "crc >> 14"), ("frame_layout.py", "MASK_DELTA = ", "MASK_DELTA = 1 + ")],
)
def test_an_upgrade_under_a_live_process_does_not_get_the_old_code(site, module, old, new):
    """The new version computes other CRCs, so it must find fault with the file."""
    (path,) = site.glob(f"tfr_arrow/*/{module}")
    upgrade = f"""
import pathlib, tfr_arrow
tfr_arrow.count
path = pathlib.Path({str(path)!r})
path.write_text(path.read_text().replace({old!r}, {new!r}))
"""
    assert count(site, upgrade + COUNT) == "2 compiled"
    assert count(site, check=False) == ""


def test_a_package_in_a_zip_has_a_cache(site):
    archive = shutil.make_archive(site / "code", "zip", site, "tfr_arrow")
    shutil.rmtree(site / "tfr_arrow")
    assert [count(site, env={"PYTHONPATH": archive}) for _ in range(2)] == ["2 compiled", "2 loaded"]


def test_numba_still_has_the_private_names_that_we_use():
    import numba
    from numba.core.caching import IndexDataCacheFile
    from numba.core.registry import cpu_target

    dispatcher = numba.njit("int64()")(lambda: 1)
    (compiled,) = dispatcher.overloads.values()
    needed = [
        (dispatcher, "get_call_template add_overload targetctx"),
        (compiled, "_reduce _rebuild"),
        (compiled.library, "has_dynamic_globals"),
        (IndexDataCacheFile, "load save flush"),
        (cpu_target.target_context.codegen(), "magic_tuple"),
        (numba.core.cgutils.Structure, "_getvalue"),
    ]
    gone = [name for owner, names in needed for name in names.split() if not hasattr(owner, name)]
    assert not gone, f"Numba {numba.__version__} has moved {gone}; mend numba_internals.py"
    assert "_nrt" in dir(cpu_target.options), f"Numba {numba.__version__} has moved the option _nrt; mend jit.py"


def test_one_module_imports_all_that_is_private_to_numba():
    importers = {
        path.name
        for path in (ROOT / "tfr_arrow").rglob("*.py")
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.ImportFrom) and node.module.startswith("numba.") and node.module != "numba.extending"
    }
    assert importers == {"numba_internals.py"}
