"""Tensors whose shape varies, one tensor a step, and the names of their types."""

import json

import numpy as np
import polars as pl
import pyarrow as pa
import pytest

import tfr_arrow as tfr
from tests.protos_support import delimited, number_field, tensor_proto
from tests.support import example, run_command, write_records

ROWS_OF_3 = pa.list_(pa.list_(pa.float32(), 3))


def counting(*shape):
    return np.arange(np.prod(shape), dtype="<f4").reshape(shape)


def proto(array):
    return tensor_proto(1, array.shape, delimited(4, array.tobytes()))


def as_struct(array):
    return {"data": array.ravel().tolist(), "shape": list(array.shape)}


def written(tmp_path, values):
    return write_records(tmp_path / "x.tfrecord", [{} if value is None else {"x": value} for value in values])


def in_steps(tmp_path, videos):
    records = [example({"id": index}, {"x": [[step] for step in steps]}) for index, steps in enumerate(videos)]
    return write_records(tmp_path / "steps.tfrecord", records)


def column(path, kind, **options):
    table = tfr.read_table(path, tensors={"x": kind}, **options)
    table.validate(full=True)
    return table["x"]


@pytest.mark.parametrize("kind", ["float32[-1,3]", " float32[ -1, 3 ]", ROWS_OF_3, pl.List(pl.Array(pl.Float32, 3))])
def test_a_first_length_that_varies(tmp_path, kind):
    two, none, five = counting(2, 3), counting(0, 3), counting(5, 3)
    typed = tensor_proto(1, [2, 3], delimited(5, two.tobytes()))
    found = column(written(tmp_path, [two.tobytes(), proto(five), None, b"", proto(none), typed]), kind)
    assert found.type == ROWS_OF_3
    assert found.to_pylist() == [two.tolist(), five.tolist(), None, [], [], two.tolist()]


def test_a_later_length_that_varies(tmp_path):
    wide, narrow, empty = counting(2, 5), counting(2, 1), counting(2, 0)
    found = column(written(tmp_path, [wide.tobytes(), None, proto(narrow), b""]), "float32[2,-1]")
    assert found.to_pylist() == [as_struct(wide), None, as_struct(narrow), as_struct(empty)]


def test_several_lengths_that_vary(tmp_path):
    arrays = [counting(2, 4, 3), counting(0, 7, 3), counting(1, 1, 3)]
    path = written(tmp_path, map(proto, arrays))
    found = column(path, "float32[-1,-1,3]")
    assert found.to_pylist() == list(map(as_struct, arrays))
    assert column(path, found.type) == found == column(path, "float32[-1,-1,-1]")


def test_training_batches_of_shapes_that_vary(tmp_path):
    arrays = [counting(2, 4, 3), counting(1, 5, 3)]
    path, tensors = written(tmp_path, map(proto, arrays)), {"x": "float32[-1,-1,3]"}
    [batch] = tfr.training_batches(path, 2, tensors=tensors)
    assert all(map(np.array_equal, map(np.reshape, batch["x/data"], batch["x/shape"]), arrays))
    as_lists = {"x": "list<float32[-1,3]>"}
    [batch] = tfr.training_batches(path, 2, tensors=tensors, schema_overrides=as_lists, pad_to={"x": (2, 5)})
    assert batch["x"].shape == (2, 2, 5, 3) and (batch["x"][0, :, :4] == arrays[0]).all() and not batch["x"][1, 1].any()

    arrays = [counting(2, 3), counting(0, 3), counting(7, 3)]
    path = written(tmp_path, [array.tobytes() for array in arrays])
    [batch] = tfr.training_batches(path, 3, tensors={"x": "float32[-1,3]"})
    assert all(map(np.array_equal, batch["x"], arrays))


def test_a_shape_that_varies_may_become_lists(tmp_path):
    arrays, as_lists = [counting(2, 4), counting(3, 0)], {"x": "list<list<float32>>"}
    path = written(tmp_path, [proto(arrays[0]), None, proto(arrays[1])])
    assert column(path, "float32[-1,-1]", schema=as_lists).to_pylist() == [arrays[0].tolist(), None, [[], [], []]]
    with pytest.raises(tfr.SchemaError, match=r"record 0.*too many empty lists"):
        column(written(tmp_path, [tensor_proto(1, [2**30, 0])]), "float32[-1,-1]", schema=as_lists)


def test_strings_whose_shape_varies(tmp_path):
    path = written(tmp_path, [tensor_proto(7, [2, 1], delimited(8, b"a"), delimited(8, b"bc"))])
    assert column(path, "string[-1,1]").to_pylist() == [[["a"], ["bc"]]]
    assert column(path, "binary[-1,-1]").to_pylist() == [{"data": [b"a", b"bc"], "shape": [2, 1]}]


