"""Turn a measured tape into Arrow buffers, one feature at a time, all in one exactly sized block."""

from typing import Annotated

import numpy as np
from numba import uint64

from tfr_arrow.kernels.example_tape import BYTES, FLOAT, INT, KIND, NO_KIND, STEP_RANGE, STEPS, TAGGED, Entries, Slots
from tfr_arrow.kernels.intrinsics import float32_from_bits, float64_bits, load4, store4, store8, zero
from tfr_arrow.kernels.jit import Bytes, MutableBytes, array_of, helper, inlined, kernel
from tfr_arrow.kernels.wire import append, read_delimited, read_varint, unpack_varints, varint_of_size

# What a feature becomes. A STEP_LIST is the outer list only: the target after it is its child.
NULLS, SCALAR, LIST, STEP_LIST = range(4)
# Beside the wire's own kinds, values can be written as this one.
DOUBLE = 4

TARGET = np.dtype(
    [
        *[("slot", "i8"), ("shape", "i8"), ("kind", "i8")],
        # Set here: the array's length and null count, and where its buffers start in the block.
        *[("length", "i8"), ("nulls", "i8"), ("validity", "i8"), ("lists", "i8"), ("values", "i8"), ("bytes", "i8")],
    ],
    align=True,
)
Targets = Annotated[np.ndarray, array_of(TARGET)]
Pairs = Annotated[np.ndarray, array_of(np.int64, ndim=2)]


@inlined
def _width(kind: int) -> int:
    return 4 if kind == BYTES or kind == FLOAT else 8


@helper
def _reserve(buffers: Pairs, count: int, size: int) -> int:
    """Place one more buffer after `count` others, aligned, and with room for `append` to overshoot."""
    buffers[count, 0] = (buffers[count - 1, 0] + buffers[count - 1, 1] + 32 + 63) & -64 if count else 0
    buffers[count, 1] = size
    return buffers[count, 0]


