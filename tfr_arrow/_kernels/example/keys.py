"""A hash table from feature keys to slots. Real files change their key order in every record."""

from numba import uint64

from tfr_arrow._kernels.example.tape import Slots
from tfr_arrow._kernels.intrinsics import copy, first_difference, leading_zeros, load8, shift_right, wrapping_multiply
from tfr_arrow._kernels.jit import PAD, Bytes, MutableBytes, MutableInt32s, helper, inlined

MIXER = 0x2545F4914F6CDD1D


@inlined
def home_cell(data: Bytes, start: int, length: int, table: MutableInt32s) -> int:
    """Where the search for a key that is not empty begins. The table's size is a power of two."""
    last = start + length - 8
    # A key's last word may begin before the key does: those bytes are shifted out.
    mixed = shift_right(load8(data, last), 8 * max(8 - length, 0))
    while start < last:
        mixed = wrapping_multiply(mixed, MIXER)
        mixed ^= shift_right(mixed, 32) ^ load8(data, start)
        start += 8
    return shift_right(wrapping_multiply(mixed, MIXER), leading_zeros(len(table) - 1))


@inlined
def holds_key(data: Bytes, start: int, length: int, section: int, slots: Slots, index: int, keys: Bytes) -> bool:
    slot = slots[uint64(index)]
    if slot.label != 8 * length + section:
        return False
    same = first_difference(data, start, keys, slot.key_start)
    while same < length:
        more = first_difference(data, start + same, keys, slot.key_start + same)
        if more == 0:
            return False
        same += more
    return True


@helper
def find_slot(
    data: Bytes, start: int, length: int, section: int, table: MutableInt32s, slots: Slots, keys: Bytes
) -> int:
    """The key's slot, or the complement of the cell of `table` where it belongs. A cell of 0 is empty."""
    cell = home_cell(data, start, length, table) if length else 0
    while table[cell] and not holds_key(data, start, length, section, slots, table[cell], keys):
        cell = (cell + 1) & (len(table) - 1)
    return table[cell] or ~cell


@helper
def add_slot(data: Bytes, start: int, length: int, section: int, index: int, slots: Slots, keys: MutableBytes) -> bool:
    """Give the key the slot `index`, the first unused one. Returns whether there was room."""
    key_start = slots[index - 1].key_start + (slots[index - 1].label >> 3) if index else 8
    if index >= len(slots) or key_start + length + PAD > len(keys):
        return False
    copy(keys, key_start, data, start, length)
    slot = slots[index]
    slot.label = 8 * length + section
    slot.key_start = key_start
    slot.first = slot.next = slot.limit = 0
    slot.last_row = -1
    slot.measured = slot.flags = slot.present = slot.values = slot.size = 0
    return True
