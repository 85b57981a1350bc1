"""Rewrite, with the protobuf library, the rare records that are valid but not encoded as the kernels expect.

Maps are declared as repeated entries, because protobuf's upb backend hides a map entry that holds an unknown field.
"""

from typing import Any

from google.protobuf.message import DecodeError

from tfr_arrow._kernels.example.tape import ANNEX_EXTRAS_FIELD, ANNEX_SCHEMA_FIELD
from tfr_arrow._payloads.message.descriptors import Field, make_class

_ANNEX = [Field(ANNEX_SCHEMA_FIELD, "schema", "bytes"), Field(ANNEX_EXTRAS_FIELD, "extras", "bytes")]
_CONTEXT = Field(1, "context", "message", "Features")
_MESSAGES = {
    "Bytes": [Field(1, "value", "bytes", repeated=True)],
    "Floats": [Field(1, "value", "fixed32", repeated=True)],  # As bits, so that no NaN changes.
    "Ints": [Field(1, "value", "int64", repeated=True)],
    "Feature": [Field(n, f"_{n}", "message", of, oneof="kind") for n, of in enumerate(["Bytes", "Floats", "Ints"], 1)],
    "Entry": [Field(1, "key", "string"), Field(2, "value", "message", "Feature")],
    "Features": [Field(1, "entries", "message", "Entry", repeated=True)],
    "List": [Field(1, "steps", "message", "Feature", repeated=True)],
    "ListEntry": [Field(1, "key", "string"), Field(2, "value", "message", "List")],
    "Lists": [Field(1, "entries", "message", "ListEntry", repeated=True)],
    "Example": [_CONTEXT, *_ANNEX],
    "SequenceExample": [_CONTEXT, Field(2, "lists", "message", "Lists"), *_ANNEX],
}
_Example, _SequenceExample = (make_class(name, _MESSAGES, "proto3") for name in ("Example", "SequenceExample"))


def _parsed(payload: bytes, feature_lists: bool) -> tuple[Any, list[Any]]:
    """The message, and those of its maps that it has."""
    message = (_SequenceExample if feature_lists else _Example).FromString(payload)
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
