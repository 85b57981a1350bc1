"""Parse messages of any type into scratch rows, in one walk. See `tables` for the layout."""

import numpy as np

from tfr_arrow._kernels.intrinsics import (
    copy,
    load1,
    load4,
    load8,
    low_bits,
    store1,
    store4,
    store8,
    top_bits,
    trailing_zeros,
    zero,
)
from tfr_arrow._kernels.jit import PAD, Bytes, Ints, MutableBytes, MutableInts, helper, inlined, kernel
from tfr_arrow._kernels.message.tables import (
    APPEND,
    CHECK_TEXT,
    CLOSED_ENUM,
    ENTER,
    JOIN,
    MALFORMED,
    MAP_ENTRY,
    MARK,
    NONE,
    NOT_UTF8,
    ONEOF,
    OUT_OF_ROOM,
    PACKED,
    PLAIN_FIXED,
    PLAIN_SPAN,
    PLAIN_VARINT,
    SIZED,
    STORE,
    TOO_DEEP,
    Actions,
    ColumnTable,
    Frames,
    Groups,
    Placements,
    find_sorted,
    low_int32,
)
from tfr_arrow._kernels.text import is_utf8
from tfr_arrow._kernels.varints import varint_at
from tfr_arrow._kernels.wire import (
    CONTINUED,
    DELIMITED,
    FIXED32,
    FIXED64,
    GROUP_END,
    GROUP_START,
    VARINT,
    append,
    count_varints,
    read_delimited,
    read_small,
    read_varint,
    unpack_varints,
)


@helper
def _grow(arena: MutableBytes, groups: Groups, index: int, size: int) -> bool:
    """Move a group to a larger region. The last item of `groups` is the arena's free space."""
    group, free = groups[index], groups[len(groups) - 1]
    used = group["next"] - group["start"]
    start, stop = free["next"], free["next"] + 2 * used + size + 256
    if stop + PAD > free["stop"]:
        return False
    copy(arena, start, arena, group["start"], used)
    group["start"], group["next"], group["stop"], free["next"] = start, start + used, stop, stop + PAD
    return True


@inlined
def _reserve(arena: MutableBytes, groups: Groups, index: int, size: int) -> int:
    """Add bytes to a group, and return where they start, or NONE. PAD bytes after them may be overwritten."""
    group = groups[np.uint32(index)]
    if group["next"] + size > group["stop"] and not _grow(arena, groups, index, size):
        return NONE
    group["next"] += size
    return group["next"] - size


@inlined
def _zero_new_row(arena: MutableBytes, row: int, width: int) -> None:
    zero(arena, row, PAD)
    if width > PAD:
        zero(arena, row + PAD, width - PAD)


@inlined
def _add_to_count(arena: MutableBytes, cell: int, more: int) -> None:
    store4(arena, cell, load4(arena, cell) + more)


@helper
def _drop_descendants(
    arena: MutableBytes, groups: Groups, columns: ColumnTable, first: int, stop: int, top: int
) -> None:
    """Remove the rows that these columns own through the last row of group `top`."""
    groups[top]["dropped"] = groups[top]["width"]
    groups[top]["next"] -= groups[top]["width"]
    for index in range(first, stop):
        column = columns[index]
        if column["child_group"] != NONE:
            owner, child = groups[column["group"]], groups[column["child_group"]]
            child["dropped"] = 0
            for row in range(owner["next"], owner["next"] + owner["dropped"], owner["width"]):
                child["dropped"] += load4(arena, row + column["cell"]) * child["width"]
            child["next"] -= child["dropped"]
    groups[top]["next"] += groups[top]["width"]


@helper
def _clear(arena: MutableBytes, groups: Groups, columns: ColumnTable, index: int, row: int) -> None:
    """Unset the member of a oneof that another replaces."""
    column = columns[index]
    _drop_descendants(arena, groups, columns, index, column["stop"], column["group"])
    zero(arena, row + column["first_cell"], column["cell_stop"] - column["first_cell"])


