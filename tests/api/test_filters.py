"""`filter` takes a pyarrow expression, a Polars expression or SQL text, wherever it is taken."""

import os
import pickle
import subprocess
import sys

import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest

import tfr_arrow as tfr
from tests.support import ROOT

TABLE = pa.table({"id": range(12), "name": [f"n{row}" for row in range(12)], "day": [row // 4 for row in range(12)]})
WANTED = [5, 7]
KINDS = {
    "pyarrow": (pc.field("day") == 1) & pc.field("id").isin([0, 5, 7]),
    "polars": (pl.col("day") == 1) & pl.col("id").is_in([0, 5, 7]),
    "series": (pl.col("day") == 1) & ~pl.col("id").is_in(pl.Series([4, 6]).implode()),
    "text": "day = 1 and id in (0, 5, 7)",
}
each_kind = pytest.mark.parametrize("condition", KINDS.values(), ids=KINDS)


@pytest.fixture
def source(tmp_path):
    tfr.write_tfrecord(TABLE, f"{tmp_path}/in/", partition_by="day")
    return f"{tmp_path}/in/"


def ids(table):
    return sorted(table["id"].to_pylist())


def python(code, *arguments, **variables):
    subprocess.run([sys.executable, "-c", code, *arguments], check=True, cwd=ROOT, env=os.environ | variables)


@each_kind
def test_the_functions_take_each_kind(source, tmp_path, condition):
    assert ids(tfr.read_table(source, filter=condition)) == WANTED
    assert ids(tfr.read_batches(source, columns=["id"], filter=condition).read_all()) == WANTED
    assert tfr.read_tfrecord(source, filter=condition, n_rows=1)["id"].to_list() == WANTED[:1]
    assert tfr.count(source, filter=condition) == len(WANTED)
    for resume in (False, True):
        written = tfr.convert(source, f"{tmp_path}/{resume}/", to="parquet", filter=condition, resume=resume)
        assert ids(pq.read_table(written.files)) == WANTED


@each_kind
def test_datasets_and_fragments_take_each_kind(source, condition):
    data = tfr.dataset(source)
    assert ids(data.to_table(filter=condition)) == ids(data.scanner(["id"], condition).to_table()) == WANTED
    assert ids(pa.Table.from_batches(data.to_batches(filter=condition))) == WANTED
    assert ids(data.head(1, filter=condition)) == ids(data.take([0], filter=condition)) == WANTED[:1]
    assert data.count_rows(filter=condition) == len(WANTED)
    [fragment] = data.get_fragments(condition)
    assert ids(fragment.to_table(filter=condition)) == WANTED
    assert ids(fragment.to_table(data.schema.append(pa.field("more", pa.int8())), filter=condition)) == WANTED
    assert fragment.count_rows(condition) == len(WANTED)


@each_kind
def test_a_filtered_dataset_is_filtered_on_every_path(source, tmp_path, condition):
    data = tfr.dataset(source).filter(condition)
    assert ids(data.to_table()) == ids(pickle.loads(pickle.dumps(data)).to_table()) == WANTED
    assert ids(ds.Scanner.from_dataset(data).to_table()) == ids(ds.dataset([data]).to_table()) == WANTED
    assert ids(data.join(ds.dataset(TABLE.select(["id"])), "id").to_table()) == WANTED
    assert ids(data.replace_schema(pa.schema({"id": pa.int64()})).to_table()) == WANTED
    assert [ids(fragment.to_native().to_table()) for fragment in data.get_fragments()] == [WANTED]
    ds.write_dataset(data, tmp_path / "out", format="parquet")
    assert ids(pq.read_table(tmp_path / "out")) == WANTED
    for more in (pc.field("name") != "n5", pl.col("name") != "n5", "name != 'n5'"):
        assert ids(data.to_table(filter=more)) == ids(ds.Scanner.from_dataset(data.filter(more)).to_table()) == [7]
        assert len(list(data.get_fragments(more))) == 1


@pytest.mark.parametrize(
    ("condition", "message"),
    [
        (pl.col("id") > pl.col("id").mean(), "depends on other rows"),
        (pl.col("id").is_first_distinct() & (pl.col("day") == 1), "depends on other rows"),
        (pl.col("id").is_in(pl.col("day").implode()), "depends on other rows"),
        (pl.col("id").shift().is_in(pl.Series([1]).implode()), "depends on other rows"),
        (pl.col("name").str.split("n").explode() == "1", "depends on other rows"),
        (pl.int_range(pl.len()) > 1, "depends on other rows"),
        (pl.any_horizontal(pl.all().is_null()), "name each column"),
        (pl.col("nme") == "a", "did you mean 'name'"),
        (pl.col("id") + 1, "cannot filter by"),
    ],
)
def test_unfit_polars_expressions_are_refused(source, condition, message):
    with pytest.raises(ValueError, match=message):
        tfr.read_table(source, filter=condition)
    with pytest.raises(ValueError, match=message):
        tfr.dataset(source).filter(condition)


@pytest.mark.parametrize("name", ["read_table", "read_batches", "read_tfrecord", "count", "convert"])
def test_a_bad_filter_is_refused_before_the_source_is_opened(tmp_path, name):
    paths = [tmp_path / "absent", tmp_path / "out.parquet"][: 1 + (name == "convert")]
    with pytest.raises(ValueError, match="cannot filter by 'id >'"):
        getattr(tfr, name)(*paths, filter="id >")
    with pytest.raises(TypeError, match="a pyarrow expression, a Polars expression or SQL text"):
        getattr(tfr, name)(*paths, filter=True)


def test_a_polars_filter_finds_a_column_that_only_late_records_have(tmp_path, tune):
    tune(FIRST_GUESS_BYTES=1, FILTER_SAMPLE_BYTES=1)
    tfr.write_tfrecord(pa.table({"id": range(50_000)}), tmp_path / "a.tfrecord", plain=True)
    tfr.write_tfrecord(pa.table({"id": [-1], "late": ["x"]}), tmp_path / "b.tfrecord", plain=True)
    assert ids(tfr.read_table(tmp_path, filter=pl.col("late") == "x")) == [-1]
    assert tfr.count(tmp_path, filter=pl.col("late") == "x") == 1


def test_another_process_resumes_a_job_with_a_polars_filter(source, tmp_path):
    code = """
import os, sys, polars as pl, tfr_arrow as tfr, tfr_arrow._write.tasks as tasks
if sys.argv[3] == "stop":
    tasks.publish_finished = lambda *arguments: os._exit(0)
else:
    pl.select(pl.lit(pl.Series(["other work"])).cast(pl.Categorical))
    tasks.write_scan = None  # Every part was written before the stop.
condition = pl.col("name").is_in(["n5", "n7", "n9"]) & pl.col("day").is_in(pl.Series([1]).implode())
tfr.convert(sys.argv[1], sys.argv[2], to="parquet", filter=condition, resume=True)
"""
    python(code, source, f"{tmp_path}/out/", "stop", PYTHONHASHSEED="1")
    python(code, source, f"{tmp_path}/out/", "finish", PYTHONHASHSEED="2")
    assert ids(pq.read_table(tmp_path / "out")) == WANTED


def test_other_filters_do_not_import_polars(source):
    code = """
import sys, pyarrow.compute as pc, tfr_arrow as tfr
for condition in (pc.field("id") < 2, "id < 2"):
    assert len(tfr.read_table(sys.argv[1], filter=condition)) == 2
    assert tfr.dataset(sys.argv[1]).filter(condition).count_rows() == 2
assert "polars" not in sys.modules
"""
    python(code, source)
