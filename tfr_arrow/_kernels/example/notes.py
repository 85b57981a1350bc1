"""The notes in a record's annex: write and apply the corrections of float64 values, and find notes by key.

A note is a 4-byte key, a varint size and a body. docs/reference/annex.md describes the bodies.
"""

from typing import Annotated

import numpy as np
from numba import uint64

from tfr_arrow._kernels.crc import ALL_ONES, crc_word
from tfr_arrow._kernels.example.tape import Entries
from tfr_arrow._kernels.intrinsics import (
    float32_bits,
    float32_from_bits,
    float64_bits,
    float64_from_bits,
    load4,
    load8,
    store4,
    store8,
    wrapping_add,
)
from tfr_arrow._kernels.jit import Bytes, Ints, MutableBytes, MutableInts, array_of, inlined, kernel
from tfr_arrow._kernels.packing import put_varint
from tfr_arrow._kernels.wire import read_delimited

KEY_BYTES = CHECK_BYTES = 4
# For each key and row, the start and end of the note's body: both 0 if there is none.
Spans = Annotated[np.ndarray, array_of(np.int32, ndim=3)]
RowSpans = Annotated[np.ndarray, array_of(np.int32, ndim=2)]


@inlined
def _widened(single: int) -> int:
    """A float32's bits as a float64's. CPUs differ in how they convert a NaN, so that is done here."""
    if single & 0x7FFFFFFF > 0x7F800000:
        return single >> 31 << 63 | 0x7FF8 << 48 | (single & 0x7FFFFF) << 29
    return float64_bits(float32_from_bits(single))


@inlined
def _correction(doubles: Bytes, singles: Bytes, index: int) -> int:
    return wrapping_add(load8(doubles, 8 * index), wrapping_add(~_widened(load4(singles, 4 * index)), 1))


@kernel
def split_doubles(
    singles: MutableBytes, notes: MutableBytes, bounds: MutableInts, key: int, doubles: Bytes, rows: Ints
) -> None:
    """Round values to float32, and write a note for each row that this changes. `rows` are the rows' offsets."""
    at = bounds[0] = 0
    for row in range(len(rows) - 1):
        first, last = rows[uint64(row)], rows[uint64(row + 1)]
        changed = far = 0
        check = ALL_ONES
        for index in range(first, last):
            single = float32_bits(float64_from_bits(load8(doubles, 8 * index)))
            store4(singles, 4 * index, single)
            check = crc_word(check, _widened(single))
            correction = _correction(doubles, singles, index)
            changed |= correction
            far |= wrapping_add(correction, 1 << 31) >> 32
        if changed:
            width = 8 if far else 4
            store4(notes, at, key)
            at = put_varint(notes, at + KEY_BYTES, CHECK_BYTES + width * (last - first))
            store4(notes, at, check ^ ALL_ONES)
            at += CHECK_BYTES
            for index in range(first, last):
                store8(notes, at, _correction(doubles, singles, index))
                at += width
        bounds[uint64(row + 1)] = at


@kernel
def find_notes(spans: Spans, keys: Ints, data: Bytes, entries: Entries) -> None:
    """`keys` are sorted, and `entries` are the records' extras. What follows a malformed note is passed over."""
    for entry in entries:
        position, end, which = entry.start, entry.end, 0
        while 0 <= position < end - KEY_BYTES:
            key = load4(data, position)
            start, position = read_delimited(data, position + KEY_BYTES, end)
            # Our writer sorts them too, so the next key is usually the one.
            if which >= len(keys) or keys[which] != key:
                which, size = 0, len(keys)
                while size > 1:
                    which += size >> 1 if keys[which + (size >> 1)] <= key else 0
                    size -= size >> 1
            if keys[which] == key and position >= 0:
                spans[which, entry.row, 0], spans[which, entry.row, 1] = start, position
                which += 1


@kernel
def correct_doubles(
    doubles: MutableBytes, visible: Bytes, narrow: bool, rows: Ints, spans: RowSpans, data: Bytes
) -> None:
    """Widen the visible values, which are float32 if `narrow`, and correct each row whose note's check holds."""
    for row in range(len(rows) - 1):
        first, last = rows[uint64(row)], rows[uint64(row + 1)]
        check = ALL_ONES
        for index in range(first, last):
            bits = _widened(load4(visible, 4 * index)) if narrow else load8(visible, 8 * index)
            store8(doubles, 8 * index, bits)
            check = crc_word(check, bits)
        at = spans[row, 0] + CHECK_BYTES
        size = spans[row, 1] - at
        width = 4 if size == 4 * (last - first) else 8
        if size == width * (last - first) and load4(data, at - CHECK_BYTES) == check ^ ALL_ONES:
            for index in range(first, last):
                correction = load8(data, at) if width == 8 else (load4(data, at) ^ 1 << 31) - (1 << 31)
                store8(doubles, 8 * index, wrapping_add(load8(doubles, 8 * index), correction))
                at += width
