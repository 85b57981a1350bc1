"""Turn the scratch rows of parsed messages into the buffers of an Arrow batch."""

from tfr_arrow._kernels.intrinsics import copy, load1, load4, load8, shift_right, store1, store4, store8, zero
from tfr_arrow._kernels.jit import PAD, Bytes, Ints, MutableBytes, MutableTable, helper, inlined, kernel
from tfr_arrow._kernels.message.tables import (
    BITS32,
    BITS64,
    BOOL,
    ENUM,
    JOINED,
    LIST,
    NONE,
    SPAN,
    STRUCT,
    ZIGZAG32,
    ZIGZAG64,
    ColumnTable,
    Groups,
    Placements,
    find_sorted,
    low_int32,
)
from tfr_arrow._kernels.wire import append

TILE_BYTES = 24 << 10
# Arrow counts the nulls itself, if they are ever asked for.
UNKNOWN_NULL_COUNT = -1


@inlined
def _decimal_size(number: int) -> int:
    size, rest = 1 + (number < 0), abs(number)
    while rest > 9:
        size, rest = size + 1, rest // 10
    return size


@inlined
def _enum_name(
    enums: Ints, name_starts: Ints, columns: ColumnTable, index: int, arena: Bytes, row: int
) -> tuple[int, int]:
    """Where a row's name starts, or NONE for a number that has none, and the size of its text."""
    column = columns[index]
    if column["present"] != NONE and not load1(arena, row + column["present"]):
        return 0, 0
    number = low_int32(load4(arena, row + column["cell"]))
    found = find_sorted(enums, column["enum_first"], column["enum_stop"], number)
    if found < 0:
        return NONE, _decimal_size(number)
    return name_starts[found], name_starts[found + 1] - name_starts[found]


@inlined
def _place(buffers: MutableTable, number: int, at: int, size: int) -> tuple[int, int]:
    buffers[number, 0], buffers[number, 1] = at, size
    return number + 1, (at + size + 63) & -64


@kernel
def place_columns(
    arena: Bytes, groups: Groups, columns: ColumnTable, enums: Ints, name_starts: Ints,
    placements: Placements, nodes: MutableTable, buffers: MutableTable,
) -> tuple[int, int]:  # fmt: skip
    """Fill in the tables of a `BatchBlock`. Returns the number of buffers, and the size of them all."""
    number = at = 0
    for index in range(len(columns)):
        column, placement = columns[index], placements[index]
        group, kind = groups[column["group"]], column["kind"]
        rows = (group["next"] - group["start"]) // group["width"]
        nullable = column["present"] != NONE
        if kind != STRUCT and kind != JOINED:  # The parser's quick path keeps no such note.
            placement["marked"] = 1
        nodes[index, 0], nodes[index, 1] = rows, 0
        if nullable and rows:
            nodes[index, 1] = UNKNOWN_NULL_COUNT if placement["marked"] else rows
        placement["validity"] = at
        number, at = _place(buffers, number, at, (rows + 7) >> 3 if nullable else 0)
        if kind == LIST or kind >= SPAN:
            placement["offsets"] = at
            number, at = _place(buffers, number, at, 4 * rows + 4)
        if kind == STRUCT or kind == LIST:
            continue
        size = placement["size"]
        if kind == ENUM:
            for row in range(group["start"], group["next"], group["width"]):
                size += _enum_name(enums, name_starts, columns, index, arena, row)[1]
        elif kind == JOINED:
            size = groups[column["child_group"]]["next"] - groups[column["child_group"]]["start"]
        elif kind == BOOL:
            size = (rows + 7) >> 3
        elif kind != SPAN:
            size = rows * (4 if kind == BITS32 or kind == ZIGZAG32 else 8)
        placement["values"], placement["size"] = at, size
        number, at = _place(buffers, number, at, size)
        at += PAD if kind >= SPAN else 0
    return number, at


@helper
def _pack_bits(out: MutableBytes, at: int, arena: Bytes, cell: int, width: int, count: int, mask: int) -> None:
    """A bit for each cell, set if any of the cell's bits in `mask` is."""
    for first in range(0, count, 8):
        byte = 0
        for bit in range(min(8, count - first)):
            byte |= (load8(arena, cell) & mask != 0) << bit
            cell += width
        store1(out, at + (first >> 3), byte)


