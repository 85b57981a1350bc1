"""Protobuf's wire format: varints and fields. A position of -1 means that the bytes are malformed.

See https://protobuf.dev/programming-guides/encoding/.
"""

from tfr_arrow._kernels.intrinsics import (
    copy,
    copy32,
    count_ones,
    leading_zeros,
    load1,
    load8,
    low_bits,
    prefetch,
    shift_right,
    smaller,
    top_bits,
    trailing_zeros,
    widen8,
)
from tfr_arrow._kernels.jit import Bytes, MutableBytes, helper, inlined
from tfr_arrow._kernels.varints import every_second_varint, unpack_four, unpack_marked, varint_at

VARINT, FIXED64, DELIMITED, GROUP_START, GROUP_END, FIXED32 = range(6)
# The tags of the first three fields, where they are delimited.
FIELD_1, FIELD_2, FIELD_3 = (number << 3 | DELIMITED for number in (1, 2, 3))
# The continuation bit of each byte in a word.
CONTINUED = 0x8080808080808080 - (1 << 64)


@inlined
def read_varint(data: Bytes, position: int, end: int) -> tuple[int, int]:
    """A varint's value and the position after it."""
    size = (trailing_zeros(~load8(data, position) & CONTINUED) >> 3) + 1
    if size > 8:
        size = trailing_zeros(~top_bits(data, position)) + 1
    if size > 10 or position + size > end:
        return 0, -1
    return varint_at(data, position), position + size


@inlined
def read_small(data: Bytes, position: int, end: int) -> tuple[int, int]:
    """A tag or a length, which has at most 32 bits in five bytes, and the position after it."""
    value = load1(data, position)
    if value < 128 and position < end:
        return value, position + 1
    value = 0
    for index in range(smaller(5, end - position)):
        byte = load1(data, position + index)
        value |= (byte & 127) << 7 * index
        if byte < 128 and value < 1 << 32:
            return value, position + index + 1
        if byte < 128:
            break
    return 0, -1


@inlined
def read_delimited(data: Bytes, position: int, end: int) -> tuple[int, int]:
    """The start and end of the body whose length is at `position`."""
    length, start = read_small(data, position, end)
    return start, (start + length if start >= 0 and start + length <= end else -1)


@helper
def read_field(data: Bytes, position: int, end: int) -> tuple[int, int, int]:
    """The tag at `position`, and the start and end of its value. Groups count as malformed."""
    tag, start = read_small(data, position, end)
    if start < 0 or tag < 8:
        return 0, 0, -1
    stop = -1
    if tag & 7 == DELIMITED:
        start, stop = read_delimited(data, start, end)
    elif tag & 7 == VARINT:
        stop = read_varint(data, start, end)[1]
    elif tag & 7 == FIXED64:
        stop = start + 8
    elif tag & 7 == FIXED32:
        stop = start + 4
    return tag, start, (stop if stop <= end else -1)


@inlined
def count_varints(data: Bytes, position: int, end: int) -> tuple[int, bool]:
    """How many varints a packed run holds, or -1 if one is cut or too long, and whether any has over 49 bits."""
    if position < end and load1(data, end - 1) >= 128:
        return -1, False
    count, any_sevens, any_tens = end - position, 0, 0
    while position < end:
        continued = top_bits(data, position) & low_bits(end - position)
        twos = continued & shift_right(continued, 1)
        fours = twos & shift_right(twos, 2)
        sevens = fours & shift_right(fours, 3)
        any_sevens |= sevens
        any_tens |= sevens & shift_right(sevens, 3)
        # Blocks overlap by nine bytes, so that any ten in a row lie in one, and no block waits for the one before.
        count -= count_ones(continued << 9)
        position += 55
    return (-1, False) if any_tens else (count, any_sevens != 0)


@inlined
def unpack_varints(out: MutableBytes, at: int, data: Bytes, position: int, end: int, tagged: bool) -> int:
    """Write a well-formed run as int64s, and return the position after them. It may overshoot by 56 bytes.

    If it is `tagged`, there is a tag to leave out before each value.
    """
    # While a block begins with a value whose tag was in the block before, this has all bits set.
    after_tag = 0
    while position < end:
        # Taking the ends from a bit mask spares each varint the wait for the load before it.
        last_bytes = ~top_bits(data, position) & low_bits(end - position)
        size = 64 - leading_zeros(last_bytes)
        within = low_bits(size)
        continued = within ^ last_bytes
        first_bytes = within & ~(continued << 1)
        if tagged:
            first_bytes &= every_second_varint(last_bytes) ^ after_tag
            after_tag ^= -(count_ones(last_bytes) & 1)
        twos, start = continued & continued << 1, position
        position += size
        if first_bytes == last_bytes and not tagged:
            while start < position:
                widen8(out, at, data, start)
                at, start = at + 64, start + 8
            at -= 8 * (start - position)
        elif twos & twos << 2 == 0:
            while first_bytes:
                prefetch(out, at + 2048)
                unpack_marked(out, at, data, start, first_bytes)
                at, start = at + 8 * count_ones(first_bytes & 255), start + 8
                first_bytes = shift_right(first_bytes, 8)
        else:
            stop = at + 8 * count_ones(first_bytes)
            while first_bytes:
                first_bytes = unpack_four(out, at, data, start, first_bytes)
                at += 32
            at = stop
    return at


@inlined
def append(out: MutableBytes, at: int, data: Bytes, start: int, end: int) -> int:
    """Copy `data[start:end]` and return the position after it. Up to 32 bytes past that may be overwritten."""
    if end - start <= 32:
        copy32(out, at, data, start)
    else:
        copy(out, at, data, start, end - start)
    return at + end - start
