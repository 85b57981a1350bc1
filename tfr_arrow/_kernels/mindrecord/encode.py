"""Write MindRecord's raw and blob records, byte for byte as MindSpore does."""

from tfr_arrow._kernels.intrinsics import (
    copy,
    float32_bits,
    float32_from_bits,
    float64_bits,
    float64_from_bits,
    load4,
    load8,
    store1,
    store4,
    store8,
    swap_bytes,
)
from tfr_arrow._kernels.jit import Bytes, Ints, MutableBytes, MutableInts, Table, inlined, kernel
from tfr_arrow._kernels.mindrecord.scalars import FLOAT32, FLOAT64, NAME_LENGTH, NAME_START, SLOT, STRING, TYPE
from tfr_arrow._kernels.wire import append


@inlined
def store_big_endian(out: MutableBytes, at: int, value: int, size: int) -> int:
    """Write a value's low 1 to 8 bytes, and return the position after them. It may overshoot by seven."""
    store8(out, at, swap_bytes(value << 64 - 8 * size))
    return at + size


@inlined
def _tagged(out: MutableBytes, at: int, tag: int, value: int, size: int) -> int:
    store1(out, at, tag)
    return store_big_endian(out, at + 1, value, size)


@inlined
def _width_code(value: int) -> int:
    """The logarithm of the fewest bytes, of 1, 2, 4 or 8, that hold a signed value."""
    size = value ^ value >> 63
    return int(size > 0x7F) + int(size > 0x7FFF) + int(size > 0x7FFFFFFF)


@inlined
def _put_integer(out: MutableBytes, at: int, value: int) -> int:
    if -32 <= value < 128:
        store1(out, at, value)
        return at + 1
    code = _width_code(value if value < 0 else value >> 1)
    return _tagged(out, at, (0xD0 if value < 0 else 0xCC) + code, value, 1 << code)


@inlined
def _put_float(out: MutableBytes, at: int, bits: int) -> int:
    value = float64_from_bits(bits)
    narrow = float32_bits(value)
    if float64_bits(float32_from_bits(narrow)) == bits and value - value == 0:
        return _tagged(out, at, 0xCA, narrow, 4)
    return _tagged(out, at, 0xCB, bits, 8)


@inlined
def _put_string(out: MutableBytes, at: int, data: Bytes, start: int, end: int) -> int:
    if end - start < 32:
        store1(out, at, 0xA0 + end - start)
        return append(out, at + 1, data, start, end)
    code = _width_code((end - start) >> 1)
    return append(out, _tagged(out, at, 0xD9 + code, end - start, 1 << code), data, start, end)


@kernel
def encode_scalars(
    out: MutableBytes, bounds: MutableInts, values: Table, data: Bytes, names: Bytes, fields: Table
) -> None:
    """Write a raw record for each row, from values laid out as `parse_scalars` gives them."""
    at = bounds[0] = 0
    for row in range(len(bounds) - 1):
        start = at
        if len(fields) < 16:
            store1(out, at + 8, 0x80 + len(fields))
            at += 9
        else:
            wide = int(len(fields) > 0xFFFF)
            at = _tagged(out, at + 8, 0xDE + wide, len(fields), 2 << wide)
        for field in range(len(fields)):
            name, slot, kind = fields[field, NAME_START], fields[field, SLOT], fields[field, TYPE]
            at = _put_string(out, at, names, name, name + fields[field, NAME_LENGTH])
            if kind == STRING:
                at = _put_string(out, at, data, values[slot, row], values[slot + 1, row])
            elif kind == FLOAT32 or kind == FLOAT64:
                at = _put_float(out, at, values[slot, row])
            else:
                at = _put_integer(out, at, values[slot, row])
        store8(out, start, at - start - 8)
        bounds[row + 1] = at


@kernel
def pack_integers(out: MutableBytes, bounds: MutableInts, items: Bytes, item_bytes: int, counts: Ints) -> None:
    """Write each row's items as a count, a map of their widths, and each at its width."""
    at = bounds[0] = position = 0
    for row in range(len(counts)):
        count = counts[row]
        store4(out, at, swap_bytes(count << 32))
        codes_at = at + 4
        at = codes_at + ((count + 3) >> 2)
        codes = 0
        for index in range(count):
            item = load8(items, position) if item_bytes == 8 else load4(items, position) << 32 >> 32
            code = _width_code(item)
            store8(out, at, item)
            at += 1 << code
            position += item_bytes
            codes = codes << 2 & 255 | code
            store1(out, codes_at + (index >> 2), codes)
        if count & 3:
            store1(out, codes_at + (count >> 2), codes << 8 - 2 * (count & 3))
        bounds[row + 1] = at


@kernel
def place_blobs(
    out: MutableBytes, cursors: MutableInts, records: Ints, data: Bytes, bounds: Ints, has_length: bool
) -> None:
    """Add one field's value to each blob record. `records` has their bounds, and `cursors` how far each is filled."""
    for row in range(len(cursors)):
        at, length = cursors[row], bounds[row + 1] - bounds[row]
        store8(out, records[row], records[row + 1] - records[row] - 8)
        if has_length:
            at = store_big_endian(out, at, length, 8)
        copy(out, at, data, bounds[row], length)
        cursors[row] = at + length
