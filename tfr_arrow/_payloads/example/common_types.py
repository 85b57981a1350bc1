"""The one type that reads a column which two files have stored with different types, if there is one.

Tools differ in layout, as string and large_string do. They also give the type null to whatever they saw no value of.
"""

from collections.abc import Callable

import pyarrow as pa
from pyarrow import types

from tfr_arrow._core.tensors import LIST_MAKERS, is_permuted, is_tensor, nested_type
from tfr_arrow._core.types import LISTS, item_type, storage_of

Join = Callable[[pa.Field, pa.Field], pa.Field | None]
_SAME_VALUES = {"large_string": "string", "string_view": "string", "large_binary": "binary", "binary_view": "binary"}


def common_field(first: pa.Field, later: pa.Field, for_children: Join | None = None) -> pa.Field | None:
    """`first`, with each part that has no type taken from `later`. None if the two mean different things."""
    if _yields_to(later.type, first.type):
        return first.with_nullable(True) if _is_untyped(later.type) and later.nullable else first
    if _yields_to(first.type, later.type):
        return later.with_name(first.name).with_nullable(first.nullable or later.nullable)
    kind = _common_type(first.type, later.type, for_children or common_field)
    return None if kind is None else first.with_type(kind)


def with_gaps_filled(stored: pa.Field, declared: pa.Field) -> pa.Field:
    """`stored`, with each part that has no type taken from `declared`, however they differ elsewhere."""
    return common_field(stored, declared, with_gaps_filled) or stored


def _is_untyped(kind: pa.DataType) -> bool:
    return types.is_null(kind) or (types.is_struct(kind) and all(_is_untyped(child.type) for child in kind))


def _yields_to(kind: pa.DataType, other: pa.DataType) -> bool:
    """Whether `kind` lacks a type that `other` can supply."""
    if type(kind) in LIST_MAKERS and types.is_null(kind.value_type):
        return isinstance(storage_of(other), LISTS)
    return types.is_null(kind) or (_is_untyped(kind) and not types.is_null(other))


def _common_type(first: pa.DataType, later: pa.DataType, join: Join) -> pa.DataType | None:
    if is_tensor(first) or is_tensor(later):  # Polars and pandas hold a tensor as lists of its shape.
        return first if _as_lists(first) == _as_lists(later) else None
    if types.is_struct(first) and types.is_struct(later):
        if first.names != later.names:
            return None
        children = list(map(join, first, later))
        return None if any(child is None for child in children) else pa.struct(children)
    if not (isinstance(first, LISTS) and isinstance(later, LISTS)):
        return first if _meaning(first) == _meaning(later) else None
    if getattr(first, "list_size", None) != getattr(later, "list_size", None):
        return None
    item = join(_item_field(first), _item_field(later))
    if item is None:
        return None
    if types.is_map(first):
        return pa.map_(item.type.field(0).with_nullable(False), item.type.field(1), first.keys_sorted)
    return pa.list_(item, first.list_size) if types.is_fixed_size_list(first) else LIST_MAKERS[type(first)](item)


def _as_lists(kind: pa.DataType) -> pa.DataType:
    return nested_type(kind.value_type, kind.shape) if is_tensor(kind) and not is_permuted(kind) else kind


def _item_field(kind: pa.DataType) -> pa.Field:
    return pa.field("entries", item_type(kind)) if types.is_map(kind) else kind.value_field


def _meaning(kind: pa.DataType) -> object:
    if isinstance(kind, pa.DictionaryType):
        return ("ordered", _meaning(kind.value_type)) if kind.ordered else _meaning(kind.value_type)
    return _SAME_VALUES.get(str(kind), str(kind))
