"""The tables that steer the message kernels, and the scratch rows that they share.

A *group* is the root message or a repeated field. It has a row for each instance, in a region of one arena. A row has a
cell for each field, those of singular sub-messages included, so a field that comes again replaces or merges as protobuf
says. A *column* is an Arrow array; columns are listed depth first. An *action* says what to do on meeting a tag.
"""

from typing import Annotated

import numpy as np

from tfr_arrow._kernels.jit import Ints, array_of, inlined

# What an action does, in this order. With none of these, the field is skipped.
CHECK_TEXT, PACKED, CLOSED_ENUM, MAP_ENTRY, ONEOF, APPEND, MARK, STORE, SIZED, ENTER, JOIN = (1 << n for n in range(11))
# What a column's cell holds. A SPAN is a start and a length in the data. JOINED counts the bytes in a group of its own.
STRUCT, LIST, BITS32, BITS64, ZIGZAG32, ZIGZAG64, BOOL, SPAN, ENUM, JOINED = range(10)
# The lookup array has two 32-bit words for a tag: a shortcut, and the action's number. For a singular scalar outside
# any oneof, the shortcut is its form, then at bit 3 whether a flag precedes its cell, and from bit 4 the cell's offset.
PLAIN_VARINT, PLAIN_FIXED, PLAIN_SPAN = range(1, 4)
# Why a record was refused.
MALFORMED, NOT_UTF8, TOO_DEEP, OUT_OF_ROOM = range(1, 5)
NONE = -1


def _table(names: str, kind: type = np.int32) -> np.dtype:
    return np.dtype([(name, kind) for name in names.split()])


# `count`, `case`, `present` and `cell` are offsets in a row. `width` is that of a packed value, or 0 for varints.
# `table` and `tags` are where a sub-message's tags begin in the lookup array, and how many it has there.
ACTION = _table("flags column group count case present cell table tags width enum_first enum_stop joined")
# A column's cells, and those of its descendants in the same group, lie from `first_cell` up to `cell_stop`.
COLUMN = _table("kind group child_group present cell first_cell cell_stop stop enum_first enum_stop")
GROUP = _table("width start next stop dropped", np.int64)
FRAME = _table("end table tags row closing action start", np.int64)
# Where a column's buffers lie in the output, the size of its values, and whether any of them may be set.
PLACEMENT = _table("validity offsets values size marked", np.int64)

Actions = Annotated[np.ndarray, array_of(ACTION, readonly=True)]
ColumnTable = Annotated[np.ndarray, array_of(COLUMN, readonly=True)]
Groups = Annotated[np.ndarray, array_of(GROUP)]
Frames = Annotated[np.ndarray, array_of(FRAME)]
Placements = Annotated[np.ndarray, array_of(PLACEMENT)]


@inlined
def low_int32(value: int) -> int:
    return ((value & 0xFFFFFFFF) ^ 0x80000000) - 0x80000000


@inlined
def find_sorted(keys: Ints, first: int, stop: int, key: int) -> int:
    """The index of a key in `keys[first:stop]`, or NONE. Quickest for keys that count from 0, as most enums do."""
    if 0 <= key < stop - first and keys[first + key] == key:
        return first + key
    while first < stop:
        middle = (first + stop) >> 1
        if keys[middle] == key:
            return middle
        if keys[middle] < key:
            first = middle + 1
        else:
            stop = middle
    return NONE
