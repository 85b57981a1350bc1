"""The NumPy form of each kind of column in `training_batches`, and what happens to rows that do not fit it."""

import datetime
import decimal
import random
import sys

import numpy as np
import pyarrow as pa
import pytest

import tfr_arrow as tfr
from tests.support import Empty, example, write_records


@pytest.fixture
def batch_of(tmp_path):
    """Write rows, and read them back as one batch."""

    def read(rows, **options):
        [batch] = tfr.training_batches(write_records(tmp_path / "rows", rows), len(rows), **options)
        return batch

    return read


def plain(array):
    """Nested lists, with None for whatever is missing."""
    return [plain(item) if isinstance(item, np.ndarray) else item for item in array.tolist()]


def test_scalars_and_lists_of_one_length(batch_of):
    batch = batch_of([{"n": n, "x": n / 2, "s": f"é{n}", "b": b"\xff\0", "v": [n, -n, 2**62 + n]} for n in range(5)])
    assert {name: (type(array), array.dtype, array.shape) for name, array in batch.items()} == {
        "b": (np.ndarray, object, (5,)),
        "n": (np.ndarray, np.int64, (5,)),
        "s": (np.ndarray, object, (5,)),
        "v": (np.ndarray, np.int64, (5, 3)),
        "x": (np.ndarray, np.float32, (5,)),
    }
    assert [plain(array)[3] for array in batch.values()] == [b"\xff\0", 3, "é3", [3, -3, 2**62 + 3], 1.5]
    assert all(array.flags.writeable and array.flags.c_contiguous for array in batch.values())


def test_columns_come_in_the_order_asked(batch_of):
    assert list(batch_of([{"a": 1, "b": "x", "c": 3}], columns=["c", "b", "a"])) == ["c", "b", "a"]


@pytest.mark.parametrize("shuffle_buffer", [None, 3000])
def test_every_string_keeps_its_bytes(tmp_path, tune, chunk_bytes, shuffle_buffer):
    """Strings that differ in one byte or in trailing NULs, at every length, through tables that keep filling up."""
    tune(MOST_SLOTS=1024)
    chunk_bytes(20_000)
    draw = random.Random(0)
    words = [bytes(size) for size in range(36)]
    words += [bytes(at) + b"\xff" + bytes(size - at) for size in range(36) for at in range(size + 1)]
    rows = [{"id": n, "a": draw.choice(words), "b": draw.choice(words)} for n in range(8000)]
    batches = tfr.training_batches(write_records(tmp_path / "rows", rows), 2048, shuffle_buffer=shuffle_buffer)
    found = [dict(zip(batch, row, strict=True)) for batch in batches for row in zip(*batch.values(), strict=True)]
    assert sorted(found, key=lambda row: row["id"]) == rows


def test_a_batch_holds_one_reference_for_each_use_of_a_string(batch_of):
    words = batch_of([{"word": "the same word"}] * 5000)["word"]
    word = words[0]
    uses = sum(other is word for other in words)
    assert uses > 4900 and sys.getrefcount(word) == uses + 2
    del words
    assert sys.getrefcount(word) == 2


GAPS = [
    {"n": 2**62 + 1, "x": 0.5, "s": "a", "pair": [1, 2], "some": [1.0], "words": ["a", "b"]},
    {},
    {"n": 0, "x": 0.0, "s": "", "pair": [3, 4], "some": Empty(float), "words": ["c"]},
    {"n": 7, "x": 1.5, "s": "c", "pair": [5, 6], "some": [2.0, 3.0], "words": Empty(bytes)},
]


def test_missing_values_are_masked_or_none(batch_of):
    batch = batch_of(GAPS, masked=True)
    assert {name: plain(array) for name, array in batch.items()} == {
        "n": [2**62 + 1, None, 0, 7],
        "x": [0.5, None, 0.0, 1.5],
        "s": ["a", None, "", "c"],
        "pair": [[1, 2], [None, None], [3, 4], [5, 6]],
        "some": [[1.0], None, [], [2.0, 3.0]],
        "words": [["a", "b"], None, ["c"], []],
    }
    assert batch["some"][3].dtype == np.float32 and np.isnan(np.asarray(batch["x"])[1])


