"""Random Examples, in regular, rare and damaged wire forms, against the protobuf library."""

import random
import struct
import unicodedata

import pyarrow as pa
import pytest
from google.protobuf.message import DecodeError

import tfr_arrow as tfr
from tests.support import SequenceExample, comparable, parse, write_records

INTEGERS = [0, 1, 127, 128, 300, 2**28, 2**35, 2**49, 2**53 + 1, 2**56, 2**63 - 1, -1, -(2**63)]
FLOATS = [0.0, -0.0, 1.5, 1e-45, 3e38, float("inf"), float("nan")]
NAMES = [
    "a",
    "",
    "größe",
    "eight_ch",
    "nine_char",
    "x" * 16,
    "x" * 17,
    "k" * 200,
    *(f"shared/prefix/{n}/suffix" for n in range(9)),
]


def varint(value, padding=0):
    value %= 2**64
    groups = [value >> shift & 127 for shift in range(0, max(value.bit_length(), 1), 7)]
    groups += [0] * min(padding, 10 - len(groups))
    return bytes([group | 128 for group in groups[:-1]] + groups[-1:])


class Encoder:
    """With `odd` above 0, that is the chance of each legal oddity."""

    def __init__(self, seed, odd):
        self.draw, self.odd = random.Random(seed), odd
        self.kinds = {name: self.draw.randint(1, 3) for name in NAMES}
        self.longest = {name: self.draw.choice([1, 1, 3, 200]) for name in NAMES}

    def rarely(self):
        return self.draw.random() < self.odd

    def field(self, number, body):
        return varint(number << 3 | 2, self.rarely()) + varint(len(body), self.rarely()) + body

    def unknown(self):
        forms = [b"\x48\x05", b"\x51" + bytes(8), b"\x5a\x02ab", b"\x65abcd", b"\x6b\x08\x01\x6c"]
        return self.draw.choice(forms) if self.rarely() else b""

    def values(self, kind, count):
        draw = self.draw
        if kind == 1:
            return b"".join(self.field(1, draw.randbytes(draw.choice([0, 3, 31, 32, 33, 130]))) for _ in range(count))
        if kind == 2:
            items, tag = [struct.pack("<f", draw.choice(FLOATS)) for _ in range(count)], b"\x0d"
        else:
            choices = draw.choice([INTEGERS, INTEGERS[:3], INTEGERS[:7]])
            items, tag = [varint(draw.choice(choices), 2 * self.rarely()) for _ in range(count)], b"\x08"
        return b"".join(tag + item for item in items) if draw.random() < 0.3 else self.field(1, b"".join(items))

    def feature(self, name):
        if self.draw.random() < 0.05:
            return b""
        kind = self.kinds[name]
        body = self.values(kind, self.draw.randint(0, self.longest[name])) + self.unknown()
        body += self.values(kind, 2) if self.rarely() else b""
        replaced = self.field(kind % 3 + 1, self.values(kind % 3 + 1, 1)) if self.rarely() else b""
        return replaced + self.field(kind, body) + self.unknown()

    def entry(self, name, value):
        parts = [self.field(1, name.encode()), self.field(2, value)]
        return self.field(1, b"".join(parts[::-1] if self.rarely() else parts))

    def record(self):
        draw = self.draw
        names = draw.sample(NAMES[:-2], draw.randint(0, 12))
        names += names[:1] * self.rarely()
        payload = self.field(1, b"".join(self.entry(name, self.feature(name)) + self.unknown() for name in names))
        for name in draw.sample(NAMES[-2:], draw.randint(0, 2)):
            steps = b"".join(self.field(1, self.feature(name)) for _ in range(draw.randrange(5)))
            payload += self.field(2, self.entry(name, steps))
        return payload + self.unknown() + (self.record() if self.rarely() else b"")


def expected_rows(payloads):
    rows = []
    for features, lists in map(parse, payloads):
        rows.append(features | lists)
    names = sorted({name for row in rows for name in row})
    return [{name: row.get(name) for name in names} for row in rows]


