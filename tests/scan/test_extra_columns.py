"""Columns that come from where a row is: folders, path, offset and row number."""

import datetime
import os
import sys

import polars as pl
import pyarrow as pa
import pytest
from pyarrow.compute import field

import tfr_arrow as tfr
from tests.support import comparable, example, frame, run_python, write_records

READERS = {
    "table": tfr.read_table,
    "batches": lambda source, **options: tfr.read_batches(source, **options).read_all(),
    "dataset": lambda source, columns=None, filter=None, **options: tfr.dataset(source, **options).to_table(
        columns, filter
    ),
    "fragments": lambda source, columns=None, filter=None, **options: pa.concat_tables(
        fragment.to_table(None, columns, filter)
        for fragment in tfr.dataset(source, fragment_bytes=150, **options).get_fragments(filter)
    ),
}


@pytest.fixture(params=READERS)
def read(request):
    return READERS[request.param]


def write_tree(folder, files):
    for name, rows in files.items():
        write_records(folder / name, rows)
    return folder


@pytest.mark.parametrize("size", [100, 1 << 20])
@pytest.mark.parametrize(
    ("condition", "keep"),
    [
        (None, lambda row: True),
        (field("odd") == 1, lambda row: row["odd"]),
        ((field("k") == 2) & (field("odd") == 0), lambda row: row["k"] == 2 and not row["odd"]),
        ((field("row") > 12) & (field("k") != 2), lambda row: row["row"] > 12 and row["k"] != 2),
        (field("at") == 0, lambda row: row["at"] == 0),
    ],
)
def test_rows_keep_their_places_under_filters(tmp_path, read, chunk_bytes, size, condition, keep):
    chunk_bytes(size)
    expected = []
    for k in range(4):
        path = write_records(tmp_path / f"k={k}" / "f", [{"odd": n % 2} for n in range(9)])
        step = len(frame(example({"odd": 0})))
        expected += [{"row": 9 * k + n, "odd": n % 2, "k": k, "at": step * n, "file": str(path)} for n in range(9)]
    options = {"row_index_name": "row", "offset_name": "at", "include_file_paths": "file", "filter": condition}
    for columns in (None, ["row"], ["file", "odd"], ["at", "k", "row"]):
        rows = [{name: row[name] for name in columns or row} for row in expected if keep(row)]
        assert read(tmp_path, columns=columns, **options).to_pylist() == rows


def test_folder_values_are_integers_only_if_they_print_back(tmp_path, read):
    names = [
        "n=-5/zip=00123/big=9223372036854775808/s=a%2Fb/f",
        "n=7/zip=5/big=1/s=/f",
        "n=__HIVE_DEFAULT_PARTITION__/f",
    ]
    table = read(write_tree(tmp_path, {name: [{"id": index}] for index, name in enumerate(names)})).sort_by("id")
    assert table.drop_columns("id").to_pydict() == {
        "n": [-5, 7, None],
        "zip": ["00123", "5", None],
        "big": ["9223372036854775808", "1", None],
        "s": ["a/b", "", None],
    }


@pytest.mark.parametrize(
    ("kind", "texts", "values"),
    [
        (pa.string(), ["1", "2"], ["1", "2"]),
        (pa.int8(), ["01", "2"], [1, 2]),
        (pa.float32(), ["0.5", "1e3"], [0.5, 1000]),
        (pa.bool_(), ["false", "true"], [False, True]),
        (pa.binary(), ["%00", "%FF"], [b"\0", b"\xff"]),
        (pa.date32(), ["2024-01-01", "2024-02-29"], [datetime.date(2024, 1, 1), datetime.date(2024, 2, 29)]),
        (pa.dictionary(pa.int8(), pa.string()), ["a", "b"], ["a", "b"]),
    ],
    ids=str,
)
def test_overrides_apply_to_folders(tmp_path, read, kind, texts, values):
    write_tree(tmp_path, {f"k={text}/f": [{"id": 0}, {"id": 1}] for text in texts})
    assert read(tmp_path, schema_overrides={"k": kind})["k"].to_pylist() == [values[0]] * 2 + [values[1]] * 2
    table = read(tmp_path, schema_overrides={"k": kind}, filter=(field("k") == values[1]) & (field("id") == 1))
    assert (table["k"].type, table["k"].to_pylist()) == (kind, values[1:])