@pytest.mark.parametrize(
    ("values", "options"),
    [
        (pa.array([1, None], pa.uint8()), {}),
        ([True, None], {}),
        (pa.array([5, None]).dictionary_encode(), {}),
        ([[1, 2], None], {}),
        ([[[True]], [[False], None]], {}),
        ([[1, 2, 3], None], {"pad_to": 4}),
        ([[[1, 2]], [[3, 4], None]], {}),
        ([{"at": 1}, None], {}),
        ([{"in": {"at": [1]}}, {"in": None}], {}),
    ],
)
def test_a_missing_integer_or_bool_is_refused_at_any_depth(tmp_path, values, options):
    path = tmp_path / "rows"
    tfr.write_tfrecord(pa.table({"label": values}), path)
    with pytest.raises(tfr.SchemaError, match=r"record 1.*'label.*defaults.*masked=True"):
        next(tfr.training_batches(path, 2, **options))
    [(name, masked)] = next(tfr.training_batches(path, 2, masked=True, **options)).items()
    filled = next(tfr.training_batches(path, 2, defaults={name: "True" in str(values) or 7}, **options))[name]
    assert "None" in str(plain(masked)) and "None" not in str(plain(filled))


@pytest.mark.parametrize("kind", [pa.timestamp("ns"), pa.duration("s"), pa.date32()])
def test_a_missing_time_is_still_missing_without_its_mask(tmp_path, kind):
    tfr.write_tfrecord(pa.table({"at": pa.array([0, None], kind)}), tmp_path / "rows")
    assert np.isnat(np.asarray(next(tfr.training_batches(tmp_path / "rows", 2))["at"])).tolist() == [False, True]


def test_defaults_and_padding(batch_of):
    defaults = {"n": -1, "x": 0.1, "s": "?", "pair": 9, "some": -1}
    batch = batch_of(GAPS, defaults=defaults, pad_to={"some": 3, "words": 2})
    assert all(type(array) is np.ndarray for array in batch.values())
    assert {name: plain(array) for name, array in batch.items()} == {
        "n": [2**62 + 1, -1, 0, 7],
        "x": [0.5, np.float32(0.1), 0.0, 1.5],
        "s": ["a", "?", "", "c"],
        "pair": [[1, 2], [9, 9], [3, 4], [5, 6]],
        "some": [[1, -1, -1], [-1, -1, -1], [-1, -1, -1], [2, 3, -1]],
        "words": [["a", "b"], [None, None], ["c", ""], ["", ""]],
    }


def test_padding_alone_leaves_a_missing_list_masked(batch_of):
    assert plain(batch_of(GAPS, columns=["some"], pad_to=2)["some"]) == [[1, 0], [None, None], [0, 0], [2, 3]]


def test_defaults_for_whole_lists(batch_of):
    batch = batch_of(GAPS, defaults={"pair": [8, 9], "some": [], "words": "?", "n": 0})
    assert type(batch["pair"]) is np.ndarray
    assert [plain(batch[name])[1] for name in ("pair", "some", "words")] == [[8, 9], [], ["?"]]


def test_the_form_is_the_same_in_every_batch_and_shard(tmp_path):
    path = write_records(tmp_path / "rows", [{"n": 1, "v": [1, 2]}] * 99 + [{"v": [1, 2, 3]}])
    for index in range(2):
        for batch in tfr.training_batches(path, 7, shard=(index, 2), epochs=2, masked=True):
            assert isinstance(batch["n"], np.ma.MaskedArray) and batch["v"].dtype == object


def test_feature_lists(batch_of):
    rows = [
        example({}, {"even": [[1, 2], [3, 4]], "steps": [[1, 2]], "both": [[1], [2, 3]], "gap": [[1], None]}),
        example({}, {"even": [[5, 6], [7, 8]], "steps": [[3, 4], [5, 6]], "both": [[4, 5, 6]], "gap": [[2]]}),
    ]
    batch = batch_of(rows, masked=True)
    assert batch["even"].shape == (2, 2, 2) and batch["steps"][1].shape == (2, 2)
    assert plain(batch["both"]) == [[[1], [2, 3]], [[4, 5, 6]]]
    assert plain(batch["gap"]) == [[[1], [None]], [[2]]]
    padded = batch_of(rows, masked=True, pad_to={"steps": 2, "both": (2, 3)})
    assert plain(padded["steps"]) == [[[1, 2], [0, 0]], [[3, 4], [5, 6]]]
    assert plain(padded["both"]) == [[[1, 0, 0], [2, 3, 0]], [[4, 5, 6], [0, 0, 0]]]


