"""Decode the scalars whose types have settled while their tile is still in cache, so that records are visited once.

Such a slot is *staged*. After each tile its entries are checked, written to a column in the staging buffer, and taken
off the tape. Filling then only copies that column. A value that would add to the slot's flags, or has an unusual form,
is *unfamiliar*: the caller then starts again with no slot staged.

A staged column has a value for each row, and a *mark*, which is a byte that is set unless the row is null. The size of
a column of bytes is not known in advance, so each tile adds a *piece* of it at the buffer's free end, and each piece
points to the next.
"""

from numba import int64, uint64

from tfr_arrow._kernels.example.measure import is_one_familiar_varint
from tfr_arrow._kernels.example.tape import (
    BYTES,
    EMPTY,
    FLOAT,
    INEXACT,
    INT,
    MISSING,
    NO_KIND,
    NOT_TEXT,
    TAGGED,
    Entries,
    Slots,
    value_width,
)
from tfr_arrow._kernels.intrinsics import (
    copy,
    is_inexact,
    load1,
    load4,
    low_bits,
    rarely,
    smaller,
    store1,
    store4,
    store8,
    top_bits,
    wrapping_add,
    zero,
)
from tfr_arrow._kernels.jit import PAD, Bytes, MutableBytes, helper, inlined
from tfr_arrow._kernels.text import is_text
from tfr_arrow._kernels.varints import varint_at
from tfr_arrow._kernels.wire import append

# A piece begins with two 32-bit words: where the next one is, and its own size.
PIECE_HEADER = 8


def staging_bytes(columns: int, rows: int, record_bytes: int) -> int:
    """The room that staging may need. Each value takes more of its record than a piece's header does."""
    return columns * (9 * rows + 4 * PAD) + record_bytes + PAD


@inlined
def place_column(slots: Slots, index: int, rows: int, free: int) -> int:
    """Give a staged slot its room from `free` on, and return where that ends."""
    slot = slots[index]
    slot.marks = free
    slot.last_piece = free + (rows + 63 & -64)
    slot.column = slot.last_piece + PAD
    return slot.column + (value_width(slot.staged) * (rows + 1) + 63 & -64)


@inlined
def _stage_floats(data: Bytes, entries: Entries, at: int, stop: int, out: MutableBytes, column: int, marks: int) -> int:
    while at < stop:
        entry = entries[uint64(at)]
        row, start = entry.row, entry.start
        if entry.form != FLOAT or entry.end - start != 4:
            break
        store4(out, column + 4 * row, load4(data, start))
        store1(out, marks + row, -1)
        at += 1
    return at


@inlined
def _stage_integers(
    data: Bytes, entries: Entries, at: int, stop: int, out: MutableBytes, column: int, marks: int, flags: int
) -> int:
    # Only a value outside -2**53 to 2**53 can be inexact, and that matters only until one has been.
    widest_unread = uint64(-1 if flags & INEXACT else 1 << 54)
    while at < stop:
        entry = entries[uint64(at)]
        row, start, length = entry.row, entry.start, entry.end - entry.start
        if entry.form != INT or not is_one_familiar_varint(data, start, length, flags):
            break
        value = varint_at(data, start)
        if rarely(uint64(wrapping_add(value, 1 << 53)) > widest_unread) and is_inexact(value):
            break
        store8(out, column + 8 * row, value)
        store1(out, marks + row, -1)
        at += 1
    return at


@inlined
def _stage_bytes(
    data: Bytes, entries: Entries, at: int, stop: int, out: MutableBytes, column: int, marks: int, free: int
) -> tuple[int, int]:
    """A row's length goes where the offset of its end will be."""
    while at < stop:
        entry = entries[uint64(at)]
        row, start, end = entry.row, entry.start, entry.end
        if entry.form != BYTES:
            break
        free = append(out, free, data, start, end)
        store4(out, column + 4 * row + 4, end - start)
        store1(out, marks + row, -1)
        at += 1
    return at, free


@inlined
def _sum_lengths(out: MutableBytes, at: int, stop: int, offset: int, origin: int) -> bool:
    """Turn lengths into offsets from `origin`. Returns whether any value ends inside a UTF-8 character."""
    lowest = 255
    while at < stop:
        offset += load4(out, at)
        store4(out, at, offset)
        lowest = smaller(lowest, load1(out, origin + offset) ^ 0x80)
        at += 4
    return lowest < 0x40


@helper
def stage_slot(
    data: Bytes, slots: Slots, index: int, entries: Entries, row: int, tile_end: int, out: MutableBytes, free: int
) -> int:
    """Move a slot's entries for these rows into its column. Returns the new free end, or -1 if any is unfamiliar."""
    slot = slots[index]
    kind, flags, column, marks = slot.staged, slot.flags, slot.column, slot.marks
    first_cell = column + value_width(kind) * (row + (kind == BYTES))
    cells_size = value_width(kind) * (tile_end - row)
    at, stop = int64(slot.first), slot.next
    if stop - at < tile_end - row and not flags & MISSING:
        return -1
    zero(out, first_cell, cells_size)
    zero(out, marks + row, tile_end - row)
    slot.values += stop - at
    slot.next = at
    end = start = free + PIECE_HEADER
    while True:
        if kind == BYTES:
            at, end = _stage_bytes(data, entries, at, stop, out, column, marks, end)
        elif kind == FLOAT:
            at = _stage_floats(data, entries, at, stop, out, column, marks)
        else:
            at = _stage_integers(data, entries, at, stop, out, column, marks, flags)
        if at == stop:
            break
        # Some writers store a null as a feature with no list, or with an empty one.
        entry = entries[uint64(at)]
        shown = MISSING if entry.form == NO_KIND else EMPTY if entry.form == kind | TAGGED else 0
        if entry.start != entry.end or not flags & shown:
            return -1
        slot.values -= 1
        at += 1
    if kind != BYTES:
        return free
    # The values are text if they are so when joined, and no character lies across two of them.
    store1(out, end, 0)
    splits = _sum_lengths(out, first_cell, first_cell + cells_size, slot.size, start - slot.size)
    if not flags & NOT_TEXT and (splits or not is_text(out, start, end)):
        return -1
    if end == start:
        return free
    store4(out, slot.last_piece, free)
    store4(out, free + 4, end - start)
    slot.last_piece = free
    slot.size += end - start
    return end


@helper
def copy_staged(
    out: MutableBytes, validity: int, values: int, first_byte: int, rows: int, slots: Slots, index: int, staging: Bytes
) -> None:
    """Write a staged column as Arrow's buffers. `validity` is -1 if it has no nulls."""
    slot = slots[index]
    for word in range(0 if validity < 0 else rows + 63 >> 6):
        store8(out, validity + 8 * word, top_bits(staging, slot.marks + 64 * word) & low_bits(rows - 64 * word))
    copy(out, values, staging, slot.column, value_width(slot.staged) * (rows + (slot.staged == BYTES)))
    if slot.staged == BYTES:
        store4(out, values, 0)
        piece, stop = slot.column - PAD, first_byte + slot.size
        while first_byte < stop:
            piece = load4(staging, piece)
            copy(out, first_byte, staging, piece + PIECE_HEADER, load4(staging, piece + 4))
            first_byte += load4(staging, piece + 4)
