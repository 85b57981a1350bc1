"""What a lazy reader's sample misses is never lost in silence."""

import gzip
import json
import warnings

import duckdb
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pytest

import tfr_arrow as tfr
from tests.support import Empty, example, frame, run_command, write_records

USUAL = {"a": 1, "b": 2, "c": 3, "d": 4, "e": 5, "secret": "x" * 200}
SMALL_SAMPLE = {"infer_schema_bytes": 5000}


@pytest.fixture
def late(tmp_path):
    """A compressed file is sampled from its start, so its last record's feature is missed."""
    return write_records(tmp_path / "late.gz", [USUAL] * 3000 + [USUAL | {"refund": 9}], gzip.compress)


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_the_start_of_every_file_is_sampled(tmp_path, compress):
    content = compress(frame(example(USUAL)) * 40)
    for number in range(300):
        (tmp_path / f"part-{number}").write_bytes(content)
    write_records(tmp_path / "part-151", [USUAL | {"refund": 9}] + [USUAL] * 39, compress)
    copy = tfr.scan_tfrecord(tmp_path, **SMALL_SAMPLE).drop("secret").collect()
    assert copy["refund"].drop_nulls().to_list() == [9]


QUERIES = {
    "polars": lambda path, names, **options: tfr.scan_tfrecord(path, **options).select(names).collect(),
    "dataset": lambda path, names, **options: tfr.dataset(path, **options).to_table(columns=names),
    "fragment": lambda path, names, **options: next(tfr.dataset(path, **options).get_fragments()).to_table(None, names),
    "take": lambda path, names, **options: tfr.dataset(path, **options).take(range(3001), columns=names),
    "duckdb": lambda path, names, **options: duckdb.from_arrow(tfr.dataset(path, **options)).select(*names).fetchall(),
}


@pytest.mark.parametrize("query", QUERIES.values(), ids=QUERIES)
def test_a_late_feature_fails_a_wide_query_and_warns_a_narrow_one(late, query):
    with pytest.raises(Exception, match=r"record 3000.*'refund' was not in the sample.*infer_schema_bytes=None"):
        query(late, ["a", "b", "c"], **SMALL_SAMPLE)
    with pytest.warns(UserWarning, match="'refund' was not in the sample") as caught:
        assert len(query(late, ["a", "b"], **SMALL_SAMPLE)) == 3001
    assert len(caught) == 1


@pytest.mark.parametrize("query", QUERIES.values(), ids=QUERIES)
@pytest.mark.parametrize("named", [{"columns": ["b", "a"]}, {"schema": {"b": pa.int64(), "a": pa.int64()}}])
def test_other_features_are_no_concern_once_columns_are_named(late, query, named):
    with warnings.catch_warnings(action="error"):
        assert len(query(late, ["a", "b"], **SMALL_SAMPLE, **named)) == 3001


def test_only_the_named_columns_exist(tmp_path):
    write_records(tmp_path / "day=1" / "part", [USUAL])
    assert tfr.scan_tfrecord(tmp_path, columns=["day", "b"]).collect().to_dicts() == [{"day": 1, "b": 2}]
    data = tfr.dataset(tmp_path, columns=["b", "a"])
    assert data.to_table().to_pylist() == ds.Scanner.from_dataset(data).to_table().to_pylist() == [{"b": 2, "a": 1}]
    with pytest.raises(tfr.SchemaError, match="no column 'secrets'; did you mean 'secret'"):
        tfr.dataset(tmp_path, columns=["secrets"])


@pytest.mark.parametrize(
    ("query", "rows"),
    [
        ("select sum(refund)::int as refund from data", 1),
        ("select * exclude (secret) from data where a = 1", 3001),
        ("select * from data, range(10)", 30010),
    ],
)
def test_the_sql_command_widens_and_starts_again(late, query, rows):
    done = run_command("sql", query, late, "--infer-schema-bytes", 5000, "--json")
    refunds = [json.loads(line)["refund"] for line in done.stdout.splitlines()]
    assert len(refunds) == rows and 9 in refunds


@pytest.mark.parametrize("with_index", [False, True])
def test_later_rows_of_a_file_are_checked_against_the_types_in_its_first(tmp_path, monkeypatch, with_index):
    for name, unit in (("a", "s"), ("b", "ms"), ("c", "s")):
        times = pa.array(range(60_000), pa.timestamp(unit))
        tfr.write_tfrecord(pa.table({"t": times, "n": range(60_000)}), tmp_path / name)
    if with_index:
        tfr.write_index(tmp_path)
    data = tfr.dataset(tmp_path, fragment_bytes=1 << 20)
    late_fragment = [fragment for fragment in data.get_fragments() if fragment.path.endswith("b")][-1]
    for read in (lambda: data.take([100_000]), late_fragment.to_table):
        with pytest.raises(tfr.SchemaError, match="column 't' was written as timestamp"):
            read()
    assert data.take([100_000], columns=["n"])["n"].to_pylist() == [40_000]


