"""Put a column together from its leaves' features: the way back from `flatten`."""

import math
from collections.abc import Iterator, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import types

from tfr_arrow._core.arrays import array_of_numbers, bitmap_of, bounds_of, validity_of
from tfr_arrow._core.tensors import valid_or_none
from tfr_arrow._core.types import LISTS, item_type
from tfr_arrow._kernels.example.tape import CONTEXT
from tfr_arrow._payloads.example.hints import Hint
from tfr_arrow._payloads.example.leaves import STRUCT_NOTE, Leaf, note_key
from tfr_arrow._payloads.example.notes import Notes
from tfr_arrow._payloads.misfit import Misfit
from tfr_arrow._payloads.nested import lists_of

# A null takes as much room as a value of a fixed size, so a stored schema alone could exhaust memory.
MOST_PADDING = 1 << 28


class HintMisfit(Misfit):
    """The values contradict the column's hint, so its type must be inferred instead."""


class Lists(NamedTuple):
    offsets: np.ndarray
    valid: np.ndarray | None


class LeafArray(NamedTuple):
    """A leaf's finished values, and the lists round them, outermost first."""

    levels: list[Lists]
    values: pa.Array


def assemble(hint: Hint, *filled: pa.Array, notes: Notes | None) -> pa.Array:
    """`filled` has an array from the fill kernel for each of the hint's `features`."""
    rest = iter(filled)
    parts = (_leaf_part(*each, rest, notes) for each in zip(hint.leaves, hint.categories, strict=True))
    array, _ = _built(hint.field.name, hint.field.type, parts, 0, notes)
    if array.null_count and not hint.field.nullable:
        raise HintMisfit("should never be null, but has no value here")
    return array


def _bits(valid: np.ndarray | None) -> pa.Buffer | None:
    return None if valid is None else bitmap_of(valid)


def _numbers(array: pa.Array, dtype: str) -> np.ndarray:
    return np.frombuffer(array.buffers()[1], dtype, len(array))


def _leaf_part(leaf: Leaf, categories: pa.Array | None, filled: Iterator[pa.Array], notes: Notes | None) -> LeafArray:
    part = _part(leaf, next(filled), notes)
    for variant in leaf.variants:
        part = _either(part, _part(variant, next(filled), notes))
    return LeafArray(part.levels, _typed(leaf, categories, part.values))


def _either(part: LeafArray, variant: LeafArray) -> LeafArray:
    """Take each row from whichever of the two features its record has."""
    depth = len(variant.levels)
    if depth < len(part.levels) or not len(variant.values):  # A list of no type has no items to give a type to.
        item = _nested(LeafArray(part.levels[depth:], part.values)).type
        variant = variant._replace(values=pa.nulls(len(variant.values), item))
    elif variant.values.type != part.values.type:  # Only one of them is all text.
        part, variant = (each._replace(values=each.values.view(pa.binary())) for each in (part, variant))
    own, other = _nested(part), _nested(variant)
    has_other = validity_of(other)
    if (has_other & validity_of(own)).any():
        raise HintMisfit("should be in one feature, but is in two")
    return _unnested(pa.concat_arrays([own, other]).take(array_of_numbers(np.arange(len(own)) + len(own) * has_other)))


def _nested(part: LeafArray) -> pa.Array:
    return reduce(lambda items, level: lists_of(level.offsets, items, level.valid), part.levels[::-1], part.values)


def _unnested(values: pa.Array) -> LeafArray:
    levels = []
    while types.is_list(values.type):
        offsets = np.frombuffer(values.buffers()[1], np.int32, len(values) + 1)
        levels.append(Lists(offsets, valid_or_none(values)))
        values = values.values.slice(0, offsets[-1])
    return LeafArray(levels, values)


def _part(leaf: Leaf, array: pa.Array, notes: Notes | None) -> LeafArray:
    levels, values = _unnested(array)
    if (note := leaf.note) is not None:
        assert notes
        rows = np.arange(len(array) + 1)
        rows = reduce(lambda outer, level: level.offsets[outer], levels, rows).astype(np.int64, copy=False)
        values = _noted(note, leaf.type, values, rows, notes)
    if inner := [size or 1 for size in leaf.cell_sizes[1:]]:
        counts, left_over = np.divmod(levels[-1].offsets, np.int64(min(math.prod(inner), 2**62)))
        if left_over.any():
            raise HintMisfit(f"should have a multiple of {math.prod(inner)} values")
        levels[-1] = Lists(counts, levels[-1].valid)
        for size in inner:
            levels.append(Lists(np.arange(levels[-1].offsets[-1] + 1) * size, None))
    return LeafArray(levels, values)


def _noted(note: int, kind: pa.DataType, values: pa.Array, rows: np.ndarray, notes: Notes) -> pa.Array:
    if types.is_float64(kind):
        numbers = notes.corrected(note, _numbers(values, f"f{values.type.byte_width}"), rows)
    else:
        numbers = _numbers(values, "i8")
        negatives = bounds_of(numbers < 0)[rows]
        if ((np.diff(negatives) > 0) & ~notes.marked(note, len(rows) - 1)).any():
            raise Misfit("should be uint64, found a negative int64; pass scalars=False for the values on the wire")
    return pa.Array.from_buffers(kind, len(values), [values.buffers()[0], pa.py_buffer(numbers)], values.null_count)


