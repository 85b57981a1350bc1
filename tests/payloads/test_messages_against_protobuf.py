"""Random wire bytes, in every legal form and in damaged ones, must decode as the protobuf library decodes them."""

import random

import pytest
from google.protobuf.message import DecodeError

import tfr_arrow as tfr
from tests.protos_support import SCALARS, assert_same, delimited, message_class, mutated, tag, varint
from tests.support import comparable, write_records

KINDS = [*SCALARS, "Colour"]
KEYS = ["string", "int32", "uint64", "sint32", "bool", "fixed32", "sfixed64"]
NUMBERS = [0, 0, 1, 1, 2, 5, 127, 128, 1000, -1, -3, 2**31, 2**32 + 1, 2**63, -(2**31)]
TEXTS = ["", "a", "b", "\0", "é", "日本語", "𝄞", "nine bytes", "x" * 70, "long " * 20 + "ü"]


def everything(syntax):
    return message_class(
        syntax,
        Root=[
            *(f"{kind} one_{kind}={1 + n}" for n, kind in enumerate(KINDS)),
            *(f"optional {kind} maybe_{kind}={21 + n}" for n, kind in enumerate(KINDS)),
            *(f"repeated {kind} many_{kind}={41 + n}" for n, kind in enumerate(KINDS)),
            *(f"map<{key},Inner> by_{key}={61 + n}" for n, key in enumerate(KEYS)),
            *("map<string,Colour> colours=70", "map<int32,bytes> blobs=71", "Inner inner=72", "repeated Inner all=73"),
            *("oneof:pick Inner left=80", "oneof:pick string text=81", "oneof:pick Colour shade=82"),
            *("oneof:pick Tree tree=83", "Nothing nothing=600", "repeated sint64 far=536870911"),
        ],
        Inner=[
            *("int32 id=1", "repeated string names=2", "repeated Tree trees=3", "map<string,double> scores=4"),
            *("oneof:kind Tree tree=5", "oneof:kind float ratio=6"),
            *(["group Part part=7"] if syntax == "proto2" else []),
        ],
        Tree=[
            *("Tree left=1", "repeated Tree rest=2", "string label=3", "repeated uint32 marks=4"),
            *(["group Bough bough=5"] if syntax == "proto2" else []),
        ],
        Part=["repeated int32 sizes=1"],
        Bough=["Tree tree=1", "int32 age=2"],
        Nothing=[],
    )


def wire_type(field):
    if field.type in (field.TYPE_DOUBLE, field.TYPE_FIXED64, field.TYPE_SFIXED64):
        return 1
    if field.type in (field.TYPE_FLOAT, field.TYPE_FIXED32, field.TYPE_SFIXED32):
        return 5
    return 2 if field.type in (field.TYPE_STRING, field.TYPE_BYTES, field.TYPE_MESSAGE) else 0


def number(draw, kind):
    if kind:
        return draw.choice([bytes(8), draw.randbytes(8)])[: 8 if kind == 1 else 4]
    encoded = varint(draw.choice([*NUMBERS, draw.getrandbits(64)]))
    return encoded[:-1] + bytes([encoded[-1] | 128, 0]) if len(encoded) < 10 and draw.random() < 0.1 else encoded


def unknown(draw):
    kind, field = draw.choice([0, 1, 2, 3, 5]), draw.choice([99, 5000])
    if kind == 3:
        return tag(field, 3) + unknown(draw) + tag(field, 4)
    return delimited(field, draw.randbytes(3)) if kind == 2 else tag(field, kind) + number(draw, kind)


def random_field(draw, field, depth):
    kind = wire_type(field)
    if field.type == field.TYPE_GROUP:
        return tag(field.number, 3) + random_message(draw, field.message_type, depth + 1) + tag(field.number, 4)
    if field.message_type:
        return delimited(field.number, random_message(draw, field.message_type, depth + 1))
    if kind == 2:
        text = draw.choice(TEXTS).encode()
        return delimited(field.number, text if field.type == field.TYPE_STRING else text[::-1])
    if field.default_value == [] and draw.random() < 0.6:
        return delimited(field.number, *(number(draw, kind) for _ in range(draw.choice([0, 1, 3, 40]))))
    return tag(field.number, kind) + number(draw, kind)


