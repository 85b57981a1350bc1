"""Columns to framed Examples, a tile of rows at a time: size each column, sum, fill each column in, add the CRCs.

A *cell* is what one Feature message holds: a row's values, or in a feature list a step's. Columns are filled in their
order in the record, so a write that overshoots lands on what is yet to be written, or on the 16 bytes of framing.
"""

from typing import Annotated

import numpy as np
from numba import uint64

from tfr_arrow._kernels.example.tape import ANNEX_EXTRAS_FIELD, BYTES, FLOAT, INT
from tfr_arrow._kernels.frame_layout import HEADER, OVERHEAD
from tfr_arrow._kernels.intrinsics import copy16, load1, load4, load8, store1, store2, store4, store8
from tfr_arrow._kernels.jit import PAD, Bytes, MutableBytes, MutableInts, array_of, helper, inlined, kernel
from tfr_arrow._kernels.packing import (
    bytes_at,
    delimited_size,
    packed_size,
    put_bytes,
    put_header,
    put_packed,
    put_varint,
    varint_size,
)
from tfr_arrow._kernels.spans import seal
from tfr_arrow._kernels.wire import DELIMITED, FIELD_1, FIELD_2

# The parts of a record, in order.
IN_CONTEXT, IN_LISTS, IN_EXTRAS = range(3)
EXTRAS_TAG = ANNEX_EXTRAS_FIELD << 3 | DELIMITED
# With key and value this short, each length in an entry takes one byte.
SHORT = 122

# A feed describes one feature's Arrow buffers to the kernel. Each buffer is an address and a size in bytes, which is 0
# if there is none. Offsets of lists are int64.
FEED = np.dtype(
    [
        (name, "i8")
        for name in (
            *("part", "key", "key_size", "kind", "scratch"),
            *("values", "values_size", "bounds", "bounds_size", "wide_bounds"),
            *("valid", "valid_size", "valid_shift", "lists", "lists_size"),
            *("row_valid", "row_valid_size", "row_valid_shift", "steps", "steps_size"),
        )
    ],
    align=True,
)
Feeds = Annotated[np.ndarray, array_of(FEED)]


@inlined
def _is_set(bits: Bytes, index: int) -> bool:
    return len(bits) == 0 or load1(bits, index >> 3) >> (index & 7) & 1 == 1


@inlined
def _bound(bounds: Bytes, wide: int, index: int) -> int:
    return load8(bounds, 8 * index) if wide else load4(bounds, 4 * index)


@inlined
def _range_of(lists: Bytes, cell: int) -> tuple[int, int]:
    return (load8(lists, 8 * cell), load8(lists, 8 * cell + 8)) if len(lists) else (cell, cell + 1)


@inlined
def _list_size(kind: int, body: int) -> int:
    return body if kind == BYTES or body == 0 else delimited_size(body)


@inlined
def _entry_size(key_size: int, value_size: int) -> int:
    return delimited_size(key_size + varint_size(value_size) + value_size)


@inlined
def _put_entry_head(out: MutableBytes, at: int, keys: Bytes, key: int, key_size: int, value_size: int) -> int:
    at = put_header(out, at, FIELD_1, key_size + varint_size(value_size) + value_size)
    return put_varint(out, put_bytes(out, at, keys, key, key + key_size), value_size)


@helper
def _measure_cells(feeds: Feeds, which: int, cell: int, stop: int, scratch: MutableInts) -> None:
    """Note the size of each cell's values, or -1 if it is null."""
    feed = feeds[which]
    kind, shift, wide, bodies = feed.kind, feed.valid_shift, feed.wide_bounds, scratch[feed.scratch :]
    values, bounds = bytes_at(feed.values, feed.values_size), bytes_at(feed.bounds, feed.bounds_size)
    valid, lists = bytes_at(feed.valid, feed.valid_size), bytes_at(feed.lists, feed.lists_size)
    while cell < stop:
        first, last = _range_of(lists, cell)
        body = 0
        if not _is_set(valid, cell + shift):
            body = -1
        elif kind == INT:
            body = packed_size(values, 8 * first, 8 * last)
        elif kind == FLOAT:
            body = 4 * (last - first)
        else:
            for index in range(first, last):
                body += delimited_size(_bound(bounds, wide, index + 1) - _bound(bounds, wide, index))
        bodies[uint64(cell)] = body
        cell += 1


@inlined
def _feature_size(kind: int, body: int) -> int:
    return 0 if body < 0 else delimited_size(_list_size(kind, body))


