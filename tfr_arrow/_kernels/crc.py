"""CRC-32C as TFRecord masks it, on the CPU's own instruction where there is one."""

import platform
from typing import Any

import numba
import numpy as np

from tfr_arrow._kernels.frame_layout import MASK_DELTA
from tfr_arrow._kernels.intrinsics import I32, I64, call_external, load8, operation, shift_right
from tfr_arrow._kernels.jit import Bytes, Ints, inlined
from tfr_arrow._kernels.numba_internals import target_cpu

POLYNOMIAL = 0x82F63B78
ALL_ONES = 0xFFFFFFFF
# One CRC instruction must wait for the last, so long payloads go four lanes at a time, joined by table.
LANE = 128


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
    features = target_cpu()[2].split(",")
    if "+sse4.2" in features:
        return _crc_word_by_instruction("llvm.x86.sse42.crc32.64.64", I64)
    if "+crc" in features and platform.machine().lower() in ("arm64", "aarch64"):
        return _crc_word_by_instruction("llvm.aarch64.crc32cx", I32)
    return _crc_word_by_table


crc_word = _best_crc_word()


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
