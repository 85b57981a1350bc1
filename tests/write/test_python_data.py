"""Writing dicts of columns, and iterables of dicts, batches and frames."""

import collections
import datetime
import decimal
import enum
import math
import os
import tracemalloc

import numpy as np
import polars as pl
import pyarrow as pa
import pytest

import tfr_arrow as tfr

UTC = datetime.UTC


@pytest.fixture(params=["in one batch", "a batch a row", "as a column"])
def column_of(request, tune, tmp_path):
    """Write values as the column `x` and read them back. Where batches are cut must make no difference."""
    if request.param == "a batch a row":
        tune(BATCH_WEIGHT=0)

    def write(values):
        data = {"x": values} if request.param == "as a column" else ({"x": value} for value in values)
        tfr.write_tfrecord(data, tmp_path / "out.tfrecord")
        return tfr.read_table(tmp_path / "out.tfrecord")["x"]

    return write


@pytest.fixture
def round_trip(tmp_path):
    return lambda data: tfr.read_table(tfr.write_tfrecord(data, tmp_path / "out.tfrecord", overwrite=True).files)


def test_tensorflow_parses_what_a_generator_gave(tmp_path):
    tf = pytest.importorskip("tensorflow")
    images = np.arange(24, dtype=np.uint8).reshape(4, 2, 3)
    rows = ({"image": image, "id": tf.constant(n), "name": f"é{n}", "p": n / 4} for n, image in enumerate(images))
    files = tfr.write_tfrecord(rows, tmp_path / "out.tfrecord").files
    kinds = {"image": ([2, 3], tf.int64), "id": ([], tf.int64), "name": ([], tf.string), "p": ([], tf.float32)}
    spec = {name: tf.io.FixedLenFeature(*kind) for name, kind in kinds.items()}
    parsed = tf.io.parse_example(list(tf.data.TFRecordDataset(files)), spec)
    assert {name: values.numpy().tolist() for name, values in parsed.items()} == {
        "image": images.tolist(),
        "id": [0, 1, 2, 3],
        "name": [f"é{n}".encode() for n in range(4)],
        "p": [0, 0.25, 0.5, 0.75],
    }


class Level(enum.IntEnum):
    LOW = 1


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        ([1, None, 2.5], pa.float64()),
        ([None, None, "00123", ""], pa.string()),
        ([1, 2**64 - 1], pa.uint64()),
        ([np.int8(1), 300, Level.LOW], pa.int64()),
        ([np.float32(0.5), 2**24 + 1], pa.float64()),
        ([np.float32(0.1), None], pa.float32()),
        ([True, np.True_, None], pa.bool_()),
        ([b"a\0", bytearray(b"\xff"), np.bytes_(b"c")], pa.binary()),
        ([[], [1], None, [2.5, 3]], pa.list_(pa.float64())),
        ([decimal.Decimal("1.5"), decimal.Decimal("10.25")], pa.decimal128(4, 2)),
        (
            [datetime.datetime(2024, 1, 1, tzinfo=UTC), datetime.datetime.fromisoformat("2024-01-01T00:00+02:00")],
            pa.timestamp("us", "UTC"),
        ),
    ],
)
def test_a_wider_type_keeps_every_value(column_of, values, kind):
    column = column_of(values)
    assert (column.type, column.to_pylist()) == (kind, values)


@pytest.mark.parametrize(
    "values",
    [
        [1, True],
        [1.5, True],
        [1, "1"],
        ["a", b"a"],
        [2**53 + 1, 0.5],
        [[2**53 + 1], [0.5]],
        [-1, 2**63],
        [2**64],
        [1, [1]],
        [{"a": 1}, {"a": "b"}],
        [{1: 2}],
        [datetime.date(2024, 1, 1), datetime.datetime(2024, 1, 1, 12)],
        [datetime.datetime(2024, 1, 1), datetime.datetime(2024, 1, 1, tzinfo=UTC)],
        [datetime.time(1, tzinfo=UTC)],
        [np.zeros(4), np.zeros((2, 2))],
        [np.ma.array([1, 2], mask=[0, 1])],
        [pa.array([1, None])],
        ["\ud800"],
        [1j],
        [object()],
    ],
)
def test_what_would_change_is_refused_by_name(column_of, values, tmp_path):
    with pytest.raises(tfr.SchemaError, match=r"column 'x'|the key 1"):
        column_of(values)
    assert not os.listdir(tmp_path)


