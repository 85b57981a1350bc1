"""Walk a chunk of Examples or SequenceExamples once, and write the tape.

Only the regular wire form is understood. A record with merges, repeated keys, unknown inner fields or malformed bytes
is marked irregular, for the protobuf library to rewrite or refuse.
"""

from numba import uint64

from tfr_arrow.kernels.example_keys import add_slot, find_slot
from tfr_arrow.kernels.example_tape import (
    ANNEX,
    ANNEX_EXTRAS_FIELD,
    ANNEX_SCHEMA_FIELD,
    BYTES,
    CONTEXT,
    FEATURE_LIST,
    NO_KIND,
    STEP_RANGE,
    STEPS,
    TAGGED,
    Entries,
    Slots,
)
from tfr_arrow.kernels.intrinsics import load1, load2, load4
from tfr_arrow.kernels.jit import Bytes, Ints, MutableBytes, MutableInt32s, MutableInts, helper, inlined, kernel
from tfr_arrow.kernels.wire import DELIMITED, read_delimited, read_field

DONE, IRREGULAR, OUT_OF_SLOTS, OUT_OF_ENTRIES = range(4)
# The cells of `used`.
SLOTS_USED, ENTRIES_USED = 0, 1
FIELD_1, FIELD_2, FIELD_3 = (number << 3 | DELIMITED for number in (1, 2, 3))


@helper
def _read_any_entry(data: Bytes, position: int, limit: int) -> tuple[int, int, int, int, int]:
    start, end = read_delimited(data, position + 1, limit)
    key_start = key_end = value_start = value_end = 0
    if load1(data, position) != FIELD_1:
        end = -1
    while start < end:
        tag = load1(data, start)
        body, start = read_delimited(data, start + 1, end)
        if start >= 0 and tag == FIELD_1 and key_start == 0:
            key_start, key_end = body, start
        elif start >= 0 and tag == FIELD_2 and value_start == 0:
            value_start, value_end = body, start
        else:
            end = -1
    return key_start, key_end - key_start, value_start, value_end, end


@inlined
def _read_entry(data: Bytes, position: int, limit: int) -> tuple[int, int, int, int, int]:
    """A map entry's key start, key length, value start, value end and own end, which is -1 if it is irregular."""
    word = load4(data, position)
    end = position + 2 + (word >> 8 & 255)
    value = position + 6 + (word >> 24)
    short = word & 0x80FF80FF == FIELD_1 << 16 | FIELD_1 and value <= end <= limit
    if short and load2(data, value - 2) == (end - value) << 8 | FIELD_2:
        return position + 4, word >> 24, value, end, end
    return _read_any_entry(data, position, limit)


@helper
def _read_any_feature(data: Bytes, position: int, end: int) -> tuple[int, int]:
    if position == end:
        return NO_KIND, end
    tag = load1(data, position)
    start, stop = read_delimited(data, position + 1, end)
    if stop != end or (tag != FIELD_1 and tag != FIELD_2 and tag != FIELD_3):
        return -1, end
    if start < end and load1(data, start) == FIELD_1:
        run, stop = read_delimited(data, start + 1, end)
        if stop == end:
            return tag >> 3, run
    return tag >> 3 | TAGGED, start


@inlined
def _read_feature(data: Bytes, position: int, end: int) -> tuple[int, int]:
    """A Feature's form, which is -1 if it is irregular, and the start of its span. The span ends where it does."""
    word = load4(data, position)
    size = end - position - 4
    if 0 <= size < 126 and word & 0x18 and word & ~0x18 == size << 24 | FIELD_1 << 16 | (size + 2) << 8 | DELIMITED:
        return word >> 3 & 3, position + 4
    return _read_any_feature(data, position, end)


