"""Message types made on the spot, the protobuf library's view of a message, and wire bytes written by hand."""

import re
import struct

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from tests.support import comparable, write_records

FieldProto = descriptor_pb2.FieldDescriptorProto
SCALARS = [
    *("double", "float", "int32", "int64", "uint32", "uint64", "sint32", "sint64"),
    *("fixed32", "fixed64", "sfixed32", "sfixed64", "bool", "string", "bytes"),
]
COLOURS = {"NO_COLOUR": 0, "RED": 1, "A_RATHER_LONG_NAME_FOR_A_SHADE_OF_GREEN": 2, "FAR": 1000, "BELOW": -3}
FIELD = re.compile(r"(?:(repeated|optional|group|oneof:\w+) )?(?:map<(\w+),(\w+)>|(\w+)) (\w+)=(\d+)")


def file_proto(syntax, **messages):
    """Each message is a list of fields such as "repeated int32 name=1". All may use the enum `Colour`."""
    file = descriptor_pb2.FileDescriptorProto(name="test.proto", package="test", syntax=syntax)
    file.enum_type.add(name="Colour", value=[{"name": name, "number": number} for name, number in COLOURS.items()])

    def add(message, name, number, kind):
        field = message.field.add(name=name, number=number, label=FieldProto.LABEL_OPTIONAL)
        if kind in SCALARS:
            field.type = FieldProto.Type.Value(f"TYPE_{kind.upper()}")
        else:
            field.type = FieldProto.TYPE_ENUM if kind == "Colour" else FieldProto.TYPE_MESSAGE
            field.type_name = f".test.{kind}"
        return field

    for type_name, fields in messages.items():
        message = file.message_type.add(name=type_name)
        parsed = [FIELD.fullmatch(text).groups(default="") for text in fields]
        oneofs = list(dict.fromkeys(label for label, *_ in parsed if label.startswith("oneof")))
        message.oneof_decl.extend(descriptor_pb2.OneofDescriptorProto(name=label[6:]) for label in oneofs)
        for label, key, value, kind, name, number in parsed:
            if key:
                entry = message.nested_type.add(name=f"{name.title().replace('_', '')}Entry")
                entry.options.map_entry = True
                add(entry, "key", 1, key), add(entry, "value", 2, value)
                label, kind = "repeated", f"{type_name}.{entry.name}"
            field = add(message, name, int(number), kind)
            if label == "repeated":
                field.label = FieldProto.LABEL_REPEATED
            elif label == "group":
                field.type = FieldProto.TYPE_GROUP
            elif label in oneofs:
                field.oneof_index = oneofs.index(label)
            elif label == "optional" and syntax == "proto3":
                field.proto3_optional, field.oneof_index = True, len(message.oneof_decl)
                message.oneof_decl.add(name=f"_{name}")
    return file


def message_class(syntax="proto3", **messages):
    """The class of the first message."""
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file_proto(syntax, **messages))
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(f"test.{next(iter(messages))}"))


def assert_same(row, message):
    """A decoded row, or the bytes of a message that was left whole, against the library's parse."""
    if isinstance(row, bytes):
        again = type(message).FromString(row)
        assert again.SerializeToString(deterministic=True) == message.SerializeToString(deterministic=True)
        return
    assert list(row) == [field.name for field in message.DESCRIPTOR.fields]
    for field in message.DESCRIPTOR.fields:
        found, expected = row[field.name], getattr(message, field.name)
        if field.message_type and field.message_type.GetOptions().map_entry:
            assert sorted(key for key, _ in found) == sorted(expected), field.name
            for key, value in found:
                _assert_value(value, expected[key], field.message_type.fields_by_name["value"])
        elif field.default_value == []:
            for item, expected_item in zip(found, expected, strict=True):
                _assert_value(item, expected_item, field)
        elif field.has_presence and not message.HasField(field.name):
            assert found is None, field.name
        else:
            _assert_value(found, expected, field)


def _assert_value(found, expected, field):
    if field.message_type:
        assert_same(found, expected)
    elif field.enum_type:
        named = field.enum_type.values_by_number.get(expected)
        assert found == (named.name if named else str(expected)), field.name
    else:
        assert comparable(found) == comparable(expected), field.name


def varint(value):
    value %= 1 << 64
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + varint(value >> 7)


def tag(number, wire_type):
    return varint(number << 3 | wire_type)


def number_field(number, value):
    return tag(number, 0) + varint(value)


def delimited(number, *parts):
    body = b"".join(parts)
    return tag(number, 2) + varint(len(body)) + body


def mutated(draw, payload):
    data = bytearray(payload)
    for _ in range(draw.randint(1, 3)):
        at = draw.randrange(len(data) + 1)
        data[at : at + draw.choice([0, 1, 1, 1, 2, 1000])] = draw.randbytes(draw.choice([0, 1, 1, 1, 2]))
    return bytes(data)


def event(step, *values, wall_time=1.5):
    """An Event with a summary of these values."""
    summary = delimited(5, *(delimited(1, value) for value in values))
    return tag(1, 1) + struct.pack("<d", wall_time) + (number_field(2, step) if step else b"") + summary


def summary_value(name, *parts, plugin=None):
    metadata = b"" if plugin is None else delimited(9, delimited(1, delimited(1, plugin.encode())))
    return delimited(1, name.encode()) + b"".join(parts) + metadata


def simple_value(name, number):
    return summary_value(name, tag(2, 5) + struct.pack("<f", number))


def tensor_proto(dtype, shape, *fields):
    """With a `shape` of None, the field is left out."""
    dims = [delimited(2, number_field(1, size) if size else b"") for size in shape or ()]
    return number_field(1, dtype) + (b"" if shape is None else delimited(2, *dims)) + b"".join(fields)


def write_log(path, events):
    return write_records(path, [tag(1, 1) + bytes(8) + delimited(3, b"brain.Event:2"), *events])
