"""Our own description of message types, `Types`, made from protobuf's descriptors."""

import difflib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError


class Field(NamedTuple):
    """`kind` is a scalar's name in a .proto file, or "enum", "message", "group" or "map", of type `type_name`.

    An `optional` field is null when unset. A message that `stays_bytes` is checked but not taken apart.
    """

    number: int
    name: str
    kind: str
    type_name: str = ""
    repeated: bool = False
    optional: bool = False
    oneof: str = ""
    stays_bytes: bool = False


class Enum(NamedTuple):
    """In a `closed` enum, a number that has no name makes its field an unknown one."""

    names: Mapping[int, str]
    closed: bool


class Types(NamedTuple):
    """The message type called `root`, and all that it refers to."""

    root: str
    messages: Mapping[str, Sequence[Field]]
    enums: Mapping[str, Enum] = {}


@dataclass(frozen=True)
class DescribedMessage:
    """Stands for a message class in the options. It can be pickled, which a class made from descriptors cannot."""

    name: str
    descriptor_set: bytes = field(repr=False)

    @classmethod
    def of(cls, message_class: Any, option: str = "payload") -> "DescribedMessage":
        if isinstance(message_class, cls):
            return message_class
        descriptor: Any = getattr(message_class, "DESCRIPTOR", None)
        if not hasattr(descriptor, "fields"):
            raise ValueError(f"{option} must be a protobuf message class, not {message_class!r}")
        files: dict[str, Any] = {}
        pending = [descriptor.file, *(item.file for _, fields in _reachable(descriptor) for item in fields)]
        while pending:
            if (file := pending.pop()).name not in files:
                files[file.name] = descriptor_pb2.FileDescriptorProto.FromString(file.serialized_pb)
                pending += file.dependencies
        return cls(descriptor.full_name, descriptor_pb2.FileDescriptorSet(file=files.values()).SerializeToString())

    @property
    def DESCRIPTOR(self) -> Any:
        return _find_message(self.descriptor_set, self.name)


@lru_cache(maxsize=16)
def _find_message(descriptor_set: bytes, name: str) -> Any:
    try:
        files = {file.name: file for file in descriptor_pb2.FileDescriptorSet.FromString(descriptor_set).file}
    except DecodeError:
        files = {}
    if not files:
        raise ValueError("this is no descriptor set; write one with protoc --include_imports --descriptor_set_out")
    pool, waiting = descriptor_pool.DescriptorPool(), dict(files)

    def add(file_name: str) -> None:
        if file_name not in files:
            raise ValueError(f"the descriptor set lacks {file_name!r}; write it with protoc --include_imports")
        if (file := waiting.pop(file_name, None)) is not None:
            for dependency in file.dependency:
                add(dependency)
            pool.Add(file)

    try:
        for file_name in files:
            add(file_name)
        return pool.FindMessageTypeByName(name.removeprefix("."))
    except TypeError as error:
        raise ValueError(f"the descriptor set is not valid: {error}") from None
    except KeyError:
        known = [f"{file.package}.{item.name}".lstrip(".") for file in files.values() for item in file.message_type]
        nearest = ", ".join(difflib.get_close_matches(name, known, n=5, cutoff=0))
        raise ValueError(f"the descriptor set has no message {name!r}; the nearest are {nearest}") from None


def _reachable(root: Any) -> Iterator[tuple[Any, list[Any]]]:
    """Each message type that `root` leads to, with its fields and the extensions that its pool knows."""
    seen, pending = {root.full_name}, [root]
    while pending:
        message = pending.pop()
        extensions = message.file.pool.FindAllExtensions(message) if message.is_extendable else []
        fields = [*message.fields, *sorted(extensions, key=lambda item: item.number)]
        yield message, fields
        for inner in (item.message_type for item in fields):
            if inner is not None and inner.full_name not in seen:
                seen.add(inner.full_name)
                pending.append(inner)


def make_class(root: str, messages: Mapping[str, Sequence[Field]], syntax: str) -> Any:
    """Make a protobuf class. It has a pool of its own, since the default one would clash with TensorFlow's."""
    file = descriptor_pb2.FileDescriptorProto(name="tfr_arrow.proto", syntax=syntax)
    for name, fields in messages.items():
        oneofs = sorted({item.oneof for item in fields if item.oneof})
        message = file.message_type.add(name=name, oneof_decl=[{"name": oneof} for oneof in oneofs])
        for item in fields:
            message.field.add(
                name=item.name,
                number=item.number,
                label="LABEL_REPEATED" if item.repeated else "LABEL_OPTIONAL",
                type=f"TYPE_{item.kind.upper()}",
                type_name=item.type_name or None,
                oneof_index=oneofs.index(item.oneof) if item.oneof else None,
            )
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(root))


def types_of(descriptor: Any) -> Types:
    messages, enums = {}, {}
    for message, fields in _reachable(descriptor):
        messages[message.full_name] = [_field(item) for item in fields]
        for enum in (item.enum_type for item in fields if item.enum_type is not None):
            # Of several names for a number, the first is the one that protobuf shows.
            enums[enum.full_name] = Enum({item.number: item.name for item in reversed(enum.values)}, enum.is_closed)
    return Types(descriptor.full_name, messages, enums)


def _field(item: Any) -> Field:
    kind = descriptor_pb2.FieldDescriptorProto.Type.Name(item.type).removeprefix("TYPE_").lower()
    inner = item.message_type or item.enum_type
    return Field(
        item.number,
        item.full_name if item.is_extension else item.name,
        "map" if item.message_type is not None and item.message_type.GetOptions().map_entry else kind,
        inner.full_name if inner else "",
        repeated=item.default_value == [],  # Old versions lack `is_repeated`, and new ones `label`.
        optional=item.has_presence,
        oneof=item.containing_oneof.name if item.containing_oneof and len(item.containing_oneof.fields) > 1 else "",
    )
