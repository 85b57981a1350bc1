"""Inflate many short zlib streams in one call, since a call to a library for each costs far more than the work.

This follows RFC 1950 and RFC 1951. A stream is accepted only if its checksum is right. One that is not accepted may
still be good, so the caller gives it to the library.

Positions in the input count bits. A Huffman code is a table that is indexed by the next bits of input. Its first item
is the mask for that index, and each other has a symbol above 4 bits of length, or 0 if no code begins so.
"""

import numpy as np

from tfr_arrow._kernels.intrinsics import copy, larger, load1, load4, load8, store1, store8, swap_bytes
from tfr_arrow._kernels.jit import Bytes, Ints, MutableBytes, MutableInt32s, MutableInts, helper, inlined, kernel

FAILED = -1
STORED, FIXED, DYNAMIC = 0, 1, 2
END_OF_BLOCK, LONGEST_CODE, LITERAL_SYMBOLS, DISTANCE_SYMBOLS = 256, 15, 288, 32
ADLER_MODULUS = 65521
# The parts of the scratch array: each symbol's code length, a number for each length, and four codes.
_CODE_SIZE = 1 + (1 << LONGEST_CODE)
LENGTHS, BY_LENGTH, FIXED_LITERALS, FIXED_DISTANCES, LITERALS, DISTANCES, SCRATCH_SIZE = np.cumsum(
    [0, LITERAL_SYMBOLS + DISTANCE_SYMBOLS, 1 + LONGEST_CODE, 1 + (1 << 9), 1 + (1 << 5), _CODE_SIZE, _CODE_SIZE]
).tolist()
# A dynamic block's code lengths have a code of their own, whose lengths come in this order.
LENGTH_ORDER = np.array([16, 17, 18, 0, 8, 7, 9, 6, 10, 5, 11, 4, 12, 3, 13, 2, 14, 1, 15])
REVERSED_BYTES = np.array([int(f"{byte:08b}"[::-1], 2) for byte in range(256)])


@inlined
def _bits_at(data: Bytes, bit: int) -> int:
    """At least 56 bits, which is enough for a length and a distance with their extra bits."""
    return load8(data, bit >> 3) >> (bit & 7)


@inlined
def _lowest(bits: int, count: int) -> int:
    return bits & ((1 << count) - 1)


@helper
def _make_code(scratch: MutableInt32s, table: int, first: int, symbols: int) -> bool:
    """Fill a table from the code lengths at `first`. False if they ask for more codes than there are."""
    for length in range(LONGEST_CODE + 1):
        scratch[BY_LENGTH + length] = 0
    longest = 0
    for symbol in range(symbols):
        length = scratch[first + symbol]
        if length:
            scratch[BY_LENGTH + length] += 1
            longest = larger(longest, length)
    code = 0
    for length in range(1, longest + 1):  # Each length's count becomes its next code.
        count = scratch[BY_LENGTH + length]
        scratch[BY_LENGTH + length] = code << 1
        code = (code << 1) + count
    size = 1 << longest
    if code > size:
        return False
    scratch[table] = size - 1
    for index in range(size if code < size else 0):
        scratch[table + 1 + index] = 0
    for symbol in range(symbols):
        length = scratch[first + symbol]
        if length:
            code = scratch[BY_LENGTH + length]
            scratch[BY_LENGTH + length] = code + 1
            index = (REVERSED_BYTES[code & 255] << 8 | REVERSED_BYTES[code >> 8]) >> (16 - length)
            while index < size:
                scratch[table + 1 + index] = symbol << 4 | length
                index += 1 << length
    return True


@helper
def _read_codes(scratch: MutableInt32s, data: Bytes, bit: int, stop: int) -> int:
    """Make the two codes that a dynamic block begins with. Returns where they end."""
    bits = _bits_at(data, bit)
    literals, distances, given = 257 + (bits & 31), 1 + (bits >> 5 & 31), 4 + (bits >> 10 & 15)
    bit += 14
    for index in range(len(LENGTH_ORDER)):
        scratch[LENGTHS + LENGTH_ORDER[index]] = _bits_at(data, bit + 3 * index) & 7 if index < given else 0
    bit += 3 * given
    if not _make_code(scratch, DISTANCES, LENGTHS, len(LENGTH_ORDER)):
        return FAILED
    done = 0
    while done < literals + distances:
        bits = _bits_at(data, bit)
        entry = scratch[DISTANCES + 1 + (bits & scratch[DISTANCES])]
        symbol, bits = entry >> 4, bits >> (entry & 15)
        length, times, extra = symbol, 1, 0
        if symbol == 16 and done:
            length, times, extra = scratch[LENGTHS + done - 1], 3 + (bits & 3), 2
        elif symbol == 17:
            length, times, extra = 0, 3 + (bits & 7), 3
        elif symbol == 18:
            length, times, extra = 0, 11 + (bits & 127), 7
        bit += (entry & 15) + extra
        if not entry or bit > stop or length > LONGEST_CODE or done + times > literals + distances:
            return FAILED
        for index in range(done, done + times):
            scratch[LENGTHS + index] = length
        done += times
    if _make_code(scratch, LITERALS, LENGTHS, literals) and _make_code(
        scratch, DISTANCES, LENGTHS + literals, distances
    ):
        return bit
    return FAILED


