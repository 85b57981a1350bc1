"""`convert` to TFRecord from each format, and back."""

import gzip
import json

import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest

import tfr_arrow as tfr
from tests.support import CASES, Empty, example, parse, run_command, unframe, write_records
from tests.tables import assert_same, random_table

TABLE = pa.table(
    {"id": pa.array(range(100), pa.int16()), "x": [row / 10 for row in range(100)], "odd": [False, True] * 50}
)


def payloads(*paths):
    return [payload for path in paths for payload in unframe(pa.input_stream(path).read())]


@pytest.fixture
def small_guess(tune, chunk_bytes):
    """So that convert starts on too little, and has to start again."""
    tune(FIRST_GUESS_BYTES=100)
    chunk_bytes(200)


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("suffix", ["parquet", "arrow", "stream"])
def test_from_parquet_and_ipc(suffix, seed, tmp_path):
    table = random_table(seed, rare=False)
    if suffix == "parquet":
        pq.write_table(table, tmp_path / "in", row_group_size=20)
    else:
        with (pa.ipc.new_file if suffix == "arrow" else pa.ipc.new_stream)(tmp_path / "in", table.schema) as writer:
            writer.write_table(table)
    result = tfr.convert(tmp_path / "in", tmp_path / "out.tfrecord.gz", shards=2)
    assert_same(tfr.read_table(result.files), table)


def test_from_a_folder_of_parquet_with_columns_a_filter_and_types(tmp_path):
    pq.write_to_dataset(TABLE.append_column("day", [[1, 2] * 50]), tmp_path / "in", ["day"])
    pq.write_table(pa.table({"id": pa.array([100], pa.int16()), "late": ["z"]}), tmp_path / "in" / "more.parquet")
    keywords = {"columns": ["late", "day", "id"], "filter": ds.field("id") > 97, "schema_overrides": {"id": pa.int8()}}
    tfr.convert(tmp_path / "in", tmp_path / "out.tfrecord", **keywords)
    expected = {"late": [None, None, "z"], "day": [1, 2, None], "id": pa.array([98, 99, 100], pa.int8())}
    assert tfr.read_table(tmp_path / "out.tfrecord") == pa.table(expected)


def test_parquet_columns_with_dots_in_their_names(tmp_path):
    pq.write_table(pa.table({"a": [{"b": 1}], "a.b": [2]}), tmp_path / "in")
    tfr.convert(tmp_path / "in", tmp_path / "out.tfrecord", columns=["a.b"])
    assert tfr.read_table(tmp_path / "out.tfrecord") == pa.table({"a.b": [2]})


def test_bad_columnar_sources_are_named(tmp_path):
    pq.write_table(TABLE, tmp_path / "a")
    pq.write_table(pa.table({"id": ["text"]}), tmp_path / "b")
    (tmp_path / "cut").write_bytes((tmp_path / "a").read_bytes()[:-20])
    write_records(tmp_path / "records", [{"id": 1}])
    for other, reason in [("b", "do not agree"), ("cut", "cannot read it as parquet"), ("records", "not Parquet")]:
        with pytest.raises(tfr.TFRecordError, match=f"{other}: .*{reason}"):
            tfr.convert([tmp_path / "a", tmp_path / other], tmp_path / "out.tfrecord")
    with pytest.raises(ValueError, match="offset_name does not apply"):
        tfr.convert(tmp_path / "a", tmp_path / "out.tfrecord", offset_name="n")


def test_tfrecord_to_parquet_and_back_gives_the_same_features(tmp_path):
    records = [
        example({"a": 1, "f": [0.1, 0.2], "b": b"\xff", "same": 3}, {"same": [[1, 2], Empty(int)], "none": [None]}),
        example({"a": -1, "f": Empty(float), "t": "text"}, {"same": [], "steps": [b"x", None]}),
    ]
    tfr.convert(write_records(tmp_path / "in", records), tmp_path / "mid.parquet")
    tfr.convert(tmp_path / "mid.parquet", tmp_path / "out.tfrecord")
    assert list(map(parse, payloads(tmp_path / "out.tfrecord"))) == list(map(parse, records))
    assert tfr.read_table(tmp_path / "out.tfrecord") == tfr.read_table(tmp_path / "in")


def test_raw_records_through_parquet(tmp_path):
    records = [b"not", b"", b"examples"]
    tfr.convert(write_records(tmp_path / "in", records), tmp_path / "mid.parquet")
    tfr.convert(tmp_path / "mid.parquet", tmp_path / "out.tfrecord", payload="raw")
    assert payloads(tmp_path / "out.tfrecord") == records


