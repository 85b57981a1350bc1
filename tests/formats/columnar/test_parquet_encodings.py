"""The size of our Parquet against pyarrow's and Polars' defaults, and other programs' reading of its encodings."""

import os

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tfr_arrow as tfr
from benchmarks.local_spark import local_spark

ROWS = 100_000
READERS = {
    "pyarrow": pq.read_table,
    "Polars": lambda path: pl.read_parquet(path).to_arrow(),
    "DuckDB": lambda path: duckdb.read_parquet(path).to_arrow_table(),
}


def converted(table, folder, batch_rows=10_000, **options):
    with pa.ipc.new_file(folder / "source.arrow", table.schema) as writer:
        writer.write_table(table, max_chunksize=batch_rows)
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
    "mostly missing": lambda draw: pa.array(draw.random(ROWS), mask=draw.random(ROWS) > 0.02),
    "mostly empty lists": lambda draw: [[value] if value < 0.01 else [] for value in draw.random(ROWS)],
    "sentences that repeat": lambda draw: lists(
        pa.ListArray.from_arrays(np.arange(0, 20_001, 10, dtype=np.int32), draw.integers(30_000, size=20_000)).take(
            draw.integers(2000, size=ROWS)
        )
    ),
    "two far apart": lambda draw: lists(draw.choice([-100, 50_000], 10 * ROWS)),
}


@pytest.mark.parametrize("name", COLUMNS)
def test_a_file_is_about_as_small_as_the_smaller_default(tmp_path, name):
    table = pa.table({"values": COLUMNS[name](np.random.default_rng(0))})
    check_size_and_rows(converted(table, tmp_path), table, tmp_path)


def check_size_and_rows(path, table, folder):
    pq.write_table(table, folder / "pyarrow")
    pl.from_arrow(table).write_parquet(folder / "polars")
    assert os.path.getsize(path) <= 1.15 * min(os.path.getsize(folder / peer) for peer in ("pyarrow", "polars"))
    assert pq.read_table(path) == table


def sparse(draw):
    return {f"f{n}": pa.array(draw.random(10_000), mask=draw.random(10_000) > 0.01) for n in range(150)}


TABLES = {
    "sparse": sparse,
    "sparse in a struct": lambda draw: {"features": pa.table(sparse(draw)).to_struct_array()},
    "sparse beside a large column": lambda draw: sparse(draw) | {"tokens": lists(np.arange(1_000_000) % 100)},
    "many dictionaries": lambda draw: {f"f{n}": draw.choice(words(draw, 300), 10_000) for n in range(40)},
    "long values": lambda draw: {"prompt": draw.choice([draw.bytes(400).hex() for _ in range(100)], 10_000)},
}


