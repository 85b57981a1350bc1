"""The Arrow types that hold tensors, and conversions between them.

A tensor of one shape is a `fixed_shape_tensor`, or fixed-size lists inside each other. One whose first length varies is
a list of those. Any other is a struct of its `data` and its `shape`, which is how Arrow stores a
`variable_shape_tensor`. That extension type itself is of no use yet: it cannot be pickled, or come back from Polars.
"""

import math
from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np
import pyarrow as pa
from pyarrow import types

from tfr_arrow._core.arrays import array_of_numbers, bitmap_of, validity_of
from tfr_arrow._core.types import DECLARED_SHAPE, LISTS, is_list

# A length that varies.
ANY = -1
Shape = tuple[int, ...]
LIST_MAKERS = {
    pa.ListType: pa.list_,
    pa.LargeListType: pa.large_list,
    pa.ListViewType: pa.list_view,
    pa.LargeListViewType: pa.large_list_view,
}


def tensor_type(value_type: pa.DataType, shape: Shape) -> pa.DataType:
    """The type that a name such as `float32[-1,80]` stands for."""
    if ANY not in shape:
        return pa.fixed_shape_tensor(value_type, shape) if shape else value_type
    if ANY not in shape[1:]:
        return nested_type(value_type, shape)
    lengths = pa.field("shape", pa.list_(pa.int32(), len(shape)), metadata={DECLARED_SHAPE: ",".join(map(str, shape))})
    return pa.struct([("data", pa.list_(value_type)), lengths])


def nested_type(value_type: pa.DataType, shape: Sequence[int]) -> pa.DataType:
    return reduce(pa.list_, reversed(shape), value_type)


def fixed_lengths(kind: pa.DataType) -> tuple[pa.DataType, Shape]:
    """The reverse of `nested_type`, for fixed-size lists: what they hold, and their lengths."""
    if not types.is_fixed_size_list(kind):
        return kind, ()
    value_type, shape = fixed_lengths(kind.value_type)
    return value_type, (kind.list_size, *shape)


def variable_shape(kind: pa.DataType) -> Shape | None:
    """The declared shape of a struct of `data` and `shape`. For any other type, None."""
    if not types.is_struct(kind) or kind.names != ["data", "shape"]:
        return None
    data, lengths = kind
    if not isinstance(data.type, pa.ListType | pa.LargeListType) or fixed_lengths(lengths.type)[0] != pa.int32():
        return None
    if not types.is_fixed_size_list(lengths.type) or types.is_nested(data.type.value_type):
        return None
    declared = (lengths.metadata or {}).get(DECLARED_SHAPE)
    return tuple(map(int, declared.split(b","))) if declared else (ANY,) * lengths.type.list_size


def fixed_items(lists: pa.Array) -> pa.Array:
    """The items of fixed-size lists. Unlike `flatten`, this keeps the room that null lists take."""
    return lists.values.slice(lists.offset * lists.type.list_size, len(lists) * lists.type.list_size)


def in_fixed_lists(values: pa.Array, count: int, shape: Sequence[int], valid: np.ndarray | None = None) -> pa.Array:
    """`count` rows of this shape, from their values in order."""
    if not shape:
        return values
    items = in_fixed_lists(values, count * shape[0], shape[1:])
    validity = None if valid is None else bitmap_of(valid)
    return pa.Array.from_buffers(pa.list_(items.type, shape[0]), count, [validity], children=[items])


def variable_tensors(
    kind: pa.DataType, data: pa.Array, shapes: np.ndarray, valid: np.ndarray | None = None
) -> pa.Array:
    """Structs of `data`, which has a list of values for each tensor, and `shape`."""
    lengths = in_fixed_lists(array_of_numbers(shapes.astype(np.int32).ravel()), len(shapes), shapes.shape[1:])
    mask = None if valid is None else array_of_numbers(~valid)
    return pa.StructArray.from_arrays([data, lengths], fields=list(kind), mask=mask)


