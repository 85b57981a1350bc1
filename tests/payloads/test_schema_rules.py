"""Which column a feature becomes, and that no sample or override ever costs a value."""

import datetime
import decimal
import gzip
import pickle

import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import tfr_arrow as tfr
from tests.support import Empty, example, frame, write_records

ABSENT = object()


@pytest.fixture
def feature_file(tmp_path):
    """A file whose feature x has these values."""

    def write(*values, compress=bytes):
        records = [{"id": n} | ({} if value is ABSENT else {"x": value}) for n, value in enumerate(values)]
        return write_records(tmp_path / "data", records, compress)

    return write


RULES = [
    ([1, 2], pa.int64(), [1, 2]),
    ([0.5, ABSENT, None], pa.float32(), [0.5, None, None]),
    (["é\tb\n", ""], pa.string(), ["é\tb\n", ""]),
    (["a", b"\x00"], pa.binary(), [b"a", b"\x00"]),
    ([ABSENT, 3], pa.int64(), [None, 3]),
    ([1, Empty(int)], pa.int64(), [1, None]),
    (["a", Empty(bytes)], pa.string(), ["a", None]),
    ([1, Empty(int), ABSENT], pa.list_(pa.int64()), [[1], [], None]),
    ([ABSENT, Empty(int), 1], pa.list_(pa.int64()), [None, [], [1]]),
    ([1, [2, 3], ABSENT], pa.list_(pa.int64()), [[1], [2, 3], None]),
    ([Empty(float), Empty(float)], pa.list_(pa.float32()), [[], []]),
    ([None, ABSENT], pa.null(), [None, None]),
    ([None, "a"], pa.string(), [None, "a"]),
    ([2**53, 0.5, -(2**63)], pa.float64(), [2.0**53, 0.5, -(2.0**63)]),
    ([[1, 2], 0.5], pa.list_(pa.float64()), [[1.0, 2.0], [0.5]]),
]


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
@pytest.mark.parametrize("size", [20, 1 << 20])
@pytest.mark.parametrize(("values", "kind", "expected"), RULES)
def test_the_rules_hold_however_late_the_deciding_record(
    feature_file, chunk_bytes, values, kind, expected, size, compress
):
    chunk_bytes(size)
    path = feature_file(*values, compress=compress)
    for table in (tfr.read_table(path), tfr.read_table(path, columns=["x"]), tfr.read_batches(path).read_all()):
        assert (table["x"].type, table["x"].to_pylist()) == (kind, expected)
    assert tfr.infer_schema(path).field("x").type == kind


def test_bytes_against_numbers_names_a_record_of_each(feature_file):
    path = feature_file(ABSENT, 1, 2, "three")
    with pytest.raises(
        tfr.SchemaError, match=r"record 3, byte \d+: feature 'x' should be int64, found bytes.*record 1"
    ):
        tfr.read_table(path)
    assert len(tfr.read_table(path, columns=["id"])) == 4
    assert tfr.read_table(path, n_rows=3)["x"].to_pylist() == [None, 1, 2]


def test_an_integer_that_float64_would_round_is_refused_among_floats(feature_file):
    path = feature_file(2**53 + 1, 2.0)
    with pytest.raises(tfr.SchemaError, match=r"record 0.*cannot hold exactly.*record 1"):
        tfr.infer_schema(path)
    assert tfr.read_table(path, schema_overrides={"x": pa.int64()})["x"].to_pylist() == [2**53 + 1, 2]


def test_feature_lists_count_however_late_and_keep_apart_from_the_context(tmp_path, chunk_bytes):
    chunk_bytes(20)
    records = [example({"a": 1}), example({"a": 2, "a_steps": 0}, {"a": [1, [2, 3]], "b": ["x"]})]
    path = write_records(tmp_path / "data", records)
    expected = {"a": [1, 2], "a_steps": [None, 0], "a_steps_steps": [None, [[1], [2, 3]]], "b": [None, [["x"]]]}
    assert tfr.read_table(path).to_pydict() == expected
    for name, values in expected.items():
        assert tfr.read_table(path, columns=[name]).to_pydict() == {name: values}
    assert tfr.read_table(path, payload="example").column_names == ["a", "a_steps"]
    assert tfr.read_table(path, schema={"b": pa.list_(pa.string())}).to_pydict() == {"b": [None, ["x"]]}


