"""What is written comes back, and holds the features that the type table promises."""

import datetime
import decimal
import math
import struct

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pytest
from polars.testing import assert_frame_equal

import tfr_arrow as tfr
from tests.support import SequenceExample, parse, unframe
from tests.tables import assert_same, random_table


@pytest.fixture
def path(tmp_path):
    return tmp_path / "out.tfrecord"


def written(table, path, **options):
    """Each record's features and feature lists, as protobuf reads them."""
    tfr.write_tfrecord(table, path, overwrite=True, **options)
    return [parse(payload) for payload in unframe(path.read_bytes())]


@pytest.mark.parametrize("seed", range(120))
def test_random_tables_come_back_through_arrow(seed, path):
    table = random_table(seed)
    assert len(written(table, path)) == len(table)
    assert_same(tfr.read_table(path), table)
    names = table.schema.names[seed % 6 :: 3][::-1]
    assert_same(tfr.read_batches(path, columns=names).read_all(), table.select(names))


@pytest.mark.parametrize("seed", range(40))
def test_random_frames_come_back_through_polars(seed, path):
    frame = pl.from_arrow(random_table(1000 + seed, rare=False))
    tfr.write_tfrecord(frame.lazy() if seed % 2 else frame, path)
    assert_frame_equal(tfr.read_tfrecord(path), frame, check_exact=True)
    assert_frame_equal(tfr.scan_tfrecord(path).collect(), frame, check_exact=True)


@pytest.mark.parametrize("seed", range(20))
def test_records_are_what_protobuf_would_write(seed, path):
    tfr.write_tfrecord(random_table(seed), path)
    for payload in unframe(path.read_bytes()):
        message = SequenceExample.FromString(payload)
        assert message.ByteSize() == len(payload)
        message.DiscardUnknownFields()
        assert payload[message.ByteSize() :][:2] in (b"", b"\xf2\x7f", b"\xfa\x7f")  # Only the annex is unknown.


def test_the_type_table(path):
    table = pa.table({
        "bool": [True], "u64": pa.array([2**64 - 1], pa.uint64()), "date": [datetime.date(1970, 1, 3)],
        "ts": pa.array([1500], pa.timestamp("ms", "UTC")), "f64": [0.1], "f16": pa.array([np.float16(1.5)]),
        "text": ["é"], "decimal": [decimal.Decimal("1.50")], "enum": pa.array(["x"]).dictionary_encode(),
        "list": [[1, -2]], "empty": pa.array([[]], pa.list_(pa.float32())), "null": pa.array([None], pa.int8()),
        "tensor": pa.FixedShapeTensorArray.from_numpy_ndarray(np.arange(4).reshape(1, 2, 2)),
        "struct": [{"a": 1, "b": {"c": "z"}}], "boxes": [[{"x": 1}, {"x": 2}]],
        "map": pa.array([[("k", 7)]], pa.map_(pa.string(), pa.int32())),
        "nested": [[[1, 2], [], None, [3]]], "steps": [[4, 5]],
    })  # fmt: skip
    [(features, lists)] = written(table, path, feature_lists="steps")
    assert features == {
        "bool": [1], "u64": [-1], "date": [2], "ts": [1500], "f64": [float(np.float32(0.1))], "f16": [1.5],
        "text": ["é".encode()], "decimal": [b"1.50"], "enum": [b"x"], "list": [1, -2], "empty": [],
        "tensor": [0, 1, 2, 3], "struct/a": [1], "struct/b/c": [b"z"], "boxes/x": [1, 2],
        "map/key": [b"k"], "map/value": [7],
    }  # fmt: skip
    assert lists == {"nested": [[1, 2], [], None, [3]], "steps": [[4], [5]]}
    assert_same(tfr.read_table(path), table)


def test_integers_of_every_width_in_every_position(path):
    edges = [value for bits in range(0, 64, 7) for value in (2**bits - 1, min(2**bits, 2**63 - 1))] + [-1, -(2**63)]
    lists = [[1] * before + [edge] + [300] * (16 - before) for edge in edges for before in range(17)]
    assert [features["x"] for features, _ in written(pa.table({"x": lists}), path)] == lists