def random_message(draw, descriptor, depth=0):
    """Fields come in any order and any number of times."""
    # The library hides a map entry that has unknown fields, or a closed enum's unknown number before a known one.
    if descriptor.GetOptions().map_entry:
        key, value = descriptor.fields
        fields = [key] * draw.choice([0, 1, 1, 1, 2]) + [value] * draw.choice([0, 1, 1, 1 if value.enum_type else 2])
        return b"".join(random_field(draw, field, depth) for field in draw.sample(fields, len(fields)))
    favourites = draw.sample(list(descriptor.fields), min(len(descriptor.fields), 6))
    if depth == 0 and draw.random() < 0.3:
        favourites = list(descriptor.oneofs_by_name["pick"].fields)
    parts = [unknown(draw) for _ in range(draw.choice([0, 0, 1]))]
    for _ in range(draw.randint(0, [14, 5, 4, 3, 3, 2, 2, 1, 0, 0][depth]) if favourites else 0):
        field = draw.choice(favourites)
        wrong_type = draw.random() < 0.03 and wire_type(field) != 5
        parts.append(tag(field.number, 5) + bytes(4) if wrong_type else random_field(draw, field, depth))
    return b"".join(draw.sample(parts, len(parts)))


@pytest.mark.parametrize("syntax", ["proto2", "proto3"])
@pytest.mark.parametrize("seed", range(2))
def test_every_legal_form(tmp_path, chunk_bytes, syntax, seed):
    root, draw = everything(syntax), random.Random(seed)
    payloads = [random_message(draw, root.DESCRIPTOR) for _ in range(1200)]
    path = write_records(tmp_path / "messages", payloads)
    if seed:
        chunk_bytes(8192)
    table = tfr.read_table(path, payload=root)
    table.validate(full=True)
    rows = table.to_pylist()
    for row, payload in zip(rows, payloads, strict=True):
        assert_same(row, root.FromString(payload))
    for columns in (["text"], ["left", "far"], ["tree", "colours", "one_bool"]):
        narrow = tfr.read_table(path, payload=root, columns=columns)
        assert comparable(narrow.to_pylist()) == comparable([{name: row[name] for name in columns} for row in rows])


@pytest.mark.parametrize("syntax", ["proto2", "proto3"])
def test_damaged_messages_are_refused_or_read_as_protobuf_reads_them(tmp_path, syntax):
    # Maps are left out because the library drops entries with unknown fields, which damage makes.
    fields = [f"{kind} one_{kind}={1 + n}" for n, kind in enumerate(KINDS)]
    fields += [f"repeated {kind} many_{kind}={21 + n}" for n, kind in enumerate(KINDS)]
    root = message_class(
        syntax,
        Root=[*fields, "oneof:pick Tree tree=40", "oneof:pick int32 id=41", "repeated Tree trees=42"],
        Tree=["Tree left=1", "repeated Tree rest=2", "string label=3", "repeated uint32 marks=4"],
    )
    draw, problems = random.Random(7), []
    payloads = [mutated(draw, random_message(draw, root.DESCRIPTOR)) for _ in range(4000)]
    path = write_records(tmp_path / "messages", payloads)
    table = tfr.read_table(path, payload=root, on_error="skip", on_problem=problems.append)
    table.validate(full=True)
    refused, rows = {problem.record: problem for problem in problems}, iter(table.to_pylist())
    assert 500 < len(refused) < 3500 and len(table) == 4000 - len(refused)
    for index, payload in enumerate(payloads):
        if index not in refused:
            assert_same(next(rows), root.FromString(payload))
        # proto2 lets a string be any bytes.
        elif not (syntax == "proto2" and "UTF-8" in refused[index].reason):
            assert isinstance(refused[index], tfr.DecodeError)
            with pytest.raises(DecodeError):
                root.FromString(payload)


def test_damaged_maps_give_valid_arrays_or_errors(tmp_path):
    root, draw, problems = everything("proto2"), random.Random(3), []
    path = write_records(tmp_path / "x", [mutated(draw, random_message(draw, root.DESCRIPTOR)) for _ in range(2000)])
    table = tfr.read_table(path, payload=root, on_error="skip", on_problem=problems.append)
    table.validate(full=True)
    assert problems and len(table) + len(problems) == 2000
    assert all(len(dict(entries)) == len(entries) for entries in table["by_string"].to_pylist())
