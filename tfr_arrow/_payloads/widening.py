"""Find the one type that holds the values of two types, and convert to it without changing any value.

This is for data whose types show only as it is read: Python's objects and JSON. Both steps raise `Misfit` where a
value would change.
"""

import math
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from tfr_arrow._core.arrays import array_of_numbers, bounds_of, numbers_of
from tfr_arrow._core.tensors import fixed_items, nested_type, tensors_as_lists
from tfr_arrow._core.types import is_list, type_name
from tfr_arrow._payloads.conform import conform
from tfr_arrow._payloads.example.common_types import common_field
from tfr_arrow._payloads.misfit import Misfit
from tfr_arrow.errors import SchemaError


def wider_schema(first: pa.Schema, later: pa.Schema) -> pa.Schema:
    """The columns of both, in the order of their first appearance."""
    if first.equals(later):
        return first
    fields = {field.name: field.with_nullable(True) for field in first}
    for field in later:
        known = fields.get(field.name)
        try:
            kind = wider_type(known.type, field.type) if known else field.type
        except Misfit as misfit:
            raise SchemaError(f"column {field.name!r} {misfit}") from None
        fields[field.name] = (known if known and known.type == kind else field).with_type(kind).with_nullable(True)
    return pa.schema(fields.values(), first.metadata)


def wider_type(first: pa.DataType, later: pa.DataType) -> pa.DataType:
    if first == later or types.is_null(later):
        return first
    if types.is_null(first):
        return later
    if types.is_dictionary(first) or types.is_dictionary(later):
        return wider_type(*(kind.value_type if types.is_dictionary(kind) else kind for kind in (first, later)))
    if _is_tensor(first) and _is_tensor(later) and first.shape == later.shape:
        return pa.fixed_shape_tensor(wider_type(first.value_type, later.value_type), first.shape)
    first, later = _as_list_type(first), _as_list_type(later)
    if is_list(first) and is_list(later):
        sizes = {getattr(kind, "list_size", -1) for kind in (first, later)}
        return pa.list_(wider_type(first.value_type, later.value_type), sizes.pop() if len(sizes) == 1 else -1)
    if types.is_struct(first) and types.is_struct(later):
        fields = {field.name: field.type for field in first}
        return pa.struct(fields | {new.name: wider_type(fields.get(new.name, pa.null()), new.type) for new in later})
    return _wider_scalar(first, later)


def _wider_scalar(first: pa.DataType, later: pa.DataType) -> pa.DataType:
    both = first, later
    if all(map(types.is_integer, both)) and pa.uint64() in both:
        return pa.uint64()  # NumPy would choose floats. A negative value is refused when it is converted.
    if all(types.is_integer(kind) or types.is_floating(kind) for kind in both):
        return pa.from_numpy_dtype(np.promote_types(first.to_pandas_dtype(), later.to_pandas_dtype()))
    if all(types.is_timestamp(kind) and kind.tz for kind in both) and first.tz != later.tz:
        first, later = both = pa.timestamp(first.unit, "UTC"), pa.timestamp(later.unit, "UTC")
    is_alike = first.id == later.id and getattr(first, "tz", None) == getattr(later, "tz", None)
    if (is_alike and types.is_temporal(first)) or all(map(types.is_decimal, both)):
        return pa.unify_schemas([pa.schema({"": kind}) for kind in both], promote_options="permissive").types[0]
    # A struct whose fields are all null is still a value here, though `common_field` would let it give way.
    if not any(map(types.is_struct, both)) and (common := common_field(pa.field("", first), pa.field("", later))):
        return common.type
    raise Misfit(f"holds both {type_name(first)} and {type_name(later)}; give all its values one type")


def widened(array: pa.Array, target: pa.DataType) -> pa.Array:
    """`target` came from `wider_type`."""
    if array.type == target:
        return array
    if types.is_null(array.type):
        return pa.nulls(len(array), target)
    if _is_tensor(array.type):
        if _is_tensor(target):
            return pa.ExtensionArray.from_storage(target, widened(array.storage, target.storage_type))
        return widened(tensors_as_lists(array), target)
    if types.is_struct(array.type):
        children = dict(zip(array.type.names, array.flatten(), strict=True))
        wider = [widened(children.get(field.name, pa.nulls(len(array))), field.type) for field in target]
        return pa.StructArray.from_arrays(wider, fields=list(target), mask=array.is_null())
    if types.is_fixed_size_list(target):
        items = widened(fixed_items(array), target.value_type)
        return pa.FixedSizeListArray.from_arrays(items, type=target, mask=array.is_null())
    if is_list(target):
        lengths = numbers_of(pc.list_value_length(array).fill_null(0))
        lists = lists_of(widened(array.flatten(), target.value_type), lengths, array.is_null())
        # Arrow's cast, even to the same type, damages a struct that has a field of the null type.
        return lists if lists.type == target else lists.cast(target)
    return conform(array, target)


def lists_of(items: pa.Array, lengths: np.ndarray, nulls: pa.Array | None = None) -> pa.Array:
    return pa.ListArray.from_arrays(array_of_numbers(bounds_of(lengths)).cast(pa.int32()), items, mask=nulls)


def in_lists(items: pa.Array, rows: int, shape: Sequence[int]) -> pa.Array:
    """Nest the items so that each row has this shape. A size of 0 gives empty lists that may be of any length."""
    for depth, size in reversed(list(enumerate(shape))):
        if size:
            items = pa.FixedSizeListArray.from_arrays(items, size)
        else:
            items = lists_of(items, np.zeros(rows * math.prod(shape[:depth]), np.int64))
    return items


def _is_tensor(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.FixedShapeTensorType) and not kind.permutation


def _as_list_type(kind: pa.DataType) -> pa.DataType:
    return nested_type(kind.value_type, kind.shape) if _is_tensor(kind) else kind