def test_values_round_each_change_of_length_size(path):
    values = [b"v" * size for size in [*range(140), *range(16360, 16390)]]
    records = written(pa.table({"x": values, "y": [[value] for value in values]}), path)
    assert [features for features, _ in records] == [{"x": [value], "y": [value]} for value in values]


def test_every_bit_of_a_double_comes_back(path):
    bits = np.random.default_rng(0).integers(0, 2**64, 20_000, np.uint64)
    bits[:3] = [0x7FF0000000000001, 0xFFF8000000001234, 1]
    doubles = pa.array(bits.view(np.float64))
    tfr.write_tfrecord(pa.table({"x": doubles[:5000], "y": pa.FixedSizeListArray.from_arrays(doubles, 4)}), path)
    back = tfr.read_table(path).combine_chunks()
    assert back["x"].to_numpy().tobytes() == bits[:5000].tobytes()
    assert back["y"].chunk(0).values.to_numpy().tobytes() == bits.tobytes()


def test_plain_rounds_and_adds_nothing(path):
    tfr.write_tfrecord(pa.table({"x": [1700000001.0], "flag": [True]}), path, plain=True)
    assert tfr.read_table(path) == pa.table({"flag": [1], "x": pa.array([1700000000.0], pa.float32())})


@pytest.mark.parametrize(
    "column",
    [[1e300], [[0.5, -3.5e38]], [{"a": [[1e39]]}], pa.array([1e300]).dictionary_encode()],
    ids=["scalar", "list", "nested", "dictionary"],
)
def test_plain_refuses_a_number_that_would_become_infinite(column, tmp_path):
    with pytest.raises(tfr.SchemaError, match=r"column 'huge' cannot be stored: .*would become infinite"):
        tfr.write_tfrecord(pa.table({"huge": column}), tmp_path / "out", plain=True)
    assert not list(tmp_path.iterdir())


def test_plain_keeps_infinities_and_the_largest_float32(path):
    values = np.array([math.inf, -math.inf, np.finfo(np.float32).max, 1e300], np.float64)
    tfr.write_tfrecord(pa.table({"x": pa.array(values, mask=values == 1e300)}), path, plain=True)
    assert tfr.read_table(path)["x"].to_pylist() == [*values[:3], None]


def test_what_lies_under_a_null_is_not_written(path):
    secret = pa.array(np.array([0.1, 1e300]), mask=np.array([False, True]))
    tfr.write_tfrecord(pa.table({"x": secret}), path)
    assert unframe(path.read_bytes())[1] == b"\x0a\x00"


def test_null_structs_and_structs_of_nulls_stay_apart(path):
    table = pa.table({"s": [None, {"a": None, "t": None}, {"a": None, "t": {"b": None}}, {"a": 1, "t": {"b": "x"}}]})
    tfr.write_tfrecord(table, path)
    assert_same(tfr.read_table(path), table)


def test_rows_without_columns_and_columns_without_rows(path):
    tfr.write_tfrecord(pa.table({"a": [1, 2, 3]}).select([]), path)
    assert tfr.read_table(path).shape == (3, 0)
    assert tfr.write_tfrecord(pa.table({"a": pa.array([], pa.int8())}), path, overwrite=True).rows == 0
    assert path.read_bytes() == b""


def test_metadata_nullability_and_odd_names_come_back(path):
    schema = pa.schema([pa.field("", pa.int64(), False, {"unit": "m"}), ("a\nb", pa.list_(pa.null()))], {"by": "me"})
    table = pa.table([[1, 2], [[], None]], schema)
    tfr.write_tfrecord(table, path)
    assert tfr.read_table(path).equals(table, check_metadata=True)


def test_polars_enums_and_categoricals(path):
    size = pl.Enum(["small", "me;dium", "large"])
    frame = pl.DataFrame(
        {"size": ["large", None, "small"], "sizes": [["large"], [], None], "city": ["b", "a", "b"]},
        {"size": size, "sizes": pl.List(size), "city": pl.Categorical},
    )
    tfr.write_tfrecord(frame, path)
    assert_frame_equal(tfr.read_tfrecord(path), frame)
    assert tfr.read_table(path)["size"].chunk(0).dictionary.to_pylist() == ["small", "me;dium", "large"]
    for plain in (False, True):
        tfr.write_tfrecord(frame, path, plain=plain, overwrite=True)
        assert_frame_equal(tfr.read_tfrecord(path, schema=frame.schema), frame)
        with pytest.raises(tfr.SchemaError, match=r"record 0.*'size' should be one of its 1 categories"):
            tfr.read_tfrecord(path, schema_overrides={"size": pl.Enum(["small"])})