@pytest.mark.parametrize(
    "case", ["example_unpacked", "example_unknown_fields", "example_duplicate_keys", "plain_basic"]
)
def test_resharding_keeps_each_records_bytes(case, tmp_path):
    result = tfr.convert(CASES / f"{case}.tfrecord", tmp_path / "out.tfrecord.gz", shards=2)
    assert payloads(*result.files) == payloads(CASES / f"{case}.tfrecord")


def test_filtering_shuffling_and_partitioning_keep_the_bytes(tmp_path, small_guess):
    records = [
        example({"id": row, "k": row % 2, **({"late": 1} if row > 90 else {})}) + b"\x28\x01" for row in range(99)
    ]
    source = write_records(tmp_path / "in", records, gzip.compress)
    result = tfr.convert(source, tmp_path / "a.tfrecord", filter=ds.field("late") == 1, shuffle=3)
    assert payloads(*result.files) != sorted(payloads(*result.files)) == records[91:]
    result = tfr.convert(source, tmp_path / "b.tfrecord", partition_by="k", filter=ds.field("id") > 1)
    assert [payloads(path) for path in result.files] == [records[2::2], records[3::2]]


def test_the_schema_moves_to_each_new_first_record(tmp_path):
    source = tfr.write_tfrecord(TABLE, tmp_path / "in", shards=7).files
    result = tfr.convert(source, tmp_path / "out.tfrecord", shards=3, shuffle=1)
    for path in result.files:
        assert [b"tfa\x01" in payload for payload in payloads(path)[:-1]] == [True] + [False] * (tfr.count(path) - 2)
        assert tfr.infer_schema(path) == TABLE.schema
    assert tfr.read_table(result.files).sort_by("id") == TABLE
    tfr.convert(source, tmp_path / "one.tfrecord")
    tfr.write_tfrecord(TABLE, tmp_path / "direct")
    assert (tmp_path / "one.tfrecord").read_bytes() == (tmp_path / "direct").read_bytes()


def test_later_schemas_are_merged_or_refused(tmp_path, small_guess):
    tfr.write_tfrecord(TABLE, tmp_path / "a")
    tfr.write_tfrecord(pa.table({"t": pa.array([1], pa.timestamp("ms"))}), tmp_path / "b")
    tfr.write_tfrecord(pa.table({"t": pa.array([1], pa.timestamp("us"))}), tmp_path / "c")
    result = tfr.convert(tmp_path / "[ab]", tmp_path / "out.tfrecord", shards=2)
    assert {tfr.infer_schema(path).field("t").type for path in result.files} == {pa.timestamp("ms")}
    with pytest.raises(tfr.SchemaError, match="column 't' was written as"):
        tfr.convert(tmp_path / "[abc]", tmp_path / "bad.tfrecord")


def test_choosing_columns_and_folders_values(tmp_path):
    write_records(tmp_path / "in" / "day=3" / "part", [{"a": 1, "b": 2.0}])
    tfr.convert(tmp_path / "in", tmp_path / "all.tfrecord")
    tfr.convert(tmp_path / "in", tmp_path / "some.tfrecord", columns=["b"], plain=True)
    assert parse(payloads(tmp_path / "all.tfrecord")[0])[0] == {"a": [1], "b": [2.0], "day": [3]}
    assert payloads(tmp_path / "some.tfrecord") == [example({"b": 2.0})]


def test_skipped_records_are_left_out_of_a_copy(tmp_path):
    source, problems = write_records(tmp_path / "in", [{"a": 1}, b"\xff\xff", {"a": 2}]), []
    with pytest.raises(tfr.DecodeError, match="record 1"):
        tfr.convert(source, tmp_path / "out.tfrecord")
    tfr.convert(source, tmp_path / "out.tfrecord", on_error="skip", on_problem=problems.append)
    assert (payloads(tmp_path / "out.tfrecord"), len(problems)) == ([example({"a": 1}), example({"a": 2})], 1)


@pytest.mark.parametrize("suffix", ["arrow", "parquet"])
def test_dictionaries_that_differ_between_batches(suffix, tmp_path, chunk_bytes):
    chunk_bytes(200)
    words = [f"word {row // 3}" for row in range(60)]
    source = write_records(tmp_path / "in", [{"w": word, "ws": [word, "x"]} for word in words])
    tfr.convert(source, tmp_path / f"out.{suffix}", schema={"w": pl.Categorical, "ws": pl.List(pl.Categorical)})
    frame = (pl.read_ipc if suffix == "arrow" else pl.read_parquet)(tmp_path / f"out.{suffix}")
    assert frame.dtypes == [pl.Categorical, pl.List(pl.Categorical)]
    assert frame.to_dict(as_series=False) == {"w": words, "ws": [[word, "x"] for word in words]}


