"""Machine operations that Numba lacks, as portable LLVM IR.

Positions are byte offsets into a uint8 array, need no alignment, and never wrap around. Values are little-endian and
come as int64. Every access is checked when NUMBA_BOUNDSCHECK is set, so that tests can prove it in bounds.

A function that uses any of these is optimised for size, which keeps LLVM from unrolling its loops. Most of them run
once or twice, so unrolling only slows them, and the compiling too.
"""

from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from tfr_arrow._kernels.cache import note_source
from tfr_arrow._kernels.numba_internals import cgutils

I8, I32, I64 = ir.IntType(8), ir.IntType(32), ir.IntType(64)


def operation(result: Any) -> Callable[[Callable[..., Any]], Any]:
    """Make an intrinsic of `emit(context, builder, *arguments)`. Integers arrive as int64, arrays as structures."""

    def define(emit: Callable[..., Any]) -> Any:
        def type_it(typing_context: Any, arguments: Any) -> Any:
            given = types.StarArgTuple.from_types(
                [types.int64 if isinstance(kind, types.Integer) else kind for kind in arguments]
            )

            def generate(context: Any, builder: Any, signature: Any, packed: Any) -> Any:
                values = [
                    context.make_array(kind)(context, builder, value) if isinstance(kind, types.Array) else value
                    for kind, value in zip(given, cgutils.unpack_tuple(builder, packed[0]), strict=True)
                ]
                builder.function.attributes.add("optsize")
                return emit(context, builder, *values)

            return result(given), generate

        def variadic(typing_context: Any, *arguments: Any) -> Any:
            return type_it(typing_context, arguments)

        note_source(emit.__globals__)
        variadic.__name__, variadic.__module__ = emit.__name__, emit.__module__
        return intrinsic(variadic)

    return define


def address_in(context: Any, builder: Any, array: Any, position: Any, size: Any, pointee: Any) -> Any:
    if numba.config.BOUNDSCHECK:
        too_far = builder.icmp_unsigned(">", position, array.nitems)
        too_long = builder.icmp_unsigned(">", size, builder.sub(array.nitems, position))
        with cgutils.if_unlikely(builder, builder.or_(too_far, too_long)):
            context.call_conv.return_user_exc(builder, IndexError, ("access is out of bounds",))
    return builder.bitcast(builder.gep(array.data, [position]), pointee.as_pointer())


