"""CRC-32C as TFRecord masks it, on the CPU's own instruction where there is one."""

import platform
from typing import Any

import numba
import numpy as np
from llvmlite import ir

from tfr_arrow._kernels.frame_layout import MASK_DELTA
from tfr_arrow._kernels.intrinsics import I8, I32, I64, address_in, call_external, load8, operation, rarely, shift_right
from tfr_arrow._kernels.jit import Bytes, Ints, helper, inlined
from tfr_arrow._kernels.numba_internals import cgutils, target_cpu

POLYNOMIAL = 0x82F63B78
ALL_ONES = 0xFFFFFFFF
# One CRC instruction must wait for the last, so long payloads go four lanes at a time, joined by table.
LANE = 128
X86_CRC = "llvm.x86.sse42.crc32.64.64"
CPU_FEATURES = set(target_cpu()[2].split(","))
# Newer x86 CPUs can multiply polynomials at the same time as they run CRC instructions. That pays for long payloads.
CAN_FOLD = {"+sse4.2", "+avx2", "+vpclmulqdq"} <= CPU_FEATURES
FOLDED_BLOCK, SHORTEST_FOLDED = 256, 1536


def _after_zeros(size: int) -> np.ndarray:
    """What each byte of the state, at 256 * its position + its value, becomes after `size` zero bytes."""
    one_byte = np.arange(256, dtype=np.int64)
    for _ in range(8):
        one_byte = one_byte >> 1 ^ (one_byte & 1) * POLYNOMIAL
    states = np.concatenate([np.arange(256, dtype=np.int64) << shift for shift in (0, 8, 16, 24)])
    for _ in range(size):
        states = states >> 8 ^ one_byte[states & 255]
    return states


def _before_zeros(size: int) -> int:
    """The state that `size` zero bytes turn into the initial one."""
    state = ALL_ONES
    for _ in range(8 * size):
        state = (state ^ POLYNOMIAL) << 1 | 1 if state >> 31 else state << 1
    return state


AFTER_HALF_WORD = _after_zeros(4)
AFTER_LANE = _after_zeros(LANE)
BEFORE_PARTIAL_WORD = np.array([_before_zeros(8 - size) for size in range(8)])


@inlined
def _advance(table: Ints, state: int) -> int:
    low = table[state & 255] ^ table[256 + (state >> 8 & 255)]
    return low ^ table[512 + (state >> 16 & 255)] ^ table[768 + (state >> 24 & 255)]


@inlined
def _crc_word_by_table(state: int, word: int) -> int:
    return _advance(AFTER_HALF_WORD, _advance(AFTER_HALF_WORD, state ^ word) ^ shift_right(word, 32))


def _crc_word_by_instruction(name: str, state_type: Any) -> Any:
    def crc_word(context: Any, builder: Any, state: Any, word: Any) -> Any:
        return builder.zext(call_external(builder, name, state_type, builder.trunc(state, state_type), word), I64)

    return operation(numba.int64)(crc_word)


def _best_crc_word() -> Any:
    if "+sse4.2" in CPU_FEATURES:
        return _crc_word_by_instruction(X86_CRC, I64)
    if "+crc" in CPU_FEATURES and platform.machine().lower() in ("arm64", "aarch64"):
        return _crc_word_by_instruction("llvm.aarch64.crc32cx", I32)
    return _crc_word_by_table


crc_word = _best_crc_word()


def _power_of_x(exponent: int) -> int:
    """Its remainder by the polynomial, with the bits in the CRC's reversed order."""
    remainder = 1 << 31
    for _ in range(exponent):
        remainder = remainder >> 1 ^ (remainder & 1) * POLYNOMIAL
    return remainder


@operation(numba.int64)
def _fold_blocks(context: Any, builder: Any, state: Any, data: Any, position: Any, blocks: Any) -> Any:
    """The state after some whole blocks. Of every 64 bytes, a running sum takes the first half and a CRC the second.

    A CRC is linear, so the state after one half can simply be added to the first bytes of the next. Multiplying a sum
    by a power of x moves it one block on, without changing what it adds to the result. This is called folding.
    """
    if not CAN_FOLD:  # Numba compiles this even where it is never called.
        return state
    vector = ir.VectorType(I64, 4)
    start = address_in(context, builder, data, position, builder.mul(blocks, I64(FOLDED_BLOCK)), I64)
    factors = vector([_power_of_x(8 * FOLDED_BLOCK + 31), _power_of_x(8 * FOLDED_BLOCK - 33)] * 2)
    sums = [cgutils.alloca_once_value(builder, vector(None)) for _ in range(FOLDED_BLOCK // 64)]
    carried = cgutils.alloca_once_value(builder, state)

    def crc(state: Any, words: list[Any]) -> Any:
        for word in words:
            state = call_external(builder, X86_CRC, I64, state, word)
        return state

    with cgutils.for_range(builder, blocks) as loop:
        block = builder.gep(start, [builder.mul(loop.index, I64(FOLDED_BLOCK // 8))])
        for number, total in enumerate(sums):
            words = [builder.gep(block, [I64(8 * number + word)]) for word in range(8)]
            added = builder.load(builder.bitcast(words[0], vector.as_pointer()), align=1)
            added = builder.xor(added, builder.insert_element(vector(None), builder.load(carried), I32(0)))
            for halves in (0x00, 0x11):
                moved = call_external(
                    builder, "llvm.x86.pclmulqdq.256", vector, builder.load(total), factors, I8(halves)
                )
                added = builder.xor(added, moved)
            builder.store(added, total)
            builder.store(crc(I64(0), [builder.load(word, align=1) for word in words[4:]]), carried)
    state = I64(0)
    for total in map(builder.load, sums):
        state = crc(state, [*(builder.extract_element(total, I32(word)) for word in range(4)), *[I64(0)] * 4])
    return builder.xor(state, builder.load(carried))


@helper
def _after_blocks(state: int, data: Bytes, position: int, blocks: int) -> int:
    return _fold_blocks(state, data, position, blocks)


@inlined
def _masked(state: int) -> int:
    crc = state ^ ALL_ONES
    return ((crc >> 15 | crc << 17) + MASK_DELTA) & ALL_ONES


@inlined
def length_crc(length: int) -> int:
    """The masked CRC of a record's length field."""
    return _masked(crc_word(ALL_ONES, length))


@inlined
def payload_crc(data: Bytes, start: int, end: int) -> int:
    """The masked CRC of `data[start:end]`."""
    # The odd bytes go first, behind zeros that the state cancels, so that no branch depends on their number.
    odd = (end - start) & 7
    state = crc_word(BEFORE_PARTIAL_WORD[odd], load8(data, start) << (63 - 8 * odd) << 1)
    position = start + odd
    while end - position >= 4 * LANE:
        if CAN_FOLD and rarely(end - position >= SHORTEST_FOLDED):
            blocks = (end - position) // FOLDED_BLOCK
            state = _after_blocks(state, data, position, blocks)
            position += blocks * FOLDED_BLOCK
            break
        second = third = fourth = 0
        for step in range(LANE // 8):
            at = position + 8 * step
            state = crc_word(state, load8(data, at))
            second = crc_word(second, load8(data, at + LANE))
            third = crc_word(third, load8(data, at + 2 * LANE))
            fourth = crc_word(fourth, load8(data, at + 3 * LANE))
        state = _advance(AFTER_LANE, _advance(AFTER_LANE, _advance(AFTER_LANE, state) ^ second) ^ third) ^ fourth
        position += 4 * LANE
    while position < end:
        state = crc_word(state, load8(data, position))
        position += 8
    return _masked(state)
