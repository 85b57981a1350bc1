"""The command words its results properly."""

from tests.support import run_command, write_records


def test_one_row_is_singular(tmp_path):
    source = write_records(tmp_path / "one.tfrecord", [{"id": 1}])
    assert run_command("convert", source, tmp_path / "one.parquet").stdout.startswith("wrote 1 row to ")
