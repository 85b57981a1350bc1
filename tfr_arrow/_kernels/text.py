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
    call_external,
    low_bits,
    operation,
    repeated,
    smaller,
    top_bits,
)
from tfr_arrow._kernels.jit import Bytes, helper, inlined

SPACE = 0x20
LANES = 32
BLOCK = ir.VectorType(I8, LANES)


def _faults(builder: Any, byte: Any, before: list[Any], allows_controls: Any) -> Any:
    """A bit for each byte of a block that may not follow the three before it. `before` has those, as three blocks."""
    last, second_last, third_last = before

    def excess(values: Any, limit: int) -> Any:
        return call_external(builder, f"llvm.usub.sat.v{LANES}i8", BLOCK, values, BLOCK(limit))

    def equal(values: Any, other: Any) -> Any:
        return builder.icmp_signed("==", values, BLOCK(other) if isinstance(other, int) else other)

    def trails_below(limit: int) -> Any:
        """As signed numbers, the bytes from 0x80 up are the lowest, so one comparison tests both ends of the range."""
        return builder.icmp_signed("<", byte, BLOCK(limit - 256))

    def either(*conditions: Any) -> Any:
        return reduce(builder.or_, conditions)

    is_free = equal(either(excess(last, 0xBF), excess(second_last, 0xDF), excess(third_last, 0xEF)), 0)
    not_utf8 = either(
        equal(is_free, trails_below(0xC0)),
        # These shut out overlong forms, surrogates, and whatever lies past U+10FFFF.
        equal(builder.or_(byte, BLOCK(1)), 0xC1),
        builder.icmp_unsigned(">=", byte, BLOCK(0xF5)),
        equal(last, builder.select(trails_below(0xA0), BLOCK(0xE0), BLOCK(0xED))),
        equal(last, builder.select(trails_below(0x90), BLOCK(0xF0), BLOCK(0xF4))),
    )
    is_white_space = builder.icmp_unsigned("<=", builder.sub(byte, BLOCK(0x09)), BLOCK(0x0D - 0x09))
    is_control = either(
        builder.xor(builder.icmp_unsigned("<=", byte, BLOCK(0x1F)), is_white_space),
        equal(byte, 0x7F),
        builder.and_(equal(last, 0xC2), builder.xor(trails_below(0xA0), equal(byte, 0x85))),
    )
    # As a choice between two vectors, this would become a branch, which takes more time than it saves.
    controls = builder.and_(bit_mask(builder, is_control), builder.sub(builder.zext(allows_controls, I64), I64(1)))
    return builder.or_(bit_mask(builder, not_utf8), controls)


@operation(types.int64)
def _edge_faults(context: Any, builder: Any, data: Any, position: Any, size: Any, allows_controls: Any) -> Any:
    """The faults of a block, of which only `size` bytes count. Spaces stand in for the bytes before and after those."""
    block = builder.load(address_in(context, builder, data, position, I64(LANES), BLOCK), align=1)
    is_within = builder.icmp_signed("<", BLOCK(list(range(LANES))), repeated(builder, size, BLOCK))
    byte = builder.select(is_within, block, BLOCK(SPACE))
    orders = (ir.VectorType(I32, LANES)(list(range(LANES - back, 2 * LANES - back))) for back in (1, 2, 3))
    before = [builder.shuffle_vector(BLOCK(SPACE), byte, order) for order in orders]
    return _faults(builder, byte, before, allows_controls)


@operation(types.int64)
def _inner_faults(context: Any, builder: Any, data: Any, position: Any, allows_controls: Any) -> Any:
    """The faults of a block that lies within a value, as the three bytes before it do."""
    starts = (builder.sub(position, I64(back)) for back in range(4))
    blocks = [builder.load(address_in(context, builder, data, start, I64(LANES), BLOCK), align=1) for start in starts]
    return _faults(builder, blocks[0], blocks[1:], allows_controls)


@inlined
def is_text(data: Bytes, start: int, end: int) -> bool:
    # Most values end in this loop, which spares them a call that begins by loading many constants.
    while start < end and _is_plain(data, start, end):
        start += 64
    return start >= end or _is_utf8(data, start, end, False)


@inlined
def is_utf8(data: Bytes, start: int, end: int) -> bool:
    return (end - start <= 64 and not top_bits(data, start) & low_bits(end - start)) or _is_utf8(data, start, end, True)


@inlined
def _is_plain(data: Bytes, position: int, end: int) -> bool:
    """Whether the next 64 bytes, or all that are left, are printable ASCII."""
    return not ~bytes_between(data, position, SPACE, 0x7E) & low_bits(end - position)


@helper
def _is_utf8(data: Bytes, position: int, end: int, allows_controls: bool) -> bool:
    unchecked = -1
    while position < end:
        if _is_plain(data, position, end):
            position += 64
        elif _edge_faults(data, position, smaller(end - position, LANES), allows_controls) & unchecked:
            return False
        else:
            position += LANES
            while position + LANES <= end and top_bits(data, position):
                if _inner_faults(data, position, allows_controls):
                    return False
                position += LANES
        # The next turn goes back three bytes, which it needs to check those that follow them.
        position, unchecked = position - 3, -8
    return True