def call_external(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    """Call one of LLVM's own functions."""
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def _loader(size: int) -> Any:
    """`load(data, position)`: an unsigned value of `size` bytes."""

    def load(context: Any, builder: Any, data: Any, position: Any) -> Any:
        address = address_in(context, builder, data, position, I64(size), ir.IntType(8 * size))
        return builder.zext(builder.load(address, align=1), I64)

    return operation(types.int64)(load)


def _storer(size: int) -> Any:
    """`store(out, position, value)`: the low `size` bytes of the value."""

    def store(context: Any, builder: Any, out: Any, position: Any, value: Any) -> None:
        width = ir.IntType(8 * size)
        address = address_in(context, builder, out, position, I64(size), width)
        builder.store(builder.trunc(value, width), address, align=1)

    return operation(types.void)(store)


load1, load2, load4, load8 = map(_loader, (1, 2, 4, 8))
store1, store2, store4, store8 = map(_storer, (1, 2, 4, 8))


@operation(types.void)
def copy(context: Any, builder: Any, out: Any, out_position: Any, data: Any, position: Any, size: Any) -> None:
    """memcpy: the ranges must not overlap. Between two arrays of wider items, it counts in items."""
    target = address_in(context, builder, out, out_position, size, I8)
    source = address_in(context, builder, data, position, size, I8)
    cgutils.raw_memcpy(builder, target, source, builder.mul(size, out.itemsize), 1)


def _block_copier(size: int) -> Any:
    """`copy(out, out_position, data, position)` in one step. LLVM would merge a short `copy` into a nearby memcpy."""

    def copy_block(context: Any, builder: Any, out: Any, out_position: Any, data: Any, position: Any) -> None:
        vector = ir.VectorType(I8, size)
        block = builder.load(address_in(context, builder, data, position, I64(size), vector), align=1)
        builder.store(block, address_in(context, builder, out, out_position, I64(size), vector), align=1)

    return operation(types.void)(copy_block)


copy16, copy32 = map(_block_copier, (16, 32))


@operation(types.void)
def widen8(context: Any, builder: Any, out: Any, out_position: Any, data: Any, position: Any) -> None:
    """Write 8 bytes as 8 int64s."""
    narrow, wide = ir.VectorType(I8, 8), ir.VectorType(I64, 8)
    block = builder.load(address_in(context, builder, data, position, I64(8), narrow), align=1)
    builder.store(builder.zext(block, wide), address_in(context, builder, out, out_position, I64(64), wide), align=1)


@operation(types.void)
def prefetch(context: Any, builder: Any, data: Any, position: Any) -> None:
    """Ask for the cache line of an item of any array. The index may be out of bounds."""
    address = builder.bitcast(builder.gep(data.data, [position]), I8.as_pointer())
    call_external(builder, "llvm.prefetch.p0", ir.VoidType(), address, I32(0), I32(2), I32(1))


@operation(types.boolean)
def rarely(context: Any, builder: Any, condition: Any) -> Any:
    """The condition, with a hint that it is seldom true, so that LLVM keeps its registers for the other branch."""
    return call_external(builder, "llvm.expect.i1", condition.type, condition, cgutils.false_bit)


@operation(types.void)
def zero(context: Any, builder: Any, out: Any, position: Any, size: Any) -> None:
    cgutils.memset(builder, address_in(context, builder, out, position, size, I8), size, 0)


def bit_mask(builder: Any, lanes: Any) -> Any:
    """A bit for each lane of a comparison, as an int64.

    It passes through empty assembly, which is no instruction on any CPU. Otherwise LLVM moves later shifts of the mask
    back into the lanes, and without AVX-512 that takes two instructions for every bit.
    """
    mask = builder.zext(builder.bitcast(lanes, ir.IntType(lanes.type.count)), I64)
    return builder.asm(ir.FunctionType(I64, [I64]), "", "=r,0", [mask], side_effect=False)


def _top_bit_reader(count: int) -> Any:
    """`read(data, position)`: the top bit of each of `count` bytes, the first byte's lowest."""

    def read(context: Any, builder: Any, data: Any, position: Any) -> Any:
        vector = ir.VectorType(I8, count)
        block = builder.load(address_in(context, builder, data, position, I64(count), vector), align=1)
        return bit_mask(builder, builder.icmp_signed("<", block, vector(None)))

    return operation(types.int64)(read)


top_bits, first_top_bits = map(_top_bit_reader, (64, 16))


def repeated(builder: Any, value: Any, vector: Any) -> Any:
    """A vector of bytes that all hold the value's lowest byte."""
    first = builder.insert_element(vector(None), builder.trunc(value, I8), I32(0))
    return builder.shuffle_vector(first, first, ir.VectorType(I32, vector.count)(None))


def _range_test(count: int) -> Any:
    """`test(data, position, low, high)`: a bit for each of `count` bytes, set if it is from `low` to `high`."""

    def between(context: Any, builder: Any, data: Any, position: Any, low: Any, high: Any) -> Any:
        vector = ir.VectorType(I8, count)
        block = builder.load(address_in(context, builder, data, position, I64(count), vector), align=1)
        lows = repeated(builder, low, vector)
        inside = builder.icmp_unsigned(
            "<=", builder.sub(block, lows), repeated(builder, builder.sub(high, low), vector)
        )
        return bit_mask(builder, inside)

    return operation(types.int64)(between)


bytes_between, first_bytes_between = _range_test(64), _range_test(16)


@operation(types.int64)
def smaller(context: Any, builder: Any, left: Any, right: Any) -> Any:
    """Numba compiles its own `min` and `max` as functions, anew for each mix of integer types."""
    return call_external(builder, "llvm.smin.i64", I64, left, right)


@operation(types.int64)
def larger(context: Any, builder: Any, left: Any, right: Any) -> Any:
    return call_external(builder, "llvm.smax.i64", I64, left, right)


@operation(types.int64)
def shift_right(context: Any, builder: Any, value: Any, bits: Any) -> Any:
    """A shift by 0 to 63 bits that brings in zeros, where `>>` copies the sign."""
    return builder.lshr(value, bits)


@operation(types.int64)
def rotate_right(context: Any, builder: Any, value: Any, bits: Any) -> Any:
    return call_external(builder, "llvm.fshr.i64", I64, value, value, bits)


@operation(types.int64)
def wrapping_add(context: Any, builder: Any, left: Any, right: Any) -> Any:
    """A sum that may overflow, which Numba's own `+` tells LLVM never happens."""
    return builder.add(left, right)


@operation(types.int64)
def wrapping_multiply(context: Any, builder: Any, left: Any, right: Any) -> Any:
    return builder.mul(left, right)


@operation(types.int64)
def count_ones(context: Any, builder: Any, value: Any) -> Any:
    return builder.ctpop(value)


@operation(types.int64)
def trailing_zeros(context: Any, builder: Any, value: Any) -> Any:
    return builder.cttz(value, cgutils.false_bit)


@operation(types.int64)
def leading_zeros(context: Any, builder: Any, value: Any) -> Any:
    return builder.ctlz(value, cgutils.false_bit)


@operation(types.boolean)
def is_inexact(context: Any, builder: Any, value: Any) -> Any:
    """Whether an integer has more significant bits than a float64 holds."""
    magnitude = builder.xor(value, builder.ashr(value, I64(63)))
    spare = builder.add(builder.ctlz(magnitude, cgutils.false_bit), builder.cttz(value, cgutils.false_bit))
    return builder.icmp_signed("<", spare, I64(64 - 53))


@operation(types.float64)
def float32_from_bits(context: Any, builder: Any, bits: Any) -> Any:
    return builder.fpext(builder.bitcast(builder.trunc(bits, I32), ir.FloatType()), ir.DoubleType())


@operation(types.int64)
def float64_bits(context: Any, builder: Any, value: Any) -> Any:
    return builder.bitcast(value, I64)


@operation(types.int64)
def low_bits(context: Any, builder: Any, count: Any) -> Any:
    """A mask of `count` bits; all 64 for any count above that."""
    partial = builder.not_(builder.shl(I64(-1), builder.and_(count, I64(63))))
    return builder.select(builder.icmp_signed("<", count, I64(64)), partial, I64(-1))


@operation(types.float64)
def float64_from_bits(context: Any, builder: Any, bits: Any) -> Any:
    return builder.bitcast(bits, ir.DoubleType())


@operation(types.int64)
def float32_bits(context: Any, builder: Any, value: Any) -> Any:
    """The bits of the float32 nearest to a float64."""
    return builder.zext(builder.bitcast(builder.fptrunc(value, ir.FloatType()), I32), I64)


@operation(types.int64)
def swap_bytes(context: Any, builder: Any, value: Any) -> Any:
    return builder.bswap(value)
