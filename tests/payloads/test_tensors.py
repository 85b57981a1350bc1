"""The `tensors` option: raw bytes and TensorProtos as arrays."""

import contextlib
import json
import random

import numpy as np
import pyarrow as pa
import pytest

import tfr_arrow as tfr
from tests.protos_support import delimited, message_class, mutated, number_field, tensor_proto
from tests.support import example, run_command, write_records

GRID = pa.fixed_shape_tensor(pa.int16(), (2, 3))
RAW = np.arange(6, dtype="<i2").tobytes()
PROTO = tensor_proto(5, [2, 3], delimited(4, RAW))
SIX = list(range(6))
DTYPES = [
    "bool",
    "float16",
    "float32",
    "float64",
    *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
]


def decoded(tmp_path, values, kind=GRID, **options):
    path = write_records(tmp_path / "tensors", [{} if value is None else {"x": value} for value in values])
    table = tfr.read_table(path, tensors={"x": kind}, **options)
    table.validate(full=True)
    return table["x"]


def test_raw_bytes_and_protos_may_be_mixed(tmp_path):
    typed, repeated = (
        tensor_proto(5, [2, 3], delimited(7, bytes(SIX))),
        tensor_proto(5, [2, 3], delimited(7, b"\x01\x02")),
    )
    column = decoded(tmp_path, [RAW, None, PROTO, typed, repeated, tensor_proto(5, [2, 3]), RAW])
    assert column.type == GRID
    assert column.to_pylist() == [SIX, None, SIX, SIX, [1, 2, 2, 2, 2, 2], [0] * 6, SIX]


def test_bytes_that_look_like_text(tmp_path):
    assert decoded(tmp_path, [b"ab"], pa.list_(pa.uint8(), 2)).to_pylist() == [[97, 98]]


def test_scalars_and_vectors_of_any_length(tmp_path):
    assert decoded(tmp_path, [bytes.fromhex("0801 1200 2204 0000c03f"), bytes(4)], pa.float32()).to_pylist() == [1.5, 0]
    values = [RAW, b"", tensor_proto(5, [6], delimited(4, RAW)), tensor_proto(5, [0])]
    assert decoded(tmp_path, values, pa.list_(pa.int16())).to_pylist() == [SIX, [], SIX, []]
    strings = bytes.fromhex("0807 1204 12020802 420161 42026263")
    assert decoded(tmp_path, [strings], pa.list_(pa.string())).to_pylist() == [["a", "bc"]]


def test_a_proto_as_long_as_the_raw_bytes_is_still_a_proto(tmp_path):
    proto = tensor_proto(9, [], delimited(10, b"\xac\x02"))
    assert len(proto) == 8 and decoded(tmp_path, [proto], pa.int64()).to_pylist() == [300]
    assert decoded(tmp_path, [tensor_proto(3, [])], pa.int32()).to_pylist() == [0x00120308]
    with pytest.raises(tfr.SchemaError, match=r"should be float64\[\], found a TensorProto of int64\[\]"):
        decoded(tmp_path, [proto], pa.float64())


def test_inside_lists_and_steps(tmp_path):
    records = [example({"many": [RAW, PROTO]}, {"frames": [[RAW], [PROTO]]}), example({}, {"frames": []})]
    path = write_records(tmp_path / "tensors", records)
    table = tfr.read_table(path, tensors={"many": GRID, "frames": GRID})
    assert table.schema.types == [pa.list_(pa.list_(GRID)), pa.list_(GRID)]
    assert table.to_pydict() == {"frames": [[[SIX], [SIX]], []], "many": [[SIX, SIX], None]}
    flat = tfr.read_table(path, tensors={"frames": GRID}, schema={"frames": pa.list_(GRID)})
    assert flat.to_pydict() == {"frames": [[SIX, SIX], []]}
    assert tfr.read_table(path, tensors={"many": GRID, "frames": GRID}, schema=table.schema) == table


def test_a_late_feature_and_a_late_second_value(tmp_path, chunk_bytes):
    chunk_bytes(200)
    assert decoded(tmp_path, [None] * 50 + [RAW] * 50 + [[RAW, RAW]]).to_pylist()[49:] == [
        None,
        *[[SIX]] * 50,
        [SIX, SIX],
    ]


