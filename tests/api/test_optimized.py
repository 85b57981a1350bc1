"""`python -O` leaves out every assert, so none may do any work. `.ci/run` also runs some other tests that way."""

import ast

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tfr_arrow as tfr
from tests.support import ROOT, run_python, write_records
from tfr_arrow._formats.columnar import parquet_joining


def test_asserts_only_narrow_types():
    """An assert that calls or compares anything else is doing work, or guarding against bad data."""

    def only_narrows(test):
        match test:
            case ast.BoolOp(values=values):
                return all(map(only_narrows, values))
            case ast.UnaryOp(ast.Not(), operand):
                return only_narrows(operand)
            case ast.Compare(value, [ast.IsNot()], [ast.Constant(None)]) | ast.Attribute(value):
                return only_narrows(value)
            case ast.Call(ast.Name("isinstance"), [value, _]):
                return only_narrows(value)
        return isinstance(test, ast.Name)

    asserts = [
        (f"{path.name}:{node.lineno}", node.test)
        for path in (ROOT / "tfr_arrow").rglob("*.py")
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.Assert)
    ]
    assert [place for place, test in asserts if not only_narrows(test)] == []


@pytest.mark.parametrize("flag", ["-O", "-OO"])
def test_the_command_converts(tmp_path, flag):
    source = write_records(tmp_path / "rows", [{"id": number} for number in range(5)])
    run_python(flag, "-m", "tfr_arrow", "convert", source, tmp_path / "rows.parquet")
    assert pq.read_table(tmp_path / "rows.parquet").to_pydict() == {"id": [0, 1, 2, 3, 4]}


@pytest.mark.parametrize("mistake", [lambda value: b"\xff" * 11, lambda value: bytes([2 * value + 2])])
def test_a_wrongly_joined_parquet_footer_is_never_published(tmp_path, monkeypatch, mistake):
    tfr.write_tfrecord(pa.table({"id": [1, 2]}), tmp_path / "rows")
    monkeypatch.setattr(parquet_joining, "integer", mistake)
    with pytest.raises(tfr.TFRecordError, match="joined footer"):
        tfr.convert(tmp_path / "rows", tmp_path / "rows.parquet")
    assert [path.name for path in tmp_path.iterdir()] == ["rows"]