@kernel
def lay_out(targets: Targets, rows: int, slots: Slots, nodes: Pairs, buffers: Pairs) -> tuple[int, int, int]:
    """Describe the arrays in Arrow's order: `nodes` of length and null count, `buffers` of offset and size.

    Returns the number of each and the block's size.
    """
    node_count = count = 0
    for target in targets:
        slot = slots[target.slot]
        length = target.length = slot.next - slot.first if slot.label & 7 == STEPS else rows
        nulls = length - (0 if target.shape == NULLS else slot.values if target.shape == SCALAR else slot.present)
        target.nulls = nulls
        nodes[node_count, 0], nodes[node_count, 1] = length, nulls
        node_count += 1
        if target.shape == NULLS:
            continue
        target.validity = _reserve(buffers, count, (length + 63) // 64 * 8 if nulls else 0)
        count += 1
        if target.shape != SCALAR:
            target.lists = _reserve(buffers, count, 4 * length + 4)
            count += 1
        if target.shape == STEP_LIST:
            continue
        if target.shape == LIST:
            length = slot.values
            nodes[node_count, 0], nodes[node_count, 1] = length, 0
            node_count += 1
            _reserve(buffers, count, 0)
            count += 1
        target.values = _reserve(buffers, count, _width(target.kind) * (length + (target.kind == BYTES)))
        count += 1
        if target.kind == BYTES:
            target.bytes = _reserve(buffers, count, slot.size)
            count += 1
    return node_count, count, _reserve(buffers, count, 0)


@helper
def _put_numbers(out: MutableBytes, at: int, kind: int, data: Bytes, position: int, end: int, form: int) -> int:
    """Write numbers of any form as `kind`. Returns the position after them, or -1 if a float is no int64."""
    while position < end:
        if form & TAGGED:
            position += 1
        if form & KIND == INT:
            value, position = read_varint(data, position, end)
            store8(out, at, value if kind == INT else float64_bits(float(value)))
        elif kind == FLOAT:
            store4(out, at, load4(data, position))
            position += 4
        else:
            number = float32_from_bits(load4(data, position))
            if kind == INT and not (-(2.0**63) <= number < 2.0**63 and int(number) == number):
                return -1
            store8(out, at, int(number) if kind == INT else float64_bits(number))
            position += 4
        at += _width(kind)
    return at


@inlined
def _repeat_offset(out: MutableBytes, offsets: int, row: int, last_row: int, offset: int) -> int:
    while row <= last_row:
        store4(out, offsets + 4 * row, offset)
        row += 1
    return row


@helper
def _fill_validity(out: MutableBytes, at: int, length: int, scalar: bool, steps: bool, entries: Entries) -> None:
    zero(out, at, (length + 63) // 64 * 8)
    bits = word = 0
    for index in range(len(entries)):
        entry = entries[uint64(index)]
        row = index if steps else entry.row
        valid = (entry.form == BYTES) | (entry.start < entry.end) if scalar else entry.form != NO_KIND
        bits = (bits if row >> 6 == word else 0) | int(valid) << (row & 63)
        word = row >> 6
        store8(out, at + 8 * word, bits)


@helper
def _fill_numbers(out: MutableBytes, values: int, kind: int, steps: bool, data: Bytes, entries: Entries) -> int:
    for index in range(len(entries)):
        entry = entries[uint64(index)]
        row = index if steps else entry.row
        start, end = entry.start, entry.end
        if entry.form != kind or start == end or kind == DOUBLE:
            if _put_numbers(out, values + _width(kind) * row, kind, data, start, end, entry.form) < 0:
                return entry.row
        elif kind == FLOAT:
            store4(out, values + 4 * row, load4(data, start))
        else:
            store8(out, values + 8 * row, varint_of_size(data, start, end - start))
    return -1


@helper
def _fill_bytes(
    out: MutableBytes, offsets: int, first: int, length: int, steps: bool, data: Bytes, entries: Entries
) -> None:
    at = first
    row = 0
    for index in range(len(entries)):
        entry = entries[uint64(index)]
        row = _repeat_offset(out, offsets, row, index if steps else entry.row, at - first)
        at = append(out, at, data, entry.start, entry.end)
    _repeat_offset(out, offsets, row, length, at - first)


@helper
def _fill_lists(out: MutableBytes, targets: Targets, which: int, steps: bool, data: Bytes, entries: Entries) -> int:
    target = targets[which]
    kind, lists, values, first_byte = target.kind, target.lists, target.values, target.bytes
    at = first_byte if kind == BYTES else values
    row = count = 0
    for index in range(len(entries)):
        entry = entries[uint64(index)]
        row = _repeat_offset(out, lists, row, index if steps else entry.row, count)
        form, start, end = entry.form, entry.start, entry.end
        if form == STEP_RANGE:
            count = end
        elif form == BYTES:
            store4(out, values + 4 * count, at - first_byte)
            at = append(out, at, data, start, end)
            count += 1
        elif kind == BYTES:
            while start < end:
                body, start = read_delimited(data, start + 1, end)
                store4(out, values + 4 * count, at - first_byte)
                at = append(out, at, data, body, start)
                count += 1
        else:
            if form == kind == INT:
                at = unpack_varints(out, at, data, start, end)
            elif form == kind == FLOAT:
                at = append(out, at, data, start, end)
            else:
                at = _put_numbers(out, at, kind, data, start, end, form)
                if at < 0:
                    return entry.row
            count = (at - values) >> (2 if kind == FLOAT else 3)
    _repeat_offset(out, lists, row, target.length, count)
    if kind == BYTES:
        store4(out, values + 4 * count, at - first_byte)
    return -1


@kernel
def fill_targets(out: MutableBytes, targets: Targets, data: Bytes, slots: Slots, entries: Entries) -> tuple[int, int]:
    """Write what `lay_out` placed. Returns the target and row of a float that is no int64, or -1 and -1."""
    for which in range(len(targets)):
        target = targets[which]
        if target.shape == NULLS:
            continue
        slot = slots[target.slot]
        own = entries[slot.first : slot.next]
        steps = slot.label & 7 == STEPS
        if target.nulls:
            _fill_validity(out, target.validity, target.length, target.shape == SCALAR, steps, own)
        misfit = -1
        if target.shape != SCALAR:
            misfit = _fill_lists(out, targets, which, steps, data, own)
        elif target.kind == BYTES:
            _fill_bytes(out, target.values, target.bytes, target.length, steps, data, own)
        else:
            if target.nulls:
                zero(out, target.values, _width(target.kind) * target.length)
            misfit = _fill_numbers(out, target.values, target.kind, steps, data, own)
        if misfit >= 0:
            return which, misfit
    return -1, -1
