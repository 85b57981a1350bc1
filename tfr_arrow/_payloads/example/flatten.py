"""Take a column apart into its leaves' values, in the three types that features hold."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import types

from tfr_arrow._core.arrays import bounds_of, numbers_of, validity_of
from tfr_arrow._core.types import LISTS, ticks_type
from tfr_arrow._kernels.example.tape import CONTEXT, FLOAT, INT
from tfr_arrow._payloads.example.leaves import STRUCT_NOTE, Leaf, note_key, unstorable
from tfr_arrow._payloads.layouts import decoded

NULL_IN_LIST = "it has a null inside a list, which a feature cannot hold; fill or drop those"
_AS_THEY_ARE = {
    kind.id
    for kind in (pa.int64(), pa.float32(), pa.float64(), pa.string(), pa.binary(), pa.large_string(), pa.large_binary())
}


class ListLevel(NamedTuple):
    """Lists, and their offsets from 0 into the level below. A null list is empty."""

    array: pa.Array
    offsets: np.ndarray


class LeafValues(NamedTuple):
    levels: tuple[ListLevel, ...]
    array: pa.Array


class BlankStructs(NamedTuple):
    """The rows in which a struct is there, though all its fields are null."""

    note: int
    rows: np.ndarray


def flatten(
    column: str, name: str, array: pa.Array, levels: tuple[ListLevel, ...] = ()
) -> Iterator[LeafValues | BlankStructs]:
    """The values of each leaf, in the order of `leaves_of`, and the rows where a struct has only nulls."""
    kind = array.type
    if isinstance(kind, pa.BaseExtensionType):
        yield from flatten(column, name, array.storage, levels)
    elif isinstance(kind, pa.StructType):
        if levels and array.null_count:
            raise unstorable(column, NULL_IN_LIST)
        children = [_with_nulls_shown(child) for child in array.flatten()]
        for field, child in zip(kind, children, strict=True):
            if not field.nullable and child.null_count > array.null_count:
                raise unstorable(column, f"its field {field.name!r} is declared not null, but has nulls")
            yield from flatten(column, f"{name}/{field.name}", child, levels)
        if not levels and all(child.null_count > array.null_count for child in children):
            shown = np.logical_or.reduce([validity_of(child) for child in children])
            yield BlankStructs(note_key(STRUCT_NOTE, (CONTEXT, name)), validity_of(array) & ~shown)
    elif isinstance(kind, LISTS):
        offsets, items = _items(array)
        yield from flatten(column, name, items, (*levels, ListLevel(array, offsets)))
    else:
        yield LeafValues(levels, array)


def _with_nulls_shown(array: pa.Array) -> pa.Array:
    """A dictionary may itself hold a null, which the indices' null count leaves out."""
    if isinstance(array, pa.DictionaryArray) and array.dictionary.null_count:
        indices = pa.array(numbers_of(array.indices.fill_null(0)), mask=array.is_null().to_numpy(False))
        return pa.DictionaryArray.from_arrays(indices, array.dictionary, ordered=array.type.ordered)
    return array


def _items(array: pa.Array) -> tuple[np.ndarray, pa.Array]:
    kind = array.type
    if types.is_map(kind):
        as_list = pa.list_(array.values.type)
        array = pa.Array.from_buffers(as_list, len(array), array.buffers()[:2], -1, array.offset, [array.values])
    if isinstance(kind, pa.ListType | pa.LargeListType) and len(array) and not array.null_count:
        offsets = numbers_of(array.offsets).astype(np.int64)
        return offsets - offsets[0], array.values.slice(offsets[0], offsets[-1] - offsets[0])
    import pyarrow.compute as pc  # It is slow to load.

    offsets = bounds_of(numbers_of(pc.list_value_length(array).fill_null(0)))
    return offsets, pc.list_flatten(array) if offsets[-1] else array.values.slice(0, 0)


def for_the_wire(column: str, leaf: Leaf, array: pa.Array) -> pa.Array:
    """As int64, float32, float64, or bytes with offsets."""
    kind = leaf.type
    if leaf.dictionary is not None:
        array = decoded(array)
    if kind.id in _AS_THEY_ARE:
        return array
    if types.is_time(kind) or types.is_date64(kind):
        try:
            array.validate(full=True)
        except pa.ArrowInvalid as error:
            raise unstorable(column, str(error)) from None
    if leaf.kind == INT:
        if types.is_temporal(kind) or kind.bit_width == 64:
            array = array.view(ticks_type(kind))
        return array if kind.bit_width == 64 else array.cast(pa.int64())
    if leaf.kind == FLOAT:
        return array.cast(pa.float32())
    return array.cast(pa.large_string() if types.is_decimal(kind) else pa.large_binary())
