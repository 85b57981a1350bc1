"""Notice short strings that repeat, so that each costs one Python object and not one for each row."""

from typing import Annotated

import numpy as np

from tfr_arrow.kernels.intrinsics import load8, low_bits, shift_right, wrapping_multiply
from tfr_arrow.kernels.jit import Bytes, MutableInt32s, MutableInts, array_of, kernel

Offsets = Annotated[np.ndarray, array_of(np.int32, readonly=True)]

# A table entry is two words: this many bytes of a string, one for its size, and four for its code.
LONGEST_MATCHED = 11
MIXER = -0x61C8864680B583EB


@kernel
def number_strings(
    codes: MutableInt32s, firsts: MutableInt32s, table: MutableInts, data: Bytes, offsets: Offsets, first_code: int
) -> int:
    """Give each string a code, from `first_code` up, and note the first string of each code. Returns how many.

    Strings with one code are equal, but equal strings may get several. `table` is zeros: a power of two of pairs.
    """
    count = 0
    last_slot = len(table) // 2 - 1
    for index in range(len(codes)):
        start = offsets[index]
        size = offsets[index + 1] - start
        if size <= LONGEST_MATCHED and start + 16 <= len(data):
            head = load8(data, start) & low_bits(8 * size)
            tail = load8(data, start + 8) & low_bits(8 * max(size - 8, 0)) | (size + 1) << 24
            slot = 2 * (shift_right(wrapping_multiply(head ^ tail << 31, MIXER), 44) & last_slot)
            if table[slot] == head and table[slot + 1] & 0xFFFFFFFF == tail:
                codes[index] = table[slot + 1] >> 32
                continue
            table[slot], table[slot + 1] = head, tail | (first_code + count) << 32
        codes[index], firsts[count] = first_code + count, index
        count += 1
    return count