def test_fragments_and_take_check_a_manifests_count(tmp_path):
    for name in "ab":
        write_records(tmp_path / name, [USUAL] * 50)
    (manifest := tmp_path / "all.list_tfrecord").write_text("101\na\nb\n")
    for read in (
        lambda data: [fragment.to_table() for fragment in data.get_fragments()],
        lambda data: [fragment.count_rows() for fragment in data.get_fragments()],
        lambda data: data.take([99]),
    ):
        with pytest.raises(tfr.CorruptRecordError, match="it counts 101 records, but its files hold 100"):
            read(tfr.dataset(manifest, fragment_bytes=5000))


@pytest.fixture
def mixed(tmp_path):
    write_records(tmp_path / "old", [{"label": 1, "user": 7, "seen": [1, -2]}, {"label": 1}])
    write_records(tmp_path / "new", [{"label": 0, "user": "u7", "seen": ["a"]}])
    return tmp_path


def test_a_feature_of_two_kinds_fails_only_the_queries_that_use_it(mixed):
    rows = tfr.scan_tfrecord(mixed)
    assert rows.drop("user", "seen").collect()["label"].to_list() == [0, 1, 1]
    assert tfr.dataset(mixed).to_table(["label"], ds.field("label") == 0).num_rows == 1
    assert tfr.read_table(mixed, columns=["label"], filter=ds.field("label") == 0).num_rows == 1
    for use in (rows.filter(pl.col("user") == "u7").select("label").collect, lambda: tfr.read_table(mixed)):
        with pytest.raises(tfr.SchemaError, match=r"old, record 0.*should be bytes, found int64.*new, record 0"):
            use()


def test_an_override_to_string_reads_integers_as_text(mixed):
    table = tfr.read_table(mixed, schema_overrides={"user": pa.string(), "seen": pa.list_(pa.string())})
    assert table.to_pydict() == {"label": [0, 1, 1], "seen": [["a"], ["1", "-2"], None], "user": ["u7", "7", None]}


@pytest.mark.parametrize("filler", [0, 30_000])
def test_inspect_names_the_files_on_each_side(mixed, filler):
    write_records(mixed / "many", [{"label": 0, "user": "u" * 200}] * filler + [{"user": "u"}])
    report = tfr.inspect(mixed)
    assert report.conflicts["user"] == {"bytes": [f"{mixed}/many", f"{mixed}/new"], "int64": [f"{mixed}/old"]}
    assert (report["user"].type, report["user"].present, report.rows) == ("bytes or int64", filler + 3, filler + 4)
    assert f"int64 in {mixed}/old" in str(report)


def test_records_inside_a_payload_add_nothing_to_a_sample(tmp_path):
    inner = frame(example({"id": "text", "phantom": 1})) * 200_000
    usual = [{"id": 1, "blob": b"\xff" * 100}] * 1000
    path = write_records(tmp_path / "nested", [*usual, {"id": 2, "blob": inner}, *usual])
    frame_ = tfr.scan_tfrecord(path, infer_schema_bytes=1 << 20).collect()
    assert (frame_.columns, frame_["id"].sum()) == (["blob", "id"], 2002)


def test_records_whose_start_would_take_too_long_to_prove_add_nothing(tmp_path, tune):
    tune(MOST_PROOF_BYTES=0)
    usual = [{"id": 1, "blob": b"\xff" * 100}] * 4000
    host = {"id": 2, "blob": frame(example({"phantom": 1})) * 200_000}
    path = write_records(tmp_path / "nested", [*usual, host, *usual, {"id": 3, "last": 1}])
    assert tfr.scan_tfrecord(path, infer_schema_bytes=1 << 20).collect().columns == ["blob", "id", "last"]


def test_an_empty_list_and_a_missing_feature_in_two_parts_of_a_sample_make_a_list(tmp_path):
    usual = {"id": 1, "n": 1, "text": "x" * 100}
    odd = [usual, usual | {"n": Empty(int)}, {"id": 1, "text": "x" * 100}, usual]
    path = write_records(tmp_path / "gaps", [example(record) for record in odd for _ in range(5000)])
    assert tfr.dataset(path, infer_schema_bytes=1 << 20).to_table().schema.field("n").type == pa.list_(pa.int64())
