"""Turn a measured tape into Arrow buffers, one feature at a time, all in one exactly sized block."""

from typing import Annotated

import numpy as np
from numba import float64, int64, uint64

from tfr_arrow._kernels.example.stage import copy_staged
from tfr_arrow._kernels.example.tape import (
    BYTES,
    FLOAT,
    INT,
    KIND,
    MANY,
    NO_KIND,
    STEP_RANGE,
    STEPS,
    TAGGED,
    TILE_BYTES,
    Entries,
    Slots,
    rows_in_a_tile,
    value_width,
)
from tfr_arrow._kernels.intrinsics import (
    first_top_bits,
    float32_from_bits,
    float64_bits,
    larger,
    load1,
    load4,
    load8,
    prefetch,
    rarely,
    store1,
    store4,
    store8,
    top_bits,
    trailing_zeros,
    zero,
)
from tfr_arrow._kernels.jit import PAD, Bytes, Ints, MutableBytes, MutableTable, array_of, helper, inlined, kernel
from tfr_arrow._kernels.varints import varint_at
from tfr_arrow._kernels.wire import append, read_delimited, unpack_varints

# A target is one Arrow array to fill, and has one of these shapes.
# A STEP_LIST is the outer list only: the target after it is its child.
NULLS, SCALAR, LIST, STEP_LIST = range(4)
# Beside the wire's own kinds, values can be written as this one.
DOUBLE = 4

TARGET = np.dtype(
    [
        *[("slot", "i8"), ("shape", "i8"), ("kind", "i8")],
        # Set here: the array's length and null count, and where its buffers start in the block.
        *[("length", "i8"), ("nulls", "i8"), ("validity", "i8"), ("lists", "i8"), ("values", "i8"), ("bytes", "i8")],
        # How far filling has come: entries taken, offsets written, values and bytes written.
        *[("taken", "i8"), ("row", "i8"), ("count", "i8"), ("size", "i8")],
    ],
    align=True,
)
Targets = Annotated[np.ndarray, array_of(TARGET)]


@helper
def _reserve(buffers: MutableTable, count: int, size: int) -> int:
    """Place one more buffer after `count` others, aligned, and with room for wide stores to overshoot."""
    buffers[count, 0] = (buffers[count - 1, 0] + buffers[count - 1, 1] + PAD + 63) & -64 if count else 0
    buffers[count, 1] = size
    return buffers[count, 0]


@inlined
def _marks_size(targets: Targets) -> int:
    """The block ends with scratch space: a byte for each row of its longest array."""
    longest = 0
    for which in range(len(targets)):
        longest = larger(longest, targets[which].length)
    return (longest + 63) & -64


@kernel
def lay_out(
    targets: Targets, rows: int, slots: Slots, nodes: MutableTable, buffers: MutableTable
) -> tuple[int, int, int]:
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
        target.values = _reserve(buffers, count, value_width(target.kind) * (length + (target.kind == BYTES)))
        count += 1
        if target.kind == BYTES:
            target.bytes = _reserve(buffers, count, slot.size)
            count += 1
    return node_count, count, _reserve(buffers, count, 0) + _marks_size(targets)


@helper
def _put_numbers(out: MutableBytes, at: int, kind: int, data: Bytes, position: int, end: int, form: int) -> int:
    """Write numbers of any form as `kind`. Returns the position after them, or -1 if a float is no int64."""
    while position < end:
        if form & TAGGED:
            position += 1
        if form & KIND == INT:
            value = varint_at(data, position)
            position += trailing_zeros(~first_top_bits(data, position)) + 1
            store8(out, at, value if kind == INT else float64_bits(float64(value)))
        elif kind == FLOAT:
            store4(out, at, load4(data, position))
            position += 4
        else:
            number = float32_from_bits(load4(data, position))
            if kind == INT and not (-(2.0**63) <= number < 2.0**63 and int64(number) == number):
                return -1
            store8(out, at, int64(number) if kind == INT else float64_bits(number))
            position += 4
        at += value_width(kind)
    return at


@inlined
def _repeat_offset(out: MutableBytes, offsets: int, row: int, last_row: int, offset: int) -> int:
    """Write the offsets of `row` to `last_row`, four at a time, so that a few missing rows cost no branch."""
    while True:
        store8(out, offsets + 4 * row, offset << 32 | offset)
        store8(out, offsets + 4 * row + 8, offset << 32 | offset)
        row += 4
        if row > last_row:
            return last_row + 1


@inlined
def _pack_marks(out: MutableBytes, validity: int, marks: MutableBytes, row: int, last_row: int) -> None:
    """Move the marks of these rows into a validity bitmap. A byte a row is quicker to set than a bit."""
    for word in range(row >> 6, (last_row >> 6) + 1):
        store8(out, validity + 8 * word, load8(out, validity + 8 * word) | top_bits(marks, 64 * word))
        zero(marks, 64 * word, 64)


@helper
def _fill_scalars(
    out: MutableBytes, marks: MutableBytes, targets: Targets, which: int, steps: bool, data: Bytes, entries: Entries,
    stop: int, bytes_ahead: int,
) -> int:  # fmt: skip
    target = targets[which]
    kind, values = target.kind, target.values
    # Each entry fetches a little of the next tile, since a CPU drops such requests if they come all at once.
    entries_ahead = stop - target.taken
    if kind == BYTES:
        first_byte, row, size = target.bytes, target.row, target.size
        for index in range(target.taken, stop):
            entry = entries[uint64(index)]
            start, end = entry.start, entry.end
            prefetch(data, start + bytes_ahead)
            prefetch(entries, index + entries_ahead)
            row = _repeat_offset(out, values, row, index if steps else entry.row, size)
            store1(marks, row - 1, -int64(entry.form == BYTES))
            append(out, first_byte + size, data, start, end)
            size += end - start
        target.row, target.size = row, size
        return -1
    for index in range(target.taken, stop):
        entry = entries[uint64(index)]
        row = index if steps else entry.row
        start, end = entry.start, entry.end
        prefetch(data, start + bytes_ahead)
        prefetch(entries, index + entries_ahead)
        if start == end:
            continue
        store1(marks, row, -1)
        if entry.form == kind == FLOAT:
            store4(out, values + 4 * row, load4(data, start))
        elif entry.form == kind == INT:
            store8(out, values + 8 * row, varint_at(data, start))
        elif _put_numbers(out, values + value_width(kind) * row, kind, data, start, end, entry.form) < 0:
            return entry.row
    return -1


