"""Notice short strings that repeat, so that each costs one Python object and not one for each row."""

from tfr_arrow._kernels.intrinsics import load8, low_bits, prefetch, shift_right, wrapping_multiply
from tfr_arrow._kernels.jit import Bytes, Int32s, MutableInt32s, MutableInts, inlined, kernel

# A slot of the table has this many bytes of a string, then one for its size and four for its code.
LONGEST_MATCHED = 27
SLOT_WORDS = 4
MOST_PROBES = 8
PREFETCH_AHEAD = 24
MIXER = -0x61C8864680B583EB


@inlined
def _word(data: Bytes, start: int, size: int, skipped: int) -> int:
    return load8(data, start + skipped) & low_bits(8 * max(size - skipped, 0))


@inlined
def _key(data: Bytes, start: int, size: int) -> tuple[int, int, int, int]:
    first, last = _word(data, start, size, 0), (size + 1) << 24
    if size <= 8:
        return first, 0, 0, last
    return first, _word(data, start, size, 8), _word(data, start, size, 16), last | _word(data, start, size, 24)


@kernel
def number_strings(
    codes: MutableInt32s, firsts: MutableInt32s, table: MutableInts, data: Bytes, offsets: Int32s, next_code: int
) -> int:
    """Give each string a code: the table's for it, or a new one. Note the strings that got new ones, and say how many.

    Strings with one code are equal, but equal strings may get several. `table` starts as a power of two of zeros.
    """
    slot_mask = len(table) - SLOT_WORDS
    # Find all the slots first, so that each can be on its way from memory before it is needed.
    for index in range(len(codes)):
        start, size = offsets[index], offsets[index + 1] - offsets[index]
        codes[index] = -1
        if size <= LONGEST_MATCHED and start + 8 * SLOT_WORDS <= len(data):
            first, second, third, last = _key(data, start, size)
            mixed = wrapping_multiply(first ^ last, MIXER)
            if size > 8:
                mixed = wrapping_multiply(wrapping_multiply(mixed ^ second, MIXER) ^ third, MIXER)
            codes[index] = shift_right(mixed, 42) & slot_mask
    count = 0
    for index in range(len(codes)):
        prefetch(table, codes[min(index + PREFETCH_AHEAD, len(codes) - 1)])
        at, code = codes[index], next_code + count
        if at >= 0:
            first, second, third, last = _key(data, offsets[index], offsets[index + 1] - offsets[index])
            for _ in range(MOST_PROBES):
                entry = table[at + 3]
                if not (table[at] ^ first | table[at + 1] ^ second | table[at + 2] ^ third | entry & 0xFFFFFFFF ^ last):
                    code = entry >> 32
                    break
                if entry == 0:
                    table[at], table[at + 1], table[at + 2], table[at + 3] = first, second, third, last | code << 32
                    break
                at = (at + SLOT_WORDS) & slot_mask
        codes[index] = code
        if code == next_code + count:
            firsts[count] = index
            count += 1
    return count
