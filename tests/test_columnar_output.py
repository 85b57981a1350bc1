"""Parquet and Arrow IPC output, read back by Polars, which has readers of its own."""

import random

import duckdb
import polars as pl
import pyarrow.parquet as pq
import pytest

import tfr_arrow as tfr
from tests.support import example, write_records
from tfr_arrow.engines.columnar import files as columnar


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
def test_row_groups_are_sized_by_bytes(source, tmp_path, monkeypatch, chunk_bytes, threads):
    chunk_bytes(20_000)
    monkeypatch.setattr(columnar, "ROW_GROUP_BYTES", 40_000)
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