@helper
def _fill_lists(
    out: MutableBytes, marks: MutableBytes, targets: Targets, which: int, steps: bool, data: Bytes, entries: Entries,
    stop: int, bytes_ahead: int, has_many: bool,
) -> int:  # fmt: skip
    target = targets[which]
    kind, lists, values, first_byte = target.kind, target.lists, target.values, target.bytes
    row, count, entries_ahead = target.row, target.count, stop - target.taken
    at = first_byte + target.size if kind == BYTES else values + value_width(kind) * count
    for index in range(target.taken, stop):
        entry = entries[uint64(index)]
        row = _repeat_offset(out, lists, row, index if steps else entry.row, count)
        form, start, end = entry.form, entry.start, entry.end
        prefetch(data, start + bytes_ahead)
        prefetch(entries, index + entries_ahead)
        store1(marks, row - 1, -int64(form != NO_KIND))
        if form == kind == INT and not has_many:
            store8(out, at, varint_at(data, start))
            count += start < end
            at = values + 8 * count
        elif form == STEP_RANGE:
            count = end
        elif form == BYTES:
            store4(out, values + 4 * count, at - first_byte)
            at = append(out, at, data, start, end)
            count += 1
        elif kind == BYTES:
            while start < end:
                body, length = start + 2, load1(data, start + 1)
                start = body + length
                if rarely(length >= 128):
                    body, start = read_delimited(data, body - 1, end)
                store4(out, values + 4 * count, at - first_byte)
                at = append(out, at, data, body, start)
                count += 1
        else:
            if form & KIND == kind == INT:
                at = unpack_varints(out, at, data, start, end, form != INT)
            elif form == kind == FLOAT:
                at = append(out, at, data, start, end)
            elif form & KIND == kind == FLOAT:
                while start < end:
                    store4(out, at, load4(data, start + 1))
                    at, start = at + 4, start + 5
            else:
                at = _put_numbers(out, at, kind, data, start, end, form)
                if at < 0:
                    return entry.row
            count = (at - values) >> (2 if kind == FLOAT else 3)
    target.row, target.count, target.size = row, count, at - first_byte if kind == BYTES else 0
    return -1


@inlined
def _entries_before(entries: Entries, at: int, row: int) -> int:
    """The end of the entries from `at` that lie before `row`. A binary search would stray outside the cache."""
    while at + 8 < len(entries) and entries[uint64(at + 8)].row < row:
        at += 8
    while at < len(entries) and entries[uint64(at)].row < row:
        at += 1
    return at


@kernel
def fill_targets(
    out: MutableBytes, targets: Targets, data: Bytes, starts: Ints, ends: Ints, slots: Slots, entries: Entries,
    staging: Bytes,
) -> tuple[int, int]:  # fmt: skip
    """Write what `lay_out` placed. Returns the target and row of a float that is no int64, or -1 and -1."""
    marks = out[len(out) - _marks_size(targets) :]
    zero(marks, 0, len(marks))
    tile_end = 0
    # A wide table's output outweighs its records, so there it is the output that must stay in cache.
    tile_rows = rows_in_a_tile(starts, ends, 0) if len(targets) < 512 else len(starts)
    bytes_ahead = TILE_BYTES if len(targets) < 512 else 0
    while True:
        is_first = tile_end == 0
        tile_end += tile_rows
        for which in range(len(targets)):
            target = targets[which]
            slot = slots[target.slot]
            if is_first and slot.staged:
                validity = target.validity if target.nulls else -1
                copy_staged(out, validity, target.values, target.bytes, len(starts), slots, target.slot, staging)
            if target.shape == NULLS or slot.staged:
                continue
            if is_first and target.nulls:
                zero(out, target.validity, (target.length + 63) // 64 * 8)
                if target.shape == SCALAR and target.kind != BYTES:
                    zero(out, target.values, value_width(target.kind) * target.length)
            own = entries[slot.first : slot.next]
            steps = slot.label & 7 == STEPS
            taken = target.taken
            stop = _entries_before(own, taken, tile_end)
            if target.shape == SCALAR:
                misfit = _fill_scalars(out, marks, targets, which, steps, data, own, stop, bytes_ahead)
            else:
                misfit = _fill_lists(
                    out, marks, targets, which, steps, data, own, stop, bytes_ahead, slot.flags & MANY != 0
                )
            if misfit >= 0:
                return which, misfit
            if stop > taken:
                first, last = (taken, stop - 1) if steps else (int64(own[taken].row), int64(own[stop - 1].row))
                if target.nulls:
                    _pack_marks(out, target.validity, marks, first, last)
                else:
                    zero(marks, first, last + 1 - first)
            target.taken = stop
            if tile_end >= len(starts) and target.shape != SCALAR:
                _repeat_offset(out, target.lists, target.row, target.length, target.count)
                target.row = target.length = target.count
            if tile_end >= len(starts) and target.kind == BYTES:
                _repeat_offset(out, target.values, target.row, target.length, target.size)
        if tile_end >= len(starts):
            return -1, -1
