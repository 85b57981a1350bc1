"""A hash table from feature keys to slots. Real files change their key order in every record.

A branch on a key's length could not be predicted, so every key is hashed and compared as one vector, padded with zeros.
Only a key that is longer than that takes further steps.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types, uint64

from tfr_arrow._kernels.example.tape import CONTEXT, Slots
from tfr_arrow._kernels.intrinsics import (
    I32,
    I64,
    address_in,
    copy,
    leading_zeros,
    operation,
    rarely,
    shift_right,
    smaller,
    wrapping_multiply,
)
from tfr_arrow._kernels.jit import PAD, Bytes, MutableBytes, MutableInt32s, helper, inlined

MIXER = 0x6F4F2A35
LANE_MIXERS = [0x9E3779B1, 0x85EBCA6B, 0xC2B2AE35, 0x27D4EB2F, 0x165667B1, 0xD3A2646D, 0xFD7046C5, 0xB55A4F09]
# The bytes in a vector. Masks for fewer are cut from MASKS, with which the buffer of keys begins.
SHORT = 32
MASKS = np.repeat(np.array([255, 0], np.uint8), SHORT)
LANES = ir.VectorType(I32, 8)


def _vector(context: Any, builder: Any, data: Any, position: Any) -> Any:
    return builder.load(address_in(context, builder, data, position, I64(SHORT), LANES), align=1)


def _first_bytes(context: Any, builder: Any, vector: Any, length: Any, keys: Any) -> Any:
    return builder.and_(vector, _vector(context, builder, keys, builder.sub(I64(SHORT), length)))


@operation(types.int64)
def _folded(context: Any, builder: Any, data: Any, start: Any, length: Any, keys: Any) -> Any:
    """A word that depends on each of up to SHORT bytes."""
    lanes = _first_bytes(context, builder, _vector(context, builder, data, start), length, keys)
    lanes = builder.mul(lanes, LANES(LANE_MIXERS))
    for size in (4, 2):
        halves = (ir.VectorType(I32, size)(list(range(first, first + size))) for first in (0, size))
        lanes = builder.add(*(builder.shuffle_vector(lanes, lanes, half) for half in halves))
    return builder.bitcast(lanes, I64)


def _equal(builder: Any, left: Any, right: Any) -> Any:
    bits = builder.bitcast(builder.xor(left, right), ir.IntType(8 * SHORT))
    return builder.icmp_unsigned("==", bits, bits.type(0))


@operation(types.boolean)
def _same(context: Any, builder: Any, data: Any, start: Any, length: Any, keys: Any, key_start: Any) -> Any:
    """Whether up to SHORT bytes are those of a stored key."""
    vectors = _vector(context, builder, data, start), _vector(context, builder, keys, key_start)
    return _equal(builder, *(_first_bytes(context, builder, vector, length, keys) for vector in vectors))


def _head(context: Any, builder: Any, slots: Any, index: Any) -> Any:
    return address_in(context, builder, slots, index, I64(1), LANES)


@operation(types.void)
def _set_head(
    context: Any, builder: Any, slots: Any, index: Any, data: Any, start: Any, length: Any, keys: Any
) -> None:
    key = _first_bytes(context, builder, _vector(context, builder, data, start), length, keys)
    builder.store(key, _head(context, builder, slots, index), align=1)


@operation(types.boolean)
def has_head(context: Any, builder: Any, slots: Any, index: Any, data: Any, start: Any, length: Any, keys: Any) -> Any:
    key = _first_bytes(context, builder, _vector(context, builder, data, start), length, keys)
    return _equal(builder, key, builder.load(_head(context, builder, slots, index), align=1))


@inlined
def home_cell(data: Bytes, start: int, length: int, table: MutableInt32s, keys: Bytes) -> int:
    """The cell where the search for a key begins. The table's size is a power of two."""
    mixed = 0
    while rarely(length > SHORT):
        mixed = wrapping_multiply(mixed ^ _folded(data, start, SHORT, keys), MIXER)
        mixed ^= shift_right(mixed, 32)
        start, length = start + SHORT, length - SHORT
    mixed = wrapping_multiply(mixed ^ _folded(data, start, length, keys), MIXER)
    return shift_right(mixed, leading_zeros(len(table) - 1))


@inlined
def _same_bytes(data: Bytes, start: int, keys: Bytes, key_start: int, length: int) -> bool:
    while rarely(length > SHORT):
        if not _same(data, start, SHORT, keys, key_start):
            return False
        start, key_start, length = start + SHORT, key_start + SHORT, length - SHORT
    return _same(data, start, length, keys, key_start)


@inlined
def find_slot(
    data: Bytes, start: int, length: int, section: int, table: MutableInt32s, slots: Slots, keys: Bytes
) -> int:
    """The key's slot, or the complement of the cell of `table` where it belongs. A cell of 0 is empty."""
    cell = home_cell(data, start, length, table, keys)
    while table[uint64(cell)]:
        index = table[uint64(cell)]
        slot = slots[uint64(index)]
        if slot.label == 8 * length + section and _same_bytes(data, start, keys, slot.key_start, length):
            return index
        cell = (cell + 1) & (len(table) - 1)
    return ~cell


@helper
def add_slot(data: Bytes, start: int, length: int, section: int, index: int, slots: Slots, keys: MutableBytes) -> bool:
    """Give the key the slot `index`, the first unused one. Returns whether there was room."""
    key_start = slots[index - 1].key_start + (slots[index - 1].label >> 3) if index else 2 * SHORT
    if index >= len(slots) or key_start + length + PAD > len(keys):
        return False
    copy(keys, key_start, data, start, length)
    slot = slots[index]
    slot.label = 8 * length + section
    slot.key_start = key_start
    slot.short_length = length if section == CONTEXT and length < SHORT else -1
    _set_head(slots, index, data, start, smaller(length, SHORT), keys)
    slot.first = slot.next = slot.limit = 0
    slot.last_row = -1
    slot.measured = slot.flags = slot.present = slot.values = slot.size = slot.staged = 0
    return True
