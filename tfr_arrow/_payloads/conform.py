"""Give decoded values another type, or refuse: nothing is wrapped, rounded or cut."""

import math
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from tfr_arrow._core.arrays import array_of_numbers, bounds_of, numbers_of, validity_of
from tfr_arrow._core.tensors import (
    ANY,
    Shape,
    is_permuted,
    is_tensor,
    lists_as_tensors,
    nested_type,
    tensors_as_lists,
    variable_shape,
    variable_tensors,
)
from tfr_arrow._core.types import innermost, is_bytes, is_list, is_text, is_time, ticks_type, type_name, unwrapped
from tfr_arrow._payloads.categories import categories_of
from tfr_arrow._payloads.layouts import decoded, plain_layout
from tfr_arrow._payloads.misfit import Misfit
from tfr_arrow._payloads.nested import lengths_of, lists_of, spread, valid_rows

POLARS_ENUM = b"_PL_ENUM_VALUES2"
# A tensor with a length of 0 takes no room, whatever its other lengths, but its lists would.
MOST_EMPTY_LISTS = 1 << 24


def conform_field(array: pa.Array, field: pa.Field) -> pa.Array:
    result = _conform_child(array, field)
    if result.null_count and not field.nullable:
        raise Misfit("should never be null, but has no value here")
    return result


def _conform_child(array: pa.Array, field: pa.Field) -> pa.Array:
    listed = (field.metadata or {}).get(POLARS_ENUM)
    if listed is None or not types.is_dictionary(field.type):
        return conform(array, field.type)
    # Polars lists an Enum's categories as a size, a semicolon and the text of each.
    categories = []
    while listed:
        size, _, listed = listed.partition(b";")
        categories.append(listed[: int(size)])
        listed = listed[int(size) :]
    return with_categories(array, field.type, pa.array(categories, field.type.value_type))


def with_categories(array: pa.Array, target: pa.DataType, categories: pa.Array) -> pa.Array:
    """Encode with a dictionary that begins with `categories`, and if it is ordered has no others."""
    categories = plain_layout(categories)
    values = conform(array, categories.type)
    indices = pc.index_in(values, categories)
    if indices.null_count > values.null_count:
        if target.ordered:
            raise Misfit(f"should be one of its {len(categories)} categories, found {str(values[-1])[:80]!r}")
        categories = pa.concat_arrays([categories, values.filter(indices.is_null()).drop_null().unique()])
        indices = pc.index_in(values, categories)
    if not target.ordered and len(categories) > np.iinfo(str(target.index_type)).max + 1:
        return conform(values, target)  # Several dictionaries outgrow the index type together, but these may fit it.
    indices = _cast(indices, target.index_type, "too many different values")
    return pa.DictionaryArray.from_arrays(
        indices, categories.cast(target.value_type), ordered=target.ordered, safe=False
    )


def conform(array: pa.Array, target: pa.DataType) -> pa.Array:
    """The same values as `target`. Raises `Misfit` if any would change."""
    source = array.type
    shape = variable_shape(target)
    if source == target and not shape:  # Types are equal even if their declared shapes differ.
        return array
    if types.is_dictionary(source) and types.is_dictionary(target):
        with suppress(Misfit):  # A category that is not in use need not fit the new type.
            return with_categories(array, target, conform(categories_of(array), target.value_type))
    if array.null_count == len(array):
        return pa.nulls(len(array), target)
    if is_tensor(source) and is_permuted(source) and is_list(target) and innermost(target)[1] == len(source.shape):
        return conform(tensors_as_lists(array), target)
    if isinstance(source, pa.BaseExtensionType):
        return conform(array.storage, target)
    if types.is_dictionary(source):
        return conform(decoded(array), target)
    if is_tensor(target):
        return _to_tensors(array, target)
    if isinstance(target, pa.BaseExtensionType):
        return pa.ExtensionArray.from_storage(target, conform(array, target.storage_type))
    if shape:
        return _to_variable_shape(array, target, shape)
    if types.is_map(source) or types.is_map(target):
        return _cast(array, target, str(source))
    if is_list(target) and (shape := variable_shape(source)) and innermost(target)[1] == len(shape):
        return conform(_variable_as_lists(array), target)
    if is_list(target):
        return _to_list(array if is_list(source) else _each_in_a_list(array), target)
    if is_list(source):
        return conform(_only_values(array, target), target)
    if types.is_dictionary(target):
        return _cast(conform(array, target.value_type).dictionary_encode(), target, "too many different values")
    if types.is_struct(source) and types.is_struct(target) and source.names == target.names:
        return _to_struct(array, target)
    return _to_scalar(array, target)


