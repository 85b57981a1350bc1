"""Parquet and IPC files are sources like any other. pyarrow writes them here."""

import json

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds
import pytest

import tfr_arrow as tfr
from tests.support import run_command

TABLE = pa.table({"id": range(30), "name": [f"n{row}" for row in range(30)], "day": [row // 10 for row in range(30)]})


@pytest.fixture(params=["parquet", "ipc"])
def folder(request, tmp_path):
    ds.write_dataset(
        TABLE,
        tmp_path,
        format=request.param,
        partitioning=["day"],
        partitioning_flavor="hive",
        max_rows_per_group=4,
        use_threads=False,
    )
    return tmp_path


READERS = {
    "read_table": tfr.read_table,
    "read_batches": lambda source, **options: tfr.read_batches(source, **options).read_all(),
    "scan_tfrecord": lambda source, **options: tfr.scan_tfrecord(source, **options).collect().to_arrow(),
    "dataset": lambda source, **options: tfr.dataset(source, **options).to_table(),
    "native": lambda source, **options: ds.Scanner.from_dataset(tfr.dataset(source, **options)).to_table(),
    "training_batches": lambda source, **options: pa.table(next(tfr.training_batches(source, 100, **options))),
}
each_reader = pytest.mark.parametrize("read", READERS.values(), ids=READERS)


def day_file(folder, day):
    return next((folder / f"day={day}").iterdir())


def cut_short(path):
    path.write_bytes(path.read_bytes()[:40])
    return str(path)


@each_reader
def test_rows_with_folder_and_extra_columns(folder, read):
    assert read(folder).to_pydict() == TABLE.to_pydict()
    assert read(folder, columns=["day"]).to_pydict() == TABLE.select(["day"]).to_pydict()
    table = read(folder, include_file_paths="file", row_index_name="row")
    assert table["row"].to_pylist() == list(range(30))
    assert table["file"].to_pylist() == [str(day_file(folder, row // 10)) for row in range(30)]


def test_filters(folder):
    wanted = TABLE.slice(15, 5).to_pydict()
    by_polars = (pl.col("day") == 1) & (pl.col("id") > 14)
    assert tfr.scan_tfrecord(folder).filter(by_polars).collect().to_dict(as_series=False) == wanted
    for condition in ("day = 1 and id > 14", by_polars, (pc.field("day") == 1) & (pc.field("id") > 14)):
        assert tfr.read_table(folder, filter=condition).to_pydict() == wanted
        assert tfr.read_table(folder, filter=condition, row_index_name="row")["row"].to_pylist() == wanted["id"]
        assert tfr.dataset(folder).to_table(filter=condition).to_pydict() == wanted
        assert tfr.count(folder, filter=condition) == 5


def test_parts_hold_each_row_once(folder):
    data = tfr.dataset(folder, fragment_bytes=300, row_index_name="row")
    table = pa.concat_tables(fragment.to_table() for fragment in data.get_fragments())
    assert table["id"].to_pylist() == table["row"].to_pylist() == list(range(30))
    assert data.take([29, 3])["id"].to_pylist() == [29, 3]
    shards = [tfr.training_batches(folder, 4, shard=(rank, 4), shuffle_buffer=8, seed=1) for rank in range(4)]
    assert sorted(np.concatenate([batch["id"] for shard in shards for batch in shard])) == list(range(30))


def test_inspect_count_and_verify(folder):
    report, checked = tfr.inspect(folder), tfr.verify(folder)
    assert (report.files, report.rows, tfr.count(folder), checked.records, checked.ok) == (3, 30, 30, 30, True)
    features = {feature.name: (feature.min, feature.max) for feature in report.features}
    assert (features["id"], features["day"]) == ((0, 29), (0, 2))
    assert "name" in str(report)
    with pytest.raises(ValueError, match="offset_name does not apply"):
        tfr.read_table(folder, offset_name="at")


@pytest.mark.parametrize("day", [0, 1])
@each_reader
def test_a_damaged_file_is_an_error_or_is_skipped(folder, read, day):
    damaged, problems = cut_short(day_file(folder, day)), []
    with pytest.raises(tfr.TFRecordError, match=f"day={day}"):
        read(folder)
    table = read(folder, on_error="skip", on_problem=problems.append)
    assert table.to_pydict() == TABLE.filter(pc.field("day") != day).to_pydict()
    assert {problem.path for problem in problems} == {damaged}
    # Arrow's own scan may open a file more than once.
    assert len(problems) == 1 or read is READERS["native"]


@pytest.mark.parametrize("day", [0, 1])
def test_a_damaged_file_is_reported(folder, day):
    damaged, checked = cut_short(day_file(folder, day)), tfr.verify(folder)
    assert (checked.records, [problem.path for problem in checked.problems]) == (20, [damaged])
    skipping = {"on_error": "skip", "on_problem": lambda problem: None}
    report = tfr.inspect(folder, **skipping)
    assert (report.rows, report.skipped, tfr.count(folder, **skipping)) == (20, 1, 20)


def test_commands(folder):
    def output(name, *arguments):
        return json.loads(run_command(name, *arguments, str(folder), "--json").stdout)

    assert output("head", "--where", "day = 1 and id = 12") == {"id": 12, "name": "n12", "day": 1}
    assert output("get", "--row", "21") == {"id": 21, "name": "n21", "day": 2}
    assert output("sql", "select sum(id)::int as total from data where day = 0") == {"total": 45}
    assert int(run_command("count", str(folder)).stdout) == 30
