"""The cache of compiled kernels. Counting raw records compiles the least."""

import ast
import ctypes
import os
import shutil
import sys

import pytest

from tests.support import ROOT, run_python, write_records
from tfr_arrow._threads.cores import usable_cores

COUNT = """
import sys, tfr_arrow as tfr
from numba.core import event
with event.install_recorder("numba:compile") as compiles:
    print(tfr.count("rows", payload="raw"), "compiled" if compiles.buffer else "loaded")
"""
COMPILE = "import sys; from tfr_arrow._cli.main import main; sys.argv[1:] = ['compile']; main()"
MANY_JOBS = """
import tfr_arrow as tfr
from numba.core import event
with event.install_recorder("numba:compile") as compiles:
    tfr.convert("sample.tfrecord", "out/rows.parquet")
    tfr.convert("out/rows.parquet", "out/rows.tfrecord", shuffle=1)
    tfr.write_mindrecord(tfr.read_table("out/rows.tfrecord", columns=["label"]), "out/rows.mindrecord")
    tfr.read_table("out/rows.mindrecord")
    next(iter(tfr.training_batches("sample.tfrecord", 8)))
    print("compiled" if compiles.buffer else "loaded")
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


@pytest.mark.skipif(sys.platform != "linux", reason="it needs Linux's capabilities")
def test_after_the_compile_command_a_read_only_image_compiles_nothing(site):
    kernels = sum(path.read_text().count("\n@kernel\n") for path in site.rglob("*.py"))
    assert count(site, COMPILE, timeout=600) == f"{kernels} kernels are ready."
    assert len(list(site.rglob("*.nbc"))) == kernels
    shutil.copy(ROOT / "examples" / "sample.tfrecord", site)
    for path in [site, *site.rglob("*")]:
        path.chmod(0o555)
    (site / "out").mkdir(0o755)
    assert count(site, MANY_JOBS, preexec_fn=obey_permissions) == "loaded"
    assert count(site, COMPILE, preexec_fn=obey_permissions) == f"{kernels} kernels are ready."


@pytest.mark.skipif(sys.platform != "linux", reason="it needs Linux's capabilities")
def test_with_nowhere_to_write_reading_works_and_the_compile_command_fails(site):
    for path in [site, *site.rglob("*")]:
        path.chmod(0o555)
    assert count(site, preexec_fn=obey_permissions) == "2 compiled"
    tell = f"import sys\ntry:\n    exec({COMPILE!r})\nexcept SystemExit as end:\n    print(end.code)"
    assert count(site, tell, preexec_fn=obey_permissions).startswith("error: there is nowhere to keep compiled code")


@pytest.mark.skipif(sys.platform == "win32", reason="it needs a pseudo-terminal")
def test_only_a_terminal_is_told_of_compiling_and_only_once(site):
    on_a_terminal = f"""
import os
screen, terminal = os.openpty()
os.dup2(terminal, 2)
{COUNT}
tfr.read_table("rows", payload="raw")
os.write(2, b"end")
shown = b""
while not shown.endswith(b"end"):
    shown += os.read(screen, 1000)
print(shown.count(b"is compiling"))
"""
    assert [count(site, on_a_terminal) for _ in range(2)] == ["2 compiled\n1", "2 loaded\n0"]
    to_a_pipe = "import os; os.dup2(1, 2)" + COUNT
    assert count(site, to_a_pipe, {"NUMBA_CACHE_DIR": "empty"}) == "2 compiled"


@pytest.mark.parametrize("executable", ["sys.executable", "'/missing/python'"], ids=["another core", "no interpreter"])
def test_the_first_read_compiles_in_two_processes_if_it_can(site, executable):
    write_records(site / "examples", [{"a": 1}, {"a": 2}])
    code = f"""
import sys, tfr_arrow as tfr
from numba.core import event
sys.executable = {executable}
with event.install_recorder("numba:compile") as compiles:
    assert tfr.read_table("examples")["a"].to_pylist() == [1, 2]
names = {{each.data["dispatcher"].py_func.__name__ for _, each in compiles.buffer}}
print("survey_features" in names, "fill_targets" in names)
"""
    has_help = executable == "sys.executable" and usable_cores() > 1
    assert count(site, code) == f"True {not has_help}"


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
        (compiled.library, "_optimize_final_module _finalize_final_module _finalized"),
        (cpu_target.target_context, "get_executable subtarget"),
        (IndexDataCacheFile, "load save flush"),
        (cpu_target.target_context.codegen(), "magic_tuple"),
        (numba.core.types.BaseFunction, "get_call_type"),
        (numba.core.postproc.PostProcessor, "run"),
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
