"""The type table: which features store a column. Writing, reading back and the TensorFlow spec all follow it."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import pyarrow as pa
from crc32c import crc32c
from pyarrow import types

from tfr_arrow.errors import SchemaError
from tfr_arrow.kernels.example.tape import BYTES, CONTEXT, FLOAT, INT, STEPS
from tfr_arrow.payloads.types import LISTS, has_wild_scale, is_bytes, is_time, item_type, storage_of

# A section and a name.
Key = tuple[int, str]
STEPS_SUFFIX = "_steps"
# Field metadata: this column is stored as a feature list, of this name.
FEATURE_LIST_NAME = b"tfr_arrow.feature_list"
DOUBLE_NOTE, UNSIGNED_NOTE, STRUCT_NOTE = b"d", b"u", b"s"


class Leaf(NamedTuple):
    """One feature. `sizes` has each list round its values, outermost first: the fixed size, or None.

    With a STEPS key the outermost list is the feature list. `dictionary` is the type that encodes `type`, if any.
    """

    key: Key
    type: pa.DataType
    kind: int
    sizes: tuple[int | None, ...]
    dictionary: pa.DataType | None = None

    @property
    def cell_sizes(self) -> tuple[int | None, ...]:
        """The lists that are flattened into one Feature message."""
        return self.sizes[self.key[0] == STEPS :]

    @property
    def note(self) -> int | None:
        """The key of the notes that say what its values cannot."""
        role = DOUBLE_NOTE if types.is_float64(self.type) else UNSIGNED_NOTE if types.is_uint64(self.type) else None
        return note_key(role, self.key) if role else None


def note_key(role: bytes, key: Key) -> int:
    return crc32c(role + (b"l" if key[0] == STEPS else b"c") + key[1].encode())


def unstorable(column: str, why: str) -> SchemaError:
    return SchemaError(f"column {column!r} cannot be stored: {why}")


def as_feature_list(field: pa.Field, name: str) -> pa.Field:
    return field.with_metadata({**(field.metadata or {}), FEATURE_LIST_NAME: name.encode()})


def leaves_of(field: pa.Field) -> list[Leaf]:
    """Depth first. Raises `SchemaError` for a type that could not come back."""
    marked = (field.metadata or {}).get(FEATURE_LIST_NAME)
    name = field.name
    # The reader adds the suffix where the context has the name too. A column that was renamed since keeps its name.
    if marked and re.fullmatch(re.escape(marked) + b"(%b)+" % STEPS_SUFFIX.encode(), name.encode()):
        name = marked.decode()
    return list(_leaves(field.name, name, field.type, (), marked is not None))


def struct_notes(name: str, kind: pa.DataType) -> Iterator[int]:
    """The note key of each struct that is not in a list."""
    if types.is_struct(kind := storage_of(kind)):
        yield note_key(STRUCT_NOTE, (CONTEXT, name))
        for child in kind:
            yield from struct_notes(f"{name}/{child.name}", child.type)


def _leaves(column: str, name: str, kind: pa.DataType, sizes: tuple[int | None, ...], steps: bool) -> Iterator[Leaf]:
    kind = storage_of(kind)
    if isinstance(kind, pa.StructType):
        if not kind.num_fields:
            raise unstorable(column, "it has a struct with no fields")
        for child in kind:
            yield from _leaves(column, f"{name}/{child.name}", child.type, sizes, steps)
    elif isinstance(kind, LISTS):
        yield from _leaves(column, name, item_type(kind), (*sizes, getattr(kind, "list_size", None)), steps)
    else:
        dictionary = kind if isinstance(kind, pa.DictionaryType) else None
        kind = kind if dictionary is None else kind.value_type
        in_steps = bool(sizes) and (steps or (len(sizes) > 1 and None in sizes))
        leaf = Leaf((STEPS if in_steps else CONTEXT, name), kind, _wire_kind(column, kind), sizes, dictionary)
        if not all(leaf.cell_sizes[1:]):
            raise unstorable(column, "only the two outer levels of a list may vary in length; give the others a size")
        yield leaf


def _wire_kind(column: str, kind: pa.DataType) -> int:
    if has_wild_scale(kind):
        raise unstorable(column, f"the scale of {kind} is out of range")
    if types.is_floating(kind):
        return FLOAT
    if types.is_integer(kind) or types.is_boolean(kind) or is_time(kind):
        return INT
    if types.is_decimal(kind) or is_bytes(kind) or types.is_null(kind):
        return BYTES
    raise unstorable(column, f"no kind of feature holds {kind}; cast it to another type")
