"""Compression, shards, folders and shuffling."""

import gzip
import sys
import zlib

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pytest
from pyarrow.fs import LocalFileSystem, SubTreeFileSystem

import tfr_arrow as tfr
from tests.support import parse, unframe
from tests.tables import assert_same
from tfr_arrow._engines import tables

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

ROWS = 1003
TABLE = pa.table({
    "id": pa.array(range(ROWS), pa.int32()),
    "x": np.arange(ROWS) / 7,
    "kind": ["abc"[row % 3] * (1 + row % 3) for row in range(ROWS)],
})  # fmt: skip


@pytest.fixture(autouse=True)
def small_pieces(tune):
    """So that a small table meets every join."""
    tune(BLOCK_BYTES=7000)
    tune(RUN_BYTES=9000)
    tune(LARGEST_CHUNK=20_000)


def content(path):
    with open(path, "rb") as file:
        return file.read()


def ids(path):
    return [parse(payload)[0]["id"][0] for payload in unframe(content(path))]


def names(result):
    return [path.rpartition("/")[2] for path in result.files]


@pytest.mark.parametrize("level", [None, 0, 1, 9])
@pytest.mark.parametrize("rows", [0, ROWS])
@pytest.mark.parametrize(("suffix", "window"), [("gz", 31), ("zz", 15)])
def test_deflate_is_one_stream(suffix, window, rows, level, tmp_path):
    tfr.write_tfrecord(TABLE[:rows], tmp_path / "plain")
    tfr.write_tfrecord(TABLE[:rows], tmp_path / f"a.{suffix}", compression_level=level)
    inflater = zlib.decompressobj(window)
    assert inflater.decompress(content(tmp_path / f"a.{suffix}")) == content(tmp_path / "plain")
    assert inflater.eof and not inflater.unused_data


@pytest.mark.parametrize("rows", [0, ROWS])
def test_zstd(rows, tmp_path):
    tfr.write_tfrecord(TABLE[:rows], tmp_path / "plain")
    tfr.write_tfrecord(TABLE[:rows], tmp_path / "a.zst", compression_level=5)
    assert zstd.decompress(content(tmp_path / "a.zst")) == content(tmp_path / "plain")
    assert tfr.count(tmp_path / "a.zst") == rows


def test_a_named_compression_overrules_the_suffix(tmp_path):
    tfr.write_tfrecord(TABLE, tmp_path / "a.gz", compression="")
    tfr.write_tfrecord(TABLE, tmp_path / "b", compression="GZIP")
    assert gzip.decompress(content(tmp_path / "b")) == content(tmp_path / "a.gz")


@pytest.mark.parametrize("options", [{}, {"shards": 3}, {"shuffle": 5}, {"partition_by": "kind", "shuffle": 1}])
def test_the_bytes_depend_on_neither_threads_nor_batches(options, tmp_path):
    inputs = [(TABLE, 1), (TABLE, 4), (TABLE.to_reader(7), 2), (TABLE.to_reader(400), 3)]
    results = [
        tfr.write_tfrecord(data, f"{tmp_path}/{index}/", compression="gzip", threads=threads, **options)
        for index, (data, threads) in enumerate(inputs)
    ]
    assert len({tuple(map(content, result.files)) for result in results}) == 1


@pytest.mark.parametrize("stream", [False, True])
def test_shards_are_even_consecutive_and_each_typed(stream, tmp_path):
    result = tfr.write_tfrecord(TABLE.to_reader(100) if stream else TABLE, tmp_path / "t.tfrecord.gz", shards=4)
    assert names(result) == [f"t.tfrecord-0000{index}-of-00004.gz" for index in range(4)]
    assert sorted(path.name for path in tmp_path.iterdir()) == names(result)
    for index, path in enumerate(result.files):
        assert tfr.read_table(path) == TABLE.slice(251 * index, 251)
    assert result.rows == ROWS


@pytest.mark.parametrize("rows", [0, 2])
def test_more_shards_than_rows(rows, tmp_path):
    result = tfr.write_tfrecord(TABLE[:rows].to_reader(), tmp_path / "t", shards=3)
    assert list(map(ids, result.files)) == ([[0], [1], []] if rows else [[], [], []])


def test_most_rows_a_file(tmp_path):
    result = tfr.write_tfrecord(TABLE[:1000], tmp_path / "t", max_rows_per_file=500)
    assert names(result) == ["t-00000-of-00002", "t-00001-of-00002"]
    assert list(map(ids, result.files)) == [list(range(500)), list(range(500, 1000))]


@pytest.mark.parametrize("compression", ["none", "gzip", "zstd"])
def test_most_bytes_a_file(compression, tmp_path):
    draw = np.random.default_rng(0)
    table = pa.table({"blob": [draw.bytes(size) for size in [*[1000] * 40, 30_000, 10]]})
    result = tfr.write_tfrecord(table, tmp_path / "t", max_bytes_per_file=10_000, compression=compression)
    sizes = {len(content(path)) for path in result.files if tfr.count(path) > 1}
    assert 9000 < max(sizes) <= 10_000
    assert tfr.read_table(result.files) == table


def test_partitions_keep_their_columns_and_order(tmp_path):
    result = tfr.write_tfrecord(TABLE, tmp_path / "out", partition_by=["kind"], shards=2)
    assert result.files[2] == f"{tmp_path}/out/kind=bb/part-00000-of-00002.tfrecord"
    assert ids(result.files[2]) + ids(result.files[3]) == list(range(1, ROWS, 3))
    assert parse(unframe(content(result.files[2]))[0])[0]["kind"] == [b"bb"]
    assert tfr.read_table(tmp_path / "out").sort_by("id") == TABLE


