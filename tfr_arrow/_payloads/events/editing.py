"""Take summary values out of an Event. The protobuf library does it, and keeps the fields that we do not declare."""

from collections.abc import Mapping
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from tfr_arrow._payloads.events.messages import MESSAGES


def _event_class() -> Any:
    kinds = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="tfr_arrow/event.proto")
    event = file.message_type.add(name="Event", oneof_decl=[{"name": "what"}])
    for field in MESSAGES["Event"]:
        event.field.add(
            name=field.name,
            number=field.number,
            type=getattr(kinds, f"TYPE_{field.kind.upper()}"),
            type_name=".Summary" if field.kind == "message" else None,
            oneof_index=0 if field.oneof else None,
        )
    summary = file.message_type.add(name="Summary")
    summary.field.add(name="value", number=1, label=kinds.LABEL_REPEATED, type=kinds.TYPE_MESSAGE, type_name=".Value")
    file.message_type.add(name="Value").field.add(name="metadata", number=9, type=kinds.TYPE_BYTES)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Event"))


_Event = _event_class()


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