def test_nan_is_a_value_and_none_a_null(column_of):
    nan, null = column_of([math.nan, None]).to_pylist()
    assert math.isnan(nan)
    assert null is None


def test_late_keys_are_kept(round_trip, tune):
    tune(BATCH_WEIGHT=2000)
    rows = [{"a": n, "s": {"p": 1}} for n in range(100)] + [{"s": {"q": "z"}, "late": [1]}]
    found = round_trip(iter(rows)).to_pylist()
    assert found[0] == {"a": 0, "s": {"p": 1, "q": None}, "late": None}
    assert found[-1] == {"a": None, "s": {"p": None, "q": "z"}, "late": [1]}
    assert round_trip([{"a": 1, "b": 2}, collections.defaultdict(int, a=3, c=4)])["b"].to_pylist() == [2, None]
    assert round_trip([{}, {"a": 1}]).to_pylist() == [{"a": None}, {"a": 1}]


def test_cells_of_one_shape_are_a_tensor(column_of):
    column = column_of([np.ones((2, 3), np.uint8), None, np.full((2, 3), 300, np.int16)])
    assert column.type == pa.fixed_shape_tensor(pa.int16(), [2, 3])
    assert column.to_pylist() == [[1] * 6, None, [300] * 6]


@pytest.mark.parametrize("shapes", [[(2, 4), (0, 4), (3, 4)], [(2, 2, 3), (1, 4, 3)], [(2, 3), (3, 2)], [(1,), (3,)]])
def test_cells_of_several_shapes_keep_them(column_of, shapes):
    cells = [np.arange(math.prod(shape)).reshape(shape) for shape in shapes]
    assert column_of([*cells, None]).to_pylist() == [*(cell.tolist() for cell in cells), None]


def test_a_generator_may_reuse_its_objects(round_trip):
    def rows():
        row = {"array": np.zeros(1, int), "list": [0], "inner": {"n": 0}}
        for n in range(3):
            row["n"] = row["array"][0] = row["list"][0] = row["inner"]["n"] = n
            yield row

    assert round_trip(rows()).to_pylist() == [{"array": [n], "list": [n], "inner": {"n": n}, "n": n} for n in range(3)]


def test_a_dict_of_arrays_of_any_rank(round_trip, tune):
    tune(SLICE_BYTES=100)
    video = np.arange(3 * 24, dtype=">f4").reshape(3, 2, 3, 4)
    table = round_trip({
        "video": video[:, ::-1],
        "mask": np.eye(3, dtype=bool),
        "text": np.array(["a\0b", "é", ""]),
        "masked": np.ma.array([1, 2, 3], mask=[0, 1, 0]),
        "series": pl.Series([2**60 + 1, None, 3]),
        "id": range(3),
    })  # fmt: skip
    assert np.array_equal(table["video"].combine_chunks().to_numpy_ndarray(), video[:, ::-1])
    assert table.drop_columns("video").to_pydict() == {
        "mask": np.eye(3, dtype=bool).tolist(),
        "text": ["a\0b", "é", ""],
        "masked": [1, None, 3],
        "series": [2**60 + 1, None, 3],
        "id": [0, 1, 2],
    }


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"a": [1, 2], "b": np.zeros(3)}, "column 'b' has 3 rows, but column 'a' has 2"),
        ({"a": "abc"}, "to write a dict as one row, put it in a list"),
        ([(1, 2)], "each item should be a dict, an Arrow batch or a frame, not tuple"),
        (np.zeros((2, 2)), "an array needs a column's name"),
        ("train.csv", "a dict of columns or an iterable of dicts, not str"),
    ],
)
def test_data_of_another_form_is_explained(round_trip, data, message):
    with pytest.raises((TypeError, tfr.SchemaError), match=message):
        round_trip(data)


def test_batches_and_frames_are_joined_by_name(round_trip):
    pd = pytest.importorskip("pandas")
    items = [pa.record_batch({"a": [1], "b": ["x"]}), {"a": 2}, pl.DataFrame({"b": ["y"], "a": [2.5]})]
    table = round_trip([*items, pd.DataFrame({"c": [True]})])
    assert table.to_pydict() == {"a": [1, 2, 2.5, None], "b": ["x", None, "y", None], "c": [None, None, None, True]}