@inlined
def _put_cell(out: MutableBytes, at: int, feeds: Feeds, which: int, cell: int, body: int) -> int:
    feed = feeds[uint64(which)]
    kind, values = feed.kind, bytes_at(feed.values, feed.values_size)
    first, last = _range_of(bytes_at(feed.lists, feed.lists_size), cell)
    at = put_header(out, at, kind << 3 | DELIMITED, _list_size(kind, body))
    if kind == BYTES:
        bounds, wide = bytes_at(feed.bounds, feed.bounds_size), feed.wide_bounds
        for index in range(first, last):
            start, end = _bound(bounds, wide, index), _bound(bounds, wide, index + 1)
            at = put_bytes(out, put_header(out, at, FIELD_1, end - start), values, start, end)
    elif body and kind == INT:
        at = put_packed(out, put_header(out, at, FIELD_1, body), values, 8 * first, 8 * last)
    elif body:
        at = put_bytes(out, put_header(out, at, FIELD_1, body), values, 4 * first, 4 * last)
    return at


@inlined
def _steps_size(kind: int, bodies: MutableInts, first: int, last: int) -> int:
    size = 0
    for cell in range(first, last):
        size += delimited_size(_feature_size(kind, bodies[uint64(cell)]))
    return size


@helper
def _measure_lists(feeds: Feeds, which: int, row: int, sizes: MutableInts, scratch: MutableInts) -> None:
    feed = feeds[which]
    kind, key_size, bodies = feed.kind, feed.key_size, scratch[feed.scratch :]
    valid, steps = bytes_at(feed.row_valid, feed.row_valid_size), bytes_at(feed.steps, feed.steps_size)
    _measure_cells(feeds, which, _range_of(steps, row)[0], _range_of(steps, row + len(sizes) - 1)[1], scratch)
    for index in range(len(sizes)):
        first, last = _range_of(steps, row + index)
        if _is_set(valid, row + index + feed.row_valid_shift):
            size = _steps_size(kind, bodies, first, last) if len(steps) else _feature_size(kind, bodies[uint64(first)])
            sizes[index] += _entry_size(key_size, size)


@helper
def _fill_lists(
    out: MutableBytes, feeds: Feeds, which: int, keys: Bytes, row: int, cursors: MutableInts, scratch: MutableInts
) -> None:
    feed = feeds[which]
    kind, bodies = feed.kind, scratch[feed.scratch :]
    valid, steps = bytes_at(feed.row_valid, feed.row_valid_size), bytes_at(feed.steps, feed.steps_size)
    for index in range(len(cursors)):
        first, last = _range_of(steps, row + index)
        if not _is_set(valid, row + index + feed.row_valid_shift):
            continue
        size = _steps_size(kind, bodies, first, last) if len(steps) else _feature_size(kind, bodies[uint64(first)])
        at = _put_entry_head(out, cursors[index], keys, feed.key, feed.key_size, size)
        for cell in range(first, last):
            body = bodies[uint64(cell)]
            if len(steps):
                at = put_header(out, at, FIELD_1, _feature_size(kind, body))
            if body >= 0:
                at = _put_cell(out, at, feeds, which, cell, body)
        cursors[index] = at


@inlined
def _scalar_span(kind: int, values: Bytes, bounds: Bytes, wide: int, row: int) -> tuple[int, int]:
    """Where a row's one value starts, and its size on the wire."""
    if kind == BYTES:
        start = _bound(bounds, wide, row)
        return start, _bound(bounds, wide, row + 1) - start
    return (4 * row, 4) if kind == FLOAT else (8 * row, varint_size(load8(values, 8 * row)))


@inlined
def _measure_scalars_of(kind: int, feeds: Feeds, which: int, row: int, sizes: MutableInts) -> None:
    feed = feeds[which]
    key_size, shift, wide = feed.key_size, feed.valid_shift, feed.wide_bounds
    values, bounds = bytes_at(feed.values, feed.values_size), bytes_at(feed.bounds, feed.bounds_size)
    valid = bytes_at(feed.valid, feed.valid_size)
    for index in range(len(sizes)):
        size = key_size + _scalar_span(kind, values, bounds, wide, row + index)[1]
        size = size + 7 if size <= SHORT else _entry_size(key_size, delimited_size(delimited_size(size - key_size)))
        sizes[uint64(index)] += size & -int(_is_set(valid, row + index + shift))


@inlined
def _fill_scalars_of(
    kind: int, out: MutableBytes, feeds: Feeds, which: int, keys: Bytes, row: int, cursors: MutableInts
) -> None:
    feed = feeds[which]
    key, key_size, shift, wide = feed.key, feed.key_size, feed.valid_shift, feed.wide_bounds
    values, bounds = bytes_at(feed.values, feed.values_size), bytes_at(feed.bounds, feed.bounds_size)
    valid = bytes_at(feed.valid, feed.valid_size)
    for index in range(len(cursors)):
        if not _is_set(valid, row + index + shift):
            continue
        at = cursors[uint64(index)]
        start, size = _scalar_span(kind, values, bounds, wide, row + index)
        if key_size + size <= SHORT:
            store2(out, at, (key_size + size + 5) << 8 | FIELD_1)
            copy16(out, at + 2, keys, key)
            done = 16
            while done < key_size:
                copy16(out, at + 2 + done, keys, key + done)
                done += 16
            at += key_size + 7
            # Three lengths, with the tags of the list and of its value between them.
            store8(out, at - 5, size * 0x0100010001 + 0x000A020204 + (kind << 11))
        else:
            at = _put_long_scalar_head(out, at, keys, key, key_size, kind, size)
        if kind == BYTES:
            put_bytes(out, at, values, start, start + size)
        elif kind == FLOAT:
            store4(out, at, load4(values, start))
        else:
            put_varint(out, at, load8(values, start))
        cursors[uint64(index)] = at + size