@helper
def _unpack(
    arena: MutableBytes, groups: Groups, actions: Actions, enums: Ints, index: int, row: int,
    data: Bytes, start: int, end: int,
) -> int:  # fmt: skip
    """Append a packed run, and return a fault or 0."""
    action = actions[index]
    width = action["width"]
    count = (end - start) >> (1 + (width >> 2)) if width else count_varints(data, start, end)[0]
    if count < 0 or (width and count * width != end - start):
        return MALFORMED
    if not action["flags"] & APPEND:
        return 0
    first = _reserve(arena, groups, action["group"], count * (width if width else 8))
    if first < 0:
        return OUT_OF_ROOM
    if width:
        append(arena, first, data, start, end)
    else:
        unpack_varints(arena, first, data, start, end, False)
    if action["flags"] & CLOSED_ENUM:
        kept = first
        for at in range(first, first + 8 * count, 8):
            store8(arena, kept, load8(arena, at))
            if find_sorted(enums, action["enum_first"], action["enum_stop"], low_int32(load8(arena, at))) >= 0:
                kept += 8
        groups[action["group"]]["next"], count = kept, (kept - first) >> 3
    _add_to_count(arena, row + action["count"], count)
    return 0


@inlined
def _read_value(data: Bytes, wire_type: int, position: int, end: int) -> tuple[int, int, int]:
    """A value or span, where its bytes start, and the position after it, which is -1 if it is malformed."""
    if wire_type == DELIMITED:
        start, stop = read_delimited(data, position, end)
        return start | (stop - start) << 32, start, stop
    if wire_type == VARINT:
        value, stop = load1(data, position), position + 1
        if value > 127:
            value, stop = read_varint(data, position, end)
    elif wire_type == FIXED32:
        value, stop = load4(data, position), position + 4
    elif wire_type == FIXED64:
        value, stop = load8(data, position), position + 8
    else:
        value, stop = 0, position if wire_type == GROUP_START or wire_type == GROUP_END else -1
    return value, position, stop if stop <= end else -1


@inlined
def _store_plain_fields(
    data: Bytes, position: int, end: int, lookup: Bytes, table: int, tags: int,
    actions: Actions, arena: MutableBytes, row: int, placements: Placements,
) -> int:  # fmt: skip
    """Take the commonest fields in a tight loop, and return the position of the first that needs more care."""
    while position < end:
        tag, start = load1(data, position), position + 1
        if tag > 127:
            tag, start = tag - 128 + (load1(data, start) << 7), start + 1
        if tag >= tags:
            break
        shortcut = load4(lookup, 8 * (table + tag))
        form, value = shortcut & 7, load8(data, start)
        if form == PLAIN_FIXED:
            stop = start + (4 if tag & 4 else 8)
        elif form == PLAIN_VARINT:
            stop = start + 1
            if value & 128:
                size = (trailing_zeros(~value & CONTINUED) >> 3) + 1
                if size > 8:
                    break
                value, stop = varint_at(data, start), start + size
            else:
                value &= 127
        elif form == PLAIN_SPAN:
            size = value & 255
            value, stop = start + 1 | size << 32, start + 1 + size
            if size > 64 or stop > end or top_bits(data, start + 1) & low_bits(size):
                break
            action = actions[np.uint32(load4(lookup, 8 * (table + tag) + 4))]
            placements[np.uint32(action["column"])]["size"] += size
        else:
            break
        if stop > end:
            break
        cell = row + (shortcut >> 4)
        store1(arena, cell - (shortcut >> 3 & 1), 1)
        store8(arena, cell, value)
        position = stop
    return position


