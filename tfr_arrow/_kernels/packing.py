"""Write protobuf's varints and short runs of bytes. A write may overshoot its end by up to 16 bytes."""

from typing import Any

from llvmlite import ir
from numba import types

from tfr_arrow._kernels.intrinsics import (
    I8,
    I32,
    I64,
    address_in,
    call_external,
    copy,
    copy16,
    leading_zeros,
    load8,
    low_bits,
    operation,
    shift_right,
    store1,
    store2,
    store8,
)
from tfr_arrow._kernels.jit import Bytes, MutableBytes, array_of, inlined
from tfr_arrow._kernels.numba_internals import byte_array, cgutils
from tfr_arrow._kernels.wire import CONTINUED

_BYTES = array_of("u1", readonly=True)
_WORDS = ir.VectorType(I64, 8)


@operation(_BYTES)
def bytes_at(context: Any, builder: Any, address: Any, size: Any) -> Any:
    """Memory that the caller keeps alive, as an array: a kernel cannot be given a list of arrays."""
    return byte_array(context, builder, _BYTES, builder.inttoptr(address, I8.as_pointer()), size)


def _load_words(context: Any, builder: Any, data: Any, position: Any) -> Any:
    return builder.load(address_in(context, builder, data, position, I64(64), _WORDS), align=1)


def _each(value: int) -> Any:
    return _WORDS([value] * 8)


def _sizes(builder: Any, words: Any) -> Any:
    zeros = call_external(builder, "llvm.ctlz.v8i64", _WORDS, builder.or_(words, _each(1)), cgutils.false_bit)
    return builder.lshr(builder.sub(_each(640), builder.mul(zeros, _each(9))), _each(6))


@operation(types.int64)
def _any_bits8(context: Any, builder: Any, data: Any, position: Any) -> Any:
    """The bits that are set in any of 8 int64s."""
    return call_external(builder, "llvm.vector.reduce.or.v8i64", I64, _load_words(context, builder, data, position))


@operation(types.int64)
def _varint_sizes8(context: Any, builder: Any, data: Any, position: Any) -> Any:
    sizes = _sizes(builder, _load_words(context, builder, data, position))
    return call_external(builder, "llvm.vector.reduce.add.v8i64", I64, sizes)


@operation(types.void)
def _narrow8(context: Any, builder: Any, out: Any, at: Any, data: Any, position: Any) -> None:
    """Write 8 int64s as 8 bytes."""
    narrow = ir.VectorType(I8, 8)
    low = builder.trunc(_load_words(context, builder, data, position), narrow)
    builder.store(low, address_in(context, builder, out, at, I64(8), narrow), align=1)


@operation(types.int64)
def _put_varints8(context: Any, builder: Any, out: Any, at: Any, data: Any, position: Any) -> Any:
    """Write 8 int64s that are each below 2**56, and return the position after them."""
    words = _load_words(context, builder, data, position)
    sizes = _sizes(builder, words)
    for high, shift in ((0x00FFFFFFF0000000, 4), (0x0FFFC0000FFFC000, 2), (0x3F803F803F803F80, 1)):
        moved = builder.shl(builder.and_(words, _each(high)), _each(shift))
        words = builder.or_(builder.and_(words, _each(~high)), moved)
    last_byte = builder.shl(_each(-1), builder.shl(builder.sub(sizes, _each(1)), _each(3)))
    words = builder.or_(words, builder.and_(builder.not_(last_byte), _each(CONTINUED)))
    for lane in map(I32, range(8)):
        builder.store(builder.extract_element(words, lane), address_in(context, builder, out, at, I64(8), I64), align=1)
        at = builder.add(at, builder.extract_element(sizes, lane))
    return at


@inlined
def varint_size(value: int) -> int:
    return (640 - 9 * leading_zeros(value | 1)) >> 6


@inlined
def delimited_size(size: int) -> int:
    """The size of a field with a one-byte tag and a body of `size`."""
    return 1 + varint_size(size) + size


@inlined
def put_varint(out: MutableBytes, at: int, value: int) -> int:
    size = varint_size(value)
    word = value & 0x000000000FFFFFFF | (value & 0x00FFFFFFF0000000) << 4
    word = word & 0x00003FFF00003FFF | (word & 0x0FFFC0000FFFC000) << 2
    word = word & 0x007F007F007F007F | (word & 0x3F803F803F803F80) << 1
    store8(out, at, word | CONTINUED & low_bits(8 * size - 8))
    # The ninth byte's top bit is the value's own, and says that a tenth follows.
    store2(out, at + 8, shift_right(value, 56) | 256)
    return at + size


@inlined
def put_header(out: MutableBytes, at: int, tag: int, size: int) -> int:
    """A one-byte tag and a length."""
    if size < 128:
        store2(out, at, size << 8 | tag)
        return at + 2
    store1(out, at, tag)
    return put_varint(out, at + 1, size)


@inlined
def put_bytes(out: MutableBytes, at: int, data: Bytes, start: int, end: int) -> int:
    """Copy from a buffer that may have no room after its content."""
    if end - start <= 16 and start + 16 <= len(data):
        copy16(out, at, data, start)
    else:
        copy(out, at, data, start, end - start)
    return at + end - start


@inlined
def packed_size(data: Bytes, position: int, end: int) -> int:
    """The size, as varints, of the int64s from byte `position` to `end`."""
    size = 0
    while position + 64 <= end:
        size += _varint_sizes8(data, position)
        position += 64
    while position < end:
        size += varint_size(load8(data, position))
        position += 8
    return size


@inlined
def put_packed(out: MutableBytes, at: int, data: Bytes, position: int, end: int) -> int:
    while position < end:
        bits = _any_bits8(data, position) if position + 64 <= end else -1
        stop = min(position + 64, end)
        if shift_right(bits, 7) == 0:
            _narrow8(out, at, data, position)
            at += 8
        elif shift_right(bits, 56) == 0:
            at = _put_varints8(out, at, data, position)
        else:
            while position < stop:
                at = put_varint(out, at, load8(data, position))
                position += 8
        position = stop
    return at
