"""Check that bytes are UTF-8, as Arrow requires of a string. Control characters are allowed."""

from tfr_arrow.kernels.intrinsics import load1, low_bits, top_bits, trailing_zeros
from tfr_arrow.kernels.jit import Bytes, helper, inlined


@inlined
def is_utf8(data: Bytes, start: int, end: int) -> bool:
    if end - start <= 64 and not top_bits(data, start) & low_bits(end - start):
        return True
    return _is_long_or_wide_utf8(data, start, end)


@helper
def _is_long_or_wide_utf8(data: Bytes, position: int, end: int) -> bool:
    while position < end:
        lead = load1(data, position)
        if lead < 0x80:
            position += trailing_zeros(top_bits(data, position))
            continue
        size = 2 + (lead >= 0xE0) + (lead >= 0xF0)
        if not 0xC2 <= lead <= 0xF4 or position + size > end:
            return False
        code_point = lead & 0x7F >> size
        for at in range(position + 1, position + size):
            if load1(data, at) >> 6 != 2:
                return False
            code_point = code_point << 6 | load1(data, at) & 63
        is_overlong = size > 2 and code_point < 1 << 5 * size - 4
        if is_overlong or code_point > 0x10FFFF or code_point >> 11 == 0xD800 >> 11:
            return False
        position += size
    return True
