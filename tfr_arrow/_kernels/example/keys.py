"""A hash table from feature keys to slots. Real files change their key order in every record.

A branch on a key's length could not be predicted, so every key is hashed and compared as three words, padded with
zeros. Only a key that is longer than those takes further steps.
"""

import numpy as np
from numba import uint64

from tfr_arrow._kernels.example.tape import Slots
from tfr_arrow._kernels.intrinsics import (
    copy,
    first_difference,
    leading_zeros,
    load8,
    rarely,
    rotate_right,
    shift_right,
    wrapping_multiply,
)
from tfr_arrow._kernels.jit import PAD, Bytes, MutableBytes, MutableInt32s, helper, inlined

MIXER = 0x2545F4914F6CDD1D
# The bytes in three words. Masks for fewer are cut from MASKS, with which the buffer of keys begins.
SHORT = 24
MASKS = np.repeat(np.array([255, 0], np.uint8), SHORT)


@inlined
def digest_key(data: Bytes, start: int, length: int, table: MutableInt32s, keys: Bytes) -> tuple[int, int, int, int]:
    """The cell where the search for a key begins, and its last three words. The table's size is a power of two."""
    mixed = 0
    while rarely(length > SHORT):
        mixed = wrapping_multiply(mixed ^ load8(data, start), MIXER)
        mixed ^= shift_right(mixed, 32)
        start, length = start + 8, length - 8
    first = load8(data, start) & load8(keys, SHORT - length)
    second = load8(data, start + 8) & load8(keys, SHORT + 8 - length)
    third = load8(data, start + 16) & load8(keys, SHORT + 16 - length)
    mixed = wrapping_multiply(mixed ^ first ^ rotate_right(second, 20) ^ rotate_right(third, 42), MIXER)
    return shift_right(mixed, leading_zeros(len(table) - 1)), first, second, third


@inlined
def same_bytes(data: Bytes, start: int, keys: Bytes, key_start: int, length: int) -> bool:
    same = 0
    while same < length:
        more = first_difference(data, start + same, keys, key_start + same)
        if more == 0:
            return False
        same += more
    return True


@helper
def find_slot(
    data: Bytes, start: int, length: int, section: int, table: MutableInt32s, slots: Slots, keys: Bytes
) -> int:
    """The key's slot, or the complement of the cell of `table` where it belongs. A cell of 0 is empty."""
    cell = digest_key(data, start, length, table, keys)[0]
    while table[uint64(cell)]:
        index = table[uint64(cell)]
        slot = slots[uint64(index)]
        if slot.label == 8 * length + section and same_bytes(data, start, keys, slot.key_start, length):
            return index
        cell = (cell + 1) & (len(table) - 1)
    return ~cell


@helper
def add_slot(
    data: Bytes, start: int, length: int, section: int, index: int, table: MutableInt32s, slots: Slots,
    keys: MutableBytes,
) -> bool:  # fmt: skip
    """Give the key the slot `index`, the first unused one. Returns whether there was room."""
    key_start = slots[index - 1].key_start + (slots[index - 1].label >> 3) if index else 2 * SHORT
    if index >= len(slots) or key_start + length + PAD > len(keys):
        return False
    copy(keys, key_start, data, start, length)
    slot = slots[index]
    slot.label = 8 * length + section
    slot.key_start = key_start
    _, slot.first_word, slot.second_word, slot.third_word = digest_key(data, start, length, table, keys)
    slot.first = slot.next = slot.limit = 0
    slot.last_row = -1
    slot.measured = slot.flags = slot.present = slot.values = slot.size = 0
    return True
