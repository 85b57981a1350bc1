"""Turn one Example into a pickled list of its columns' values, from which CPython makes the objects in one call.

For a single record, making Arrow arrays first would take ten times as long. Only the usual encoding is understood: any
other record is declined, and goes to the general decoder. A record's bytes only ever become the argument of an opcode
for a number, text or bytes. See Lib/pickletools.py for the opcodes.
"""

from tfr_arrow._kernels.crc import payload_crc
from tfr_arrow._kernels.example.tape import BYTES, FLOAT
from tfr_arrow._kernels.intrinsics import (
    float32_from_bits,
    float64_bits,
    load1,
    load4,
    store1,
    store4,
    store8,
    swap_bytes,
)
from tfr_arrow._kernels.jit import Bytes, Ints, MutableBytes, Table, helper, inlined, kernel
from tfr_arrow._kernels.text import is_text
from tfr_arrow._kernels.wire import DELIMITED, FIELD_1, FIELD_2, append, read_delimited, read_varint

# The table of columns has these for each. A feature must have COUNT values, unless that is -1, from LOW to HIGH.
KEY_START, KEY_END, KIND, IS_LIST, COUNT, IS_NULLABLE, IS_TEXT, IS_BOOL, LOW, HIGH = range(10)
MARK, LIST, NONE, STOP, BININT, BININT1, BINFLOAT, BINBYTES, BINUNICODE, LONG1 = b"(lN.JKGBX\x8a"
NEWFALSE = 0x89
DECLINED = -1
# The output is at most this many times the record's size, with this many bytes for each column.
GROWTH, COLUMN_BYTES = 3, 16


@inlined
def _field(data: Bytes, position: int, end: int, tag: int) -> tuple[int, int]:
    """The start and end of the body of a delimited field. The end is -1 unless it has this tag."""
    if position >= end or load1(data, position) != tag:
        return 0, -1
    return read_delimited(data, position + 1, end)


@inlined
def _column_of(data: Bytes, start: int, end: int, table: Ints, keys: Bytes, columns: Table) -> int:
    """The column with this key, or -1. `table` is a hash table of columns, by the keys' masked CRCs."""
    slot = payload_crc(data, start, end) & len(table) - 1
    while table[slot] >= 0:
        column = table[slot]
        if columns[column, KEY_END] - columns[column, KEY_START] == end - start:
            shift, position = columns[column, KEY_START] - start, start
            while position < end and load1(data, position) == load1(keys, position + shift):
                position += 1
            if position == end:
                return column
        slot = slot + 1 & len(table) - 1
    return -1


@helper
def _put_strings(out: MutableBytes, at: int, data: Bytes, position: int, end: int, text: int) -> tuple[int, int]:
    """This and the next two give the place after the values, and their count, which is -1 to decline."""
    count = 0
    while position < end:
        start, position = _field(data, position, end, FIELD_1)
        if position < 0 or (text and not is_text(data, start, position)):
            return at, -1
        store1(out, at, BINUNICODE if text else BINBYTES)
        store4(out, at + 1, position - start)
        at, count = append(out, at + 5, data, start, position), count + 1
    return at, count


@helper
def _put_floats(out: MutableBytes, at: int, data: Bytes, position: int, end: int) -> tuple[int, int]:
    count = (end - position) >> 2
    for index in range(count):
        store1(out, at, BINFLOAT)
        store8(out, at + 1, swap_bytes(float64_bits(float32_from_bits(load4(data, position + 4 * index)))))
        at += 9
    return at, -1 if (end - position) & 3 else count


@helper
def _put_integers(
    out: MutableBytes, at: int, data: Bytes, position: int, end: int, columns: Table, column: int
) -> tuple[int, int]:
    count, low, high, is_bool = 0, columns[column, LOW], columns[column, HIGH], columns[column, IS_BOOL]
    while position < end:
        value, position = read_varint(data, position, end)
        if position < 0 or value < low or value > high:
            return at, -1
        if is_bool:
            store1(out, at, NEWFALSE - value)  # NEWTRUE is the opcode before it.
            at += 1
        elif 0 <= value < 256:
            store1(out, at, BININT1)
            store1(out, at + 1, value)
            at += 2
        elif -(1 << 31) <= value < 1 << 31:
            store1(out, at, BININT)
            store4(out, at + 1, value)
            at += 5
        else:
            store1(out, at, LONG1)
            store1(out, at + 1, 8)
            store8(out, at + 2, value)
            at += 10
        count += 1
    return at, count


@inlined
def _put_feature(out: MutableBytes, at: int, data: Bytes, start: int, end: int, columns: Table, column: int) -> int:
    kind, is_list = columns[column, KIND], columns[column, IS_LIST]
    start, stop = _field(data, start, end, kind << 3 | DELIMITED)
    if stop != end:
        return DECLINED
    if kind != BYTES and start < end:
        start, stop = _field(data, start, end, FIELD_1)
        if stop != end:
            return DECLINED
    store1(out, at, MARK)
    if kind == BYTES:
        at, count = _put_strings(out, at + is_list, data, start, end, columns[column, IS_TEXT])
    elif kind == FLOAT:
        at, count = _put_floats(out, at + is_list, data, start, end)
    else:
        at, count = _put_integers(out, at + is_list, data, start, end, columns, column)
    store1(out, at, LIST)
    wanted = columns[column, COUNT]
    return at + is_list if count >= 0 and (wanted < 0 or count == wanted) else DECLINED


@kernel
def pickle_example(
    out: MutableBytes, data: Bytes, start: int, end: int, table: Ints, keys: Bytes, columns: Table, strict: bool
) -> int:
    """Write the pickle to `out`, after 8 bytes of working room for each column. Return its end, or DECLINED.

    With `strict`, a record that has any other feature than the columns is declined.
    """
    for column in range(len(columns)):
        store8(out, 8 * column, 0)
    position, stop = _field(data, start, end, FIELD_1)
    if stop != end:
        return DECLINED
    while position < end:
        entry, position = _field(data, position, end, FIELD_1)
        key, key_end = _field(data, entry, position, FIELD_1)
        if key_end < 0:
            return DECLINED
        feature, stop = _field(data, key_end, position, FIELD_2)
        column = _column_of(data, key, key_end, table, keys, columns)
        if stop != position or (strict and column < 0):
            return DECLINED
        if column >= 0:
            store4(out, 8 * column, feature)
            store4(out, 8 * column + 4, stop)
    at = 8 * len(columns)
    store1(out, at, MARK)
    at += 1
    for column in range(len(columns)):
        feature, stop = load4(out, 8 * column), load4(out, 8 * column + 4)
        if stop:
            at = _put_feature(out, at, data, feature, stop, columns, column)
            if at < 0:
                return DECLINED
        elif columns[column, IS_NULLABLE]:
            store1(out, at, NONE)
            at += 1
        else:
            return DECLINED
    store1(out, at, LIST)
    store1(out, at + 1, STOP)
    return at + 2
