"""Walk an Example or a SequenceExample, and put its features on the tape.

Only the regular wire form is understood. A record with merges, repeated keys, unknown inner fields or malformed bytes
is marked irregular, for the protobuf library to rewrite or refuse. So is one with unknown fields and no feature, which
is another kind of message, unless the caller said that the records are Examples by leaving `feature_lists` out.
"""

from numba import int64, uint64

from tfr_arrow._kernels.example.keys import SHORT, add_slot, find_slot, has_head, home_cell
from tfr_arrow._kernels.example.tape import (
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
    prefetch_records,
)
from tfr_arrow._kernels.intrinsics import (
    copy,
    larger,
    load1,
    load2,
    load4,
    load8,
    prefetch,
    rarely,
    rotate_right,
    smaller,
    wrapping_add,
    wrapping_multiply,
)
from tfr_arrow._kernels.jit import Bytes, Ints, MutableBytes, MutableInt32s, MutableInts, helper, inlined
from tfr_arrow._kernels.wire import DELIMITED, FIELD_1, FIELD_2, FIELD_3, read_delimited, read_field

DONE, IRREGULAR, OUT_OF_SLOTS, OUT_OF_ENTRIES, UNFAMILIAR = range(5)
# The cells of `used`.
SLOTS_USED, ENTRIES_USED = 0, 1
# The flag of a key that is known but not wanted. It has a slot only so that it can be told from a new key.
IGNORED = 1 << 30


@helper
def _read_entry(data: Bytes, position: int, limit: int) -> tuple[int, int, int, int, int]:
    """A map entry's key start, key length, value start, value end and own end, which is -1 if it is irregular."""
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


@helper
def _read_any_feature(data: Bytes, position: int, end: int) -> tuple[int, int]:
    """A Feature's form, which is -1 if it is irregular, and the start of its span. The span ends where it does."""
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
def _plain_kind(data: Bytes, start: int, end: int, tag: int) -> int:
    """The kind of a Feature under 128 bytes whose values are one run from `start` to `end`, if `tag` is before it.

    Anything else gives a number outside 1 to 3.
    """
    # The six bytes before the run are three tags, each with a length that must hold the next and no more. Once those
    # are subtracted, what is left is the list's field number, less one.
    lengths = wrapping_multiply(start - end, 0x0100010001000000)
    rest = wrapping_add(wrapping_add(load8(data, start - 6) << 16, lengths), -0x000A020A04000000 - (tag << 16))
    return rotate_right(rest, 35) + 1


