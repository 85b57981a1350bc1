"""Decode varints with no branch on their lengths, as portable LLVM IR. The caller has checked that they are whole."""

from typing import Any

from llvmlite import ir
from numba import types

from tfr_arrow._kernels.intrinsics import I8, I32, I64, address_in, operation
from tfr_arrow._kernels.numba_internals import cgutils

LANES = 8
# For each value of a byte, eight bytes that begin with the indexes of its set bits.
SET_BITS = b"".join(
    bytes(bit for bit in range(LANES) if marks >> bit & 1).ljust(LANES, b"\0") for marks in range(1 << LANES)
)


def _joined(builder: Any, word: Any, width: int) -> Any:
    """The value of the varint that begins a word of `width` bytes, or each lane of a vector of such words."""

    def repeated(pattern: bytes) -> Any:
        return word.type(int.from_bytes(pattern * (width // len(pattern)), "little"))

    # Subtracting one sets every bit below the top bit of the varint's last byte.
    last_bytes = builder.and_(builder.not_(word), repeated(b"\x80"))
    word = builder.and_(builder.and_(word, repeated(b"\x7f")), builder.sub(last_bytes, word.type(1)))
    # Each step closes the gap between pairs of groups: first of single bytes, then of two, then of four.
    for group in (size for size in (1, 2, 4) if size < width):
        upper = builder.and_(word, repeated(bytes(group) + b"\xff" * group))
        word = builder.or_(builder.xor(word, upper), builder.lshr(upper, word.type(group)))
    return word


def _whole(builder: Any, head: Any, tail: Any) -> Any:
    """The value of a varint from its first word and its second, or the same for each lane of two vectors."""
    word = head.type
    # The ninth byte's top bit says that a tenth follows, and stands just where the tenth's one bit belongs.
    tail = builder.shl(builder.and_(tail, builder.or_(builder.lshr(tail, word(1)), word(127))), word(56))
    has_tail = builder.icmp_signed("==", builder.or_(head, word(0x7F7F7F7F7F7F7F7F)), word(-1))
    return builder.or_(_joined(builder, head, 8), builder.and_(tail, builder.sext(has_tail, word)))


@operation(types.int64)
def varint_at(context: Any, builder: Any, data: Any, position: Any) -> Any:
    """The value of a varint of up to ten bytes. Bits past the 64th are dropped, as protobuf does."""
    address = address_in(context, builder, data, position, I64(16), I64)
    return _whole(builder, builder.load(address, align=1), builder.load(builder.gep(address, [I64(1)]), align=1))


@operation(types.int64)
def unpack_four(context: Any, builder: Any, out: Any, at: Any, data: Any, position: Any, marks: Any) -> Any:
    """Write as int64s the first four varints that begin at those of 64 bytes whose bits are in `marks`.

    Returns the marks that are left. Four values are written even if there were fewer marks.
    """
    pair, four = ir.VectorType(I64, 2), ir.VectorType(I64, 4)
    pairs = []
    for _ in range(4):
        start = builder.add(position, builder.and_(builder.cttz(marks, cgutils.false_bit), I64(63)))
        pairs.append(builder.load(address_in(context, builder, data, start, I64(16), pair), align=1))
        marks = builder.and_(marks, builder.sub(marks, I64(1)))
    indexes = ir.VectorType(I32, 4)
    even, odd = (builder.shuffle_vector(pairs[first], pairs[first + 2], indexes([0, 1, 2, 3])) for first in (0, 1))
    heads, tails = (builder.shuffle_vector(even, odd, indexes(order)) for order in ([0, 4, 2, 6], [1, 5, 3, 7]))
    builder.store(_whole(builder, heads, tails), address_in(context, builder, out, at, I64(32), four), align=1)
    return marks


@operation(types.void)
def unpack_marked(context: Any, builder: Any, out: Any, at: Any, data: Any, position: Any, marks: Any) -> None:
    """Write as int64s the varints of up to four bytes that begin at those of eight bytes whose bits are in `marks`.

    Each lane of a vector takes the four bytes from one position, and the marked lanes move to the front. All eight are
    written. LLVM makes the move one instruction where the CPU has one, and goes through memory elsewhere.
    """
    lanes, narrow, wide = (ir.VectorType(kind, LANES) for kind in (I32, I8, I64))
    block = builder.load(address_in(context, builder, data, position, I64(16), ir.VectorType(I8, 16)), align=1)
    windows = ir.VectorType(I32, 4 * LANES)([lane + byte for lane in range(LANES) for byte in range(4)])
    words = builder.bitcast(builder.shuffle_vector(block, block, windows), lanes)

    table = builder.module.globals.get("set_bits") or cgutils.global_constant(
        builder.module, "set_bits", cgutils.make_bytearray(SET_BITS)
    )
    row = builder.gep(builder.bitcast(table, narrow.as_pointer()), [builder.and_(marks, I64(255))])
    order = builder.zext(builder.load(row, align=1), lanes)
    marked = lanes(None)
    for lane in map(I32, range(LANES)):
        word = builder.extract_element(words, builder.extract_element(order, lane))
        marked = builder.insert_element(marked, word, lane)
    values = builder.zext(_joined(builder, marked, 4), wide)
    builder.store(values, address_in(context, builder, out, at, I64(8 * LANES), wide), align=1)


@operation(types.int64)
def every_second_varint(context: Any, builder: Any, last_bytes: Any) -> Any:
    """Given a bit for the last byte of each varint, a bit for every byte of the second, the fourth and so on."""
    parity = builder.shl(last_bytes, I64(1))
    for shift in (1, 2, 4, 8, 16, 32):
        parity = builder.xor(parity, builder.shl(parity, I64(shift)))
    return parity