def _to_struct(array: pa.Array, target: pa.DataType) -> pa.Array:
    children = [_conform_child(child, field) for child, field in zip(array.flatten(), target, strict=True)]
    return pa.StructArray.from_arrays(children, fields=list(target), mask=array.is_null())


def _to_tensors(array: pa.Array, target: pa.FixedShapeTensorType) -> pa.Array:
    """The values may be flat, or in a level of lists for each axis."""
    try:
        storage = conform(array, target.storage_type)
    except Misfit:
        if is_permuted(target) or not 1 < innermost(array.type)[1] == len(target.shape):
            raise
        storage = lists_as_tensors(conform(array, nested_type(target.value_type, target.shape))).storage
    return pa.ExtensionArray.from_storage(target, storage)


def _to_variable_shape(array: pa.Array, target: pa.DataType, shape: Shape) -> pa.Array:
    """Structs keep their shapes, which must agree with the declared one. Flat values tell one length that varies."""
    declared = np.array(shape)
    if types.is_struct(array.type) and array.type.names == target.names:
        array = _to_struct(array, target)
        if (declared != ANY).any():
            shapes = array.flatten()[1].flatten().to_numpy(zero_copy_only=False).reshape(-1, len(shape))
            if len(wrong := shapes[((shapes != declared) & (declared != ANY)).any(axis=1)]):
                raise Misfit(f"should have the shape {list(shape)}, found {wrong[0].tolist()}")
        return array
    if shape.count(ANY) > 1 or innermost(array.type)[1] > 1:
        raise Misfit(f"is {type_name(array.type)}, which does not tell the lengths that vary in {list(shape)}")
    data, unit = conform(array, target.field("data").type), abs(math.prod(shape))
    counts, left_over = np.divmod(_lengths(data), unit)
    if left_over.any():
        raise Misfit(f"should have a multiple of {unit} values, found {_lengths(data)[-1]}")
    return variable_tensors(target, data, np.where(declared == ANY, counts[:, None], declared), validity_of(array))


def _variable_as_lists(tensors: pa.Array) -> pa.Array:
    """Structs of `data` and `shape`, as a level of lists for each axis."""
    data, shapes = tensors.drop_null().flatten()
    lengths = shapes.flatten()
    if shapes.null_count or lengths.null_count:
        raise Misfit("should have a shape, found a null")
    shapes = numbers_of(lengths).reshape(-1, shapes.type.list_size)
    counts, items = shapes.cumprod(axis=1, dtype=float), data.flatten()
    if shapes.min() < 0 or (counts[:, -1] != _lengths(data)).any():
        raise Misfit(f"has {_lengths(data)[-1]} values, which do not fill its shape {shapes[-1].tolist()}")
    if counts.sum(axis=0).max() > len(items) + MOST_EMPTY_LISTS:
        raise Misfit(f"has the shape {shapes[-1].tolist()}, which would be too many empty lists")
    for axis in range(shapes.shape[1] - 1, 0, -1):
        items = lists_of(bounds_of(np.repeat(shapes[:, axis], counts[:, axis - 1].astype(np.int64))), items)
    lists = lists_of(bounds_of(shapes[:, 0]), items)
    return spread(len(tensors), lists.type, (valid_rows(tensors), lists))


def _lists(lengths: np.ndarray, values: pa.Array, nulls: pa.Array) -> pa.Array:
    offsets = bounds_of(lengths).astype(np.int32)
    return pa.ListArray.from_arrays(array_of_numbers(offsets), values, mask=nulls)


def _each_in_a_list(array: pa.Array) -> pa.Array:
    return _lists(validity_of(array), array.drop_null(), array.is_null())


def _lengths(array: pa.Array) -> np.ndarray:
    if types.is_list(array.type) and not array.null_count:  # The usual case, and several times as quick.
        return lengths_of(array)
    return numbers_of(pc.list_value_length(array).fill_null(0))


