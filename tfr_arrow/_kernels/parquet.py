"""Write Parquet's hybrid of run-length encoding and bit-packing, which holds levels and dictionary indices.

See https://parquet.apache.org/docs/file-format/data-pages/encodings/#RLE. A write may overshoot its end by 16 bytes.
"""

from tfr_arrow._kernels.intrinsics import store1, store4, store8
from tfr_arrow._kernels.jit import Ints, MutableBytes, helper, inlined, kernel
from tfr_arrow._kernels.packing import put_varint

# Values are packed in groups of 8, and a header of one byte can count this many groups.
MOST_GROUPS = 63
# Two values and the bits left over from the last two must fit in a word.
MOST_BITS = 24


@helper
def _put_run(out: MutableBytes, at: int, value: int, count: int, bits: int) -> int:
    if count == 0:
        return at
    at = put_varint(out, at, count << 1)
    store4(out, at, value)
    return at + (bits + 7 >> 3)


@inlined
def _eight_are(values: Ints, start: int, value: int) -> bool:
    differences = 0
    for index in range(8):
        differences |= values[start + index] ^ value
    return differences == 0


@kernel
def put_indices(out: MutableBytes, values: Ints, least: int, bits: int) -> int:
    """Write how far each value is above `least`, and return the size. That is at most 4 bytes a value."""
    at = start = 0
    while start < len(values):
        value, end = values[start], start
        while end + 8 <= len(values) and _eight_are(values, end, value):
            end += 8
        if end > start or start + 8 > len(values):
            while end < len(values) and values[end] == value:
                end += 1
            at = _put_run(out, at, value - least, end - start, bits)
        else:
            header, at, word, held = at, at + 1, 0, 0
            while end + 8 <= len(values) and end - start < 8 * MOST_GROUPS:
                if values[end] == values[end + 7] and _eight_are(values, end, values[end]):
                    break
                for _ in range(4):
                    word |= (values[end] - least | values[end + 1] - least << bits) << held
                    store8(out, at, word)
                    held += 2 * bits
                    at, word, held, end = at + (held >> 3), word >> (held & ~7), held & 7, end + 2
            store1(out, header, end - start >> 2 | 1)
        start = end
    return at


@kernel
def put_levels(out: MutableBytes, firsts: Ints, lengths: Ints, rest: int) -> int:
    """Write a level for each item of some lists, and return the size. That is at most 12 bytes a list.

    A list's first item has its level in `firsts`, and all others have the level `rest`. An empty list has one level.
    """
    at = level = count = 0
    for row in range(len(lengths)):
        if firsts[row] != level:
            at, level, count = _put_run(out, at, level, count, 8), firsts[row], 0
        count += 1
        if lengths[row] > 1:
            if rest != level:
                at, level, count = _put_run(out, at, level, count, 8), rest, 0
            count += lengths[row] - 1
    return _put_run(out, at, level, count, 8)