@pytest.mark.parametrize(
    "values",
    [
        pa.array(["../..", "a/b", "", None, "__HIVE_DEFAULT_PARTITION__", "%2F", "é\n", "00123", "a=b", "*"]),
        pa.array(["1", "2"], pa.string_view()),
        pa.array([b"\xff\x00", b"ok", None]),
        pa.array([True, False, None]),
        pa.array([0.1, float("nan"), -0.0, 0.0, 1e300]),
        pa.array([2**64 - 1, 0], pa.uint64()),
        pa.array([1, None, 86_400_000_000_001], pa.timestamp("us", "Europe/Paris")),
        pa.array([19_000, -1], pa.date32()),
        pa.array([5, 6], pa.duration("s")),
        pa.array([1, 25]).cast(pa.decimal128(22, 2)),
        pa.DictionaryArray.from_arrays([1, 0, None], ["low", "high"], ordered=True),
    ],
    ids=lambda values: str(values.type),
)
def test_partition_values_stay_in_their_folder_and_come_back(values, tmp_path):
    table = pa.table({"id": range(len(values)), ".k/ey": values, "two": [1] * len(values)})
    result = tfr.write_tfrecord(table, tmp_path / "out", partition_by=[".k/ey", "two"])
    assert len(list(tmp_path.glob("out/*/two=1/part-*"))) == len(result.files) == len(values)
    back = tfr.read_table(tmp_path / "out")
    assert_same(pa.concat_tables(back[row : row + 1] for row in np.argsort(back["id"].to_numpy())), table)


def test_partitions_prune(tmp_path):
    result = tfr.write_tfrecord(pl.from_arrow(TABLE), tmp_path / "out", partition_by="kind")
    with open(result.files[2], "ab") as file:
        file.write(b"damage")
    assert (
        len(tfr.read_batches(tmp_path / "out", filter=ds.field("kind") == "a", schema=TABLE.schema).read_all()) == 335
    )


def test_a_shuffle_is_a_seeded_permutation_that_mixes_everything(tmp_path):
    orders = [ids(tfr.write_tfrecord(TABLE, tmp_path / str(seed), shuffle=seed).files[0]) for seed in range(3)]
    assert len(set(map(tuple, orders))) == 3
    for order in orders:
        assert sorted(order) == list(range(ROWS))
        assert abs(np.corrcoef(order, range(ROWS))[0, 1]) < 0.12
        assert abs(np.corrcoef(order[:-1], order[1:])[0, 1]) < 0.12
    assert tfr.read_table(tmp_path / "0").sort_by("id") == TABLE


def test_records_larger_than_a_run_and_no_records_shuffle(tmp_path):
    table = pa.table({"id": range(5), "blob": [bytes([size % 251]) * size for size in (5, 20_000, 8000, 9000, 0)]})
    tfr.write_tfrecord(table, tmp_path / "a", shuffle=0)
    assert tfr.read_table(tmp_path / "a").sort_by("id") == table
    assert tfr.write_tfrecord(table[:0], tmp_path / "b", shuffle=0, partition_by="id").rows == 0


def test_a_wide_sparse_table(tmp_path):
    table = pa.table({f"c{index}": [index / 3 if row == index else None for row in range(150)] for index in range(150)})
    tfr.write_tfrecord(table, tmp_path / "t")
    assert tfr.read_table(tmp_path / "t") == table


@pytest.mark.parametrize(
    ("options", "error", "reason"),
    [
        ({"compression": "snappy"}, ValueError, "written with gzip, zlib, zstd"),
        ({"compression": "gzip", "compression_level": 99}, ValueError, "from 0 to 9"),
        ({"compression_level": 1}, ValueError, "must be left out"),
        ({"shards": 0}, ValueError, "at least 1"),
        ({"shards": 2, "max_rows_per_file": 5}, ValueError, "cannot be combined"),
        ({"shuffle": True}, TypeError, "the seed"),
        ({"partition_by": "knd"}, tfr.SchemaError, "did you mean 'kind'"),
        ({"partition_by": "long"}, tfr.SchemaError, "'long' has a value that is too long"),
    ],
)
def test_bad_options(options, error, reason, tmp_path):
    with pytest.raises(error, match=reason):
        tfr.write_tfrecord(TABLE.append_column("long", [["é" * 50] * ROWS]), tmp_path / "out", **options)
    assert not list(tmp_path.iterdir())


def test_through_a_file_system(tmp_path):
    filesystem = SubTreeFileSystem(str(tmp_path), LocalFileSystem())
    for shards in (3, 2):
        tfr.write_tfrecord(TABLE, "out", partition_by="kind", shards=shards, overwrite=True, filesystem=filesystem)
    tfr.convert("out", "mid.parquet", shuffle=1, filesystem=filesystem)
    tfr.convert("mid.parquet", "back.tfrecord.gz", filesystem=filesystem)
    assert tfr.read_table(tmp_path / "back.tfrecord.gz").sort_by("id") == TABLE
    assert len(list(tmp_path.rglob("part-*"))) == 6 and not list(tmp_path.rglob(".*"))


def test_each_slice_of_a_polars_frame_brings_only_its_own_text(tune, tmp_path):
    tune(SLICE_BYTES=100_000, SLICE_BYTES_PER_COLUMN=1)
    words = [[f"word {n}"] * (n % 20) if n % 7 else None for n in range(20_000)]
    frame = pl.DataFrame({"words": words, "user": [{"likes": row or []} for row in words]})
    for data in (frame, frame.lazy()):
        sizes = [batch.get_total_buffer_size() for batch in tables.as_reader(data)]
        assert len(sizes) > 10 and sum(sizes) < 1.5 * frame.to_arrow().nbytes
    assert tfr.read_tfrecord(tfr.write_tfrecord(frame, tmp_path / "rows").files).equals(frame)
