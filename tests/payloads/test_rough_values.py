"""Values of every length, at every place in a vector, against the protobuf library."""

import random

import pyarrow as pa
import pytest
from google.protobuf.message import DecodeError

import tfr_arrow as tfr
from tests.payloads.test_example_properties import is_text, varint
from tests.support import ROOT, parse, run_python, write_records


def field(number, body):
    return varint(number << 3 | 2) + varint(len(body)) + body


def record(features, section=1):
    return field(
        section, b"".join(field(1, field(1, key.encode()) + field(2, value)) for key, value in features.items())
    )


def integers(varints, packed=True):
    return field(3, field(1, b"".join(varints)) if packed else b"".join(b"\x08" + each for each in varints))


def draw_varints(draw, count):
    """A list mixes a few lengths, so that it meets each way of decoding, and the joins between them."""
    widths = draw.choice([[4], [7], [4, 14, 21], [28], [7] * 40 + [35], [4, 64], range(1, 65)])
    return [varint(draw.getrandbits(draw.choice(widths)), draw.random() < 0.01) for _ in range(count)]


@pytest.mark.parametrize("seed", range(3))
def test_integers_of_every_length(tmp_path, seed):
    draw = random.Random(seed)
    payloads = [
        record({
            "packed": integers(draw_varints(draw, row % 200)),
            "unpacked": integers(draw_varints(draw, row % 150), packed=False),
            "single": integers(draw_varints(draw, row % 7 > 0), packed=row % 5),
        })
        + record({"steps": b"".join(field(1, integers(draw_varints(draw, n % 3 > 0))) for n in range(row % 40))}, 2)
        for row in range(600)
    ]  # fmt: skip
    table = tfr.read_table(write_records(tmp_path / "data", payloads), scalars=False)
    expected = [features | lists for features, lists in map(parse, payloads)]
    assert table.to_pylist() == expected
    singles = tfr.read_table(tmp_path / "data", columns=["single"])["single"]
    assert singles.to_pylist() == [row["single"][0] if row["single"] else None for row in expected]


@pytest.mark.parametrize("packed", [True, False])
def test_damaged_integer_lists_are_refused_or_read_as_protobuf_does(tmp_path, packed):
    draw, payloads, expected = random.Random(0), [], []
    for _ in range(3000):
        body = bytearray(b"".join(b"\x08" * (not packed) + each for each in draw_varints(draw, draw.randint(1, 70))))
        at = draw.choice([draw.randrange(len(body)), len(body) - 1])
        body[at : at + draw.randint(0, 1)] = draw.choice([b"", b"\x08", b"\x88", b"\x10", b"\x7f", b"\xff" * 4])
        payloads.append(record({"ids": field(3, field(1, bytes(body)) if packed else bytes(body))}))
        try:
            expected.append(parse(payloads[-1])[0])
        except DecodeError:
            continue
    assert 300 < len(expected) < 2900
    path = write_records(tmp_path / "data", payloads)
    with pytest.warns(UserWarning, match="skipped"):
        assert tfr.read_table(path, payload="example", scalars=False, on_error="skip").to_pylist() == expected


@pytest.mark.parametrize("count", [1, 30])
@pytest.mark.parametrize("packed", [True, False])
@pytest.mark.parametrize("others", [[1], [1, -1], [2**52, 2**60, -(2**63)]])
@pytest.mark.parametrize("value", [2**53 + 1, -(2**53) - 1, -(2**56) + 1, -(2**56) - 1, 2**63 - 1])
def test_one_integer_that_float64_cannot_hold_is_noticed(tmp_path, value, others, packed, count):
    draw = random.Random(value)
    lists = [draw.choices(others, k=count) for _ in range(100)]

    def read():
        payloads = [record({"x": integers(map(varint, values), packed)}) for values in lists]
        return tfr.read_table(write_records(tmp_path / "data", [*payloads, {"x": [0.5] * count}]))

    assert read()["x"].type == (pa.float64() if count == 1 else pa.list_(pa.float64()))
    lists[70][draw.randrange(count)] = value
    with pytest.raises(tfr.SchemaError, match="'x'"):
        read()


@pytest.mark.parametrize("in_lists", [False, True])
def test_each_value_must_be_text_by_itself(tmp_path, in_lists):
    """Values are checked together, which must not let two halves of a character make a whole."""
    draw = random.Random(0)
    faults = [
        [],
        [b"a\xc3", b"\xa9a"],
        [b"\xe6", b"", b"\x97\xa5"],
        [b"\x00"],
        [b"x" * 127 + b"\xc3"],
        [b"x" * 200 + b"\xff"],
    ]
    words = ["".join(draw.choices("ab é日😀", k=draw.choice([0, 1, 5, 9, 16, 70]))).encode() for _ in range(200)]
    columns = {str(n): draw.choices(words, k=400) for n in range(120)}
    for values in columns.values():
        fault = draw.choice(faults)
        at = draw.choice([draw.randrange(390), 400 - len(fault)])
        values[at : at + len(fault)] = fault
    size = 200 if in_lists else 1
    rows = [{name: values[at : at + size] for name, values in columns.items()} for at in range(0, 400, size)]
    table = tfr.read_table(write_records(tmp_path / "data", rows))
    for name, values in columns.items():
        item = pa.string() if all(map(is_text, values)) else pa.binary()
        assert table[name].type == (pa.list_(item) if in_lists else item)


def test_keys_that_differ_in_one_byte_or_in_length_are_told_apart(tmp_path):
    keys = ["k" * at + "x" + "k" * (size - at - 1) for size in range(1, 70) for at in range(size)]
    keys += ["k" + "\0" * size for size in range(30)] + [""]
    draw = random.Random(0)
    rows = [{key: draw.randrange(100) for key in draw.sample(keys, len(keys))} for _ in range(4)]
    path = write_records(tmp_path / "data", rows)
    assert tfr.read_table(path, payload="example").to_pylist() == rows
    some = draw.sample(keys, 400)
    assert tfr.read_table(path, payload="example", columns=some).to_pylist() == [
        {key: row[key] for key in some} for row in rows
    ]


@pytest.mark.parametrize("cpu", ["generic", "haswell"])
def test_other_cpus_give_the_same_values(cpu):
    """LLVM turns the same vector code into other instructions for each CPU."""
    from llvmlite.binding import get_host_cpu_features

    if cpu == "haswell" and not get_host_cpu_features().get("avx2"):
        pytest.skip("this CPU cannot run AVX2")
    # Without the empty features, Numba would keep this machine's own.
    settings = {"NUMBA_CPU_NAME": cpu, "NUMBA_CPU_FEATURES": ""}
    files = [
        __file__,
        *(ROOT / "tests/payloads" / f"test_{name}.py" for name in ("example_properties", "settled_scalars")),
    ]
    done = run_python(
        "-m", "pytest", "-q", "-p", "no:cacheprovider", "-k", "not other_cpus", *files, env=settings, check=False
    )
    assert done.returncode == 0, done.stdout