@pytest.mark.parametrize("shuffle_buffer", [None, 10])
def test_declared_types(batch_of, shuffle_buffer):
    types = {
        "flag": pa.bool_(),
        "ids": pa.list_(pa.int32()),
        "image": pa.fixed_shape_tensor(pa.uint8(), [2, 3]),
        "turned": pa.fixed_shape_tensor(pa.uint8(), [2, 3], permutation=[1, 0]),
        "grid": pa.list_(pa.list_(pa.int16(), 2), 3),
        "kind": pa.dictionary(pa.int32(), pa.string()),
        "long": pa.large_string(),
        "day": pa.date32(),
        "at": pa.timestamp("s"),
        "cost": pa.decimal128(5, 2),
    }
    six = [0, 1, 2, 3, 4, 5]
    row = {"flag": 1, "ids": [1, 2], "image": six, "turned": six, "grid": six, "kind": "k", "long": "l", "cost": "1.25"}
    batch = batch_of([row | {"day": 1, "at": 60}] * 3, schema=types, shuffle_buffer=shuffle_buffer)
    assert {name: (array.dtype, plain(array)[2]) for name, array in batch.items()} == {
        "flag": (bool, True),
        "ids": (np.int32, [1, 2]),
        "image": (np.uint8, [[0, 1, 2], [3, 4, 5]]),
        "turned": (np.uint8, [[0, 3], [1, 4], [2, 5]]),
        "grid": (np.int16, [[0, 1], [2, 3], [4, 5]]),
        "kind": (object, "k"),
        "long": (object, "l"),
        "day": ("M8[D]", datetime.date(1970, 1, 2)),
        "at": ("M8[s]", datetime.datetime(1970, 1, 1, 0, 1)),
        "cost": (object, decimal.Decimal("1.25")),
    }


def test_a_missing_tensor_is_masked_or_takes_its_default(batch_of):
    rows, schema = [{"t": [1, 2, 3, 4]}, {}], {"t": pa.fixed_shape_tensor(pa.int8(), [2, 2])}
    assert plain(batch_of(rows, schema=schema, masked=True)["t"]) == [[[1, 2], [3, 4]], [[None, None], [None, None]]]
    assert plain(batch_of(rows, schema=schema, defaults={"t": np.eye(2)})["t"])[1] == [[1, 0], [0, 1]]


def test_structs_and_maps_give_an_array_for_each_leaf(tmp_path):
    table = pa.table({
        "box": [{"x": 1.5, "tag": "a"}, None],
        "hits": [[{"at": 1}, {"at": 2}], [{"at": 3}]],
        "extra": pa.array([[("k", 1)], []], pa.map_(pa.string(), pa.int8())),
    })  # fmt: skip
    tfr.write_tfrecord(table, tmp_path / "rows")
    [batch] = tfr.training_batches(tmp_path / "rows", 2, pad_to={"hits/at": 2})
    assert {name: plain(array) for name, array in batch.items()} == {
        "box/x": [1.5, None],
        "box/tag": ["a", None],
        "hits/at": [[1, 2], [3, 0]],
        "extra/key": [["k"], []],
        "extra/value": [[1], []],
    }


def test_a_feature_with_no_kind_and_extra_columns(tmp_path):
    path = write_records(tmp_path / "day=3" / "rows", [{"none": None, "n": 1}] * 2)
    [batch] = tfr.training_batches(tmp_path, 2, include_file_paths="file", offset_name="at")
    assert [plain(batch[name])[0] for name in ("none", "day", "file", "at")] == [None, 3, str(path), 0]