FITS = [
    ([1, ABSENT, -128], pa.int8(), [1, None, -128]),
    ([1.0, -3.0], pa.int32(), [1, -3]),
    ([0, 1, Empty(int), ABSENT], pa.bool_(), [False, True, None, None]),
    ([2**30, 3], pa.float32(), [2.0**30, 3.0]),
    ([0.5], pa.float16(), [0.5]),
    ([86_400_000], pa.timestamp("ms"), [datetime.datetime(1970, 1, 2)]),
    ([1], pa.date32(), [datetime.date(1970, 1, 2)]),
    (["a", "b", "a"], pa.dictionary(pa.int8(), pa.string()), ["a", "b", "a"]),
    ([b"a\x00"], pa.string(), ["a\x00"]),
    (["a"], pa.binary(), [b"a"]),
    (["1.50"], pa.decimal128(5, 2), [decimal.Decimal("1.50")]),
    ([1, ABSENT], pa.large_list(pa.int16()), [[1], None]),
    ([[1, 2], ABSENT, [3, 4]], pa.list_(pa.uint8(), 2), [[1, 2], None, [3, 4]]),
    ([[1, 2, 3, 4], ABSENT], pa.list_(pa.list_(pa.int8(), 2), 2), [[[1, 2], [3, 4]], None]),
    ([[1.0, 2.0], ABSENT], pa.fixed_shape_tensor(pa.float32(), (2, 1)), [[1.0, 2.0], None]),
    ([None], pa.list_(pa.int8()), [None]),
]


@pytest.mark.parametrize(("values", "kind", "expected"), FITS)
def test_an_override_gives_any_type_that_the_values_fit(feature_file, values, kind, expected):
    table = tfr.read_table(feature_file(*values), schema_overrides={"x": kind})
    table.validate(full=True)
    assert (table["x"].type, table["x"].to_pylist()) == (kind, expected)


MISFITS = [
    ([1, 300, 400], pa.int8(), "found 300"),
    ([1, -1], pa.uint64(), "found -1"),
    ([1.0, 1.5], pa.int64(), "found 1.5"),
    ([1.0, float("nan")], pa.int64(), "found nan"),
    ([1.0, 2.0**63], pa.int64(), "should be int64"),
    ([1, 1.5], pa.int64(), "found 1.5"),
    ([1, 2], pa.bool_(), "found 2"),
    ([1, 2**24 + 1], pa.float32(), "found 16777217"),
    ([1, 2**63 - 1], pa.float64(), "should be"),
    ([0.5, 0.1], pa.float16(), "should be float16"),
    ([1, 86_400], pa.time32("s"), "found 86400"),
    ([1, [2, 3]], pa.int64(), "found 2 values"),
    ([[1, 2], [3]], pa.list_(pa.int64(), 2), "should have 2 values, found 1"),
    (["a", b"\xff"], pa.string(), "not UTF-8"),
    (["1.5", "1.555"], pa.decimal128(5, 2), "found 1.555"),
    ([ABSENT, "a"], pa.int64(), "should be int64, found bytes"),
    ([ABSENT, 1.5], pa.string(), "should be string, found float"),
]


@pytest.mark.parametrize(("values", "kind", "message"), MISFITS)
def test_a_value_that_does_not_fit_is_refused_at_its_record(feature_file, values, kind, message):
    path = feature_file(*values)
    with pytest.raises(tfr.SchemaError, match=f"feature 'x' .*{message}") as caught:
        tfr.read_table(path, schema_overrides={"x": kind}, on_error="skip")
    error = pickle.loads(pickle.dumps(caught.value))
    assert (error.path, error.record, str(error)) == (str(path), 1, str(caught.value))


def test_a_schema_names_all_that_is_wanted_in_arrow_or_polars_types(feature_file):
    frame = tfr.read_tfrecord(feature_file(1, 2), schema={"x": pl.UInt8, "later": pl.String, "id": pa.float32()})
    assert frame.schema == {"x": pl.UInt8, "later": pl.String, "id": pl.Float32}
    assert frame.rows() == [(1, None, 0.0), (2, None, 1.0)]


@pytest.mark.parametrize("request_", [{"columns": ["lable"]}, {"schema_overrides": {"lable": pa.int8()}}])
def test_an_unknown_name_gets_a_suggestion(tmp_path, request_):
    path = write_records(tmp_path / "data", [{"label": 1, "site": "a"}])
    for read in (
        tfr.read_table,
        tfr.read_batches,
        lambda path, **asked: tfr.convert(path, tmp_path / "a.parquet", **asked),
    ):
        with pytest.raises(tfr.SchemaError, match="no column 'lable'; did you mean 'label'"):
            read(path, **request_)


LATE = [
    ({"x": [1, 2], "s": "a"}, "feature 'x' was int64 in the sample, but has more than one value"),
    ({"x": 0.5, "s": "a"}, "feature 'x' was int64 in the sample, but has a float"),
    ({"x": 1, "s": b"\xff"}, "feature 's' was string in the sample, but has bytes that are not text"),
    ({"x": 1, "s": "a", "new": 1}, "feature 'new' was not in the sample"),
]


@pytest.mark.parametrize(("late", "message"), LATE)
def test_a_misleading_sample_stops_a_lazy_reader_and_widens_the_others(tmp_path, late, message):
    usual = frame(example({"x": 1, "s": "a", "padding": "p" * 1000})) * 6000
    path = tmp_path / "data.gz"
    path.write_bytes(gzip.compress(usual + frame(example(late)) + usual, 1))
    with pytest.raises(tfr.SchemaError, match=f"record 6000, byte {len(usual)}: {message}.*infer_schema_bytes=None"):
        tfr.read_batches(path, infer_schema_bytes=10_000).read_all()
    assert len(tfr.read_batches(path, columns=["padding"], infer_schema_bytes=10_000).read_all()) == 12_001

    table = tfr.read_table(path)
    assert table.slice(6000, 1).select(list(late)).to_pylist() == [late]
    assert tfr.read_batches(path, infer_schema_bytes=None).read_all() == table
    assert pq.read_table(tfr.convert(path, tmp_path / "out.parquet").files[0]) == table
    assert tfr.read_table(path, filter=pc.field("padding").is_null()) == table.slice(6000, 1)