@pytest.mark.parametrize(
    ("kind", "value", "found"),
    [
        ("float32[-1,3]", bytes(16), "16 bytes"),
        ("float32[-1,3]", proto(counting(3, 2)), r"a TensorProto of float32\[3, 2\]"),
        ("float32[-1,3]", proto(counting(3)), r"a TensorProto of float32\[3\]"),
        ("float32[-1,3]", tensor_proto(3, [1, 3], delimited(4, bytes(12))), r"a TensorProto of int32\[1, 3\]"),
        ("float32[-1,3]", tensor_proto(1, [2**20, 3], delimited(5, bytes(4))), ".* that holds 1 values"),
        ("float32[-1,3]", tensor_proto(1, [2, 3], delimited(4, bytes(8), bytes(2))), ".* that holds 2.5 values"),
        ("float32[-1,3]", tensor_proto(8, [11], delimited(4, bytes(86))), r"a TensorProto of dtype 8\[11\]"),
        ("float32[-1,-1]", bytes(24), "24 bytes; raw bytes do not say their shape"),
        ("float32[-1,-1]", tensor_proto(1, [2**40, 0]), r"a TensorProto of float32\[1099511627776, 0\]"),
        ("float32[-1,-1]", tensor_proto(1, [2**40, 2**40], number_field(7, 1)), ".* that holds 0 values"),
    ],
)
def test_a_tensor_of_another_shape_names_its_record(tmp_path, kind, value, found):
    path = written(tmp_path, [proto(counting(1, 3)), value, proto(counting(2, 3))])
    with pytest.raises(tfr.SchemaError, match=rf"record 1, byte \d+: feature 'x' should be float32.*, found {found}"):
        column(path, kind)


def test_several_tensors_in_a_feature_stay_apart(tmp_path):
    two, one = counting(2, 3), counting(1, 3)
    path = written(tmp_path, [[two.tobytes(), proto(one)], [proto(two)]])
    for kind in ("float32[-1,3]", "list<float32[-1,3]>"):
        assert column(path, kind).to_pylist() == [[two.tolist(), one.tolist()], [two.tolist()]]


@pytest.mark.parametrize("values", [[1], [2, 1]])
def test_a_list_of_tensors_is_that_type_however_many_values_records_have(tmp_path, values):
    grid = counting(2, 3)
    found = column(written(tmp_path, [[proto(grid)] * count for count in values]), "list<float32[2,3]>")
    assert found.type == pa.list_(pa.fixed_shape_tensor(pa.float32(), (2, 3)))
    assert found.to_pylist() == [[grid.ravel().tolist()] * count for count in values]


@pytest.mark.parametrize("kind", ["float32[-1,3]", "list<float32[3]>", ROWS_OF_3])
def test_one_tensor_a_step(tmp_path, kind):
    videos = [counting(4, 3), counting(0, 3), counting(1, 3)]
    path = in_steps(tmp_path, [[step.tobytes() for step in video] for video in videos])
    found = column(path, kind)
    assert found.to_pylist() == [video.tolist() for video in videos]
    assert column(path, kind, schema={"x": found.type}) == found == column(path, kind, scalars=False)
    [batch] = tfr.training_batches(path, 3, tensors={"x": kind}, pad_to={"x": 5})
    assert batch["x"].shape == (3, 5, 3) and (batch["x"][0, :4] == videos[0]).all()


@pytest.mark.parametrize("make", [pa.table, pl.DataFrame])
def test_one_tensor_a_step_in_our_own_files(tmp_path, make):
    video = counting(4, 3)
    tfr.write_tfrecord(make({"x": [[step.tobytes() for step in video]]}), tmp_path / "x", feature_lists=["x"])
    assert column(tmp_path / "x", "float32[-1,3]").to_pylist() == [video.tolist()]


@pytest.mark.parametrize("kind", ["float32[-1,-1,3]", "list<float32[-1,3]>"])
def test_steps_whose_tensors_vary(tmp_path, kind):
    steps = [counting(2, 3), counting(5, 3)]
    path = in_steps(tmp_path, [[step.tobytes() for step in steps]])
    assert column(path, kind).to_pylist() == [[step.tolist() for step in steps]]


