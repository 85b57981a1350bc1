"""Tell UTF-8 from other bytes. *Text* is UTF-8 with no control characters but white space."""

from tfr_arrow._kernels.intrinsics import bytes_between, low_bits, top_bits
from tfr_arrow._kernels.jit import Bytes, helper, inlined


@inlined
def is_text(data: Bytes, start: int, end: int) -> bool:
    return _is_utf8(data, start, end, 0)


@inlined
def is_utf8(data: Bytes, start: int, end: int) -> bool:
    return (end - start <= 64 and not top_bits(data, start) & low_bits(end - start)) or _is_utf8(data, start, end, -1)


@helper
def _is_utf8(data: Bytes, position: int, end: int, controls: int) -> bool:
    """Checks 64 bytes at a time, as bit masks. Blocks overlap by three bytes, so that each character lies in one.

    `controls` has all bits set to allow control characters, or none.
    """
    unchecked = -1
    while position < end:
        within = low_bits(end - position)
        if ~bytes_between(data, position, 0x20, 0x7E) & within:
            plain = bytes_between(data, position, 0x20, 0x7E) | bytes_between(data, position, 0x09, 0x0D)
            plain |= ~top_bits(data, position) & controls
            leads = bytes_between(data, position, 0xC2, 0xF4) & within
            trails = bytes_between(data, position, 0x80, 0xBF) & within
            leads_of_3 = bytes_between(data, position, 0xE0, 0xF4) & within
            leads_of_4 = bytes_between(data, position, 0xF0, 0xF4) & within
            wrong = (
                ~(plain | leads | trails) & within
                | (trails ^ (leads << 1 | leads_of_3 << 2 | leads_of_4 << 3)) & unchecked
            )
            # Some leads allow only some second bytes, which shuts out controls, overlong forms, surrogates, and
            # whatever lies past U+10FFFF.
            below_90, below_a0 = bytes_between(data, position, 0x80, 0x8F), bytes_between(data, position, 0x80, 0x9F)
            banned = (
                bytes_between(data, position, 0xC2, 0xC2) << 1 & below_a0 & ~bytes_between(data, position, 0x85, 0x85)
            )
            banned &= ~controls
            banned |= bytes_between(data, position, 0xE0, 0xE0) << 1 & below_a0
            banned |= bytes_between(data, position, 0xED, 0xED) << 1 & ~below_a0
            banned |= bytes_between(data, position, 0xF0, 0xF0) << 1 & below_90
            banned |= bytes_between(data, position, 0xF4, 0xF4) << 1 & ~below_90
            if wrong | banned & trails:
                return False
        position += 61
        unchecked = -8
    return True
