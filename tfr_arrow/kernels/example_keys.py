"""A hash table from feature keys to slots. Real files change their key order in every record."""

from numba import uint64

from tfr_arrow.kernels.example_tape import Slots
from tfr_arrow.kernels.intrinsics import copy, leading_zeros, load8, low_bits, shift_right, wrapping_multiply
from tfr_arrow.kernels.jit import PAD, Bytes, MutableBytes, MutableInt32s, helper, inlined

MIXER, TAIL_MIXER = 0x2545F4914F6CDD1D, 0x5851F42D4C957F2D


@inlined
def _ends_of(data: Bytes, start: int, length: int) -> tuple[int, int]:
    mask = low_bits(8 * length)
    return load8(data, start) & mask, load8(data, start + max(length - 8, 0)) & mask


@inlined
def find_slot(
    data: Bytes, start: int, length: int, section: int, table: MutableInt32s, slots: Slots, keys: MutableBytes
) -> int:
    """The key's slot, or the complement of the empty cell of `table` where it belongs.

    The table's size is a power of two, and a cell of 0 is empty.
    """
    head, tail = _ends_of(data, start, length)
    label = 8 * length + section
    mixed = wrapping_multiply(head, MIXER)
    at = 8
    while at < length - 8:
        mixed = wrapping_multiply(mixed ^ shift_right(mixed, 32) ^ load8(data, start + at), MIXER)
        at += 8
    cell = shift_right(mixed ^ wrapping_multiply(tail, TAIL_MIXER), leading_zeros(len(table) - 1))
    while True:
        index = table[uint64(cell)]
        if index == 0:
            return ~cell
        slot = slots[uint64(index)]
        if (slot.head ^ head) | (slot.tail ^ tail) | (slot.label ^ label) == 0:
            at = 8
            while at < length - 8 and load8(data, start + at) == load8(keys, slot.key_start + at):
                at += 8
            if at >= length - 8:
                return index
        cell = (cell + 1) & (len(table) - 1)


@helper
def add_slot(data: Bytes, start: int, length: int, section: int, index: int, slots: Slots, keys: MutableBytes) -> bool:
    """Give the key the slot `index`, the first unused one. Returns whether there was room."""
    key_start = slots[index - 1].key_start + (slots[index - 1].label >> 3) if index else 0
    if index >= len(slots) or key_start + length + PAD > len(keys):
        return False
    copy(keys, key_start, data, start, length)
    slot = slots[index]
    slot.head, slot.tail = _ends_of(data, start, length)
    slot.label = 8 * length + section
    slot.key_start = key_start
    slot.first = slot.next = slot.limit = 0
    slot.last_row = -1
    slot.measured = slot.flags = slot.present = slot.values = slot.size = 0
    return True
