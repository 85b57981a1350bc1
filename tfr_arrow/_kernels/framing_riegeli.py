"""Check the hashes of a Riegeli chunk, which is how ArrayRecord stores a group of records.

They are 64-bit HighwayHashes. See https://github.com/google/highwayhash/blob/master/c/highwayhash.c.
"""

from tfr_arrow._kernels.intrinsics import load1, load4, load8, low_bits, shift_right, wrapping_add, wrapping_multiply
from tfr_arrow._kernels.jit import Bytes, MutableInts, helper, inlined, kernel

# A chunk's header starts with its own hash, then has the size of the data that follows it, and that data's hash.
DATA_SIZE_AT, DATA_HASH_AT, HEADER_BYTES = 8, 16, 40
# The hash's state is four vectors of four words, which start at these places.
V0, V1, MUL0, MUL1, STATE_WORDS = 0, 4, 8, 12, 16
INITIAL = tuple(
    word - (word >> 63 << 64)
    for word in (
        *(0xDBE6D5D5FE4CCE2F, 0xA4093822299F31D0, 0x13198A2E03707344, 0x243F6A8885A308D3),
        *(0x3BD39E10CB0EF593, 0xC0ACF169B5F18A8C, 0xBE5466CF34E90C6C, 0x452821E638D01377),
    )
)
# Riegeli's key is these two words, twice.
KEY = int.from_bytes(b"Riegeli/", "little"), int.from_bytes(b"records\n", "little")
LOW_HALF = 0xFFFFFFFF


@inlined
def _swap_halves(word: int) -> int:
    return word << 32 | shift_right(word, 32)


@inlined
def _moved(word: int, source: int, target: int) -> int:
    """One byte of a word, in another place."""
    return (shift_right(word, 8 * source) & 255) << 8 * target


@inlined
def _mix_lane(state: MutableInts, lane: int, word: int) -> None:
    v0, mul0, mul1 = state[V0 + lane], state[MUL0 + lane], state[MUL1 + lane]
    v1 = wrapping_add(state[V1 + lane], wrapping_add(mul0, word))
    state[MUL0 + lane] = mul0 ^ wrapping_multiply(v1 & LOW_HALF, shift_right(v0, 32))
    v0 = wrapping_add(v0, mul1)
    state[MUL1 + lane] = mul1 ^ wrapping_multiply(v0 & LOW_HALF, shift_right(v1, 32))
    state[V0 + lane], state[V1 + lane] = v0, v1


@inlined
def _zipper_merge(state: MutableInts, source: int, target: int) -> None:
    """Shuffle the bytes of two words, and add them to two others."""
    a, b = state[source], state[source + 1]
    low = _moved(a, 3, 0) | _moved(b, 4, 1) | _moved(a, 2, 2) | _moved(a, 5, 3)
    low |= _moved(b, 6, 4) | _moved(a, 1, 5) | _moved(b, 7, 6) | _moved(a, 0, 7)
    high = _moved(b, 3, 0) | _moved(a, 4, 1) | _moved(b, 2, 2) | _moved(b, 5, 3)
    high |= _moved(b, 1, 4) | _moved(a, 6, 5) | _moved(b, 0, 6) | _moved(a, 7, 7)
    state[target], state[target + 1] = wrapping_add(state[target], low), wrapping_add(state[target + 1], high)


@helper
def _update(state: MutableInts, first: int, second: int, third: int, fourth: int) -> None:
    _mix_lane(state, 0, first)
    _mix_lane(state, 1, second)
    _mix_lane(state, 2, third)
    _mix_lane(state, 3, fourth)
    _zipper_merge(state, V1, V0)
    _zipper_merge(state, V1 + 2, V0 + 2)
    _zipper_merge(state, V0, V1)
    _zipper_merge(state, V0 + 2, V1 + 2)


@inlined
def _word_before(data: Bytes, position: int, end: int) -> int:
    """The word at `position`, with zeros from `end` on."""
    return load8(data, position) & low_bits(8 * max(end - position, 0))


@inlined
def _update_with_rest(state: MutableInts, data: Bytes, start: int, end: int) -> None:
    """Mix in the last 1 to 31 bytes."""
    size, odd = end - start, (end - start) & 3
    for lane in range(4):
        state[V0 + lane] = wrapping_add(state[V0 + lane], size << 32 | size)
        low, high = state[V1 + lane] & LOW_HALF, shift_right(state[V1 + lane], 32)
        state[V1 + lane] = (low << size | low >> 32 - size) & LOW_HALF | (high << size | high >> 32 - size) << 32
    even_end = end - odd
    third, fourth = _word_before(data, start + 16, even_end), _word_before(data, start + 24, even_end)
    if size >= 16:
        fourth |= load4(data, end - 4) << 32
    elif odd:
        third = load1(data, even_end) | load1(data, even_end + (odd >> 1)) << 8 | load1(data, end - 1) << 16
    _update(state, _word_before(data, start, even_end), _word_before(data, start + 8, even_end), third, fourth)


@helper
def _hash(state: MutableInts, data: Bytes, start: int, end: int) -> int:
    for lane in range(4):
        state[MUL0 + lane], state[MUL1 + lane] = INITIAL[lane], INITIAL[4 + lane]
        state[V0 + lane] = INITIAL[lane] ^ KEY[lane & 1]
        state[V1 + lane] = INITIAL[4 + lane] ^ _swap_halves(KEY[lane & 1])
    while start + 32 <= end:
        _update(state, load8(data, start), load8(data, start + 8), load8(data, start + 16), load8(data, start + 24))
        start += 32
    if start < end:
        _update_with_rest(state, data, start, end)
    for _ in range(4):
        first, second = _swap_halves(state[V0 + 2]), _swap_halves(state[V0 + 3])
        _update(state, first, second, _swap_halves(state[V0]), _swap_halves(state[V0 + 1]))
    return wrapping_add(wrapping_add(state[V0], state[V1]), wrapping_add(state[MUL0], state[MUL1]))


@kernel
def end_of_intact_chunk(state: MutableInts, data: Bytes, size: int) -> int:
    """Where the chunk at the start of `size` padded bytes ends, or -1 if it is cut or damaged. `state` is scratch."""
    if size < HEADER_BYTES or _hash(state, data, DATA_SIZE_AT, HEADER_BYTES) != load8(data, 0):
        return -1
    if not 0 <= load8(data, DATA_SIZE_AT) <= size - HEADER_BYTES:
        return -1
    end = HEADER_BYTES + load8(data, DATA_SIZE_AT)
    return end if _hash(state, data, HEADER_BYTES, end) == load8(data, DATA_HASH_AT) else -1
