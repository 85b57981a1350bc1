"""The two random orders of training batches, and the copy that puts records in such an order.

A saved training state stands for a place in these orders, so they must never change. That is why they use no random
generator of NumPy's, whose results may differ between its versions.
"""

from typing import Any

from llvmlite import ir
from numba import types

from tfr_arrow._kernels.intrinsics import (
    I8,
    I32,
    address_in,
    call_external,
    leading_zeros,
    operation,
    shift_right,
    wrapping_add,
    wrapping_multiply,
)
from tfr_arrow._kernels.jit import Ints, MutableBytes, MutableInts, inlined, kernel
from tfr_arrow._kernels.numba_internals import cgutils

# SplitMix64's constants, as signed integers.
STEP, FIRST_FACTOR, SECOND_FACTOR = (n - 2**64 for n in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB))
ROUNDS = 6
# A Feistel network of fewer bits than this gives visibly uneven orders.
FEWEST_BITS = 8


@inlined
def _random(key: int, number: int) -> int:
    """Output `number` of the SplitMix64 generator whose state is `key`, without its lowest bit."""
    value = wrapping_add(key, wrapping_multiply(number + 1, STEP))
    value = wrapping_multiply(value ^ shift_right(value, 30), FIRST_FACTOR)
    value = wrapping_multiply(value ^ shift_right(value, 27), SECOND_FACTOR)
    return shift_right(value ^ shift_right(value, 31), 1)


@kernel
def fill_shuffled(order: MutableInts, key: int) -> None:
    """Fill the array with the numbers below its length, by the Fisher-Yates shuffle."""
    for index in range(len(order)):
        other = _random(key, index) % (index + 1)
        order[index] = order[other]
        order[other] = index


@kernel
def permute(places: MutableInts, size: int, key: int) -> None:
    """Replace each place with the number that a random order of those below `size` has there.

    A Feistel network maps the numbers of so many bits one to one. It is applied again until the result is in range.
    """
    bits = max(64 - leading_zeros(size), FEWEST_BITS)
    low_bits = bits // 2
    low_mask, high_mask = (1 << low_bits) - 1, (1 << bits - low_bits) - 1
    for index in range(len(places)):
        value = places[index]
        while True:
            high, low = value >> low_bits, value & low_mask
            for turn in range(ROUNDS):
                high = wrapping_add(high, _random(key, 2 * (low * ROUNDS + turn))) & high_mask
                low = wrapping_add(low, _random(key, 2 * (high * ROUNDS + turn) + 1)) & low_mask
            value = high << low_bits | low
            if value < size:
                break
        places[index] = value


@operation(types.void)
def _copy_from(context: Any, builder: Any, out: Any, position: Any, address: Any, size: Any) -> None:
    target = address_in(context, builder, out, position, size, I8)
    cgutils.raw_memcpy(builder, target, builder.inttoptr(address, I8.as_pointer()), size, 1)


@operation(types.void)
def _prefetch_from(context: Any, builder: Any, address: Any) -> None:
    pointer = builder.inttoptr(address, I8.as_pointer())
    call_external(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, I32(0), I32(2), I32(1))


@kernel
def gather_from(out: MutableBytes, starts: Ints, addresses: Ints, sizes: Ints) -> None:
    """Copy spans that lie in many buffers to `starts`. The caller keeps those buffers alive."""
    for index in range(len(starts)):
        ahead = min(index + 4, len(starts) - 1)
        for line in range(min(sizes[ahead], 1024) // 64 + 1):
            _prefetch_from(addresses[ahead] + 64 * line)
        _copy_from(out, starts[index], addresses[index], sizes[index])