@helper
def _adler32(data: Bytes, start: int, end: int) -> int:
    """Short streams inflate to so little that the sums cannot overflow."""
    low, high = 1, 0
    for at in range(start, end):
        low += load1(data, at)
        high += low
    return high % ADLER_MODULUS << 16 | low % ADLER_MODULUS


@helper
def _inflate(
    out: MutableBytes, first: int, room: int, scratch: MutableInt32s, data: Bytes, start: int, end: int
) -> int:
    """Inflate one stream to `out[first:room]`, and return where it ends there."""
    at, bit, stop, is_last = first, 8 * (start + 2), 8 * (end - 4), False
    if load1(data, start + 1) & 0x20:  # It needs a preset dictionary.
        return FAILED
    while not is_last:
        bits = _bits_at(data, bit)
        is_last, kind, bit = bits & 1 == 1, bits >> 1 & 3, bit + 3
        if kind == STORED:
            sizes, bit = load4(data, (bit + 7) >> 3), (bit + 7 & -8) + 32
            size = sizes & 0xFFFF
            if size ^ sizes >> 16 != 0xFFFF or bit + 8 * size > stop or at + size > room:
                return FAILED
            copy(out, at, data, bit >> 3, size)
            at, bit = at + size, bit + 8 * size
            continue
        literals, distances = FIXED_LITERALS, FIXED_DISTANCES
        if kind != FIXED:
            literals, distances = LITERALS, DISTANCES
            bit = _read_codes(scratch, data, bit, stop) if kind == DYNAMIC else FAILED
            if bit == FAILED:
                return FAILED
        mask = scratch[literals]
        while True:
            bits = _bits_at(data, bit)
            entry = scratch[literals + 1 + (bits & mask)]
            symbol, bit = entry >> 4, bit + (entry & 15)
            if not entry or bit > stop or at >= room:
                return FAILED
            if symbol < END_OF_BLOCK:
                store1(out, at, symbol)
                at += 1
                continue
            if symbol == END_OF_BLOCK:
                break
            # A match. After the first few, every 4 length symbols and every 2 distance symbols take one more extra bit.
            bits, step = bits >> (entry & 15), symbol - END_OF_BLOCK - 1
            extra = 0 if step < 8 or step == 28 else (step >> 2) - 1
            size = 258 if step == 28 else 3 + (step if step < 8 else ((4 | step & 3) << extra) + _lowest(bits, extra))
            bits >>= extra
            entry = scratch[distances + 1 + (bits & scratch[distances])]
            bits, far = bits >> (entry & 15), entry >> 4
            far_extra = 0 if far < 4 else (far >> 1) - 1
            distance = 1 + (far if far < 4 else ((2 | far & 1) << far_extra) + _lowest(bits, far_extra))
            bit += extra + (entry & 15) + far_extra
            if not entry or step > 28 or far > 29 or distance > at - first or at + size > room:
                return FAILED
            for place in range(at, at + size, 8 if distance >= 8 else 1):
                store8(out, place, load8(out, place - distance))
            at += size
    checksum = swap_bytes(load4(data, end - 4) << 32)
    return at if (bit + 7) >> 3 == end - 4 and _adler32(out, first, at) == checksum else FAILED


@kernel
def inflate_streams(
    out: MutableBytes, room: int, sizes: MutableInts, scratch: MutableInt32s, data: Bytes, starts: Ints, ends: Ints
) -> None:
    """Inflate streams of 8 bytes or more, end to end, into `out[:room]`. Any that is left has the size FAILED."""
    for symbol in range(LITERAL_SYMBOLS):
        scratch[LENGTHS + symbol] = 9 if 144 <= symbol < 256 else 7 if 256 <= symbol < 280 else 8
    for symbol in range(DISTANCE_SYMBOLS):
        scratch[LENGTHS + LITERAL_SYMBOLS + symbol] = 5
    _make_code(scratch, FIXED_LITERALS, LENGTHS, LITERAL_SYMBOLS)
    _make_code(scratch, FIXED_DISTANCES, LENGTHS + LITERAL_SYMBOLS, DISTANCE_SYMBOLS)
    at = 0
    for index in range(len(starts)):
        stop = _inflate(out, at, room, scratch, data, starts[index], ends[index])
        sizes[index] = FAILED if stop == FAILED else stop - at
        at = larger(at, stop)
