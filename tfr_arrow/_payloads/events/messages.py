"""The parts of TensorFlow's Event that we read. The numbers are those of its event.proto and summary.proto."""

from collections.abc import Mapping
from functools import cache

from tfr_arrow._payloads.message.descriptors import Field, Types, make_class
from tfr_arrow._payloads.message.parser import MessageParser
from tfr_arrow._payloads.message.tables import Unfolding
from tfr_arrow._payloads.tensor_protos import TENSOR_MESSAGES

# What an event may hold in place of a summary: a version, a graph, a log message and so on.
_OTHER_EVENTS = [Field(number, f"other_{number}", "bytes", oneof="what") for number in (3, 4, 6, 7, 8, 9)]
# Most values are scalars, so the rest are first only checked, and taken apart where there are some.
_VALUE_MESSAGES = {
    4: ("image", "Image"),
    5: ("histogram", "Histogram"),
    6: ("audio", "Audio"),
    8: ("tensor", "TensorProto"),
}
MESSAGES = {
    "Event": [
        Field(1, "wall_time", "double"),
        Field(2, "step", "int64"),
        Field(5, "summary", "message", "Summary", oneof="what"),
        *_OTHER_EVENTS,
    ],
    "Summary": [Field(1, "value", "message", "Value", repeated=True)],
    "Value": [
        Field(1, "tag", "string"),
        Field(7, "node_name", "string"),
        Field(9, "metadata", "message", "SummaryMetadata"),
        Field(2, "scalar", "float", optional=True, oneof="value"),
        *(
            Field(number, name, "message", type_name, optional=True, oneof="value", stays_bytes=True)
            for number, (name, type_name) in _VALUE_MESSAGES.items()
        ),
    ],
    "SummaryMetadata": [Field(1, "plugin", "message", "PluginData")],
    "PluginData": [Field(1, "name", "string"), Field(2, "content", "bytes")],
    "Histogram": [
        *(
            Field(number, name, "double")
            for number, name in enumerate(["min", "max", "count", "sum", "sum_squares"], 1)
        ),
        Field(6, "limits", "double", repeated=True),
        Field(7, "counts", "double", repeated=True),
    ],
    "Image": [Field(2, "width", "int32"), Field(1, "height", "int32"), Field(4, "encoded", "bytes")],
    "Audio": [Field(1, "sample_rate", "float"), Field(5, "content_type", "string"), Field(4, "encoded", "bytes")],
    **TENSOR_MESSAGES,
}
# For editing an event. Protobuf keeps the rest of each value as unknown fields.
_Event = make_class("Event", {**MESSAGES, "Value": [Field(9, "metadata", "bytes")]}, "proto2")


@cache
def parser_of(type_name: str, max_depth: int) -> MessageParser:
    return MessageParser(Unfolding(Types(type_name, MESSAGES)), max_depth, {field.name for field in _OTHER_EVENTS})


def metadata_in(event: bytes, index: int) -> bytes:
    """The serialised SummaryMetadata of one of an event's values."""
    return _Event.FromString(event).summary.value[index].metadata


def with_only(event: bytes, kept: Mapping[int, bytes]) -> bytes:
    """The event with the values at these indices, each given metadata to have beside its own."""
    message = _Event.FromString(event)
    values = message.summary.value
    for index in reversed(range(len(values))):
        if index not in kept:
            del values[index]
        elif kept[index]:
            values[index].metadata = kept[index] + values[index].metadata  # Protobuf merges the two.
    return message.SerializeToString()