def _typed(leaf: Leaf, categories: pa.Array | None, values: pa.Array) -> pa.Array:
    if leaf.dictionary is None and values.type == leaf.type:
        return values
    if leaf.dictionary is None and (types.is_timestamp(leaf.type) or types.is_duration(leaf.type)):
        return values.view(leaf.type)
    from tfr_arrow._payloads.conform import conform, with_categories  # pyarrow.compute is slow to load.

    if types.is_fixed_size_binary(leaf.type) and values.null_count * leaf.type.byte_width > MOST_PADDING:
        raise HintMisfit(f"is too often null to be read as {leaf.type}")
    try:
        if leaf.dictionary is None or categories is None:
            return conform(values, leaf.type if leaf.dictionary is None else leaf.dictionary)
        return with_categories(values, leaf.dictionary, categories)
    except Misfit as misfit:
        raise HintMisfit(*misfit.args) from None


def _built(
    name: str, kind: pa.DataType, parts: Iterator[LeafArray], depth: int, notes: Notes | None
) -> tuple[pa.Array, list[Lists]]:
    """Build the array of `kind`, which lies inside `depth` lists. Return those lists too."""
    if isinstance(kind, pa.BaseExtensionType):
        storage, levels = _built(name, kind.storage_type, parts, depth, notes)
        return pa.ExtensionArray.from_storage(kind, storage), levels
    if isinstance(kind, LISTS):
        items, levels = _built(name, item_type(kind), parts, depth + 1, notes)
        return _lists(kind, levels[depth], items), levels[:depth]
    if not isinstance(kind, pa.StructType):
        levels, values = next(parts)
        return values, levels
    built = [_built(f"{name}/{child.name}", child.type, parts, depth, notes) for child in kind]
    children, all_levels = zip(*built, strict=True)
    if not all(_same(all_levels[0], levels) for levels in all_levels[1:]):
        raise HintMisfit("should have lists of one length in all its fields")
    valid, rows = None, len(children[0])
    if not depth and all(child.null_count for child in children):
        assert notes
        marked = notes.marked(note_key(STRUCT_NOTE, (CONTEXT, name)), rows)
        valid = np.logical_or.reduce([marked, *map(valid_or_none, children)])  # type: ignore[arg-type]
    nulls = 0 if valid is None else rows - int(valid.sum())
    for field, child in zip(kind, children, strict=True):
        if not field.nullable and child.null_count > nulls:
            raise HintMisfit(f"should never lack its field {field.name!r}")
    return pa.Array.from_buffers(kind, rows, [_bits(valid)], nulls, children=children), all_levels[0]


def _same(levels: Sequence[Lists], others: Sequence[Lists]) -> bool:
    pairs = (pair for level, other in zip(levels, others, strict=True) for pair in zip(level, other, strict=True))
    return all(np.array_equal(*pair) for pair in pairs)  # type: ignore[arg-type]


def _lists(kind: pa.DataType, level: Lists, items: pa.Array) -> pa.Array:
    offsets, valid = level
    buffers: list[np.ndarray] = []
    if isinstance(kind, pa.FixedSizeListType):
        lengths = np.diff(offsets) if valid is None else np.diff(offsets)[valid]
        if (lengths != kind.list_size).any():
            raise HintMisfit(f"should have {kind.list_size} values, found {lengths[-1]}")
        items = items if valid is None else _padded(items, valid, kind.list_size)
    else:
        is_large = isinstance(kind, pa.LargeListType | pa.LargeListViewType)
        offsets = offsets.astype("i8" if is_large else "i4", copy=False)
        buffers = [offsets, np.diff(offsets)] if isinstance(kind, pa.ListViewType | pa.LargeListViewType) else [offsets]
    return pa.Array.from_buffers(kind, len(offsets) - 1, [_bits(valid), *map(pa.py_buffer, buffers)], children=[items])


def _room(kind: pa.DataType) -> int:
    """How many values one null of a type takes."""
    if isinstance(kind, pa.BaseExtensionType):
        return _room(kind.storage_type)
    if isinstance(kind, pa.StructType):
        return sum(_room(child.type) for child in kind)
    if isinstance(kind, pa.FixedSizeListType):
        return kind.list_size * _room(kind.value_type)
    return kind.byte_width if types.is_fixed_size_binary(kind) else 1


def _padded(items: pa.Array, valid: np.ndarray, size: int) -> pa.Array:
    """The items, with `size` nulls in the place of each null list."""
    if int((~valid).sum()) * size * _room(items.type) > MOST_PADDING:
        raise HintMisfit(f"is too often null to be read as lists of {size} values")
    if "_view" in str(items.type):  # Arrow cannot take from these.
        starts = np.flatnonzero(np.diff(valid, prepend=~valid[0]))
        counts, firsts = np.diff(starts, append=len(valid)) * size, (np.cumsum(valid) - 1)[starts] * size
        runs = zip(valid[starts], counts, firsts, strict=True)
        return pa.concat_arrays([items.slice(at, n) if kept else pa.nulls(n, items.type) for kept, n, at in runs])
    kept = np.repeat(valid, size)
    return items.take(array_of_numbers(np.cumsum(kept, dtype=np.int32) - 1, kept))
