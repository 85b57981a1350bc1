"""Message types as plain data, which can be pickled, and written down without the protobuf library."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple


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
