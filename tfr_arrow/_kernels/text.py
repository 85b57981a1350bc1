"""Tell UTF-8 from other bytes. *Text* is UTF-8 with no control characters but white space."""

from functools import reduce
from typing import Any

from llvmlite import ir
from numba import types

from tfr_arrow._kernels.intrinsics import (
    I8,
    I32,
    I64,
    address_in,
    bit_mask,
    bytes_between,
    low_bits,
    operation,
    repeated,
    smaller,
    top_bits,
)
from tfr_arrow._kernels.jit import Bytes, helper, inlined

LANES = 64
BLOCK = ir.VectorType(I8, LANES)


@operation(types.int64)
def _faults(context: Any, builder: Any, data: Any, position: Any, size: Any, allows_controls: Any) -> Any:
    """A bit for each byte of a block that may not follow the three before it. Spaces stand in for bytes outside it."""
    block = builder.load(address_in(context, builder, data, position, I64(LANES), BLOCK), align=1)
    is_within = builder.icmp_signed("<", BLOCK(list(range(LANES))), repeated(builder, size, BLOCK))
    byte = builder.select(is_within, block, BLOCK(0x20))
    last, second_last, third_last = (
        builder.shuffle_vector(
            BLOCK(0x20), byte, ir.VectorType(I32, LANES)(list(range(LANES - back, 2 * LANES - back)))
        )
        for back in (1, 2, 3)
    )

    def between(values: Any, low: int, high: int) -> Any:
        return builder.icmp_unsigned("<=", builder.sub(values, BLOCK(low)), BLOCK(high - low))

    def either(*conditions: Any) -> Any:
        return reduce(builder.or_, conditions)

    def follows(lead: int, condition: Any) -> Any:
        return builder.and_(between(last, lead, lead), condition)

    must_trail = either(between(last, 0xC0, 0xFF), between(second_last, 0xE0, 0xFF), between(third_last, 0xF0, 0xFF))
    below_90, below_a0 = between(byte, 0x80, 0x8F), between(byte, 0x80, 0x9F)
    not_utf8 = either(
        builder.xor(must_trail, between(byte, 0x80, 0xBF)),
        # These shut out overlong forms, surrogates, and whatever lies past U+10FFFF.
        *(between(byte, 0xC0, 0xC1), between(byte, 0xF5, 0xFF), follows(0xE0, below_a0), follows(0xF0, below_90)),
        *(follows(0xED, builder.not_(below_a0)), follows(0xF4, builder.not_(below_90))),
    )
    is_control = either(
        builder.xor(between(byte, 0x00, 0x1F), between(byte, 0x09, 0x0D)),
        between(byte, 0x7F, 0x7F),
        follows(0xC2, builder.xor(below_a0, between(byte, 0x85, 0x85))),
    )
    return builder.or_(
        bit_mask(builder, not_utf8), builder.select(allows_controls, I64(0), bit_mask(builder, is_control))
    )


@inlined
def is_text(data: Bytes, start: int, end: int) -> bool:
    return _is_utf8(data, start, end, False)


@inlined
def is_utf8(data: Bytes, start: int, end: int) -> bool:
    return (end - start <= 64 and not top_bits(data, start) & low_bits(end - start)) or _is_utf8(data, start, end, True)


@helper
def _is_utf8(data: Bytes, position: int, end: int, allows_controls: bool) -> bool:
    """Blocks overlap by three bytes, so that each byte is checked once with all that goes before it."""
    unchecked = -1
    while position < end:
        is_plain = not ~bytes_between(data, position, 0x20, 0x7E) & low_bits(end - position)
        if not is_plain and _faults(data, position, smaller(end - position, LANES), allows_controls) & unchecked:
            return False
        position += LANES - 3
        unchecked = -8
    return True
