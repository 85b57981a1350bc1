"""Read MindRecord's raw records, each a MessagePack map from a field's name to its value.

See https://github.com/msgpack/msgpack/blob/master/spec.md.
"""

from tfr_arrow._kernels.intrinsics import float32_from_bits, float64_bits, float64_from_bits, load1, load8, low_bits
from tfr_arrow._kernels.jit import Bytes, Ints, MutableInts, MutableTable, Table, helper, inlined, kernel
from tfr_arrow._kernels.mindrecord.blobs import load_big_endian
from tfr_arrow._kernels.text import is_utf8

INT32, INT64, FLOAT32, FLOAT64, STRING, OTHER = range(6)
# The columns of a table that describes scalar fields. SLOT is the field's row in the output, or -1 to pass it over.
NAME_START, NAME_LENGTH, TYPE, SLOT = range(4)
MALFORMED, MISSING, REPEATED, WRONG_TYPE, OUT_OF_RANGE, NOT_UTF8 = range(1, 7)
# From here on a float64 rounds to an infinite float32.
FLOAT32_LIMIT = 2.0**128 - 2.0**103


@inlined
def _read_value(data: Bytes, position: int) -> tuple[int, int, int]:
    """A value's type (INT64, FLOAT64, STRING or OTHER), its bits or its text's start, and its end."""
    tag = load1(data, position)
    position += 1
    if tag < 0x80 or tag >= 0xE0:
        return INT64, tag << 56 >> 56, position
    if 0xA0 <= tag < 0xC0:
        return STRING, position, position + (tag & 31)
    if 0xCC <= tag <= 0xD3:
        size = 1 << (tag & 3)
        value = load_big_endian(data, position, size)
        if tag >= 0xD0:
            return INT64, value << 64 - 8 * size >> 64 - 8 * size, position + size
        return (INT64 if value >= 0 else OTHER), value, position + size
    if tag == 0xCA:
        return FLOAT64, float64_bits(float32_from_bits(load_big_endian(data, position, 4))), position + 4
    if tag == 0xCB:
        return FLOAT64, load_big_endian(data, position, 8), position + 8
    if 0xD9 <= tag <= 0xDB:
        size = 1 << tag - 0xD9
        return STRING, position + size, position + size + load_big_endian(data, position, size)
    return OTHER, 0, position


@inlined
def _is_named(data: Bytes, start: int, length: int, names: Bytes, fields: Table, field: int) -> bool:
    if fields[field, NAME_LENGTH] != length:
        return False
    name = fields[field, NAME_START]
    while length > 8 and load8(data, start) == load8(names, name):
        start, name, length = start + 8, name + 8, length - 8
    return (load8(data, start) ^ load8(names, name)) & low_bits(8 * length) == 0


@helper
def _find_field(data: Bytes, start: int, length: int, names: Bytes, fields: Table) -> int:
    for field in range(len(fields)):
        if _is_named(data, start, length, names, fields, field):
            return field
    return -1


@inlined
def _converted(wanted: int, kind: int, value: int) -> tuple[int, int]:
    """A value as its field holds it, and the kind of fault if it cannot."""
    if wanted == FLOAT32 or wanted == FLOAT64:
        if kind == INT64:
            return float64_bits(float(value)), 0
        size = abs(float64_from_bits(value))
        overflows = wanted == FLOAT32 and size >= FLOAT32_LIMIT and size - size == 0
        return value, (WRONG_TYPE if kind != FLOAT64 else OUT_OF_RANGE if overflows else 0)
    if wanted == INT32 and kind == INT64:
        return value, (0 if value << 32 >> 32 == value else OUT_OF_RANGE)
    return value, (0 if wanted == kind else WRONG_TYPE)


@kernel
def parse_scalars(
    values: MutableTable,
    faults: MutableInts,
    last_seen: MutableInts,
    data: Bytes,
    starts: Ints,
    ends: Ints,
    names: Bytes,
    fields: Table,
) -> int:
    """Note the wanted values: an integer, a float64's bits, or in two rows of `values` a string's start and end.

    `last_seen` has -1 for each field. A row's fault is 0, or its kind plus 8 times the field's number. Returns how
    many rows have one.
    """
    faulty = 0
    for row in range(len(starts)):
        position, end = starts[row] + 1, ends[row]
        tag = load1(data, position - 1)
        entries, fault = tag & 15, 0
        if tag == 0xDE or tag == 0xDF:
            entries = load_big_endian(data, position, 2 << tag - 0xDE)
            position += 2 << tag - 0xDE
        elif tag >> 4 != 8:
            entries, fault = 0, MALFORMED
        field, found = -1, 0
        for _ in range(entries):
            kind, key, position = _read_value(data, position)
            if kind != STRING or position >= end:
                fault = MALFORMED
                break
            field += 1  # Writers sort the keys, so the next field is the likely one.
            if field >= len(fields) or not _is_named(data, key, position - key, names, fields, field):
                field = _find_field(data, key, position - key, names, fields)
            kind, value, position = _read_value(data, position)
            if position > end or (field < 0 and kind == OTHER):
                fault = MALFORMED
                break
            if field < 0:
                continue
            slot = fields[field, SLOT]
            if last_seen[field] == row:
                fault = REPEATED
            elif slot >= 0:
                values[slot, row], fault = _converted(fields[field, TYPE], kind, value)
                if kind == STRING and not fault:
                    values[slot + 1, row] = position
                    fault = 0 if is_utf8(data, value, position) else NOT_UTF8
            if fault:
                fault += 8 * field
                break
            last_seen[field] = row
            found += 1
        if not fault and position != end:
            fault = MALFORMED
        if not fault and found < len(fields):
            field = 0
            while last_seen[field] == row:
                field += 1
            fault = MISSING + 8 * field
        faults[row] = fault
        faulty += fault != 0
    return faulty
