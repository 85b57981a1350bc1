"""Go down the tape one feature at a time: check its values, total them, and flag what decides its column's type."""

from typing import Annotated

import numpy as np
from numba import uint64

from tfr_arrow._kernels.example.tape import (
    BYTES,
    BYTES_VALUES,
    EMPTY,
    FEATURE_LIST,
    FLAG_COUNT,
    FLOAT,
    HAS_FLOAT,
    HAS_INT,
    INEXACT,
    INT,
    KIND,
    MANY,
    MAYBE_NEGATIVE,
    MISSING,
    NO_KIND,
    NOT_TEXT,
    SEEN,
    STEP_RANGE,
    STEPS,
    TAGGED,
    VALUES,
    Entries,
    Slots,
    prefetch_entries,
)
from tfr_arrow._kernels.intrinsics import leading_zeros, load1, load8, low_bits, top_bits, trailing_zeros, wrapping_add
from tfr_arrow._kernels.jit import Bytes, MutableBytes, array_of, helper, inlined
from tfr_arrow._kernels.text import is_short_ascii_text, is_text
from tfr_arrow._kernels.wire import (
    DELIMITED,
    FIXED32,
    VARINT,
    count_varints,
    read_delimited,
    read_varint,
    varint_of_size,
)

FirstRows = Annotated[np.ndarray, array_of(np.int32, ndim=2)]


@inlined
def _is_inexact(value: int) -> bool:
    return leading_zeros(value ^ value >> 63) + trailing_zeros(value) < 64 - 53


@helper
def _measure_each(data: Bytes, position: int, end: int, form: int, flags: int) -> tuple[int, int, int]:
    """The count of a list's values (-1 if it is irregular), their bytes, and `flags` with what they add."""
    count = size = 0
    while position < end:
        if form & TAGGED:
            wire_type = DELIMITED if form & KIND == BYTES else FIXED32 if form & KIND == FLOAT else VARINT
            if load1(data, position) != 1 << 3 | wire_type:
                return -1, 0, flags
            position += 1
        if form & KIND == BYTES:
            start, position = read_delimited(data, position, end)
            size += position - start
            if position >= 0 and not flags & NOT_TEXT and not is_short_ascii_text(data, start, position - start):
                flags |= 0 if is_text(data, start, position) else NOT_TEXT
        elif form & KIND == FLOAT:
            position += 4
        else:
            value, position = read_varint(data, position, end)
            if _is_inexact(value):
                flags |= INEXACT
            if value < 0:
                flags |= MAYBE_NEGATIVE
        if not 0 <= position <= end:
            return -1, 0, flags
        count += 1
    return count, size, flags


@helper
def _has_inexact(data: Bytes, position: int, end: int) -> bool:
    """Whether a well-formed packed run has a value that is not exact in float64."""
    found = False
    while position < end and not found:
        last_bytes, start = ~top_bits(data, position) & low_bits(end - position), 0
        while last_bytes:
            stop = trailing_zeros(last_bytes) + 1
            found |= _is_inexact(varint_of_size(data, position + start, stop - start))
            start = stop
            last_bytes &= wrapping_add(last_bytes, -1)
        position += start
    return found


@helper
def _witness(first_rows: FirstRows, index: int, new_flags: int, row: int) -> None:
    for bit in range(FLAG_COUNT):
        if new_flags >> bit & 1:
            first_rows[index, bit] = row


@inlined
def _pass_single_values(data: Bytes, entries: Entries, at: int, stop: int, flags: int) -> tuple[int, int]:
    """The hot loops: pass entries of one value that add nothing to `flags`. Returns where they end, and their bytes."""
    size = 0
    if flags & BYTES_VALUES:
        while at < stop:
            entry = entries[uint64(at)]
            length = entry.end - entry.start
            if entry.form != BYTES or not (flags & NOT_TEXT or is_short_ascii_text(data, entry.start, length)):
                break
            size += length
            at += 1
    elif flags & HAS_FLOAT:
        while at < stop:
            entry = entries[uint64(at)]
            if entry.form != FLOAT or entry.end - entry.start != 4:
                break
            at += 1
    elif flags & HAS_INT:
        while at < stop:
            entry = entries[uint64(at)]
            # The first byte with no continuation bit must be the last, and among the first seven.
            last_bit = trailing_zeros(~load8(data, entry.start) & 0x80808080808080)
            if entry.form != INT or last_bit != 8 * (entry.end - entry.start) - 1:
                break
            at += 1
    return at, size


@helper
def measure_slot(
    data: Bytes, slots: Slots, index: int, entries: Entries, first_rows: FirstRows, irregular: MutableBytes
) -> None:
    """Add a slot's new entries to its flags and totals, and note in `first_rows` the row that first shows each flag."""
    slot = slots[index]
    flags, present, values, total_size = slot.flags, slot.present, slot.values, slot.size
    at, stop = slot.first + slot.measured, slot.next
    prefetch_entries(entries, stop, stop - at)
    while at < stop:
        if flags & (VALUES | MANY) == VALUES and slot.label & 7 != FEATURE_LIST:
            passed, size = _pass_single_values(data, entries, at, stop, flags)
            present, values, total_size, at = present + passed - at, values + passed - at, total_size + size, passed
            if at == stop:
                break
        entry = entries[uint64(at)]
        at += 1
        form, start, end = entry.form, entry.start, entry.end
        count, size, found = -1, 0, flags | SEEN
        if form == BYTES:
            count, size = 1, end - start
            if not flags & NOT_TEXT and not is_text(data, start, end):
                found |= NOT_TEXT
        elif form == FLOAT and (end - start) & 3 == 0:
            count = (end - start) >> 2
        elif form == INT:
            count, has_long = count_varints(data, start, end)
            if has_long and not flags & INEXACT and _has_inexact(data, start, end):
                found |= INEXACT
            if has_long and end - start - count >= 9:
                found |= MAYBE_NEGATIVE
        elif form == NO_KIND or form == STEP_RANGE:
            count = end - start
        if count < 0:
            count, size, found = _measure_each(data, start, end, form, found)
            if count < 0:
                irregular[entry.row] = 1
        if form == NO_KIND:
            found |= MISSING
        else:
            found |= 1 << (form & KIND) | (EMPTY if count == 0 else VALUES if count == 1 else VALUES | MANY)
            found |= BYTES_VALUES if count and form & KIND == BYTES else 0
            present += 1
            values += count
            total_size += size
        if found != flags:
            _witness(first_rows, index, found & ~flags, entry.row)
            flags = found
    slot.flags, slot.present, slot.values, slot.size = flags, present, values, total_size
    slot.measured = stop - slot.first


@inlined
def flag_absence(slots: Slots, index: int, rows: int, entries: Entries, first_rows: FirstRows) -> None:
    slot = slots[index]
    if slot.measured < rows and slot.label & 7 != STEPS and not slot.flags & MISSING:
        row = 0
        while row < slot.measured and entries[slot.first + row].row == row:
            row += 1
        _witness(first_rows, index, MISSING, row)
        slot.flags |= MISSING
