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
    STEPS,
    TAGGED,
    VALUES,
    Entries,
    Slots,
)
from tfr_arrow._kernels.intrinsics import (
    bytes_between,
    copy32,
    count_ones,
    first_bytes_between,
    first_top_bits,
    is_inexact,
    leading_zeros,
    load1,
    low_bits,
    shift_right,
    store1,
    top_bits,
    trailing_zeros,
    wrapping_add,
)
from tfr_arrow._kernels.jit import PAD, Bytes, MutableBytes, array_of, helper, inlined
from tfr_arrow._kernels.text import is_text
from tfr_arrow._kernels.varints import every_second_varint, varint_at
from tfr_arrow._kernels.wire import FIELD_1, FIXED32, VARINT, append, count_varints, read_delimited

# Short values are joined, with spaces between them, and checked for text in one go. The longer are checked in place.
LONGEST_JOINED, JOINED_BYTES = 128, 4096
SCRATCH_BYTES = JOINED_BYTES + LONGEST_JOINED + 1 + PAD
SPACE = 0x20
# The tags before the values of an unpacked list.
INT_TAG, FLOAT_TAG = 1 << 3 | VARINT, 1 << 3 | FIXED32

FirstRows = Annotated[np.ndarray, array_of(np.int32, ndim=2)]


@inlined
def _measure_strings(data: Bytes, position: int, end: int, flags: int, scratch: MutableBytes) -> tuple[int, int, int]:
    """The count of a list's values (-1 if it is irregular), their bytes, and `flags` with what they add."""
    count = size = 0
    while position < end:
        first, joined = position, 0
        # Most values are short. This loop for them makes no calls, so it keeps all that it needs in registers.
        while position < end and joined < JOINED_BYTES:
            length = load1(data, position + 1)
            if load1(data, position) != FIELD_1 or length > 32:
                break
            copy32(scratch, joined, data, position + 2)
            store1(scratch, joined + length, SPACE)
            position, joined = position + length + 2, joined + length + 1
        if position > end:
            return -1, 0, flags
        short = position - first - joined  # Each value has two bytes beside it in the list, and one when joined.
        count, size = count + short, size + joined - short
        if joined and not flags & NOT_TEXT and not is_text(scratch, 0, joined):
            flags |= NOT_TEXT
        if position < end and joined < JOINED_BYTES:
            tag = load1(data, position)
            start, position = read_delimited(data, position + 1, end)
            if position < 0 or tag != FIELD_1:
                return -1, 0, flags
            count, size = count + 1, size + position - start
            if not flags & NOT_TEXT and not is_text(data, start, position):
                flags |= NOT_TEXT
    return count, size, flags


@inlined
def _has_int_tags(data: Bytes, position: int, end: int) -> bool:
    """Whether the first of a run of varints is a tag, and so is every second one from there."""
    misplaced = after_tag = 0
    while position < end:
        within = low_bits(end - position)
        last_bytes = ~top_bits(data, position) & within
        in_values = every_second_varint(last_bytes) ^ after_tag
        misplaced |= within & ~(in_values | bytes_between(data, position, INT_TAG, INT_TAG))
        after_tag ^= -(count_ones(last_bytes) & 1)
        position += 64
    return misplaced | after_tag == 0


@inlined
def _has_inexact(data: Bytes, position: int, end: int) -> bool:
    """Whether a well-formed run of varints has a value that is not exact in float64."""
    while position < end:
        within = low_bits(end - position)
        continued = top_bits(data, position)
        size = 64 - leading_zeros(within & ~continued)
        # Only a varint of eight bytes or more can be inexact. A small negative one, which ends in FF FF 01, is not.
        twos = continued & shift_right(continued, 1)
        fours = twos & shift_right(twos, 2)
        ones = bytes_between(data, position, 0xFF, 0xFF)
        negative = shift_right(ones, 7) & shift_right(ones, 8) & shift_right(bytes_between(data, position, 1, 1), 9)
        suspects = low_bits(size) & ~(continued << 1) & fours & shift_right(fours, 3) & ~negative
        while suspects:
            if is_inexact(varint_at(data, position + trailing_zeros(suspects))):
                return True
            suspects &= wrapping_add(suspects, -1)
        position += size
    return False


@helper
def _note_first_row(first_rows: FirstRows, index: int, new_flags: int, row: int) -> None:
    for bit in range(FLAG_COUNT):
        if new_flags >> bit & 1:
            first_rows[index, bit] = row


@inlined
def is_one_familiar_varint(data: Bytes, start: int, length: int, flags: int) -> bool:
    """Whether these bytes are exactly one varint, which is not the feature's first to be as long as a negative one."""
    # The first byte with no continuation bit must be the last.
    if trailing_zeros(~first_top_bits(data, start)) + 1 != length:
        return False
    return length <= (10 if flags & MAYBE_NEGATIVE else 9)