def test_pandas_frames_keep_their_dtypes_and_a_named_index(path):
    pd = pytest.importorskip("pandas", reason="pandas is optional")
    frame = pd.DataFrame({
        "n": pd.array([1, None, 3], "Int32"), "kind": pd.Categorical(["z", "a", "z"]), "x": [0.1, math.nan, 2.0],
        "grade": pd.Categorical(["b", "b", "a"], ["c", "b", "a"], ordered=True),
        "when": pd.date_range("2024-01-01", periods=3, tz="Europe/Paris"),
    })  # fmt: skip
    for each in (frame, frame.set_index("when")):
        tfr.write_tfrecord(each, path, overwrite=True)
        pd.testing.assert_frame_equal(tfr.read_table(path).to_pandas(), each)
    assert written(frame[frame.kind == "z"], path)[0][0].keys() == set(frame.columns)


def test_every_kind_of_table(path):
    table = pa.table({"a": [1, 2, 3], "b": pa.array(["x", None, ""], pa.large_string())})

    class Foreign:
        def __arrow_c_stream__(self, requested_schema=None):
            return table.__arrow_c_stream__()

    frame, dataset = pl.from_arrow(table), ds.dataset(table)
    for data in (table.to_batches()[0], table.to_reader(1), dataset, dataset.scanner(), frame, frame.lazy(), Foreign()):
        assert tfr.write_tfrecord(data, path, overwrite=True).rows == 3
        assert tfr.read_table(path) == table
    with pytest.raises(TypeError, match="not int"):
        tfr.write_tfrecord(7, path, overwrite=True)


def test_raw_payloads_are_framed_unchanged(path):
    payloads = [b"", b"one", struct.pack("<q", -1) * 999]
    tfr.write_tfrecord(pa.table({"record": [b"skipped", *payloads]})[1:], path, payload="raw")
    assert unframe(path.read_bytes()) == payloads


def ordered(*categories):
    return pa.DictionaryArray.from_arrays([0], list(categories), ordered=True)


@pytest.mark.parametrize(
    ("table", "options", "reason"),
    [
        (pa.table({"bad": [[1, None]]}), {}, "null inside a list"),
        (pa.table({"bad": [[[1.5, None]]]}), {}, "null inside a list"),
        (pa.table({"bad": [[{"a": 1}, None]]}), {}, "null inside a list"),
        (pa.table({"bad": [[{"a": 1}, {"a": None}]]}), {"plain": True}, "null inside a list"),
        (pa.table({"bad": [[[[1]]]]}), {}, "two outer levels"),
        (pa.table({"bad/a": [1], "bad": [{"a": 2}]}), {}, "feature 'bad/a'"),
        (pa.table([[1], [2]], ["bad", "bad"]), {}, "same name"),
        (pa.table({"bad": [{}]}), {}, "no fields"),
        (pa.table({"bad": pa.array([(1, 2, 3)], pa.month_day_nano_interval())}), {}, "no kind of feature"),
        (pa.table({"bad": pa.chunked_array([ordered("a", "b"), ordered("b", "a")])}), {}, "categories differ"),
        (pa.table({"bad": [1]}), {"feature_lists": ["bad"]}, "not a list"),
        (pa.table({"bad": [[[1]]]}), {"payload": "example"}, "feature list"),
        (pa.table({"record": [b""], "bad": [1]}), {"payload": "raw"}, "only the column 'record'"),
        (pl.DataFrame({"bad": [object()]}), {}, "Object"),
    ],
)
def test_what_cannot_come_back_is_refused_by_name(table, options, reason, tmp_path):
    with pytest.raises(tfr.SchemaError, match=f"column 'bad' cannot be stored: .*{reason}"):
        tfr.write_tfrecord(table, tmp_path / "out", **options)
    assert not list(tmp_path.iterdir())
