"""The size of our Parquet against pyarrow's and Polars' defaults, and other programs' reading of its encodings."""

import os

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tfr_arrow as tfr

ROWS = 100_000


def converted(table, folder, **options):
    with pa.ipc.new_file(folder / "source.arrow", table.schema) as writer:
        writer.write_table(table, max_chunksize=10_000)
    return tfr.convert(folder / "source.arrow", folder / "ours.parquet", **options).files[0]


def chunks_of(path, group=0):
    group = pq.read_metadata(path).row_group(group)
    return {group.column(n).path_in_schema: group.column(n) for n in range(group.num_columns)}


def lists(values):
    return pa.ListArray.from_arrays(np.arange(0, len(values) + 1, 100, dtype=np.int32), values)


def words(draw, count):
    return np.array([draw.bytes(int(size)).hex() for size in draw.integers(1, 12, count)])


COLUMNS = {
    "even tokens": lambda draw: lists(draw.integers(50_000, size=10 * ROWS)),
    "skewed tokens": lambda draw: lists(draw.zipf(1.2, 10 * ROWS) % 50_000),
    "masks": lambda draw: lists(np.repeat(np.arange(20_000) % 2, draw.integers(100, size=20_000))),
    "times": lambda draw: pa.array(1_700_000_000_000 + 1000 * np.arange(ROWS), pa.timestamp("ms")),
    "readings": lambda draw: draw.integers(4000, size=ROWS) / 10,
    "a ramp": lambda draw: np.arange(ROWS) / 2,
    "noise": lambda draw: draw.standard_normal(ROWS, np.float32),
    "hashes that repeat": lambda draw: draw.choice(draw.integers(1 << 58, size=20_000), ROWS),
    "names that repeat": lambda draw: draw.choice(words(draw, 20_000), ROWS),
    "sentences": lambda draw: list(map(" ".join, draw.choice(words(draw, 2000), (5000, 40)))),
    "long values that repeat": lambda draw: draw.choice([draw.bytes(300).hex() for _ in range(500)], 10_000),
    "unlike its start": lambda draw: np.append(draw.random(5000), draw.choice(draw.random(50), ROWS)),
    "mostly missing": lambda draw: pa.array(draw.random(ROWS), mask=draw.random(ROWS) > 0.1),
}


@pytest.mark.parametrize("name", COLUMNS)
def test_a_file_is_about_as_small_as_the_smaller_default(tmp_path, name):
    table = pa.table({"values": COLUMNS[name](np.random.default_rng(0))})
    pq.write_table(table, tmp_path / "pyarrow")
    pl.from_arrow(table).write_parquet(tmp_path / "polars")
    path = converted(table, tmp_path)
    assert os.path.getsize(path) <= 1.15 * min(os.path.getsize(tmp_path / peer) for peer in ("pyarrow", "polars"))
    assert pq.read_table(path) == table


def test_encodings_follow_data_that_drifts(tmp_path, tune):
    tune(ROW_GROUP_BYTES=1)
    draw = np.random.default_rng(0)
    path = converted(pa.table({"id": np.append(np.arange(20_000), draw.choice([5, 1 << 50], ROWS))}), tmp_path)
    assert "DELTA_BINARY_PACKED" in chunks_of(path)["id"].encodings
    assert chunks_of(path, 11)["id"].has_dictionary_page


def test_two_columns_with_one_path(tmp_path):
    table = pa.table({"a.b": np.arange(10_000), "a": [{"b": str(n)} for n in range(10_000)]})
    assert pq.read_table(converted(table, tmp_path)) == table


@pytest.mark.parametrize(
    ("options", "codec"),
    [
        ({"compression_level": 9}, "ZSTD"),
        ({"compression": "snappy"}, "SNAPPY"),
        ({"compression": "none"}, "UNCOMPRESSED"),
    ],
)
def test_a_chosen_codec_or_level(tmp_path, options, codec):
    table = pa.table({"id": np.arange(10_000), "noise": np.random.default_rng(0).random(10_000)})
    path = converted(table, tmp_path, **options)
    assert chunks_of(path)["id"].compression == codec
    assert pq.read_table(path) == table


@pytest.fixture
def every_encoding(tmp_path):
    """A table and its file. The integers jump from their type's largest value to its smallest, so deltas overflow."""
    draw, rows = np.random.default_rng(0), 20_000
    steps, missing = np.arange(rows), draw.random(rows) < 0.1
    columns = {"row": steps}
    for kind in ("int16", "int32", "int64", "uint16", "uint32", "uint64"):
        values, limits = steps.astype(kind), np.iinfo(kind)
        values[1000:1003] = limits.max, limits.min, limits.max
        columns[kind] = pa.array(values, mask=missing)
    columns["day"] = pa.array(steps.astype(np.int32), pa.date32())
    columns["moment"] = pa.array(steps * 1001, pa.timestamp("ms"))
    columns["tokens"] = pa.array([None if n % 7 == 0 else list(range(n, n + n % 5)) for n in range(rows)])
    deltas = [name if name != "tokens" else "tokens.list.element" for name in columns]
    columns |= {"site": draw.choice(["a", "b"], rows), "noise": draw.random(rows), "text": list(map(str, steps))}
    path = converted(table := pa.table(columns), tmp_path)
    assert [name for name, chunk in chunks_of(path).items() if "DELTA_BINARY_PACKED" in chunk.encodings] == deltas
    return table, path


@pytest.mark.parametrize(
    "read",
    [
        pq.read_table,
        lambda path: pl.read_parquet(path).to_arrow(),
        lambda path: duckdb.read_parquet(path).to_arrow_table(),
    ],
    ids=["pyarrow", "Polars", "DuckDB"],
)
def test_other_programs_read_every_encoding(every_encoding, read):
    table, path = every_encoding
    assert read(path).cast(table.schema) == table


def test_spark_reads_every_encoding(every_encoding, monkeypatch, tmp_path):
    sql = pytest.importorskip("pyspark.sql")
    table, path = every_encoding
    monkeypatch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
    monkeypatch.chdir(tmp_path)
    builder = sql.SparkSession.builder.master("local[1]").config("spark.ui.enabled", "false")
    with builder.config("spark.driver.host", "127.0.0.1").getOrCreate() as spark:
        assert [row.asDict() for row in spark.read.parquet(path).collect()] == table.to_pylist()