def test_inside_messages(tmp_path):
    scene = message_class(Scene=["repeated View views=1"], View=["optional bytes depth=1", "int32 id=2"])
    path = write_records(tmp_path / "scenes", [scene(views=[{"depth": RAW}, {"id": 1}]).SerializeToString()])
    table = tfr.read_table(path, payload=scene, tensors={"views.depth": GRID})
    assert table["views"].to_pylist() == [[{"depth": SIX, "id": 0}, {"depth": None, "id": 1}]]
    with pytest.raises(tfr.SchemaError, match=r"no column 'views.dept'; did you mean 'views.depth'"):
        tfr.read_table(path, payload=scene, tensors={"views.dept": GRID})


@pytest.mark.parametrize(
    ("value", "found"),
    [
        (RAW + b"!", "13 bytes"),
        (b"", "0 bytes"),
        (PROTO[:-1], "25 bytes"),
        (tensor_proto(17, [2, 3], delimited(4, RAW)), r"a TensorProto of uint16\[2, 3\]"),
        (tensor_proto(5, [3, 2], delimited(4, RAW)), r"a TensorProto of int16\[3, 2\]"),
        (tensor_proto(5, [2, 3], delimited(4, RAW[:-2])), "that holds 5 values"),
        (tensor_proto(5, [2, 3], delimited(7, bytes(7))), "that holds 7 values"),
        (tensor_proto(5, [2**40, 2**40], number_field(7, 1)), r"int16\[1099511627776, 1099511627776\]"),
        (tensor_proto(5, [2, 3], number_field(7, 70_000)), "int16, found 70000"),
    ],
)
def test_a_wrong_tensor_names_its_record(tmp_path, value, found):
    with pytest.raises(tfr.SchemaError, match=rf"tensors, record 2, byte \d+: feature 'x' should .*{found}"):
        decoded(tmp_path, [RAW, PROTO, value, RAW], on_error="skip")


def test_a_shape_alone_makes_no_vector(tmp_path):
    with pytest.raises(tfr.SchemaError, match=r"should be int8\[-1\], found a TensorProto of int8\[1099511627776\]"):
        decoded(tmp_path, [tensor_proto(6, [2**40], number_field(7, 1))], pa.list_(pa.int8()))


def test_options_that_cannot_apply_are_errors(tmp_path):
    path = write_records(tmp_path / "tensors", [{"image": RAW, "id": 1}])
    with pytest.raises(tfr.SchemaError, match="no column 'imgae'; did you mean 'image'"):
        tfr.count(path, tensors={"imgae": GRID})
    with pytest.raises(tfr.SchemaError, match="'id', which holds int64, not bytes"):
        tfr.read_batches(path, tensors={"id": GRID})
    with pytest.raises(ValueError, match="must be the type of a tensor"):
        tfr.read_table(path, tensors={"image": pa.list_(pa.date32())})
    with pytest.raises(tfr.SchemaError, match="should hold bools, found the byte 5"):
        tfr.read_table(path, tensors={"image": pa.list_(pa.bool_())})


def test_the_command(tmp_path):
    path = write_records(tmp_path / "tensors", [{"x": RAW}])
    assert (
        np.ravel(json.loads(run_command("head", path, "--json", "--tensors", "x=int16[2,3]").stdout)["x"]).tolist()
        == SIX
    )


def test_damaged_protos_give_a_tensor_or_a_clean_error(tmp_path):
    draw, read = random.Random(0), 0
    seeds = [PROTO, tensor_proto(5, [2, 3], delimited(7, bytes(SIX))), tensor_proto(5, [3], number_field(7, 1))]
    for _ in range(300):
        with contextlib.suppress(tfr.SchemaError):
            [values] = decoded(
                tmp_path, [mutated(draw, draw.choice(seeds))], draw.choice([GRID, pa.list_(pa.int16())])
            ).to_pylist()
            read += 1
            assert len(values) < 20
    assert 10 < read < 290


@pytest.mark.parametrize("dtype", DTYPES)
def test_what_tensorflow_serialises(tmp_path, dtype):
    tf = pytest.importorskip("tensorflow", reason="TensorFlow is the independent writer")
    array = (np.arange(-2, 4) * 50).astype(dtype).reshape(2, 3)
    one = array[0, 0]
    values = [
        tf.io.serialize_tensor(array).numpy(),
        tf.make_tensor_proto(array).SerializeToString(),
        tf.make_tensor_proto(one, shape=(2, 3)).SerializeToString(),
    ]
    column = decoded(tmp_path, values, pa.fixed_shape_tensor(pa.from_numpy_dtype(array.dtype), (2, 3)))
    assert column.to_pylist() == [array.ravel().tolist()] * 2 + [[one.item()] * 6]
