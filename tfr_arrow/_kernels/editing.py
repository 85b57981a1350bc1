"""Take named features out of Examples and put others in, copying every other byte as it is.

The records have already been checked. Whatever these loops cannot parse is therefore not theirs, and is copied.
"""

from tfr_arrow._kernels.example.notes import KEY_BYTES
from tfr_arrow._kernels.example.tape import ANNEX_EXTRAS_FIELD, ANNEX_SCHEMA_FIELD, prefetch_records
from tfr_arrow._kernels.frame_layout import FOOTER, HEADER
from tfr_arrow._kernels.intrinsics import load1, load4, load8, low_bits, store1
from tfr_arrow._kernels.jit import Bytes, Ints, MutableBytes, MutableInts, Table, helper, inlined, kernel
from tfr_arrow._kernels.packing import put_bytes, varint_size
from tfr_arrow._kernels.spans import seal
from tfr_arrow._kernels.wire import (
    DELIMITED,
    FIELD_1,
    FIELD_2,
    GROUP_END,
    GROUP_START,
    read_delimited,
    read_field,
)

# The columns of the table of names. A section is the field number of the features, or of the feature lists.
SECTION, NAME_START, NAME_SIZE = range(3)
NOTES_TAG, SCHEMA_TAG = ANNEX_EXTRAS_FIELD << 3 | DELIMITED, ANNEX_SCHEMA_FIELD << 3 | DELIMITED
SCHEMA_MAGIC = int.from_bytes(b"tfa", "little")


@helper
def _next_field(data: Bytes, position: int, end: int) -> tuple[int, int, int]:
    """As `read_field`, but a group is passed over whole, and malformed bytes are one last field with the tag 0."""
    first_tag = first_start = depth = 0
    while position < end:
        tag, start, position = read_field(data, position, end)
        if tag & 7 == GROUP_START or tag & 7 == GROUP_END:
            depth += 1 if tag & 7 == GROUP_START else -1
            position = start
        if position < 0:
            break
        if first_tag == 0:
            first_tag, first_start = tag, start
        if depth == 0:
            return first_tag, first_start, position
    return 0, end, end


@helper
def _last_field(data: Bytes, position: int, end: int, wanted: int) -> tuple[int, int]:
    """The body of the last field with a tag, which is empty if there is none."""
    body = body_end = 0
    while position < end:
        tag, start, position = _next_field(data, position, end)
        if tag == wanted:
            body, body_end = start, position
    return body, body_end


@inlined
def _is_named(data: Bytes, key: int, size: int, section: int, names: Bytes, table: Table) -> bool:
    for index in range(len(table)):
        if table[index, NAME_SIZE] == size and table[index, SECTION] == section:
            name, done = table[index, NAME_START], 0
            while done < size:
                if (load8(data, key + done) ^ load8(names, name + done)) & low_bits(8 * min(size - done, 8)):
                    break
                done += 8
            if done >= size:
                return True
    return False


@helper
def _put_number(out: MutableBytes, at: int, value: int) -> int:
    """A varint, written so as to leave the bytes after it alone."""
    while value > 127:
        store1(out, at, value & 127 | 128)
        at, value = at + 1, value >> 7
    store1(out, at, value)
    return at + 1


@helper
def _close_field(out: MutableBytes, at: int, tag: int, body: int, end: int) -> int:
    """Put a tag and a length at `at`, before a body that was written further on. Returns the field's end."""
    start = _put_number(out, _put_number(out, at, tag), end - body)
    if start < body:  # The length takes fewer bytes than were left for it.
        for offset in range(end - body):
            store1(out, start + offset, load1(out, body + offset))
    return start + end - body