@inlined
def _pass_familiar(
    data: Bytes, entries: Entries, at: int, stop: int, flags: int, scratch: MutableBytes
) -> tuple[int, int, int]:
    """The hot loops: pass entries that add nothing to `flags`. Returns where they end, their values and their bytes."""
    first, size = at, 0
    if flags & BYTES_VALUES:
        # A column of short ASCII is quickest to check in place. From the first other value, the rest are joined.
        while at < stop:
            entry = entries[uint64(at)]
            length = entry.end - entry.start
            if entry.form != BYTES:
                break
            if not flags & NOT_TEXT and trailing_zeros(~first_bytes_between(data, entry.start, SPACE, 0x7E)) < length:
                break
            at, size = at + 1, size + length
        checked, joined = at, 0
        while at < stop and joined < JOINED_BYTES:
            entry = entries[uint64(at)]
            if entry.form != BYTES or entry.end - entry.start > LONGEST_JOINED:
                break
            joined = append(scratch, joined, data, entry.start, entry.end) + 1
            store1(scratch, joined - 1, SPACE)
            at += 1
        if joined and not is_text(scratch, 0, joined):
            return checked, checked - first, size
        size += joined - (at - checked)
    elif flags & HAS_FLOAT:
        most = 1 << 31 if flags & MANY else 4
        while at < stop:
            entry = entries[uint64(at)]
            length = entry.end - entry.start
            if entry.form != FLOAT or length & 3 or uint64(length - 1) >= uint64(most):
                break
            at, size = at + 1, size + length
        return at, size >> 2, 0
    elif flags & HAS_INT and not flags & MANY:
        # A varint of up to seven bytes is always exact in float64, so it need not be read. Where some values are
        # negative, and so ten bytes long, a branch on the length would be mispredicted, and all are read.
        longest_unread = 10 if flags & INEXACT else 0 if flags & MAYBE_NEGATIVE else 7
        while at < stop:
            entry = entries[uint64(at)]
            start, length = entry.start, entry.end - entry.start
            if entry.form != INT or not is_one_familiar_varint(data, start, length, flags):
                break
            if length > longest_unread and is_inexact(varint_at(data, start)):
                break
            at += 1
    return at, at - first, size


@helper
def measure_slot(
    data: Bytes, slots: Slots, index: int, entries: Entries, first_rows: FirstRows, irregular: MutableBytes,
    scratch: MutableBytes,
) -> None:  # fmt: skip
    """Add a slot's new entries to its flags and totals, and note in `first_rows` the row that first shows each flag."""
    slot = slots[index]
    flags, present, values, total_size = slot.flags, slot.present, slot.values, slot.size
    at, stop = slot.first + slot.measured, slot.next
    while at < stop:
        if flags & VALUES and slot.label & 7 != FEATURE_LIST:
            passed, count, size = _pass_familiar(data, entries, at, stop, flags, scratch)
            present, values, total_size, at = present + passed - at, values + count, total_size + size, passed
            if at == stop:
                break
        entry = entries[uint64(at)]
        at += 1
        form, start, end = entry.form, entry.start, entry.end
        count, size, found = end - start, 0, flags | SEEN
        if form == BYTES:
            count, size = 1, end - start
            if not flags & NOT_TEXT and not is_text(data, start, end):
                found |= NOT_TEXT
        elif form == BYTES | TAGGED:
            count, size, found = _measure_strings(data, start, end, found, scratch)
        elif form == FLOAT:
            count = -1 if count & 3 else count >> 2
        elif form == FLOAT | TAGGED:
            count = 0
            while start < end and load1(data, start) == FLOAT_TAG:
                count, start = count + 1, start + 5
            count = count if start == end else -1
        elif form & KIND == INT:
            count, has_long = count_varints(data, start, end)
            if has_long and not flags & INEXACT and _has_inexact(data, start, end):
                found |= INEXACT
            if has_long and end - start - count >= 9:
                found |= MAYBE_NEGATIVE
            if form & TAGGED:
                count = count >> 1 if _has_int_tags(data, start, end) else -1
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
            _note_first_row(first_rows, index, found & ~flags, entry.row)
            flags = found
    slot.flags, slot.present, slot.values, slot.size = flags, present, values, total_size
    slot.measured = stop - slot.first


@inlined
def flag_absence(slots: Slots, index: int, rows: int, entries: Entries, first_rows: FirstRows) -> None:
    """Flag a feature as MISSING if some record lacks it, and note the first such row."""
    slot = slots[index]
    if slot.measured < rows and slot.label & 7 != STEPS and not slot.flags & MISSING:
        row = 0
        while row < slot.measured and entries[slot.first + row].row == row:
            row += 1
        _note_first_row(first_rows, index, MISSING, row)
        slot.flags |= MISSING