@pytest.mark.parametrize("name", TABLES)
def test_a_file_stays_small_though_little_of_it_fits_in_memory(tmp_path, tune, name):
    tune(ROW_GROUP_BYTES=1)
    table = pa.table(TABLES[name](np.random.default_rng(0)))
    check_size_and_rows(converted(table, tmp_path, batch_rows=1000), table, tmp_path)
    assert {child.name for child in tmp_path.iterdir()} == {"source.arrow", "ours.parquet", "pyarrow", "polars"}


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("limit", [{"MOST_GROUP_ROWS": 1000}, {"MOST_BLOCK_BYTES": 40_000}])
def test_merged_row_groups_are_bounded_and_keep_every_type(tmp_path, tune, limit, threads):
    tune(ROW_GROUP_BYTES=1, **limit)

    def column(value, kind=None):
        return pa.array([value(row) if row % 11 < 3 else None for row in range(4000)], kind)

    inner = pa.struct([pa.field("c", pa.int8(), nullable=False), ("d", pa.string_view())])
    table = pa.table(
        {
            "struct": column(
                lambda row: {"a": [row], "b": {"c": row % 5, "d": str(row)} if row % 2 else None},
                pa.struct({"a": pa.list_(pa.int64()), "b": inner}),
            ),
            "long": column(lambda row: str(row // 500) * 300),
            "blob": column(lambda row: bytes([255, row % 3]) * 200, pa.large_binary()),
            "category": column(lambda row: "ab"[row % 2]).dictionary_encode(),
            "map": column(lambda row: [("k", row)], pa.map_(pa.string(), pa.int32())),
            "uuid": column(lambda row: row.to_bytes(16), pa.uuid()),
            "moment": column(lambda row: row, pa.timestamp("ms", "Europe/Oslo")),
            "nothing": pa.nulls(4000),
        },
        metadata={"made": "here"},
    )
    path = converted(table, tmp_path, batch_rows=200, threads=threads)
    assert 2 <= pq.read_metadata(path).num_row_groups <= 5
    pq.write_table(pa.Table.from_pylist(table.to_pylist()[:1], table.schema), tmp_path / "pyarrow")
    assert pq.read_schema(path).equals(pq.read_schema(tmp_path / "pyarrow"), check_metadata=True)
    assert pq.read_table(path).to_pylist() == table.to_pylist()
    assert chunks_of(path)["struct.b.c"].statistics.max == 4
    last = sum(row % 11 < 3 for row in range(3500, 4000))
    assert duckdb.read_parquet(path).filter("long >= '7'").count("*").fetchall() == [(last,)]


@pytest.mark.parametrize("kind", [pa.string(), pa.large_string()])
def test_long_values_that_stop_repeating(tmp_path, tune, kind):
    tune(ROW_GROUP_BYTES=1, MOST_GROUP_ROWS=400, PAGE_BYTES=1000)
    values = ["a" * 99, "b" * 99] * 200 + [None] * 600 + [f"{row:0200}" for row in range(600)]
    table = pa.table({"text": pa.array(values, kind)})
    path = converted(table, tmp_path, batch_rows=100)
    assert pq.read_metadata(path).num_row_groups == 4
    for read in READERS.values():
        assert read(path).cast(table.schema) == table


def test_encodings_follow_data_that_drifts(tmp_path, tune):
    tune(ROW_GROUP_BYTES=1, MOST_GROUP_ROWS=1)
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


def token_table(rows):
    """Lists of every integer type and nesting, with runs, and with null and empty lists at each depth."""
    draw = np.random.default_rng(0)

    def items(count, least, span, kind):
        values = np.repeat(draw.integers(span, size=count), draw.choice([1] * 60 + [7, 8, 9, 30], count))[:count]
        return pa.array([least + int(value) for value in values], kind)

    def ragged(values, count, nulls=0.1, build=pa.ListArray, **keywords):
        is_null = draw.random(count) < nulls
        weights = draw.random(count) * (draw.random(count) > 0.1) * ~is_null
        offsets = np.append(0, np.cumsum(draw.multinomial(len(values), weights / weights.sum())))
        return build.from_arrays(offsets, values, mask=pa.array(is_null), **keywords)

    count, columns = 40 * rows, {}
    for kind in ("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"):
        columns[f"low_{kind}"] = ragged(items(count, np.iinfo(kind).min, 100, kind), rows)
        columns[f"high_{kind}"] = ragged(items(count, np.iinfo(kind).max - 255, 256, kind), rows)
    values, required = items(count, -100, 1000, "int64"), pa.list_(pa.field("item", pa.int64(), nullable=False))
    columns["mask"] = ragged(items(count, 0, 2, "int64"), rows)
    columns["large"] = ragged(values, rows, build=pa.LargeListArray)
    columns["fixed"] = pa.FixedSizeListArray.from_arrays(values, 40, mask=pa.array(draw.random(rows) < 0.1))
    columns["nested"] = ragged(ragged(ragged(values, 4 * rows), 2 * rows), rows)
    columns["required"] = ragged(values, rows, nulls=0, type=required)
    return pa.table(columns, pa.schema(pa.field(name, own.type, name != "required") for name, own in columns.items()))


@pytest.mark.parametrize("compression", [None, "none", "snappy", "gzip"])
@pytest.mark.parametrize("batch_rows", [3, 700])
def test_tokens_in_many_pages_and_row_groups(tmp_path, tune, compression, batch_rows):
    tune(FEWEST_TOKENS=1, TOKENS_A_PAGE=3000, PACKING_ALLOWANCE=100, ROW_GROUP_BYTES=1 << 20, MOST_GROUP_ROWS=1)
    table = token_table(1000)
    path = converted(table, tmp_path, batch_rows, compression=compression)
    assert pq.read_table(path) == table
    assert pl.read_parquet(path).equals(pl.from_arrow(table))
    assert duckdb.read_parquet(path).to_arrow_table().to_pylist() == table.to_pylist()


@pytest.mark.parametrize("bits", [0, 1, 2, 7, 9, 15, 17, 20])
@pytest.mark.parametrize("compression", [None, "none"])
def test_tokens_of_every_width(tmp_path, tune, bits, compression):
    tune(FEWEST_TOKENS=1, FEWEST_TOKENS_AN_ENTRY=1, PACKING_ALLOWANCE=100)
    values = np.random.default_rng(0).integers(1 << bits, size=(max(1 << bits, 5000) // 100 + 1) * 100)
    table = pa.table({"tokens": lists(values - 7)})
    path = converted(table, tmp_path, compression=compression)
    assert chunks_of(path)["tokens.list.element"].has_dictionary_page
    for read in READERS.values():
        assert read(path).cast(table.schema) == table


@pytest.mark.parametrize("later", [[1 << 60] * 50, [None, 1] * 25, [], None])
def test_tokens_that_turn_into_something_else(tmp_path, tune, later):
    tune(FEWEST_TOKENS=1, PACKING_ALLOWANCE=100, ROW_GROUP_BYTES=1, MOST_GROUP_ROWS=1)
    table = pa.table({"tokens": [[1, 5, 2] * 20] * 150 + [later] * 150 + [[3, 4] * 30] * 100})
    assert pq.read_table(converted(table, tmp_path, batch_rows=100)) == table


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


@pytest.mark.parametrize("read", READERS.values(), ids=READERS)
def test_other_programs_read_every_encoding(every_encoding, read):
    table, path = every_encoding
    assert read(path).cast(table.schema) == table


def test_spark_reads_every_encoding(every_encoding, monkeypatch, tmp_path, tune):
    pytest.importorskip("pyspark.sql")
    tune(FEWEST_TOKENS=1, TOKENS_A_PAGE=3000, PACKING_ALLOWANCE=100)
    (tmp_path / "tokens").mkdir()
    files = [every_encoding, (tokens := token_table(500), converted(tokens, tmp_path / "tokens"))]
    monkeypatch.chdir(tmp_path)
    with local_spark("local[1]", {}) as spark:
        for table, path in files:
            assert [row.asDict() for row in spark.read.parquet(path).collect()] == table.to_pylist()