@pytest.mark.parametrize("shuffle_buffer", [None, 100])
@pytest.mark.parametrize(
    ("odd", "options", "message"),
    [
        ({"n": 1, "v": [1] * 41}, {}, "'v' has 41 values here, and always had 40 in the sample; name it in pad_to"),
        ({"n": 1, "v": [1] * 45}, {"pad_to": 44}, "'v' has 45 values here, more than pad_to=44"),
        ({"v": [1] * 40}, {}, "'n' has no value here.*name it in defaults"),
        ({"n": 1}, {}, "'v' has no value here"),
        ({"n": 1}, {"masked": True}, "'v' has no value here, and always had one in the sample"),
    ],
)
def test_a_later_misfit_is_an_error_at_its_record(tmp_path, odd, options, message, shuffle_buffer):
    usual = {"n": 1, "v": [1] * 40}
    write_records(tmp_path / "a", [usual] * 500)
    path = write_records(tmp_path / "b", [usual] * 300 + [odd] + [usual] * 700)
    with pytest.raises(tfr.SchemaError, match=message) as caught:
        list(tfr.training_batches(tmp_path, 32, infer_schema_bytes=8000, shuffle_buffer=shuffle_buffer, **options))
    error = caught.value
    assert (error.path, error.record, error.offset) == (str(path), 300, 300 * (len(example(usual)) + 16))


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"defaults": {"n": 0.5}}, ValueError, "default for 'n' should be int64"),
        ({"defaults": {"n": "a"}}, ValueError, "default for 'n' should be int64"),
        ({"defaults": {"s": 0}}, ValueError, "default for 's' should be string"),
        ({"defaults": {"pair": [1]}}, ValueError, "does not have the column's shape"),
        ({"defaults": {"pairs": 0}}, tfr.SchemaError, "did you mean 'pair'"),
        ({"pad_to": {"n": 2}}, tfr.SchemaError, "declare a list type"),
        ({"pad_to": {"some": 0}}, ValueError, "at least 1"),
        ({"seed": 0}, ValueError, "pass shuffle_buffer too"),
        ({"seed": 1, "shuffle_buffer": 0}, ValueError, "pass shuffle_buffer too"),
        ({"columns": []}, tfr.SchemaError, "at least one column"),
        ({"columns": ["nn"]}, tfr.SchemaError, "no column 'nn'"),
    ],
)
def test_bad_arguments_are_refused_at_once(tmp_path, options, error, message):
    with pytest.raises(error, match=message):
        tfr.training_batches(write_records(tmp_path / "rows", GAPS), 2, **options)


def test_batches_match_tensorflow(tmp_path):
    tf = pytest.importorskip("tensorflow", reason="TensorFlow is the reference for defaults and padding")
    path = write_records(tmp_path / "rows", GAPS * 5)
    features = {
        "n": tf.io.FixedLenFeature([], tf.int64, -1),
        "pair": tf.io.FixedLenFeature([2], tf.int64, [8, 9]),
        "some": tf.io.FixedLenSequenceFeature([], tf.float32, allow_missing=True, default_value=7.0),
    }
    theirs = tf.data.TFRecordDataset(str(path)).batch(8).map(lambda records: tf.io.parse_example(records, features))
    defaults = {"n": -1, "pair": [8, 9], "some": 7}
    ours = tfr.training_batches(path, 8, columns=list(features), defaults=defaults, pad_to={"some": 2})
    for our_batch, their_batch in zip(ours, theirs.as_numpy_iterator(), strict=True):
        for name in features:
            np.testing.assert_array_equal(our_batch[name], their_batch[name], strict=True)


@pytest.mark.parametrize("odd", [{}, {"x": None}, {"x": Empty(float)}], ids=["absent", "no kind", "empty"])
def test_a_late_gap_in_a_source_that_is_sampled_whole_is_masked(tmp_path, tune, odd):
    tune(FIRST_BYTES=500)
    path = write_records(tmp_path / "rows", [{"x": 0.5, "y": 0.5}] * 900 + [odd | {"y": 0.5}])
    [batch] = tfr.training_batches(path, 901, schema_overrides={"x": pa.float32()})
    assert batch["x"].mask.nonzero()[0].tolist() == [900] and type(batch["y"]) is np.ndarray
