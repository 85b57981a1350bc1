"""Tell text from other bytes: valid UTF-8 with no control characters but white space."""

from tfr_arrow.kernels.intrinsics import load1, load8, low_bits, wrapping_add
from tfr_arrow.kernels.jit import Bytes, helper, inlined

EACH_BYTE = 0x0101010101010101
TOP_OF_EACH_BYTE = 0x8080808080808080 - 2**64


@inlined
def _unprintable(word: int) -> int:
    """The top bit of the first byte outside 0x20 to 0x7e, and perhaps of later ones."""
    return (wrapping_add(word, -0x20 * EACH_BYTE) | wrapping_add(word, EACH_BYTE) | word) & TOP_OF_EACH_BYTE


@inlined
def is_short_ascii_text(data: Bytes, start: int, length: int) -> bool:
    """Whether these are at most 16 bytes, all printable ASCII. No branch depends on the length."""
    last = _unprintable(load8(data, start + max(length - 8, 0)))
    return ((_unprintable(load8(data, start)) | last) & low_bits(8 * length) == 0) & (length <= 16)


@inlined
def is_text(data: Bytes, start: int, end: int) -> bool:
    while end - start > 8 and not _unprintable(load8(data, start)):
        start += 8
    if not _unprintable(load8(data, start)) & low_bits(8 * (end - start)):
        return True
    return _is_unicode_text(data, start, end)


@helper
def _is_unicode_text(data: Bytes, position: int, end: int) -> bool:
    while position < end:
        word = load8(data, position)
        lead = word & 255
        if not _unprintable(word):
            position += 8
        elif lead < 0x80:
            if (lead < 0x20 and not 9 <= lead <= 13) or lead == 0x7F:
                return False
            position += 1
        else:
            # The second byte's range shuts out overlong forms, surrogates and what lies past U+10FFFF.
            second = load1(data, position + 1)
            if word & 0xC0E0 == 0x80C0:
                position += 2
                valid = lead > 0xC2 or (lead == 0xC2 and (second >= 0xA0 or second == 0x85))
            elif word & 0xC0C0F0 == 0x8080E0:
                position += 3
                valid = 0xE0A0 <= lead << 8 | second < 0xEDA0 or lead > 0xED
            else:
                position += 4
                valid = word & 0xC0C0C0F8 == 0x808080F0 and 0xF090 <= lead << 8 | second < 0xF490
            if not valid or position > end:
                return False
    return True