@helper
def _fill_numbers(out: MutableBytes, at: int, kind: int, arena: Bytes, cell: int, width: int, count: int) -> None:
    if (kind == BITS32 and width == 4) or (kind == BITS64 and width == 8):
        copy(out, at, arena, cell, width * count)
    elif kind == BITS32:
        for row in range(count):
            store4(out, at + 4 * row, load4(arena, cell + row * width))
    elif kind == BITS64:
        for row in range(count):
            store8(out, at + 8 * row, load8(arena, cell + row * width))
    elif kind == ZIGZAG32:
        for row in range(count):
            value = load4(arena, cell + row * width)
            store4(out, at + 4 * row, value >> 1 ^ -(value & 1))
    else:
        for row in range(count):
            value = load8(arena, cell + row * width)
            store8(out, at + 8 * row, shift_right(value, 1) ^ -(value & 1))


@helper
def _fill_offsets(out: MutableBytes, offsets: int, arena: Bytes, cell: int, width: int, count: int) -> None:
    total = load4(out, offsets)
    for row in range(count):
        total += load4(arena, cell + row * width)
        store4(out, offsets + 4 * row + 4, total)


@helper
def _fill_spans(
    out: MutableBytes, offsets: int, values: int, data: Bytes, arena: Bytes, cell: int, width: int, count: int
) -> None:
    at = values + load4(out, offsets)
    for row in range(count):
        start = load4(arena, cell + row * width)
        at = append(out, at, data, start, start + load4(arena, cell + row * width + 4))
        store4(out, offsets + 4 * row + 4, at - values)


@helper
def _write_decimal(out: MutableBytes, at: int, size: int, number: int) -> None:
    store1(out, at, ord("-"))
    rest = abs(number)
    for digit in range(size - (number < 0)):
        store1(out, at + size - 1 - digit, ord("0") + rest % 10)
        rest //= 10


@kernel
def fill_columns(
    out: MutableBytes, data: Bytes, arena: Bytes, groups: Groups, columns: ColumnTable, placements: Placements,
    by_group: Ints, group_bounds: Ints, enums: Ints, name_starts: Ints, names: Bytes,
) -> None:  # fmt: skip
    """`by_group` lists the columns group by group, and `group_bounds` says where each group's begin."""
    for number in range(len(group_bounds) - 1):
        group = groups[number]
        width = group["width"]
        rows = (group["next"] - group["start"]) // width
        tile = (TILE_BYTES // width + 64) & -64
        for first in range(0, max(rows, 1), tile):
            count, first_row = min(tile, rows - first), group["start"] + first * width
            for position in range(group_bounds[number], group_bounds[number + 1]):
                index = by_group[position]
                column, placement = columns[index], placements[index]
                kind, cell, values = column["kind"], first_row + column["cell"], placement["values"]
                offsets = placement["offsets"] + 4 * first
                if column["present"] != NONE and not placement["marked"]:
                    zero(out, placement["validity"] + (first >> 3), (count + 7) >> 3)
                elif column["present"] != NONE:
                    flags = first_row + column["present"]
                    _pack_bits(out, placement["validity"] + (first >> 3), arena, flags, width, count, 1)
                if (kind == LIST or kind >= SPAN) and not first:
                    store4(out, offsets, 0)
                if kind >= SPAN and not placement["size"]:
                    zero(out, offsets + 4, 4 * count)
                elif kind == LIST or kind == JOINED:
                    _fill_offsets(out, offsets, arena, cell, width, count)
                    if kind == JOINED and not first:
                        copy(out, values, arena, groups[column["child_group"]]["start"], placement["size"])
                elif kind == SPAN:
                    _fill_spans(out, offsets, values, data, arena, cell, width, count)
                    if first + count == rows:  # Values that were replaced have left room unused.
                        used = load4(out, offsets + 4 * count)
                        zero(out, values + used, placement["size"] - used)
                elif kind == ENUM:
                    at = values + load4(out, offsets)
                    for row in range(count):
                        start, size = _enum_name(enums, name_starts, columns, index, arena, first_row + row * width)
                        if start == NONE:
                            _write_decimal(out, at, size, low_int32(load4(arena, cell + row * width)))
                        else:
                            append(out, at, names, start, start + size)
                        at += size
                        store4(out, offsets + 4 * row + 4, at - values)
                elif kind == BOOL:
                    _pack_bits(out, values + (first >> 3), arena, cell, width, count, -1)
                elif kind != STRUCT:
                    size = 8 if kind == BITS64 or kind == ZIGZAG64 else 4
                    _fill_numbers(out, values + size * first, kind, arena, cell, width, count)