@helper
def _edit_map(
    out: MutableBytes, at: int, tag: int, data: Bytes, position: int, end: int, added: Bytes, new: int, new_end: int,
    names: Bytes, table: Table,
) -> int:  # fmt: skip
    """Write a map without its named entries, and with those in `added[new:new_end]`."""
    body = to = at + 1 + varint_size(end - position + new_end - new)
    run = position
    while position < end:
        # Most entries are short, and hold a key and then a value that fills the rest.
        word = load4(data, position)
        key, size, stop = position + 4, word >> 24, position + 2 + (word >> 8 & 255)
        is_entry = word & 0x80FF80FF == FIELD_1 << 16 | FIELD_1 and key + size + 2 <= stop <= end
        if not (is_entry and load4(data, key + size) & 0xFFFF == (stop - key - size - 2) << 8 | FIELD_2):
            inner_tag, start, stop = _next_field(data, position, end)
            is_entry = inner_tag == FIELD_1
            key, key_end = _last_field(data, start, stop if is_entry else start, FIELD_1)
            size = key_end - key
        if is_entry and _is_named(data, key, size, tag >> 3, names, table):
            to = put_bytes(out, to, data, run, position)
            run = stop
        position = stop
    to = put_bytes(out, put_bytes(out, to, data, run, end), added, new, new_end)
    return _close_field(out, at, tag, body, to)


@helper
def _edit_notes(
    out: MutableBytes, at: int, data: Bytes, position: int, end: int, added: Bytes, new: int, new_end: int, stale: Ints
) -> int:
    """Write the notes whose keys are not `stale`, merged with the new ones in order of key."""
    body = to = at + varint_size(NOTES_TAG) + varint_size(end - position + new_end - new)
    while position < end or new < new_end:
        stop = read_delimited(data, position + KEY_BYTES, end)[1] if position + KEY_BYTES < end else -1
        if new < new_end and (stop < 0 or load4(added, new) < load4(data, position)):
            stop = read_delimited(added, new + KEY_BYTES, new_end)[1]
            to, new = put_bytes(out, to, added, new, stop), stop
            continue
        is_stale = False
        for key in stale:
            is_stale |= stop >= 0 and key == load4(data, position)
        stop = end if stop < 0 else stop
        to, position = (to if is_stale else put_bytes(out, to, data, position, stop)), stop
    return _close_field(out, at, NOTES_TAG, body, to) if to > body else at


@kernel
def edit_examples(
    out: MutableBytes, bounds: MutableInts, data: Bytes, starts: Ints, ends: Ints, added: Bytes, added_bounds: Ints,
    names: Bytes, table: Table, stale: Ints,
) -> None:  # fmt: skip
    """Frame each record without the named features, the `stale` notes and the annex's schema.

    `added` has a framed Example for each record, whose features and notes are put in, unless `added_bounds` is empty.
    """
    at = bounds[0] = 0
    for row in range(len(starts)):
        prefetch_records(data, starts, ends, row + 2, row + 3)
        features = features_end = lists = lists_end = notes = notes_end = 0
        position, end = (added_bounds[row] + HEADER, added_bounds[row + 1] - FOOTER) if len(added_bounds) else (0, 0)
        while position < end:
            tag, start, position = read_field(added, position, end)
            if tag == FIELD_1:
                features, features_end = start, position
            elif tag == FIELD_2:
                lists, lists_end = start, position
            else:
                notes, notes_end = start, position
        at += HEADER
        position, end = starts[row], ends[row]
        while position < end:
            tag, start, stop = _next_field(data, position, end)
            if tag == FIELD_1 and len(table):
                at = _edit_map(out, at, tag, data, start, stop, added, features, features_end, names, table)
                features = features_end
            elif tag == FIELD_2 and len(table):
                at = _edit_map(out, at, tag, data, start, stop, added, lists, lists_end, names, table)
                lists = lists_end
            elif tag == NOTES_TAG and len(table):
                at = _edit_notes(out, at, data, start, stop, added, notes, notes_end, stale)
                notes = notes_end
            elif tag != SCHEMA_TAG or stop - start < 4 or load4(data, start) & 0xFFFFFF != SCHEMA_MAGIC:
                at = put_bytes(out, at, data, position, stop)
            position = stop
        if features < features_end:
            at = _edit_map(out, at, FIELD_1, data, 0, 0, added, features, features_end, names, table)
        if lists < lists_end:
            at = _edit_map(out, at, FIELD_2, data, 0, 0, added, lists, lists_end, names, table)
        if notes < notes_end:
            at = _edit_notes(out, at, data, 0, 0, added, notes, notes_end, stale)
        at += FOOTER
        seal(out, bounds[row], at)
        bounds[row + 1] = at
