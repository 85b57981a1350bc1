"""The rare wire forms: the protobuf library parses them, and writes them again in the form that the kernels know.

The messages live in a private pool, since the default one would clash with TensorFlow's. Maps are declared as repeated
entries, because upb hides a map entry that holds an unknown field.
"""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

from tfr_arrow._kernels.example.tape import ANNEX_EXTRAS_FIELD, ANNEX_SCHEMA_FIELD

Field = descriptor_pb2.FieldDescriptorProto
_ANNEX = [("bytes", "schema", ANNEX_SCHEMA_FIELD), ("bytes", "extras", ANNEX_EXTRAS_FIELD)]
_MESSAGES = {
    "BytesList": [("repeated bytes", "value", 1)],
    "FloatList": [("repeated fixed32", "value", 1)],  # As bits, so that no NaN changes.
    "Int64List": [("repeated int64", "value", 1)],
    "Feature": [("BytesList", "bytes_list", 1), ("FloatList", "float_list", 2), ("Int64List", "int64_list", 3)],
    "FeatureEntry": [("string", "key", 1), ("Feature", "value", 2)],
    "Features": [("repeated FeatureEntry", "entries", 1)],
    "FeatureList": [("repeated Feature", "steps", 1)],
    "FeatureListEntry": [("string", "key", 1), ("FeatureList", "value", 2)],
    "FeatureLists": [("repeated FeatureListEntry", "entries", 1)],
    "Example": [("Features", "context", 1), *_ANNEX],
    "SequenceExample": [("Features", "context", 1), ("FeatureLists", "lists", 2), *_ANNEX],
}


def _message_classes() -> dict[str, Any]:
    file = descriptor_pb2.FileDescriptorProto(name="tfr_arrow/example.proto", syntax="proto3")
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for declaration, field_name, number in fields:
            repeated, _, kind = declaration.rpartition(" ")
            field = message.field.add(name=field_name, number=number)
            field.label = Field.LABEL_REPEATED if repeated else Field.LABEL_OPTIONAL
            field.type = Field.TYPE_MESSAGE if kind in _MESSAGES else getattr(Field, f"TYPE_{kind.upper()}")
            if kind in _MESSAGES:
                field.type_name = f".{kind}"
            if name == "Feature":
                field.oneof_index = 0
        if name == "Feature":
            message.oneof_decl.add(name="kind")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return {name: message_factory.GetMessageClass(pool.FindMessageTypeByName(name)) for name in _MESSAGES}


_CLASSES = _message_classes()


def _parsed(payload: bytes, feature_lists: bool) -> tuple[Any, list[Any]]:
    """The message, and those of its maps that it has."""
    message = _CLASSES["SequenceExample" if feature_lists else "Example"].FromString(payload)
    return message, [value for field, value in message.ListFields() if field.message_type]


def regular_form(payload: bytes, feature_lists: bool) -> bytes | str:
    """The same features with no merges, repeats or unknown fields, or else the reason why the record has no such form.

    Without `feature_lists` the caller has said that the records are Examples, so one with no features is believed.
    """
    try:
        message, maps = _parsed(payload, feature_lists)
    except (DecodeError, UnicodeDecodeError):
        return f"the record is not a valid {'Example or SequenceExample' if feature_lists else 'Example'}"
    size = message.ByteSize()
    message.DiscardUnknownFields()
    has_annex = len(message.ListFields()) > len(maps)
    has_features = any(entry.ListFields() for features in maps for entry in features.entries)
    if feature_lists and message.ByteSize() < size and not has_features and not has_annex:
        return "the record has unknown fields and no feature, so it is some other message than an Example"
    for features in maps:
        last = {entry.key: entry for entry in features.entries}
        if len(last) < len(features.entries):
            features.CopyFrom(type(features)(entries=last.values()))
    return message.SerializeToString()


def has_unknown_inner_fields(payload: bytes) -> bool:
    for features in _parsed(payload, feature_lists=True)[1]:
        size = features.ByteSize()
        features.DiscardUnknownFields()
        if features.ByteSize() != size:
            return True
    return False