def test_the_sample_covers_the_end_of_the_last_file(tmp_path):
    for index in range(100):
        write_records(tmp_path / "many" / str(index), [{"x": 1}] * 200 + [{"x": 1, "late": 1}] * (index == 99))
    assert tfr.read_batches(tmp_path / "many", infer_schema_bytes=100_000).schema.names == ["late", "x"]


def test_thousands_of_sparse_features(tmp_path):
    records = [{f"f{(row * 37 + n * 101) % 3000}": row for n in range(5)} for row in range(900)]
    table = tfr.read_table(write_records(tmp_path / "data", records))
    assert [{name: value for name, value in row.items() if value is not None} for row in table.to_pylist()] == records


def test_a_new_name_in_every_record_meets_the_column_limit(tmp_path, chunk_bytes):
    path = write_records(tmp_path / "data", [{f"f{n}": 1} for n in range(25_000)])
    with pytest.raises(tfr.SchemaError, match="max_columns=20000"):
        tfr.read_table(path)
    assert tfr.read_table(path, columns=["f7"])["f7"].null_count == 24_999
    chunk_bytes(200)
    with pytest.raises(tfr.SchemaError, match="max_columns=50"):
        tfr.infer_schema(path, max_columns=50)


@pytest.mark.parametrize("limit", [2, 7])
def test_naming_columns_is_a_way_past_the_limit_in_the_first_record_too(tmp_path, limit):
    path = write_records(tmp_path / "data", [{f"f{n}": n for n in range(10)}] * 3)
    for read in (tfr.read_table, tfr.scan_tfrecord, tfr.infer_schema):
        with pytest.raises(tfr.SchemaError, match=f"max_columns={limit}"):
            read(path, max_columns=limit)
    assert tfr.read_table(path, max_columns=limit, columns=["f7"]).to_pydict() == {"f7": [7] * 3}
    assert tfr.scan_tfrecord(path, max_columns=limit, columns=["f7"]).collect()["f7"].to_list() == [7] * 3


@pytest.mark.parametrize(
    ("payloads", "columns"),
    [
        ([b"", b"\x0a\x00", example({"a": 1})], ["a"]),
        ([b"plain text"], ["record", "offset"]),
        ([b"", b""], ["record", "offset"]),
        ([b"\x08\x01"], ["record", "offset"]),
        ([example({"a\x01": 1})], ["record", "offset"]),
        ([example({"": 1})], ["record", "offset"]),
        ([], []),
    ],
)
def test_the_payload_is_told_from_the_first_record_that_is_not_empty(tmp_path, payloads, columns):
    table = tfr.read_table(write_records(tmp_path / "data", payloads))
    assert (table.column_names, len(table)) == (columns, len(payloads))


def test_a_misfit_names_the_type_that_was_asked_for(tmp_path):
    with pytest.raises(tfr.SchemaError, match=r"should be timestamp\[ms\], found 0.5"):
        tfr.read_table(write_records(tmp_path / "data", [{"a": 0.5}]), schema_overrides={"a": pa.timestamp("ms")})


@pytest.mark.parametrize("kind", [pa.string_view(), pa.list_(pa.string_view())])
def test_integers_among_text_may_be_declared_as_views(tmp_path, kind):
    path = write_records(tmp_path / "a", [{"x": "a"}, {"x": 7}, {"x": "b"}])
    column = tfr.read_table(path, schema_overrides={"x": kind})["x"]
    assert column.type == kind
    assert column.to_pylist() == ([["a"], ["7"], ["b"]] if pa.types.is_list(kind) else ["a", "7", "b"])


@pytest.mark.parametrize("make", [pa.list_, pa.large_list])
def test_an_override_keeps_a_field_of_no_type_inside_lists(tmp_path, make):
    rows = [[{"x": None, "y": 1}] * 3, None]
    with pa.ipc.new_file(tmp_path / "a.arrow", (table := pa.table({"a": rows})).schema) as writer:
        writer.write(table)
    kind = make(pa.struct({"x": pa.null(), "y": pa.int8()}))
    found = tfr.read_table(tmp_path / "a.arrow", schema_overrides={"a": kind})
    found.validate(full=True)
    assert found["a"].type == kind and found["a"].to_pylist() == rows


def test_a_struct_of_nulls_does_not_give_way_to_a_number(tmp_path):
    with pytest.raises(tfr.SchemaError, match="holds both"):
        tfr.write_tfrecord([{"a": {"y": None}}, {"a": 0.5}], tmp_path / "a")
