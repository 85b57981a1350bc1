"""Find where the rows of CSV end, and what its fields spell."""

import math

from tfr_arrow._kernels.jit import Bytes, Int32s, inlined, kernel

LINE_FEED, RETURN, PLUS, MINUS, POINT, ZERO, NINE, LETTER_E = b"\n\r+-.09e"
LOWER_CASE = 0x20

# What a field spells. A column is described by the union of its fields' flags.
EMPTY, INTEGER, NEGATIVE, FRACTION, WORD, TEXT = 1, 2, 4, 8, 16, 32
# An integer that a float64 may not hold.
LONG_INTEGER = 64
# "1e5" and "2310009E13" are as likely to be codes as numbers.
BARE_EXPONENT = 128
EXACT_INTEGER_DIGITS = 15
# Programs print a float64 with up to 17 digits, and NumPy with 19 before an exponent. More would be lost.
MOST_DIGITS, MOST_DIGITS_BEFORE_EXPONENT = 17, 19
LOG_OF_SMALLEST_FLOAT, LOG_OF_LARGEST_FLOAT = -323.4, 308.25471555991675


@kernel
def last_row_end(data: Bytes, separator: int, quote: int) -> int:
    """The position of the last line break outside quotes, or 0. If text follows a closing quote, minus its position.

    As in Arrow's parser, a quote is special only at the start of a field.
    """
    end, position, starts_field = 0, 0, True
    while position < len(data):
        byte = data[position]
        position += 1
        if byte == quote and starts_field:
            while position < len(data):
                position += 1
                if data[position - 1] == quote and position < len(data):
                    byte = data[position]
                    if byte != quote:
                        if byte != separator and byte != LINE_FEED and byte != RETURN:
                            return -position
                        break
                    position += 1
        else:
            is_break = (byte == LINE_FEED) | (byte == RETURN)
            starts_field = is_break | (byte == separator)
            end = position - 1 if is_break else end
    return end


@kernel
def spellings(data: Bytes, offsets: Int32s) -> int:
    """The flags of all the fields, or of those up to the first that is TEXT. A WORD starts with no digit."""
    flags = 0
    for row in range(len(offsets) - 1):
        flags |= _spelling(data, offsets[row], offsets[row + 1])
        if flags & TEXT:
            break
    return flags


@inlined
def _after_digits(data: Bytes, position: int, end: int) -> int:
    while position < end and ZERO <= data[position] <= NINE:
        position += 1
    return position


@inlined
def _spelling(data: Bytes, start: int, end: int) -> int:
    if start == end:
        return EMPTY
    sign = NEGATIVE if data[start] == MINUS else 0
    start += sign != 0
    point = _after_digits(data, start, end)
    if point == start and (point == end or data[point] != POINT):
        return WORD if end - start <= len("infinity") else TEXT
    if point - start > 1 and data[start] == ZERO:
        return TEXT
    if point == end:
        is_minus_zero = sign != 0 and data[start] == ZERO
        return FRACTION if is_minus_zero else sign | (LONG_INTEGER if end - start > EXACT_INTEGER_DIGITS else INTEGER)
    return _spelling_of_float(data, start, point, end)


@inlined
def _spelling_of_float(data: Bytes, start: int, point: int, end: int) -> int:
    """The digits of the whole part run from `start` to `point`."""
    has_point = data[point] == POINT
    stop = _after_digits(data, point + 1, end) if has_point else point
    if stop == point + 1:
        return TEXT
    if stop == end and end - start <= MOST_DIGITS:
        return FRACTION
    exponent, is_signed = 0, False
    if stop < end:
        is_signed = stop + 1 < end and (data[stop + 1] == PLUS or data[stop + 1] == MINUS)
        first = stop + 1 + is_signed
        if data[stop] | LOWER_CASE != LETTER_E or not 0 < end - first <= 3 or _after_digits(data, first, end) < end:
            return TEXT
        for position in range(first, end):
            exponent = 10 * exponent + data[position] - ZERO
        exponent = -exponent if data[stop + 1] == MINUS else exponent
    mantissa, digits, significant = 0.0, 0, 0
    for position in range(start, stop):
        if position != point and (digits or data[position] != ZERO):
            mantissa, digits = 10 * mantissa + (data[position] - ZERO), digits + 1
            significant = digits if data[position] != ZERO else significant
    if significant > (MOST_DIGITS_BEFORE_EXPONENT if stop < end else MOST_DIGITS):
        return TEXT
    scale = exponent - max(stop - point - 1, 0)
    if digits and not LOG_OF_SMALLEST_FLOAT <= math.log10(mantissa) + scale <= LOG_OF_LARGEST_FLOAT:
        return TEXT
    return FRACTION if has_point or is_signed else BARE_EXPONENT