@pytest.mark.parametrize("seed", range(8))
def test_our_types_reach_parquet_and_ipc(seed, tmp_path):
    table = random_table(seed, rare=False)
    tfr.write_tfrecord(table, tmp_path / "in")
    assert_same(pq.read_table(tfr.convert(tmp_path / "in", tmp_path / "out.parquet").files[0]), table)
    files = tfr.convert(tmp_path / "in", tmp_path / "out.arrow", max_rows_per_file=5).files
    assert len(files) == -(-len(table) // 5)
    assert_same(pa.concat_tables(pa.ipc.open_file(path).read_all() for path in files), table)


def test_shuffled_shards_and_partitions_of_parquet(tmp_path):
    source = tfr.write_tfrecord(TABLE, tmp_path / "in").files
    shards = list(map(pq.read_table, tfr.convert(source, tmp_path / "a.parquet", shuffle=4, shards=3).files))
    assert list(map(len, shards)) == [34, 33, 33]
    assert pa.concat_tables(shards) != pa.concat_tables(shards).sort_by("id") == TABLE
    tfr.convert(source, f"{tmp_path}/b/", partition_by="odd")
    assert pl.read_parquet(tmp_path / "b", hive_partitioning=True).sort("id").to_arrow() == TABLE
    assert tfr.convert(source, tmp_path / "c.arrow", filter=ds.field("id") < 0, shards=2).rows == 0
    assert not list(tmp_path.rglob(".*"))


@pytest.mark.parametrize(
    ("dest", "options", "reason"),
    [
        ("out", {}, "cannot tell what to write"),
        ("out.parquet", {"plain": True}, "plain does not apply to writing parquet"),
        ("out.tfrecord", {"page_size": 1}, "page_size does not apply to writing tfrecord"),
        ("out.mindrecord", {"compression": "gzip"}, "compression does not apply to writing mindrecord"),
        ("out.tfrecord/", {"resume": True, "shuffle": 1}, "cannot be combined"),
    ],
)
def test_options_that_do_not_apply_are_refused(dest, options, reason, tmp_path):
    with pytest.raises(ValueError, match=reason):
        tfr.convert(CASES / "example_values.tfrecord", f"{tmp_path}/{dest}", **options)


def test_the_command(tmp_path):
    pq.write_table(TABLE, tmp_path / "in.parquet")
    arguments = ["in.parquet", "out.tfrecord.gz", "--shards", "2", "--shuffle", "7", "-c", "id,x", "--json", "--where"]
    done = run_command("convert", *arguments, "odd and id < 10", cwd=tmp_path)
    assert json.loads(done.stdout) == {"files": [f"out.tfrecord-0000{n}-of-00002.gz" for n in (0, 1)], "rows": 5}
    run_command("convert", "out.tfrecord@2.gz", "out.mindrecord", "--index-fields", "id", cwd=tmp_path)
    tfr.convert(tmp_path / "out.mindrecord", tmp_path / "back.tfrecord")
    assert tfr.read_table(tmp_path / "back.tfrecord").sort_by("id") == TABLE.select(["id", "x"]).take([1, 3, 5, 7, 9])


def write_columnar(path, value):
    table = pa.table({"id": range(40_000), "v": [value] * 40_000})
    if path.suffix == ".parquet":
        return pq.write_table(table, path, row_group_size=5000)
    with (pa.ipc.new_file if path.suffix == ".arrow" else pa.ipc.new_stream)(path, table.schema) as writer:
        writer.write_table(table, 5000)


@pytest.mark.parametrize("name", ["in.parquet", "in.arrow", "in.stream"])
@pytest.mark.parametrize("change", ["rewritten", "cut"])
def test_a_columnar_source_that_changes_is_an_error(name, change, tmp_path):
    path = tmp_path / name
    write_columnar(path, 1)

    def meddle(done, total):
        return write_columnar(path, 2) if change == "rewritten" else path.write_bytes(b"")

    with pytest.raises(tfr.TFRecordError, match=f"{name}: the file changed"):
        tfr.convert(path, tmp_path / "out.tfrecord", progress=meddle)
    assert not (tmp_path / "out.tfrecord").exists()


def test_other_failures_are_not_blamed_on_parquet(tmp_path):
    from fsspec.implementations.local import LocalFileSystem

    class Failing(LocalFileSystem):
        def cat_file(self, path, start=None, end=None, **options):
            if (end or 0) > 2000:
                raise OSError("the connection was reset")
            return super().cat_file(path, start, end, **options)

    write_columnar(path := tmp_path / "in.parquet", 0)
    with pytest.raises(pa.ArrowInvalid, match="divide by zero"):
        tfr.convert(path, tmp_path / "out.tfrecord", filter=ds.field("id") / ds.field("v") > 1)
    with pytest.raises(OSError, match=r"in\.parquet: the connection was reset"):
        tfr.convert(str(path), str(tmp_path / "out.tfrecord"), filesystem=Failing())