def test_array_cells_from_pandas_keep_their_shape(round_trip):
    pd = pytest.importorskip("pandas")
    images = np.arange(12, dtype=np.float32).reshape(2, 2, 3)
    table = round_trip(pd.DataFrame({"id": [1, 2], "image": list(images)}))
    assert np.array_equal(table["image"].combine_chunks().to_numpy_ndarray(), images)
    with pytest.raises(tfr.SchemaError, match="column 'x' holds both float64 and bool"):
        round_trip(pd.DataFrame({"x": [1.5, True]}))
    moment = pd.Timestamp("2024-01-01 00:00:00.000000001")
    assert round_trip([{"at": moment}, {"at": pd.NaT}])["at"].to_pylist() == [moment, None]


def test_pandas_arrays_keep_their_nulls_and_integers(round_trip):
    pd = pytest.importorskip("pandas")
    values = [2**60 + 1, None]
    table = round_trip({"array": pd.array(values), "series": pd.Series(values, dtype="Int64")})
    assert table.to_pydict() == {"array": values, "series": values}
    for cell in (pd.array(values), pd.DataFrame({"a": values[:1], "b": [0.5]})):
        with pytest.raises(tfr.SchemaError, match="column 'x'"):
            round_trip([{"x": cell}])


@pytest.mark.parametrize("to", ["mindrecord", "array_record"])
def test_the_other_formats_take_the_same_data(to, tmp_path):
    if to == "array_record":
        pytest.importorskip("array_record")
    images = np.arange(12, dtype=np.float32).reshape(2, 2, 3)
    for name, data in {"a": {"image": images}, "b": ({"image": image} for image in images)}.items():
        getattr(tfr, f"write_{to}")(data, tmp_path / name)
        assert np.array_equal(tfr.read_table(tmp_path / name)["image"].combine_chunks().to_numpy_ndarray(), images)


def test_large_rows_after_small_ones_are_not_all_held(tmp_path):
    rows = ({"data": bytes(1 << 20 if n > 5000 else 1)} for n in range(5100))
    tfr.write_tfrecord([{"data": b""}], tmp_path / "warm.tfrecord")
    tracemalloc.start()
    try:
        assert tfr.write_tfrecord(rows, tmp_path / "out.tfrecord", threads=1).rows == 5100
        assert tracemalloc.get_traced_memory()[1] < 50 << 20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("data", [{"x": np.arange(100)}, [{"x": n} for n in range(100)]])
def test_progress_reaches_its_total(data, tmp_path, tune):
    tune(SLICE_BYTES=200)
    calls = []
    tfr.write_tfrecord(data, tmp_path / "out.tfrecord", progress=lambda *call: calls.append(call))
    assert calls[-4:] == [(200, 800), (400, 800), (600, 800), (800, 800)]


def test_a_generator_is_not_used_up_for_an_output_that_exists(tmp_path):
    (tmp_path / "out.tfrecord").touch()
    rows = iter([{"x": 1}])
    with pytest.raises(FileExistsError):
        tfr.write_tfrecord(rows, tmp_path / "out.tfrecord")
    assert list(rows) == [{"x": 1}]


@pytest.mark.parametrize("n_rows", [0, 2])
def test_lists_of_views_reach_pandas(tmp_path, n_rows):
    tfr.write_tfrecord({"x": [["a", "b"], ["c"]]}, tmp_path / "x.tfrecord")
    frame = tfr.read_pandas(tmp_path / "x.tfrecord", schema={"x": "list<string_view>"}, n_rows=n_rows)
    assert list(map(list, frame["x"])) == [["a", "b"], ["c"]][:n_rows]


@pytest.mark.parametrize(
    "times",
    [
        pa.array([[1, 2], None, []], pa.list_(pa.timestamp("ns", "+02:00"))),
        pa.array([{"at": 1, "took": 2}, None], pa.struct({"at": pa.timestamp("ns"), "took": pa.duration("ns")})),
        pa.array([1, None], pa.timestamp("ns", "+02:00")).dictionary_encode(),
    ],
    ids=["list", "struct", "dictionary"],
)
def test_nested_times_keep_their_zone_and_unit_through_pandas(tmp_path, times):
    tfr.write_tfrecord({"x": times}, tmp_path / "x.tfrecord")
    tfr.write_tfrecord(tfr.read_pandas(tmp_path / "x.tfrecord"), tmp_path / "again.tfrecord")
    assert tfr.read_table(tmp_path / "again.tfrecord")["x"].to_pylist() == times.to_pylist()