def test_steps_that_do_not_fit_name_the_type_that_would(tmp_path):
    path = in_steps(tmp_path, [[bytes(24)]])
    with pytest.raises(tfr.SchemaError, match=r"record 0.*found 24 bytes; .* the type list<float32\[-1, 3\]>"):
        column(path, "float32[-1,3]")
    with pytest.raises(tfr.SchemaError, match=r"for one tensor a step, give the type list<float32\[6\]>"):
        column(path, "float32[300,6]")
    path = write_records(tmp_path / "pairs", [example({}, {"x": [[bytes(12)], [bytes(12)] * 2]})])
    with pytest.raises(tfr.SchemaError, match=r"record 0.*several values; give the type list<list<float32\[3\]>>"):
        column(path, "float32[-1,3]")
    assert column(path, "list<list<float32[3]>>").to_pylist() == [[[[0] * 3], [[0] * 3] * 2]]


@pytest.mark.parametrize("option", ["schema", "schema_overrides"])
def test_names_of_types_shape_numbers_too(tmp_path, option):
    path = written(tmp_path, [counting(6).tolist(), None])

    def read(kind):
        return tfr.read_table(path, **{option: {"x": kind}})["x"].to_pylist()

    assert read("float32[-1,3]") == read("list<fixed_size_list<float32, 3>>") == [counting(2, 3).tolist(), None]
    assert read("int8[3,-1]") == [as_struct(counting(3, 2)), None]
    assert read("list<int8>") == read("int8[2,3]") == read("int8[-1]") == [list(range(6)), None]
    with pytest.raises(tfr.SchemaError, match=r"record 0.*a multiple of 4 values, found 6"):
        read("float32[4,-1]")
    with pytest.raises(tfr.SchemaError, match="does not tell the lengths that vary"):
        read("float32[-1,-1]")
    path = written(tmp_path, [bytes(24)])
    with pytest.raises(tfr.SchemaError, match="found bytes; `tensors` decodes"):
        read("float32[-1,3]")


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("float32[-2,3]", "unknown type"),
        ("flaot32[-1]", "unknown type 'flaot32'"),
        ("uint8[-1,0]", "has no values"),
        ("uint8[99999999999999999999]", "too large"),
    ],
)
def test_a_wrong_name_is_an_error(tmp_path, name, reason):
    with pytest.raises(ValueError, match=reason):
        column(written(tmp_path, [b""]), name)


def test_the_command(tmp_path):
    path = written(tmp_path, [counting(2, 3).tobytes()])
    rows = run_command("head", path, "--json", "--tensors", "x=float32[-1,3]").stdout
    assert json.loads(rows) == {"x": counting(2, 3).tolist()}
    assert "float32[2,-1]" in str(run_command("schema", path, "--tensors", "x=float32[2,-1]").stdout)


@pytest.mark.parametrize("dtype", ["bool", "float16", "float32", "float64", "int8", "uint16", "int32", "uint64"])
def test_shapes_that_tensorflow_serialises(tmp_path, dtype):
    tf = pytest.importorskip("tensorflow", reason="TensorFlow is the independent writer")
    arrays = [counting(*shape).astype(dtype) for shape in [(2, 1, 3), (0, 1, 3), (1, 1, 3), (40, 1, 3)]]
    values = [tf.io.serialize_tensor(array).numpy() for array in arrays]
    values += [tf.make_tensor_proto(array).SerializeToString() for array in arrays]
    path = written(tmp_path, values)
    assert column(path, f"{dtype}[-1,1,3]").to_pylist() == [array.tolist() for array in arrays] * 2
    assert column(path, f"{dtype}[-1,-1,-1]").to_pylist() == list(map(as_struct, arrays)) * 2


def test_tensorflow_agrees_on_steps_and_reads_what_we_write_back(tmp_path):
    tf = pytest.importorskip("tensorflow", reason="TensorFlow is the independent reader")
    draw = np.random.default_rng(0)
    path = in_steps(tmp_path, [[draw.bytes(1024) for _ in range(steps)] for steps in (300, 120)])
    spec = {"x": tf.io.FixedLenSequenceFeature([], tf.string)}
    steps = [
        tf.io.parse_single_sequence_example(record, None, spec)[1] for record in tf.data.TFRecordDataset(str(path))
    ]
    videos = [tf.io.decode_raw(each["x"], tf.uint8).numpy() for each in steps]
    frame = tfr.read_pandas(path, tensors={"x": "uint8[-1,1024]"})
    assert frame["x"][0].shape == (300, 1024) and all(map(np.array_equal, frame["x"], videos))
    tfr.write_tfrecord(frame, back := tmp_path / "back")
    spec = {"x": tf.io.FixedLenSequenceFeature([1024], tf.int64, allow_missing=True)}
    again = [tf.io.parse_single_example(record, spec)["x"] for record in tf.data.TFRecordDataset(str(back))]
    assert len(again) == 2 and all(map(np.array_equal, again, videos))
