"""What the package exports, and how its functions show their keywords."""

import inspect
import pkgutil
import re
import subprocess
import sys

import pyarrow as pa
import pytest

import tfr_arrow as tfr
from tests.support import ROOT

FUNCTIONS = [
    value
    for module in (tfr, tfr.mindrecord, tfr.ray)
    for name in module.__all__
    if inspect.isfunction(value := getattr(module, name))
]


@pytest.mark.parametrize("function", FUNCTIONS, ids=lambda function: f"{function.__module__}.{function.__name__}")
def test_keywords_are_shown_and_a_typo_gets_the_nearest(function):
    parameters = inspect.signature(function).parameters
    assert "threads" in parameters
    assert all(parameter.kind != parameter.VAR_KEYWORD for parameter in parameters.values())
    with pytest.raises(TypeError, match=rf"^{function.__name__}\(\) .* 'thread'; did you mean 'threads'\?"):
        function("absent", thread=1)


@pytest.mark.parametrize(
    "options",
    [{"max_columns": None}, {"compression": True}, {"row_index_name": True}, {"schema": "a"}, {"column_names": 2}],
)
def test_a_reading_option_of_the_wrong_type_is_named(options):
    with pytest.raises(TypeError, match=f"^{next(iter(options))} must "):
        tfr.read_table(ROOT / "examples" / "sample.tfrecord", **options)


@pytest.mark.parametrize("name", ["compression", "partition_by", "feature_lists"])
def test_a_writing_option_of_the_wrong_type_is_named(tmp_path, name):
    with pytest.raises(TypeError, match=f"^{name} must .*, not True"):
        tfr.write_tfrecord(pa.table({"a": [1]}), tmp_path / "a.tfrecord", **{name: True})
    assert not list(tmp_path.iterdir())


def test_returned_types_are_exported(tmp_path):
    path = tmp_path / "a.tfrecord"
    written = tfr.write_tfrecord(pa.table({"a": [1]}), path)
    report, data = tfr.inspect(path), tfr.dataset(path)
    results = written, report, report.features[0], tfr.verify(path), data, data.scanner(), next(data.get_fragments())
    for kind in map(type, results):
        assert getattr(tfr, kind.__name__) is kind


def test_every_module_that_the_manual_does_not_name_is_private():
    manual = "".join(path.read_text() for path in [ROOT / "README.md", *(ROOT / "docs").rglob("*.md")])
    public = [module.name for module in pkgutil.iter_modules(tfr.__path__) if not module.name.startswith("_")]
    assert public
    assert [name for name in public if not re.search(rf"\btfr(_arrow)?\.{name}\b", manual)] == []


def test_mypy_checks_a_users_program(tmp_path):
    pytest.importorskip("mypy")
    lines = [
        "import tfr_arrow as tfr",
        *(f"print(tfr.{name})" for name in tfr.__all__),
        "rows: int = tfr.count('a', filter='a > 1', threads=2)",
        "report: tfr.CheckReport = tfr.verify('a', max_errors=3)",
        "tfr.mindrecord.categories('a', 'b', threads=1)",
        "tfr.count('a', thread=2)  # call-arg",
        "tfr.count('a', threads='2')  # arg-type",
        "tfr.convert('a', 'b', shard=2)  # call-arg",
        "tfr.ray.read_tfrecord('a', thread=2)  # call-arg",
        "tfr.mindrecord.page('a', 'b', 1, 0, 1, on_error=1)  # arg-type",
        "tfr.inspect('a').row  # attr-defined",
        "tfr.read_tabel  # attr-defined",
    ]
    program = tmp_path / "program.py"
    program.write_text("\n".join(lines))
    command = [sys.executable, "-m", "mypy", "--follow-imports=silent", str(program)]
    output = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False).stdout
    expected = [(str(number), line.partition("# ")[2]) for number, line in enumerate(lines, 1) if "# " in line]
    assert re.findall(r"program\.py:(\d+): error: .*\[([\w-]+)\]$", output, re.MULTILINE) == expected, output