@helper
def _grow(slots: Slots, index: int, row: int, rows: int, entries: Entries, used: MutableInts) -> bool:
    """Move a full run of entries to the free end, with room for what its pace so far foretells."""
    slot = slots[index]
    count = slot.next - slot.first
    room = 16 + max(2 * count, min(64 * count, count * rows // (row + 1) * 9 // 8))
    first = used[ENTRIES_USED]
    if first + room > len(entries):
        return False
    for offset in range(count):
        entries[first + offset] = entries[slot.first + offset]
    slot.first, slot.next, slot.limit = first, first + count, first + room
    used[ENTRIES_USED] = first + room
    return True


@inlined
def _note(
    slots: Slots, index: int, row: int, rows: int, form: int, start: int, end: int, entries: Entries, used: MutableInts
) -> int:
    slot = slots[uint64(index)]
    if form < 0:
        return IRREGULAR
    if slot.next == slot.limit and not _grow(slots, index, row, rows, entries, used):
        return OUT_OF_ENTRIES
    entry = entries[uint64(slot.next)]
    slot.next += 1
    slot.last_row = row
    entry.row, entry.start, entry.end, entry.form = row, start, end, form
    return DONE


@helper
def _note_steps(
    data: Bytes, position: int, end: int, slots: Slots, index: int, row: int, rows: int, entries: Entries,
    used: MutableInts,
) -> int:  # fmt: skip
    while position < end:
        start, stop = read_delimited(data, position + 1, end)
        if stop < 0 or load1(data, position) != FIELD_1:
            return IRREGULAR
        form, start = _read_feature(data, start, stop)
        status = _note(slots, index, row, rows, form, start, stop, entries, used)
        if status != DONE:
            return status
        position = stop
    return DONE


@inlined
def _locate_map(
    data: Bytes, position: int, limit: int, section: int, row: int, rows: int, learn_keys: bool,
    table: MutableInt32s, slots: Slots, keys: MutableBytes, entries: Entries, used: MutableInts,
) -> int:  # fmt: skip
    while position < limit:
        key, key_length, start, end, position = _read_entry(data, position, limit)
        if position < 0:
            return IRREGULAR
        index = find_slot(data, key, key_length, section, table, slots, keys)
        if index < 0:
            if not learn_keys:
                continue
            cell, index = ~index, used[SLOTS_USED]
            table[cell] = index
            for taken in range(2 if section == FEATURE_LIST else 1):
                if not add_slot(data, key, key_length, STEPS if taken else section, index + taken, slots, keys):
                    return OUT_OF_SLOTS
                used[SLOTS_USED] += 1
        if slots[uint64(index)].last_row == row:
            return IRREGULAR
        if section == CONTEXT:
            form, start = _read_feature(data, start, end)
        else:
            steps = slots[index + 1]
            first_step = steps.next - steps.first
            status = _note_steps(data, start, end, slots, index + 1, row, rows, entries, used)
            if status != DONE:
                return status
            form, start, end = STEP_RANGE, first_step, steps.next - steps.first
        status = _note(slots, index, row, rows, form, start, end, entries, used)
        if status != DONE:
            return status
    return DONE


@kernel
def locate_features(
    data: Bytes, starts: Ints, ends: Ints, known: Bytes, known_labels: Ints, learn_keys: bool, feature_lists: bool,
    table: MutableInt32s, slots: Slots, keys: MutableBytes, entries: Entries, used: MutableInts,
    irregular: MutableBytes,
) -> int:  # fmt: skip
    """Fill the tape. The first slots go to the `known` keys; other keys get one only with `learn_keys`.

    `table` and `irregular` must be zero. Returns DONE, or what ran out.
    """
    position = 0
    for index in range(len(known_labels)):
        length, section = known_labels[index] >> 3, known_labels[index] & 7
        if not add_slot(known, position, length, section, index, slots, keys):
            return OUT_OF_SLOTS
        if section != STEPS and section != ANNEX:
            table[~find_slot(known, position, length, section, table, slots, keys)] = index
        position += length
    used[SLOTS_USED], used[ENTRIES_USED] = len(known_labels), 0

    rows = len(starts)
    for row in range(rows):
        position, limit = starts[row], ends[row]
        status = DONE
        while status == DONE and position < limit:
            tag = load1(data, position)
            if tag == FIELD_1:
                start, position = read_delimited(data, position + 1, limit)
            else:
                tag, start, position = read_field(data, position, limit)
            if position < 0:
                status = IRREGULAR
            elif tag == FIELD_1 or (tag == FIELD_2 and feature_lists):
                status = _locate_map(
                    data, start, position, tag >> 3, row, rows, learn_keys, table, slots, keys, entries, used
                )
            elif tag == ANNEX_SCHEMA_FIELD << 3 | DELIMITED or tag == ANNEX_EXTRAS_FIELD << 3 | DELIMITED:
                index = (tag >> 3) - ANNEX_SCHEMA_FIELD
                form = -1 if slots[index].last_row == row else BYTES
                status = _note(slots, index, row, rows, form, start, position, entries, used)
        if status == IRREGULAR:
            irregular[row] = 1
        elif status != DONE:
            return status
    return DONE
