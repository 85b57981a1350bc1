"""Read MindRecord's records, and the fields and packed integers inside its blob records."""

from tfr_arrow._kernels.intrinsics import count_ones, load1, load8, shift_right, store8, swap_bytes
from tfr_arrow._kernels.jit import Bytes, Ints, MutableBytes, MutableInts, MutableTable, Table, inlined, kernel

# The columns of a table that describes blob fields. SLOT is the field's row in the output, or -1 to pass it over.
SLOT, ITEM_BYTES, PACKED, UNIT, VARIES = range(5)
BAD_LENGTH, BAD_ITEMS, BAD_SHAPE = range(1, 4)
LOW_OF_EACH_PAIR = 0x5555555555555555


@inlined
def load_big_endian(data: Bytes, position: int, size: int) -> int:
    """An unsigned value of 1 to 8 bytes."""
    return shift_right(swap_bytes(load8(data, position)), 64 - 8 * size)


@kernel
def walk_records(bounds: MutableInts, found: int, data: Bytes, size: int, longest: int) -> int:
    """Go on from `bounds[found]`, noting where each record ends, while records are whole. Returns how many are."""
    position = bounds[found]
    while found < len(bounds) - 1 and position + 8 <= size:
        length = load8(data, position)
        if length < 0 or length > min(size - position - 8, longest):
            break
        position += 8 + length
        found += 1
        bounds[found] = position
    return found


@inlined
def _packed_count(data: Bytes, start: int, end: int, item_bytes: int) -> int:
    """How many integers are packed here, or -1 if their widths do not add up to just these bytes."""
    if end - start < 4:
        return -1
    count = load_big_endian(data, start, 4)
    size = 4 + ((count + 3) >> 2) + count
    if size > end - start:
        return -1
    widest = 0
    for first in range(0, count, 32):
        codes = shift_right(load_big_endian(data, start + 4 + (first >> 2), 8), 64 - 2 * min(count - first, 32))
        low, high = codes & LOW_OF_EACH_PAIR, shift_right(codes, 1) & LOW_OF_EACH_PAIR
        size += count_ones(low) + 3 * count_ones(high) + 3 * count_ones(low & high)
        widest |= low & high
    return count if size == end - start and (item_bytes == 8 or not widest) else -1


@kernel
def locate_blobs(spans: MutableTable, faults: MutableInts, data: Bytes, starts: Ints, ends: Ints, fields: Table) -> int:
    """Check each record, and note each wanted value's start, end and number of items in three rows of `spans`.

    A row's fault is 0, or its kind plus 8 times the field's number. Returns how many rows have one.
    """
    faulty = 0
    for row in range(len(starts)):
        position, end, fault = starts[row], ends[row], 0
        for field in range(len(fields)):
            length = end - position
            if len(fields) > 1:
                length = load_big_endian(data, position, 8)
                position += 8
                if length < 0 or length > end - position or (field == len(fields) - 1 and length != end - position):
                    fault = BAD_LENGTH + 8 * field
                    break
            slot, item_bytes, unit = fields[field, SLOT], fields[field, ITEM_BYTES], fields[field, UNIT]
            if slot >= 0:
                if fields[field, PACKED]:
                    count = _packed_count(data, position, position + length, item_bytes)
                else:
                    count = -1 if length & (item_bytes - 1) else length >> count_ones(item_bytes - 1)
                if count < 0 or (count != unit and (not fields[field, VARIES] or (unit > 1 and count % unit != 0))):
                    fault = (BAD_ITEMS if count < 0 else BAD_SHAPE) + 8 * field
                    break
                spans[3 * slot, row] = position
                spans[3 * slot + 1, row] = position + length
                spans[3 * slot + 2, row] = count
            position += length
        faults[row] = fault
        faulty += fault != 0
    return faulty


@inlined
def _unpack_one(out: MutableBytes, at: int, data: Bytes, position: int, code: int) -> int:
    spare = 64 - (8 << code)
    store8(out, at, load8(data, position) << spare >> spare)
    return position + (1 << code)


@kernel
def unpack_integers(out: MutableBytes, data: Bytes, starts: Ints, counts: Ints, item_bytes: int) -> None:
    """Write the integers of checked arrays end to end. Each array may overshoot by three items and four bytes."""
    next_at = 0
    for row in range(len(starts)):
        at, codes_at = next_at, starts[row] + 4
        next_at += counts[row] * item_bytes
        position = codes_at + ((counts[row] + 3) >> 2)
        while at < next_at:
            codes = load1(data, codes_at)
            position = _unpack_one(out, at, data, position, codes >> 6)
            position = _unpack_one(out, at + item_bytes, data, position, codes >> 4 & 3)
            position = _unpack_one(out, at + 2 * item_bytes, data, position, codes >> 2 & 3)
            position = _unpack_one(out, at + 3 * item_bytes, data, position, codes & 3)
            at += 4 * item_bytes
            codes_at += 1
