"""Which features store a column: one for each leaf of its type. Writing, reading and `tensorflow_spec` use this."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import pyarrow as pa
from crc32c import crc32c
from pyarrow import types

from tfr_arrow._core.types import LISTS, has_wild_scale, is_bytes, is_time, item_type, storage_of
from tfr_arrow._kernels.example.tape import BYTES, CONTEXT, FLOAT, INT, STEPS
from tfr_arrow.errors import SchemaError

# A section and a name.
Key = tuple[int, str]
Sizes = tuple[int | None, ...]
STEPS_SUFFIX = "_steps"
# Field metadata: this column is stored as a feature list, of this name.
FEATURE_LIST_NAME = b"tfr_arrow.feature_list"
DOUBLE_NOTE, UNSIGNED_NOTE, STRUCT_NOTE = b"d", b"u", b"s"

# Version 1 of the annex stored a list of fixed-size items as a feature list. Version 2 stores it as one flat feature.
VERSION = 2


class Leaf(NamedTuple):
    """One feature. `sizes` has the fixed size, or None, of each list that encloses its values, outermost first.

    With a STEPS key the outermost list is the feature list. `dictionary` is the type that encodes `type`, if any.
    `variants` are the features in which other files of a source may hold the same leaf.
    """

    key: Key
    type: pa.DataType
    kind: int
    sizes: Sizes
    dictionary: pa.DataType | None = None
    variants: tuple["Leaf", ...] = ()

    @property
    def version(self) -> int:
        """The first version of the annex that stores a leaf this way."""
        return 2 if self.key[0] == CONTEXT and _has_fixed_items(self.sizes) else 1

    @property
    def cell_sizes(self) -> Sizes:
        """The lists that are flattened into one Feature message."""
        return self.sizes[self.key[0] == STEPS :]

    @property
    def note(self) -> int | None:
        """The key of its notes, if its type needs any."""
        role = DOUBLE_NOTE if types.is_float64(self.type) else UNSIGNED_NOTE if types.is_uint64(self.type) else None
        return note_key(role, self.key) if role else None


def note_key(role: bytes, key: Key) -> int:
    return crc32c(role + (b"l" if key[0] == STEPS else b"c") + key[1].encode())


def unstorable(column: str, why: str) -> SchemaError:
    return SchemaError(f"column {column!r} cannot be stored: {why}")


def as_feature_list(field: pa.Field, name: str) -> pa.Field:
    return field.with_metadata({**(field.metadata or {}), FEATURE_LIST_NAME: name.encode()})


def leaves_of(field: pa.Field, version: int = VERSION) -> list[Leaf]:
    """Depth first. Raises `SchemaError` for a type that could not come back."""
    marked = (field.metadata or {}).get(FEATURE_LIST_NAME)
    name = field.name
    # The reader adds the suffix where the context has the name too. A column that was renamed since keeps its name.
    if marked and re.fullmatch(re.escape(marked) + b"(%b)+" % STEPS_SUFFIX.encode(), name.encode()):
        name = marked.decode()
    return list(_leaves(field.name, name, field.type, (), marked is not None, version))


def struct_notes(name: str, kind: pa.DataType) -> Iterator[int]:
    """The note key of each struct that is not in a list."""
    if types.is_struct(kind := storage_of(kind)):
        yield note_key(STRUCT_NOTE, (CONTEXT, name))
        for child in kind:
            yield from struct_notes(f"{name}/{child.name}", child.type)


def _leaves(
    column: str, name: str, kind: pa.DataType, sizes: Sizes, marked: bool, version: int, above: tuple[Leaf, ...] = ()
) -> Iterator[Leaf]:
    """`above` has the features that a file would use instead if an enclosing list had items of type null."""
    kind = storage_of(kind)
    if kind.num_fields and sizes and sizes[-1] is None:
        above = (*above, Leaf((_section(sizes, marked, version), name), pa.null(), BYTES, sizes))
    if isinstance(kind, pa.StructType):
        if not kind.num_fields:
            raise unstorable(column, "it has a struct with no fields")
        for child in kind:
            yield from _leaves(column, f"{name}/{child.name}", child.type, sizes, marked, version, above)
    elif isinstance(kind, LISTS):
        sizes = (*sizes, getattr(kind, "list_size", None))
        yield from _leaves(column, name, item_type(kind), sizes, marked, version, above)
    else:
        dictionary = kind if isinstance(kind, pa.DictionaryType) else None
        kind = kind if dictionary is None else kind.value_type
        leaf = Leaf((_section(sizes, marked, version), name), kind, _wire_kind(column, kind), sizes, dictionary)
        if not all(leaf.cell_sizes[1:]):
            raise unstorable(column, "only the two outer levels of a list may vary in length; give the others a size")
        yield leaf._replace(variants=_variants(leaf, above)) if above else leaf


def _has_fixed_items(sizes: Sizes) -> bool:
    """Whether this is a list of any length, whose items are lists of one size."""
    return len(sizes) > 1 and sizes[0] is None and all(sizes[1:])


def _section(sizes: Sizes, marked: bool, version: int) -> int:
    is_flat = len(sizes) == 1 or None not in sizes or (version > 1 and _has_fixed_items(sizes))
    return STEPS if sizes and (marked or not is_flat) else CONTEXT


def _variants(leaf: Leaf, untyped: tuple[Leaf, ...]) -> tuple[Leaf, ...]:
    by_key = {variant.key: variant for variant in untyped}
    if _has_fixed_items(leaf.sizes):
        key = (CONTEXT if leaf.key[0] == STEPS else STEPS, leaf.key[1])
        by_key[key] = leaf._replace(key=key)
    return tuple(variant for key, variant in by_key.items() if key != leaf.key)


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