@helper
def _grow(slots: Slots, index: int, row: int, rows: int, entries: Entries, used: MutableInts) -> bool:
    """Move a full run of entries to the free end, with room for as many as the rows so far suggest."""
    slot = slots[index]
    count = slot.next - slot.first
    room = 16 + larger(2 * count, smaller(64 * count, count * rows // (row + 1) * 9 // 8))
    first = used[ENTRIES_USED]
    if first + room > len(entries):
        return False
    copy(entries, first, entries, slot.first, count)
    slot.first, slot.next, slot.limit = first, first + count, first + room
    used[ENTRIES_USED] = first + room
    return True


@helper
def _note_once(
    slots: Slots, index: int, row: int, rows: int, form: int, start: int, end: int, entries: Entries, used: MutableInts
) -> int:
    slot = slots[uint64(index)]
    if form < 0 or slot.last_row == row:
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
    slot = slots[uint64(index)]
    while position < end:
        if slot.next == slot.limit and not _grow(slots, index, row, rows, entries, used):
            return OUT_OF_ENTRIES
        at, limit = int64(slot.next), slot.limit
        while position < end and at < limit:
            size = load1(data, position + 1)
            start, stop = position + 6, position + 2 + size
            form = _plain_kind(data, start, stop, FIELD_1)
            if uint64(size - 4) >= uint64(124) or stop > end or uint64(form - 1) >= uint64(3):
                start, stop = read_delimited(data, position + 1, end)
                form = -1
                if stop >= 0 and load1(data, position) == FIELD_1:
                    form, start = _read_any_feature(data, start, stop)
                if form < 0:
                    slot.next = at
                    return IRREGULAR
            entry = entries[uint64(at)]
            entry.row, entry.start, entry.end, entry.form = row, start, stop, form
            at, position = at + 1, stop
        slot.next = at
    return DONE


@inlined
def _home_slot(data: Bytes, position: int, table: MutableInt32s, keys: Bytes) -> int:
    """The slot in the home cell of a map entry's key, if that is short. It is safe to ask where no entry is."""
    return int64(table[uint64(home_cell(data, position + 4, load1(data, position + 3) & SHORT - 1, table, keys))])


@inlined
def _locate_plain_entries(
    data: Bytes, position: int, limit: int, row: int, learn_keys: bool,
    table: MutableInt32s, slots: Slots, keys: MutableBytes, entries: Entries,
) -> int:  # fmt: skip
    """The hot loop: context entries under 128 bytes with one run of values.

    Returns where anything else begins.
    """
    # An empty home cell shows that a key is not wanted, if it is shorter than this.
    unwanted_below = 0 if learn_keys else SHORT
    upcoming = _home_slot(data, position, table, keys)
    while position < limit:
        word = load4(data, position)
        key, key_length = position + 4, word >> 24
        start, end = key + key_length + 6, position + 2 + load1(data, position + 1)
        if word & 0x80FF80FF != FIELD_1 << 16 | FIELD_1 or rarely(start > end) or rarely(end > limit):
            break
        # A lookup is a long chain of steps, so the next entry's begins before this entry's is needed.
        index, upcoming = upcoming, _home_slot(data, end, table, keys)
        is_found = False
        if index:
            if not rarely(slots[uint64(index)].short_length != key_length):
                is_found = has_head(slots, index, data, key, key_length, keys)
        elif not rarely(key_length >= unwanted_below):
            # Only the value may follow the key, since a second key would replace the first.
            if rarely(load2(data, start - 6) != (end - start << 8) + (4 << 8 | FIELD_2)):
                break
            position = end
            continue
        kind = _plain_kind(data, start, end, FIELD_2)
        if rarely(uint64(kind - 1) >= uint64(3)):
            break
        if rarely(not is_found):
            index = find_slot(data, key, key_length, CONTEXT, table, slots, keys)
            if index < 0 and learn_keys:
                break
            if index < 0:
                position = end
                continue
        slot = slots[uint64(index)]
        at = slot.next
        if not rarely(slot.last_row == row) and not rarely(at == slot.limit):
            slot.next, slot.last_row = at + 1, row
            prefetch(entries, at + 8)  # A CPU follows only a few runs of writes by itself.
            entry = entries[uint64(at)]
            entry.row, entry.start, entry.end, entry.form = row, start, end, kind
        elif not slot.flags & IGNORED:
            break
        position = end
    return position


@helper
def _locate_entry(
    data: Bytes, position: int, limit: int, section: int, row: int, rows: int, learn_keys: bool,
    table: MutableInt32s, slots: Slots, keys: MutableBytes, entries: Entries, used: MutableInts,
) -> tuple[int, int]:  # fmt: skip
    """Any one map entry. Returns a status and the position after it."""
    key, key_length, start, end, position = _read_entry(data, position, limit)
    if position < 0:
        return IRREGULAR, limit
    index = find_slot(data, key, key_length, section, table, slots, keys)
    if index < 0:
        if not learn_keys:
            return DONE, position
        cell, index = ~index, used[SLOTS_USED]
        table[cell] = index
        for taken in range(2 if section == FEATURE_LIST else 1):
            if not add_slot(data, key, key_length, STEPS if taken else section, index + taken, slots, keys):
                return OUT_OF_SLOTS, limit
            used[SLOTS_USED] += 1
    if slots[index].flags & IGNORED:
        return DONE, position
    if section == CONTEXT:
        form, start = _read_any_feature(data, start, end)
    else:
        steps = slots[index + 1]
        first_step = steps.next - steps.first
        status = _note_steps(data, start, end, slots, index + 1, row, rows, entries, used)
        if status != DONE:
            return status, limit
        form, start, end = STEP_RANGE, first_step, steps.next - steps.first
    return _note_once(slots, index, row, rows, form, start, end, entries, used), position


@helper
def locate_tile(
    data: Bytes, starts: Ints, ends: Ints, row: int, stop: int, learn_keys: bool, feature_lists: bool,
    table: MutableInt32s, slots: Slots, keys: MutableBytes, entries: Entries, used: MutableInts,
    irregular: MutableBytes,
) -> int:  # fmt: skip
    """Put the records from `row` up to `stop` on the tape. Keys that have no slot get one only with `learn_keys`."""
    while row < stop:
        prefetch_records(data, starts, ends, row + 4, row + 5)
        position, limit, rows = starts[uint64(row)], ends[uint64(row)], len(starts)
        status, has_features, has_unknown = DONE, False, False
        while status == DONE and position < limit:
            tag = load1(data, position)
            if tag == FIELD_1:
                start, position = read_delimited(data, position + 1, limit)
            else:
                tag, start, position = read_field(data, position, limit)
            if position < 0:
                status = IRREGULAR
            elif tag == FIELD_1 or (tag == FIELD_2 and feature_lists):
                has_features |= start < position
                while status == DONE and start < position:
                    if tag == FIELD_1:
                        start = _locate_plain_entries(
                            data, start, position, row, learn_keys, table, slots, keys, entries
                        )
                    if rarely(start < position):
                        status, start = _locate_entry(
                            data, start, position, tag >> 3, row, rows, learn_keys, table, slots, keys, entries, used
                        )
            elif tag == ANNEX_SCHEMA_FIELD << 3 | DELIMITED or tag == ANNEX_EXTRAS_FIELD << 3 | DELIMITED:
                has_features = True
                status = _note_once(
                    slots, (tag >> 3) - ANNEX_SCHEMA_FIELD, row, rows, BYTES, start, position, entries, used
                )
            else:
                has_unknown = True
        if status == IRREGULAR or (has_unknown and not has_features and feature_lists):
            irregular[row] = 1
        elif status != DONE:
            return status
        row += 1
    return DONE
