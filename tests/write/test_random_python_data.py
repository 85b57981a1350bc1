"""Random Python data is written exactly, or refused with the column's name."""

import datetime
import decimal
import random

import numpy as np
import pyarrow as pa
import pytest

import tfr_arrow as tfr
from tests.support import parse, unframe

INTEGERS = [0, 1, -1, 127, 255, 2**24 + 1, 2**31, 2**53, 2**53 + 1, 2**63 - 1, -(2**63), 2**63, 2**64 - 1, 2**64]
FLOATS = [0.0, -0.0, 0.1, 1.5, 1e300, 5e-324, float("inf"), float("nan")]
DTYPES = [
    "int8",
    "uint8",
    "int32",
    "int64",
    "uint64",
    "float16",
    "float32",
    "float64",
    "bool",
    ">i4",
    ">f8",
    "U2",
    "S2",
]
ZONES = [None, None, datetime.UTC, datetime.timezone(datetime.timedelta(hours=-3, minutes=-30))]


def array_of(draw, dtype, shape):
    numbers = [draw.choice([0, 1, 100, 2**24 + 1, 2**53 + 1, -1]) for _ in range(int(np.prod(shape)))]
    with np.errstate(over="ignore"):
        return np.array(numbers, np.int64).astype(dtype).reshape(shape[::-1]).T


def maker(draw, depth=0):
    """A function that makes values of one sort, or of a mix of two."""
    dtype, zone = draw.choice(DTYPES), draw.choice(ZONES)
    shape = tuple(draw.choice([0, 1, 2, 2, 3]) for _ in range(draw.randrange(4)))
    if depth < 3 and draw.random() < 0.5:
        first, second, sequence = maker(draw, depth + 1), maker(draw, depth + 1), draw.choice([list, tuple])
        return draw.choice([
            lambda: sequence(first() for _ in range(draw.randrange(3))),
            lambda: {key: make() for key, make in (("p", first), ("q", second)) if draw.random() < 0.9},
            lambda: first() if draw.random() < 0.7 else None,
            lambda: draw.choice([first, second])(),
        ])  # fmt: skip
    return draw.choice([
        lambda: draw.choice(INTEGERS[:5]),
        lambda: draw.choice(INTEGERS),
        lambda: draw.choice(FLOATS),
        lambda: draw.random() < 0.5,
        lambda: draw.choice(["", "a", "1", "a\0", "日本"]),
        lambda: draw.choice([b"", b"a", b"\xff\0", bytearray(b"z")]),
        lambda: decimal.Decimal(draw.choice(["1", "0.10", "-1E+3", "1E-30", "9" * 30])),
        lambda: datetime.datetime(draw.choice([2, 1969, 9998]), 2, 3, 4, 5, 6, draw.choice([0, 7]), zone),
        lambda: datetime.date(draw.choice([1, 2024]), 2, 3),
        lambda: datetime.timedelta(draw.choice([-1, 0, 10**8]), 0, draw.choice([0, 1])),
        lambda: array_of(draw, dtype, ())[()],
        lambda: array_of(draw, draw.choice(DTYPES[:8]), ())[()],
        lambda: array_of(draw, dtype, shape),
        lambda: array_of(draw, dtype, tuple(draw.randrange(3) for _ in shape)),
    ])  # fmt: skip


def is_same(given, read):
    """Python compares an integer with a float exactly, but takes True for 1."""
    if isinstance(given, np.ndarray | np.generic):
        given = given.tolist()
    if isinstance(given, dict):
        return given.keys() <= read.keys() and all(is_same(given.get(key), read[key]) for key in read)
    if isinstance(given, list | tuple):
        return isinstance(read, list) and len(given) == len(read) and all(map(is_same, given, read))
    if isinstance(given, float):
        return repr(given) == repr(read)
    return given == read and isinstance(given, bool) == isinstance(read, bool)


def plain(scalar):
    """`as_py`, except that a tensor keeps its axes."""
    if not scalar.is_valid:
        return None
    if isinstance(scalar.type, pa.FixedShapeTensorType):
        return np.array(scalar.as_py(), object).reshape(scalar.type.shape).tolist()
    if pa.types.is_struct(scalar.type):
        return {key: plain(value) for key, value in scalar.items()}
    return [plain(item) for item in scalar.values] if isinstance(scalar, pa.ListScalar) else scalar.as_py()


def check_case(seed, path):
    """Returns whether the data was written."""
    draw = random.Random(seed)
    make = maker(draw)
    values = [make() for _ in range(draw.randint(1, 5))]
    rows = [{"id": number, "x": value} for number, value in enumerate(values)]
    if draw.random() < 0.3:  # Rows that have few of the keys are converted in another way.
        rows += [{"id": len(rows) + number, f"own{number}": 1} for number in range(12)]
        values += [None] * 12
    try:
        tfr.write_tfrecord(draw.choice([rows, {"id": range(len(rows)), "x": values}]), path, overwrite=True)
    except tfr.SchemaError as error:
        assert "'x" in str(error), values
        return False
    column = tfr.read_table(path)["x"]
    assert is_same(values, [plain(value) for value in column]), (values, column)
    for row, record in zip(rows, unframe(path.read_bytes()), strict=True):
        features, _ = parse(record)
        assert features["id"] == [row["id"]]
        if column.type in (pa.int64(), pa.binary(), pa.bool_()) and row.get("x") is not None:
            assert features["x"] == [row["x"]]
    return True


@pytest.mark.parametrize("weight", [0, 1 << 20], ids=["row by row", "at once"])
def test_random_values_are_kept_exactly_or_refused(weight, tmp_path, tune):
    tune(BATCH_WEIGHT=weight)
    written = [check_case(seed, tmp_path / "x.tfrecord") for seed in range(120)]
    assert 60 < sum(written) < 120


def test_a_generator_may_reuse_a_structured_array(tmp_path):
    def rows(points):
        for value in range(3):
            points["p"] = value
            yield {"x": points[0]}

    tfr.write_tfrecord(rows(np.zeros(1, [("p", "i4")])), tmp_path / "x.tfrecord")
    assert tfr.read_table(tmp_path / "x.tfrecord")["x"].to_pylist() == [{"p": 0}, {"p": 1}, {"p": 2}]


def test_a_generator_of_batches_may_reuse_the_memory_of_their_dictionaries(tmp_path):
    def batches(values):
        for value in range(3):
            values[0] = value
            yield pa.record_batch({"x": pa.DictionaryArray.from_arrays([0], pa.array(values))})

    tfr.write_tfrecord(batches(np.zeros(1, np.int64)), tmp_path / "x.tfrecord")
    assert tfr.read_table(tmp_path / "x.tfrecord")["x"].to_pylist() == [0, 1, 2]