@pytest.mark.parametrize("odd", [0, 0.03])
@pytest.mark.parametrize("seed", range(12))
def test_values_match_protobuf(tmp_path, chunk_bytes, seed, odd):
    encoder = Encoder(seed, odd)
    payloads = [encoder.record() for _ in range(400 if seed < 2 else 60)]
    # Unknown fields with no feature beside them would be some other message.
    payloads = [payload if any(parse(payload)) else b"" for payload in payloads]
    path = write_records(tmp_path / "data", payloads)
    if seed % 2:
        chunk_bytes(5000)
    expected = expected_rows(payloads)
    wire = tfr.read_table(path, payload="sequence_example", scalars=False)
    wire.validate(full=True)
    assert comparable(wire.to_pylist()) == comparable(expected)

    table = tfr.read_table(path, payload="sequence_example")
    table.validate(full=True)
    for name in table.column_names:
        wanted = [row[name] for row in expected]
        if not pa.types.is_list(table[name].type):
            assert all(len(values or ()) <= 1 for values in wanted)
            wanted = [values[0] if values else None for values in wanted]
        assert comparable(encoded(table[name].to_pylist())) == comparable(wanted), name
    some = encoder.draw.sample(table.column_names, 3)
    projected = tfr.read_table(path, payload="sequence_example", columns=some)
    assert comparable(projected.to_pylist()) == comparable(table.select(some).to_pylist())


def encoded(value):
    return list(map(encoded, value)) if isinstance(value, list) else value.encode() if isinstance(value, str) else value


def is_clean(payload):
    """Whether protobuf's reading is the one to match: it hides a map entry that holds an unknown field."""
    message = SequenceExample.FromString(payload)
    size = message.ByteSize()
    message.DiscardUnknownFields()
    return message.ByteSize() == size


@pytest.mark.parametrize("seed", range(4))
def test_mutated_records_are_refused_or_read_as_protobuf_does(tmp_path, seed):
    encoder = Encoder(seed, 0.01)
    encoder.longest = dict.fromkeys(NAMES, 2)
    draw = encoder.draw
    for _ in range(300):
        payload = bytearray(encoder.record())
        for _ in range(draw.randint(1, 3)):
            at = draw.randrange(len(payload) + 1)
            payload[at : at + draw.randint(0, 2)] = draw.choice(
                [b"", b"\x80", b"\xff", b"\x00", b"\x0a", draw.randbytes(1)]
            )
        path = write_records(tmp_path / "data", [bytes(payload)])
        try:
            features, lists = parse(bytes(payload))
        except DecodeError:
            with pytest.raises(tfr.DecodeError, match="record 0, byte 0"):
                tfr.read_table(path, payload="sequence_example")
            continue
        try:
            table = tfr.read_table(path, payload="sequence_example", scalars=False)
        except tfr.SchemaError:
            assert lists, "only steps can disagree within one record"
            continue
        table.validate(full=True)
        if is_clean(bytes(payload)) and not features.keys() & lists.keys():
            assert comparable(table.to_pylist()) == comparable([features | lists])


def is_text(value):
    try:
        return all(unicodedata.category(c) != "Cc" or c in "\t\n\v\f\r\x85" for c in value.decode())
    except UnicodeDecodeError:
        return False


def test_text_is_told_from_other_bytes(tmp_path):
    draw = random.Random(0)
    edges = [0x00, 0x09, 0x1F, 0x20, 0x7E, 0x7F, 0x80, 0x85, 0x8F, 0x90, 0x9F, 0xA0, 0xBF, 0xC0, 0xC2, 0xDF]
    edges += [0xE0, 0xEC, 0xED, 0xEE, 0xEF, 0xF0, 0xF4, 0xF5, 0xFF]
    cores = [bytes([a, b, *tail]) for a in edges for b in edges for tail in ([], [0x80], [0xBF, 0xBF], [0x80, 0x20])]
    cores += [bytes([byte]) for byte in range(256)] * 4
    values = [
        letter * draw.choice([draw.randrange(20), draw.randrange(24, 70), draw.randrange(116, 128)])
        + core
        + "é".encode() * draw.choice([0, 1, 20])
        + b"y" * draw.randrange(12)
        for core in cores
        for letter in (b"x", "é日".encode())
    ]
    # The first record leaves each feature as text, so that the second meets the quick check.
    records = [dict.fromkeys(map(str, range(len(values))), "text"), {str(n): value for n, value in enumerate(values)}]
    schema = tfr.infer_schema(write_records(tmp_path / "data", records))
    assert [
        value for n, value in enumerate(values) if (schema.field(str(n)).type == pa.string()) != is_text(value)
    ] == []


def test_every_payload_length_has_the_crc_that_the_library_gives(tmp_path):
    payloads = [random.Random(size).randbytes(size) for size in [*range(2400), 70_001]]
    assert tfr.read_table(write_records(tmp_path / "data", payloads), payload="raw")["record"].to_pylist() == payloads