def tensors_as_lists(tensors: pa.Array) -> pa.Array:
    """A level of fixed-size lists for each axis. Values are copied only if the type permutes its axes."""
    values, shape = fixed_items(tensors.storage), tensors.type.shape
    if is_permuted(tensors.type):
        axes = tensors.type.permutation
        order = np.arange(len(values)).reshape(len(tensors), *shape).transpose(0, *(axis + 1 for axis in axes))
        values, shape = values.take(array_of_numbers(order.ravel())), order.shape[1:]
    return in_fixed_lists(values, len(tensors), shape, valid_or_none(tensors))


def lists_as_tensors(lists: pa.Array) -> pa.Array:
    """The reverse of `tensors_as_lists`. An inner list that is null gives null values."""
    value_type, shape = fixed_lengths(lists.type)
    values = fixed_items(lists)
    for size in shape[1:]:
        valid, values = valid_or_none(values), fixed_items(values)
        if valid is not None:
            values = values.take(array_of_numbers(np.arange(len(values)), np.repeat(valid, size)))
    storage = in_fixed_lists(values, len(lists), [math.prod(shape)], valid_or_none(lists))
    return pa.ExtensionArray.from_storage(pa.fixed_shape_tensor(value_type, shape), storage)


def is_tensor(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.FixedShapeTensorType)


def is_permuted(kind: pa.FixedShapeTensorType) -> bool:
    """Whether the axes are stored in another order than they are meant in."""
    return bool(kind.permutation) and kind.permutation != sorted(kind.permutation)


def without_tensors(array: pa.Array) -> pa.Array:
    """Turn each `fixed_shape_tensor`, at any depth, into lists, for engines that would show it flat."""
    if is_tensor(array.type):
        return tensors_as_lists(array)
    return _with_children(array, without_tensors) if has_part(array.type, is_tensor) else array


def is_grid(kind: pa.DataType) -> bool:
    """Whether this is fixed-size lists inside each other, of values that a tensor could hold."""
    value_type, shape = fixed_lengths(kind)
    is_number = types.is_integer(value_type) or types.is_floating(value_type) or types.is_boolean(value_type)
    return len(shape) > 1 and all(shape) and is_number


def with_tensors(array: pa.Array) -> pa.Array:
    """The reverse of `without_tensors`. A list of grids is a tensor whose first length varies, so it stays."""
    kind = array.type
    if is_grid(kind):
        return lists_as_tensors(array)
    if not has_part(kind, is_grid) or (is_list(kind) and is_grid(kind.value_type)):
        return array
    return _with_children(array, with_tensors)


def valid_or_none(array: pa.Array) -> np.ndarray | None:
    return validity_of(array) if array.null_count else None


def has_part(kind: pa.DataType, test: Callable[[pa.DataType], object]) -> bool:
    """Whether the type, or any type in its lists and structs, passes the test."""
    if test(kind):
        return True
    return isinstance(kind, LISTS | pa.StructType) and any(
        has_part(kind.field(index).type, test) for index in range(kind.num_fields)
    )


def _with_children(array: pa.Array, convert: Callable[[pa.Array], pa.Array]) -> pa.Array:
    """Convert the fields of structs, or the items of lists or maps. Each must keep its length."""
    kind = array.type
    if types.is_struct(kind):
        children = [convert(array.field(index)) for index in range(kind.num_fields)]
        fields = [field.with_type(child.type) for field, child in zip(kind, children, strict=True)]
        return pa.StructArray.from_arrays(children, fields=fields, mask=array_of_numbers(~validity_of(array)))
    return with_items(array, convert(array.values))


def with_items(lists: pa.Array, items: pa.Array) -> pa.Array:
    """The same lists, with these items in the place of their `values`. Maps become lists unless given entries."""
    kind = lists.type
    item = kind.field(0).with_type(items.type)
    if types.is_map(kind):
        kind = pa.map_(*items.type, kind.keys_sorted) if types.is_struct(items.type) else pa.list_(items.type)
    elif types.is_fixed_size_list(kind):
        kind = pa.list_(item, kind.list_size)
    else:
        kind = LIST_MAKERS[type(kind)](item)
    return pa.Array.from_buffers(kind, len(lists), lists.buffers()[: kind.num_buffers], -1, lists.offset, [items])