@kernel
def parse_messages(
    data: Bytes, starts: Ints, ends: Ints, replaced: Bytes,
    lookup: Bytes, root_tags: int, far_tags: Ints, actions: Actions, columns: ColumnTable, enums: Ints,
    arena: MutableBytes, groups: Groups, placements: Placements, frames: Frames, faults: MutableInts,
) -> int:  # fmt: skip
    """Give each good message a row in group 0, and return how many were bad, or NONE if the arena is too small.

    A bad message's item in `faults` gets the cause and, from bit 8 up, the action that met it. `replaced` is empty, or
    has a bit for each byte of the data, set where a map entry to leave out starts. `far_tags` has, sorted, the table
    and tag of each action whose tag is too large for `lookup`, which ends with those actions.
    """
    bad = 0
    for message in range(len(starts)):
        row = _reserve(arena, groups, 0, groups[0]["width"])
        if row < 0:
            return NONE
        _zero_new_row(arena, row, groups[0]["width"])
        position, end = starts[message], ends[message]
        table = depth = closing = closing_size = fault = index = 0
        tags = root_tags
        while True:
            position = _store_plain_fields(data, position, end, lookup, table, tags, actions, arena, row, placements)
            if position >= end:
                if closing:
                    fault = MALFORMED
                if closing or not depth:
                    break
                depth -= 1
                frame = frames[np.uint64(depth)]
                action = actions[np.uint32(frame["action"])]
                if action["flags"] & JOIN:
                    size = end - closing_size - frame["start"]
                    at = _reserve(arena, groups, action["joined"], size)
                    if at < 0:
                        return NONE
                    append(arena, at, data, frame["start"], frame["start"] + size)
                    _add_to_count(arena, row + action["cell"], size)
                end, table, tags, row = frame["end"], frame["table"], frame["tags"], frame["row"]
                closing, closing_size = frame["closing"], 0
                continue
            tag, after_tag = read_small(data, position, end)
            if tag < 8:
                fault, index = MALFORMED, 0
                break
            if tag < tags:
                index = load4(lookup, 8 * (table + tag) + 4)
            else:
                index = find_sorted(far_tags, 0, len(far_tags), table << 32 | tag)
                index = 0 if index < 0 else load4(lookup, len(lookup) + 8 * (index - len(far_tags)) + 4)
            tag_size = after_tag - position
            value, start, position = _read_value(data, tag & 7, after_tag, end)
            if position < 0:
                fault = MALFORMED
                break
            action = actions[np.uint32(index)]
            flags = action["flags"]
            if flags & CHECK_TEXT and not is_utf8(data, start, position):
                fault = NOT_UTF8
                break
            if flags & (PACKED | CLOSED_ENUM | MAP_ENTRY | ONEOF):
                if flags & PACKED:
                    fault = _unpack(arena, groups, actions, enums, index, row, data, start, position)
                    if fault:
                        break
                    continue
                if flags & CLOSED_ENUM:
                    known = find_sorted(enums, action["enum_first"], action["enum_stop"], low_int32(value))
                    if known < 0:
                        continue
                if flags & MAP_ENTRY and len(replaced) and load1(replaced, start >> 3) >> (start & 7) & 1:
                    continue
                if flags & ONEOF:
                    member = load4(arena, row + action["case"]) - 1
                    if member != NONE and member != action["column"]:
                        _clear(arena, groups, columns, member, row)
                    store4(arena, row + action["case"], action["column"] + 1)
            target = row
            if flags & APPEND:
                width = groups[np.uint32(action["group"])]["width"]
                target = _reserve(arena, groups, action["group"], width)
                if target < 0:
                    return NONE
                _add_to_count(arena, row + action["count"], 1)
                if flags & ENTER:
                    _zero_new_row(arena, target, width)
            if flags & MARK:
                store1(arena, target + action["present"], 1)
                placements[np.uint32(action["column"])]["marked"] = 1
            if flags & STORE:
                store8(arena, target + action["cell"], value)
            if flags & SIZED:
                placements[action["column"]]["size"] += position - start
            elif flags & ENTER or tag & 7 == GROUP_START:
                if depth == len(frames):
                    fault = TOO_DEEP
                    break
                frame = frames[np.uint64(depth)]
                frame["end"], frame["table"], frame["tags"], frame["row"] = end, table, tags, row
                frame["closing"], frame["action"], frame["start"] = closing, index, start
                depth += 1
                table, tags, row = action["table"], action["tags"], target
                closing = tag + 1 if tag & 7 == GROUP_START else 0
                if not closing:
                    position, end = start, position
            elif tag & 7 == GROUP_END:
                if tag != closing:
                    fault = MALFORMED
                    break
                end, closing, closing_size = position, 0, tag_size
        if fault == OUT_OF_ROOM:
            return NONE
        if fault:
            faults[message] = fault | (index if index or not depth else frames[depth - 1]["action"]) << 8
            bad += 1
            _drop_descendants(arena, groups, columns, 0, len(columns), 0)
            groups[0]["next"] -= groups[0]["width"]
    return bad