def _to_list(array: pa.Array, target: pa.DataType) -> pa.Array:
    lengths, values, item = _lengths(array), array.flatten(), target.value_type
    # A flat run of values fills fixed-size inner lists, row-major.
    sizes: list[int] = []
    while innermost(item)[1] > innermost(values.type)[1] and types.is_fixed_size_list(unwrapped(item)):
        sizes.append(unwrapped(item).list_size)
        item = unwrapped(item).value_type
    group = math.prod(sizes)
    is_shaped = sizes or types.is_fixed_size_list(target)
    if is_shaped and len(values) and is_bytes(values.type) and types.is_primitive(item):
        raise Misfit(f"should hold {type_name(item)}, found bytes; `tensors` decodes arrays in bytes")
    if types.is_fixed_size_list(target):
        wrong = lengths[(lengths != target.list_size * group) & validity_of(array)]
        if len(wrong):
            raise Misfit(f"should have {target.list_size * group} values, found {wrong[0]}")
    if sizes:
        if not group or (lengths % group).any():
            raise Misfit(f"should have a multiple of {group} values, found {lengths[-1]}")
        for size in reversed(sizes):
            values = pa.FixedSizeListArray.from_arrays(values, size)
        lengths = lengths // group
    values = _conform_child(values, target.value_field)
    if types.is_fixed_size_list(target) and not array.null_count and target.list_size:
        return pa.FixedSizeListArray.from_arrays(values, type=target)
    if types.is_list(target) or types.is_large_list(target):
        # Arrow's cast, even to the same type, damages lists of structs that have a field of the null type.
        maker, width = (pa.ListArray, np.int32) if types.is_list(target) else (pa.LargeListArray, np.int64)
        offsets = array_of_numbers(bounds_of(lengths).astype(width, copy=False))
        return maker.from_arrays(offsets, values, target, mask=array.is_null())
    return _cast(_lists(lengths, values, array.is_null()), target)


def _only_values(array: pa.Array, target: pa.DataType) -> pa.Array:
    lengths = _lengths(array)
    if lengths.max() > 1:
        raise Misfit(f"should be one {type_name(target)}, found {lengths.max()} values")
    if lengths.min() == 1:  # Arrow's cast would copy the values.
        return array.flatten()
    singles = _lists(lengths, array.flatten(), pc.equal(array_of_numbers(lengths), 0))
    return singles.cast(pa.list_(array.type.value_type, 1)).values


def _to_scalar(array: pa.Array, target: pa.DataType) -> pa.Array:
    source = array.type
    if is_bytes(source):
        if types.is_decimal(target):
            return _cast(conform(array, pa.string()), target)
        if not is_bytes(target):
            raise _misfit(target, "bytes")
        return _cast(array, target, "bytes that are not UTF-8" if is_text(target) else "bytes of another length")
    if is_bytes(target) or types.is_nested(target) or types.is_null(target):
        raise _misfit(target, "float" if types.is_floating(source) else source)
    if types.is_temporal(source) and not types.is_temporal(target):
        return conform(array.view(ticks_type(source)), target)
    if is_time(target) and not types.is_temporal(source):
        try:
            result = conform(array, ticks_type(target)).view(target)
            result.validate(full=True)
        except (Misfit, pa.ArrowInvalid):
            raise _misfit(target, array[-1]) from None
        return result
    if types.is_integer(source) and types.is_decimal(target):
        return _cast(array.cast(pa.decimal128(20, 0)), target)
    if types.is_floating(target) or types.is_boolean(target) or types.is_decimal(target) or types.is_temporal(target):
        # Arrow's own check lets these round, so see whether they come back.
        result = _cast(array, target, safe=False)
        try:
            same = pc.equal(_wide(result.cast(source, safe=types.is_integer(source))), _wide(array))
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
            raise _misfit(target, array[-1]) from None
        if types.is_floating(source) and types.is_floating(target):
            same = pc.or_(same, pc.is_nan(_wide(array)))
        if not pc.all(same).as_py():
            raise _misfit(target, f"{array[-1]}, which it cannot hold exactly")
        return result
    return _cast(_wide(array), target)


def _misfit(target: pa.DataType, found: object) -> Misfit:
    return Misfit(f"should be {type_name(target)}, found {found}")


def _wide(array: pa.Array) -> pa.Array:
    return array.cast(pa.float32()) if types.is_float16(array.type) else array


def _cast(array: pa.Array, target: pa.DataType, found: str | None = None, *, safe: bool = True) -> pa.Array:
    """The error names the last value, because `checked` reports the shortest prefix that fails."""
    try:
        return array.cast(target, safe=safe)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError, pa.ArrowTypeError):
        raise _misfit(target, found or str(array[-1])[:80]) from None