@helper
def _put_long_scalar_head(
    out: MutableBytes, at: int, keys: Bytes, key: int, key_size: int, kind: int, size: int
) -> int:
    at = _put_entry_head(out, at, keys, key, key_size, delimited_size(delimited_size(size)))
    return put_header(out, put_header(out, at, kind << 3 | DELIMITED, delimited_size(size)), FIELD_1, size)


@helper
def _measure_scalars(feeds: Feeds, which: int, row: int, sizes: MutableInts) -> None:
    # A constant kind gives each its own loop.
    if feeds[which].kind == BYTES:
        _measure_scalars_of(BYTES, feeds, which, row, sizes)
    elif feeds[which].kind == FLOAT:
        _measure_scalars_of(FLOAT, feeds, which, row, sizes)
    else:
        _measure_scalars_of(INT, feeds, which, row, sizes)


@helper
def _fill_scalars(out: MutableBytes, feeds: Feeds, which: int, keys: Bytes, row: int, cursors: MutableInts) -> None:
    if feeds[which].kind == BYTES:
        _fill_scalars_of(BYTES, out, feeds, which, keys, row, cursors)
    elif feeds[which].kind == FLOAT:
        _fill_scalars_of(FLOAT, out, feeds, which, keys, row, cursors)
    else:
        _fill_scalars_of(INT, out, feeds, which, keys, row, cursors)


@helper
def _add_notes(out: MutableBytes, feeds: Feeds, which: int, row: int, cursors: MutableInts, fill: bool) -> None:
    """The annex's notes come ready made, a span for each row."""
    feed = feeds[which]
    values, bounds = bytes_at(feed.values, feed.values_size), bytes_at(feed.bounds, feed.bounds_size)
    for index in range(len(cursors)):
        start, end = _range_of(bounds, row + index)
        if fill and start < end:
            put_bytes(out, cursors[index], values, start, end)
        cursors[index] += end - start


@helper
def _open_part(out: MutableBytes, part: int, sizes: MutableInts, cursors: MutableInts) -> None:
    for index in range(len(cursors)):
        at, size = cursors[index], sizes[index]
        if part == IN_EXTRAS and size:
            store1(out, at, EXTRAS_TAG & 127 | 128)
            at = put_header(out, at + 1, EXTRAS_TAG >> 7, size)
        elif part == IN_CONTEXT or size:
            at = put_header(out, at, FIELD_1 if part == IN_CONTEXT else FIELD_2, size)
        cursors[index] = at


@kernel
def encode_rows(
    out: MutableBytes, bounds: MutableInts, row: int, feeds: Feeds, keys: Bytes, tile: MutableInts, scratch: MutableInts
) -> tuple[int, int]:
    """Write a record for each row from `row` on, and its end to `bounds[row + 1]`. `feeds` are in order of part.

    `tile` has four cells for each row of a tile. Returns the row reached, and the size that `out` then needs.
    """
    rows = len(bounds) - 1
    while row < rows:
        count = min(len(tile) // 4, rows - row)
        for index in range(3 * count):
            tile[index] = 0
        for which in range(len(feeds)):
            feed = feeds[which]
            sizes = tile[feed.part * count : (feed.part + 1) * count]
            if feed.part == IN_EXTRAS:
                _add_notes(out, feeds, which, row, sizes, False)
            elif feed.lists_size or feed.steps_size:
                _measure_lists(feeds, which, row, sizes, scratch)
            else:
                _measure_scalars(feeds, which, row, sizes)
        at, cursors = bounds[row], tile[3 * count : 4 * count]
        for index in range(count):
            cursors[index] = at + HEADER
            lists, extras = tile[count + index], tile[2 * count + index]
            at += OVERHEAD + delimited_size(tile[index])
            at += (delimited_size(lists) if lists else 0) + (1 + delimited_size(extras) if extras else 0)
            bounds[row + index + 1] = at
        if at + PAD > len(out):
            return row, at + PAD
        part = IN_CONTEXT
        _open_part(out, part, tile, cursors)
        for which in range(len(feeds)):
            feed = feeds[which]
            if feed.part != part:
                part = feed.part
                _open_part(out, part, tile[part * count :], cursors)
            if part == IN_EXTRAS:
                _add_notes(out, feeds, which, row, cursors, True)
            elif feed.lists_size or feed.steps_size:
                _fill_lists(out, feeds, which, keys, row, cursors, scratch)
            else:
                _fill_scalars(out, feeds, which, keys, row, cursors)
        for index in range(row, row + count):
            seal(out, bounds[index], bounds[index + 1])
        row += count
    return row, 0
