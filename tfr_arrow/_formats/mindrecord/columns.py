"""Map Arrow columns to MindRecord fields and back. Each leaf of a column is a field, shaped by the lists around it."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import types

from tfr_arrow._core.arrays import array_of_numbers
from tfr_arrow._core.types import has_wild_scale, is_bytes, is_text, is_time
from tfr_arrow._formats.mindrecord.fields import NUMBERS, FieldSpec, is_shape
from tfr_arrow._payloads.misfit import Misfit
from tfr_arrow.errors import SchemaError

VARIABLE_LISTS = pa.ListType, pa.LargeListType, pa.ListViewType, pa.LargeListViewType


class Items(NamedTuple):
    """A field's items in some rows, end to end, and for an array field how many each row has."""

    items: pa.Array
    counts: np.ndarray | None = None

    def first(self, rows: int) -> "Items":
        if self.counts is None:
            return Items(self.items.slice(0, rows))
        return Items(self.items.slice(0, int(self.counts[:rows].sum())), self.counts[:rows])


class ColumnSpec(NamedTuple):
    """`fields` are in the order of the column's leaves."""

    arrow: pa.Field
    fields: tuple[FieldSpec, ...]

    @classmethod
    def as_stored(cls, field: FieldSpec) -> "ColumnSpec":
        return cls(pa.field(field.name, field.arrow_type), (field,))


def stored_type(kind: pa.DataType) -> str | None:
    """The MindRecord type that holds every value of a scalar Arrow type."""
    if types.is_floating(kind):
        return "float64" if kind.bit_width == 64 else "float32"
    if types.is_boolean(kind) or types.is_null(kind):
        return "int32"
    if types.is_integer(kind) or is_time(kind):
        return "int64" if kind.bit_width == 64 or types.is_uint32(kind) else "int32"
    if is_text(kind) or (types.is_decimal(kind) and not has_wild_scale(kind)):
        return "string"
    return "bytes" if is_bytes(kind) else None


def leaves(name: str, kind: pa.DataType, shape: tuple[int, ...] = ()) -> Iterator[FieldSpec]:
    """The fields that hold a column, named `parent/child`. Raises if there are none that can."""
    if isinstance(kind, pa.FixedShapeTensorType):
        yield from leaves(name, kind.value_type, (*shape, *(kind.shape or [1])))
    elif isinstance(kind, pa.BaseExtensionType):
        yield from leaves(name, kind.storage_type, shape)
    elif types.is_dictionary(kind) and not types.is_nested(kind.value_type):
        yield from leaves(name, kind.value_type, shape)
    elif types.is_struct(kind) and kind.num_fields:
        for child in kind:
            yield from leaves(f"{name}/{child.name}", child.type, shape)
    elif types.is_fixed_size_list(kind):
        yield from leaves(name, kind.value_type, (*shape, kind.list_size))
    elif isinstance(kind, VARIABLE_LISTS) and not types.is_map(kind):
        yield from leaves(name, kind.value_type, (*shape, -1))
    elif (stored := stored_type(kind)) is None:
        raise _cannot_hold(name, f"the type {kind}")
    elif shape and stored not in NUMBERS:
        raise _cannot_hold(name, f"lists of {kind}: its arrays are of numbers")
    elif shape.count(-1) > 1:
        raise _cannot_hold(name, "lists of lists, unless all levels but one are fixed-size lists")
    elif shape and not is_shape(shape):
        raise _cannot_hold(name, f"arrays of shape {list(shape)}")
    else:
        yield FieldSpec(name, stored, shape)


def _cannot_hold(name: str, what: str) -> SchemaError:
    return SchemaError(f"column {name!r}: MindRecord cannot hold {what}; leave the column out, or change its type")


class _StoredLeaf(NamedTuple):
    """Stored values on their way into a column. `categories` are those of a dictionary."""

    values: Items
    unit: int
    categories: pa.Array | None

    def within(self, size: int) -> "_StoredLeaf":
        """The same items, for each element of a fixed-size list."""
        items, counts = self.values
        inner = Items(items, None if counts is None else np.repeat(counts // size, size))
        return self._replace(values=inner, unit=self.unit // size)


def assembled(column: ColumnSpec, values: Sequence[Items], categories: Mapping[str, pa.Array], rows: int) -> pa.Array:
    """A column from the values of its fields. Raises `Misfit` for values that it cannot have come from."""
    parts = [
        _StoredLeaf(found if -1 in field.shape else Items(found.items), field.unit, categories.get(field.name))
        for field, found in zip(column.fields, values, strict=True)
    ]
    return _assembled(column.arrow.type, parts, rows)


def _assembled(kind: pa.DataType, parts: Sequence[_StoredLeaf], length: int) -> pa.Array:
    if isinstance(kind, pa.BaseExtensionType):
        return pa.ExtensionArray.from_storage(kind, _assembled(kind.storage_type, parts, length))
    if types.is_struct(kind):
        rest = iter(parts)
        children = [_assembled(child.type, [next(rest) for _ in leaves("", child.type)], length) for child in kind]
        return pa.Array.from_buffers(kind, length, [None], children=children)
    if types.is_fixed_size_list(kind):
        child = _assembled(kind.value_type, [part.within(kind.list_size) for part in parts], length * kind.list_size)
        return pa.Array.from_buffers(kind, length, [None], children=[child])
    if isinstance(kind, VARIABLE_LISTS):
        return _lists(kind, parts, length)
    items = parts[0].values.items
    if items.type == kind:
        return items
    from tfr_arrow._formats.mindrecord.leaf_types import restored  # Needs pyarrow.compute, which is slow to import.

    return restored(items, kind, parts[0].categories)


def _lists(kind: pa.DataType, parts: Sequence[_StoredLeaf], length: int) -> pa.Array:
    lengths, *others = (part.values.counts // part.unit for part in parts if part.values.counts is not None)
    if not all(np.array_equal(lengths, other) for other in others):
        raise Misfit("should be a list of structs, but its fields differ in length")
    is_large = types.is_large_list(kind) or types.is_large_list_view(kind)
    offsets = np.zeros(length + 1, np.int64 if is_large else np.int32)
    np.cumsum(lengths, out=offsets[1:])
    inner = [part._replace(values=Items(part.values.items)) for part in parts]
    child = _assembled(kind.value_type, inner, int(offsets[-1]))
    is_view = types.is_list_view(kind) or types.is_large_list_view(kind)
    buffers = [array_of_numbers(part).buffers()[1] for part in ([offsets, np.diff(offsets)] if is_view else [offsets])]
    return pa.Array.from_buffers(kind, length, [None, *buffers], children=[child])
