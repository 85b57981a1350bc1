"""Parquet and Arrow IPC output, read back by Polars, which has readers of its own."""

import base64
import json
import random
from decimal import Decimal

import duckdb
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tfr_arrow as tfr
from tests.support import comparable, example, write_records


@pytest.fixture
def source(tmp_path):
    draw = random.Random(0)
    records = [
        example(
            {"id": n, "site": draw.choice("abc"), "blob": draw.randbytes(300), "a.b": [n % 7, 1], "nothing": None}
            | ({"price": draw.random()} if n % 3 else {}),
            {"steps": [[0.5, 1.0]] * (n % 3)},
        )
        for n in range(2000)
    ]
    return write_records(tmp_path / "data", records)


@pytest.mark.parametrize(("name", "read"), [("out.parquet", pl.read_parquet), ("out.arrow", pl.read_ipc)])
@pytest.mark.parametrize("compression", [None, "zstd"])
def test_one_file_has_the_rows(source, tmp_path, name, read, compression):
    result = tfr.convert(source, tmp_path / name, compression=compression)
    assert (result.files, result.rows) == ([str(tmp_path / name)], 2000)
    assert read(tmp_path / name).equals(tfr.read_tfrecord(source))


def test_encodings_suit_each_column(source, tmp_path):
    group = pq.read_metadata(tfr.convert(source, tmp_path / "out.parquet").files[0]).row_group(0)
    chunks = {group.column(n).path_in_schema: group.column(n) for n in range(group.num_columns)}
    assert chunks["site"].has_dictionary_page and chunks["a.b.list.element"].has_dictionary_page
    assert not chunks["id"].has_dictionary_page and chunks["id"].statistics.max == 1999
    assert chunks["blob"].compression == "UNCOMPRESSED" and not chunks["blob"].is_stats_set


@pytest.mark.parametrize("threads", [1, 3])
def test_row_groups_are_sized_by_bytes(source, tmp_path, tune, chunk_bytes, threads):
    chunk_bytes(20_000)
    tune(ROW_GROUP_BYTES=40_000)
    [path] = tfr.convert(source, tmp_path / "out.parquet", threads=threads).files
    assert 15 <= pq.read_metadata(path).num_row_groups <= 30
    assert duckdb.read_parquet(path).aggregate("sum(id), count(price)").fetchall() == [(1999 * 1000, 1333)]
    assert pq.read_table(path) == tfr.read_table(source)
    assert pl.scan_parquet(path).filter(pl.col("id") > 1500).collect().equals(tfr.read_tfrecord(source)[1501:])


def test_rows_without_columns_are_refused_not_lost(tmp_path):
    path = write_records(tmp_path / "data", [b"", b""])
    with pytest.raises(tfr.SchemaError, match="no columns"):
        tfr.convert(path, tmp_path / "out.parquet", payload="example")
    assert [child.name for child in tmp_path.iterdir()] == ["data"]


def test_an_empty_source_gives_an_empty_file(tmp_path):
    [path] = tfr.convert(write_records(tmp_path / "data", []), tmp_path / "out.parquet", schema={"a": pl.Int8}).files
    assert pl.read_parquet(path).schema == {"a": pl.Int8}


KEYS = {
    "digits": pa.array(["1", "2", None]),
    "narrow": pa.array([1, -2, 3], pa.int8()),
    "large": pa.array([1, 2**64 - 1, 3], pa.uint64()),
    "fraction": pa.array([0.1, 1e300, -0.0]),
    "single": pa.array([0.1, 2.0, None], pa.float32()),
    "flag": pa.array([True, False, None]),
    "day": pa.array([0, 20_000, -1], pa.date32()),
    "moment": pa.array([1, 1_700_000_000_123, None], pa.timestamp("ms", "Europe/Oslo")),
    "clock": pa.array([1, 2, 3], pa.time64("us")),
    "wait": pa.array([1, -2, 3], pa.duration("ms")),
    "money": pa.array([Decimal("1.50"), Decimal("-2.00"), None]),
    "blob": pa.array([b"\xff", b"1", b""]),
    "category": pa.array(["7", "8", "7"]).dictionary_encode(),
}


@pytest.mark.parametrize("key", KEYS)
@pytest.mark.parametrize("to", ["parquet", "ipc"])
def test_a_partition_column_comes_back_in_its_type_and_place(tmp_path, to, key):
    table = pa.table({"before": [0, 1, 2], key: KEYS[key], "after": ["x", "y", "z"]})
    tfr.write_tfrecord(table, tmp_path / "rows")
    written = tfr.convert(tmp_path / "rows", f"{tmp_path}/parts/", to=to, partition_by=key)
    assert (pl.read_parquet if to == "parquet" else pl.read_ipc)(written.files[0]).columns == ["before", "after"]
    [path] = tfr.convert(tmp_path / "parts", tmp_path / "back.arrow").files
    back = pa.ipc.open_file(path).read_all()
    assert back.schema.equals(table.schema, check_metadata=True)
    assert comparable(back.sort_by("before").to_pylist()) == comparable(table.to_pylist())


def test_the_stored_note_of_a_folder_column(tmp_path):
    def read_back(folder, note):
        (path := tmp_path / "parts" / folder / "part.parquet").parent.mkdir(parents=True)
        pq.write_table(pa.table({"id": [5]}, metadata={"tfr_arrow.folders.1": note}), path)
        try:
            return pq.read_table(tfr.convert(tmp_path / "parts", tmp_path / "back.parquet", overwrite=True).files[0])
        finally:
            path.unlink()

    schema = base64.b64encode(pa.schema({"k": pa.bool_()}).serialize()).decode()
    note = json.dumps({"places": [0], "schema": schema})
    assert read_back("k=true", note) == pa.table({"k": [True], "id": [5]})
    assert read_back("k=renamed", note) == pa.table({"id": [5], "k": ["renamed"]})
    assert read_back("moved", note) == pa.table({"id": [5]})
    for index, cut in enumerate([note[:-5], note.replace(schema, schema[:40]), '{"places": ["a"]}', "[]"]):
        with pytest.raises(tfr.TFRecordError, match=r"part\.parquet: its note .* is damaged"):
            read_back(f"k={index}", cut)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("a.parquet", {"compression": "gzi"}, "must be one of zstd, snappy"),
        ("a.arrow", {"compression": "gzip"}, "must be one of zstd, lz4, none"),
        ("a.parquet", {"compression": "snappy", "compression_level": 3}, "takes no compression_level"),
    ],
)
def test_a_compression_that_the_format_lacks(source, tmp_path, name, options, message):
    with pytest.raises(ValueError, match=message):
        tfr.convert(source, tmp_path / name, **options)
