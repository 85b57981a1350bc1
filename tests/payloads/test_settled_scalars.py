"""Scalars whose types have settled skip the tape. One late record must still count, whatever is unusual about it."""

import random
import struct

import pyarrow as pa
import pytest

import tfr_arrow as tfr
from tests.payloads.test_example_properties import varint
from tests.payloads.test_rough_values import field, integers, record
from tests.support import parse, write_records

ROWS = 1500
NO_LIST = b""


def number(*values):
    return integers(map(varint, values))


def floats(*values):
    return field(2, field(1, struct.pack(f"<{len(values)}f", *values)))


def strings(*values):
    return field(1, b"".join(field(1, value) for value in values))


def read_back(tmp_path, payloads, **options):
    table = tfr.read_table(write_records(tmp_path / "data", payloads), **options)
    table.validate(full=True)
    return table


def as_lists(column):
    """A column's values as protobuf shows them, but with None for no values."""
    rows = ([value] if not isinstance(value, list | None) else value for value in column.to_pylist())
    return [[each.encode() if isinstance(each, str) else each for each in row] if row else None for row in rows]


def stored(payloads, name):
    return [parse(payload)[0].get(name) or None for payload in payloads]


@pytest.fixture(autouse=True)
def small_chunks(tune):
    tune(CHUNK_BYTES=8 << 10)


@pytest.mark.parametrize(
    ("null", "chunk_bytes"),
    [("never", 400 << 10), ("absent", 400 << 10), ("no list", 8 << 10), ("empty list", 8 << 10)],
)
def test_values_of_every_length_with_each_kind_of_null(tmp_path, tune, null, chunk_bytes):
    tune(CHUNK_BYTES=chunk_bytes)
    draw = random.Random(0)
    makers = {
        "id": (3, lambda: number(draw.getrandbits(draw.randint(1, 64)))),
        "score": (2, lambda: floats(draw.random())),
        "text": (1, lambda: strings("".join(draw.choices("ab é日😀", k=draw.choice([0, 1, 9, 17, 90]))).encode())),
        "a key of more than thirty-two bytes": (1, lambda: strings(draw.randbytes(draw.randrange(40)))),
    }

    def features(row):
        for name, (kind, make) in draw.sample(list(makers.items()), len(makers)):
            if null == "never" or (draw.random() < 0.8 and not 4000 < row < 6500):
                yield name, make()
            elif null != "absent":
                yield name, NO_LIST if null == "no list" else field(kind, b"")
        yield "tags", number(row, row)

    payloads = [record(dict(features(row))) for row in range(8000)]
    table = read_back(tmp_path, payloads)
    assert [table[name].type for name in makers] == [pa.int64(), pa.float32(), pa.string(), pa.binary()]
    expected = [parse(payload)[0] for payload in payloads]
    for name in table.column_names:
        assert as_lists(table[name]) == [row.get(name) or None for row in expected]
    assert read_back(tmp_path, payloads, columns=["text", "id"]) == table.select(["text", "id"])


SURPRISES = {
    "missing": (number(7), [None], pa.int64()),
    "no list": (number(7), [NO_LIST], pa.int64()),
    "empty and missing": (number(7), [number(), None], pa.list_(pa.int64())),
    "two integers": (number(7), [number(1, 2)], pa.list_(pa.int64())),
    "negative": (number(7), [number(-7)], pa.int64()),
    "unpacked": (number(7), [integers([varint(9)], packed=False)], pa.int64()),
    "float among integers": (number(7), [floats(0.5)], pa.float64()),
    "two floats": (floats(0.5), [floats(1, 2)], pa.list_(pa.float32())),
    "two strings": (strings(b"a"), [strings(b"a", b"b")], pa.list_(pa.string())),
    "not text": (strings(b"a"), [strings(b"\xff")], pa.binary()),
    "control character": (strings(b"a"), [strings(b"\x00")], pa.binary()),
    "halves of a character": (strings(b"a"), [strings(b"a\xc3"), strings(b"\xa9")], pa.binary()),
    "halves round a gap": (strings(b"a"), [strings(b"\xe6"), strings(b""), strings(b"\x97\xa5")], pa.binary()),
    "long text": (strings(b"a"), [strings(b"long" * 500)], pa.string()),
}


@pytest.mark.parametrize("surprise", SURPRISES)
@pytest.mark.parametrize("at", [1000, ROWS])
def test_a_late_surprise_is_read_and_widens_the_type(tmp_path, surprise, at):
    usual, unusual, kind = SURPRISES[surprise]
    values = [usual] * at + unusual + [usual] * (ROWS - at)
    payloads = [record({"row": number(row)} | ({} if x is None else {"x": x})) for row, x in enumerate(values)]
    table = read_back(tmp_path, payloads, threads=1)
    assert table["x"].type == kind
    assert as_lists(table["x"]) == stored(payloads, "x")
    assert table["row"].to_pylist() == list(range(len(values)))


@pytest.mark.parametrize("value", [2**53 + 1, -(2**53) - 1])
def test_a_late_integer_that_float64_cannot_hold_is_noticed(tmp_path, value):
    values = [number(2**60), number(-1)] * ROWS + [number(value)] + [number(1)] * ROWS + [floats(0.5)]
    with pytest.raises(tfr.SchemaError, match="float64 cannot hold") as raised:
        read_back(tmp_path, [record({"x": value}) for value in values], threads=1)
    assert raised.value.record == 2 * ROWS


@pytest.mark.parametrize("columns", [None, ["x"]])
def test_a_late_second_key_wins(tmp_path, columns):
    payloads = [record({"x": number(1), "y": number(2)})] * ROWS
    payloads[1000] += record({"x": number(3)})
    payloads[1200] = field(1, field(1, field(1, b"y") + field(2, number(4)) + field(1, b"x")))
    assert as_lists(read_back(tmp_path, payloads, columns=columns, threads=1)["x"]) == stored(payloads, "x")


@pytest.mark.parametrize("cut", [field(3, field(1, b"\x80")), field(2, field(1, b"abc"))])
def test_a_late_cut_value_is_refused(tmp_path, cut):
    payloads = [record({"x": number(1) if cut[0] >> 3 == 3 else floats(1)})] * ROWS
    payloads[1000] = record({"x": cut})
    with pytest.raises(tfr.DecodeError) as raised:
        read_back(tmp_path, payloads, threads=1)
    assert raised.value.record == 1000