def test_a_full_schema_has_only_the_folders_that_it_names(tmp_path, read):
    write_tree(tmp_path, {"a=1/b=2/f": [{"id": 0}]})
    assert read(tmp_path, schema={"b": pa.string(), "id": pa.int64()}).to_pylist() == [{"b": "2", "id": 0}]


@pytest.mark.parametrize(
    ("files", "options", "message"),
    [
        ({"k=300/f": [{"id": 0}]}, {"schema_overrides": {"k": pa.int8()}}, "not all int8"),
        ({"k=1/f": [{"k": 1}, {"k": 2}]}, {}, "record 1.*'k' is 2, but its folder says 1"),
        ({"k=1/f": [{"k": float("nan")}]}, {}, "'k' is nan, but its folder says 1"),
        ({"k=__HIVE_DEFAULT_PARTITION__/f": [{"k": 2}]}, {}, "'k' is 2, but its folder says None"),
        ({"k=1/f": [{"id": 0}]}, {"row_index_name": "k"}, "'k' needs another name"),
        ({"f": [{"id": 0}]}, {"offset_name": "id"}, "'id' needs another name"),
    ],
)
def test_contradictions_are_refused(tmp_path, read, files, options, message):
    with pytest.raises(tfr.SchemaError, match=message):
        read(write_tree(tmp_path, files), **options)


def test_a_feature_and_its_folder_fill_each_others_gaps(tmp_path, read):
    files = {"k=0.5/f": [{"k": 0.5}, {"id": 1}], "k=nan/f": [{"k": float("nan")}], "loose": [{"k": 2.0}, {"id": 1}]}
    write_tree(tmp_path, files)
    assert comparable(read(tmp_path)["k"].to_pylist()) == [0.5, 0.5, "nan", 2, None]
    assert read(tmp_path, filter=field("k") > 1)["k"].to_pylist() == [2]


def test_a_feature_that_folders_cannot_be_stands_alone(tmp_path, read):
    write_tree(tmp_path, {"k=1/f": [{"k": 5}, {"id": 0}], "k=all/f": [{"k": 1}]})
    assert read(tmp_path)["k"].to_pylist() == [5, None, 1]
    assert read(tmp_path, filter=field("k") == 5)["k"].to_pylist() == [5]


def test_a_file_outside_the_folders_is_not_pruned_on_a_samples_word(tmp_path):
    write_tree(tmp_path, {"k=1/f": [{"pad": "x" * 1000}] * 600, "loose": [{"k": 2}]})
    assert tfr.read_table(tmp_path, filter=field("k") == 2)["k"].to_pylist() == [2]


def test_pruned_files_are_not_opened(tmp_path):
    write_tree(tmp_path, {f"k={k}/f": [{"id": 0}, {"id": 1}] for k in range(3)})
    data, lf = tfr.dataset(tmp_path, row_index_name="row"), tfr.scan_tfrecord(tmp_path)
    (tmp_path / "k=0" / "f").unlink()
    assert data.count_rows(((field("k") == 1) & (field("id") == 0)) | (field("k") == 2)) == 3
    assert len(lf.filter(((pl.col("k") == 1) & (pl.col("id") == 0)) | (pl.col("k") == 2)).collect()) == 3
    assert len(lf.filter(pl.col("id") == 0, pl.col("k").is_in([1, 2]), pl.col("id") < 5).collect()) == 2


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_names_that_are_not_utf8_become_escapes(tmp_path, read):
    write_records(tmp_path / os.fsdecode(b"k=\xff") / "f", [{"id": 0}])
    [row] = read(tmp_path, include_file_paths="file").to_pylist()
    assert row["k"] == "\\xff" and row["file"].endswith("k=\\xff/f")


def test_extra_columns_load_no_slow_library(tmp_path):
    write_tree(tmp_path, {"n=1/s=a/f": [{"id": 0}], "n=2/s=b/f": [{"id": 0, "n": 2}]})
    (tmp_path / "n=1/s=a/f").write_bytes(frame(example({"id": 0, "n": 1})))
    code = f"""import sys, tfr_arrow as tfr
print(len(tfr.read_table({str(tmp_path)!r}, n_rows=5, include_file_paths="file", row_index_name="row")))
print(*{{"pandas", "polars", "pyarrow.compute"}} & set(sys.modules))"""
    assert run_python("-c", code).stdout.split() == ["2"]
