"""Find the map entries that protobuf would not keep, so that a second parse can leave them out."""

from tfr_arrow._kernels.intrinsics import (
    leading_zeros,
    load1,
    load4,
    load8,
    low_bits,
    shift_right,
    store1,
    wrapping_multiply,
)
from tfr_arrow._kernels.jit import Bytes, Ints, MutableBytes, MutableInts, inlined, kernel
from tfr_arrow._kernels.message.tables import BITS32, BOOL, SPAN, ZIGZAG32, ColumnTable, Groups, find_sorted, low_int32


@inlined
def _key(arena: Bytes, cell: int, kind: int) -> int:
    if kind == BOOL:
        return int(load8(arena, cell) != 0)
    return load4(arena, cell) if kind == BITS32 or kind == ZIGZAG32 else load8(arena, cell)


@inlined
def _hash(data: Bytes, key: int, kind: int, seed: int) -> int:
    if kind != SPAN:
        return wrapping_multiply(key, seed)
    start, digest = key & 0xFFFFFFFF, key >> 32
    for at in range(0, key >> 32, 8):
        word = load8(data, start + at) & low_bits(8 * ((key >> 32) - at))
        digest = wrapping_multiply(digest ^ shift_right(digest, 29) ^ word, seed)
    return digest


@inlined
def _same(data: Bytes, left: int, right: int, kind: int) -> bool:
    if kind != SPAN or left >> 32 != right >> 32:
        return left == right
    for at in range(0, left >> 32, 8):
        difference = load8(data, (left & 0xFFFFFFFF) + at) ^ load8(data, (right & 0xFFFFFFFF) + at)
        if difference & low_bits(8 * ((left >> 32) - at)):
            return False
    return True


@inlined
def _mark(replaced: MutableBytes, start: int) -> None:
    store1(replaced, start >> 3, load1(replaced, start >> 3) | 1 << (start & 7))


@kernel
def mark_replaced_entries(
    replaced: MutableBytes, data: Bytes, arena: Bytes, groups: Groups, columns: ColumnTable, index: int,
    enums: Ints, closed_first: int, closed_stop: int, slots: MutableInts, seed: int,
) -> int:  # fmt: skip
    """Mark the entries of map column `index` whose key comes again, or whose value a closed enum lacks. Counts them.

    `slots` is scratch, with four items for each entry. `seed` is odd and random, so no file can force collisions.
    """
    column, span_cell, keys, values = columns[index], columns[index + 1]["cell"], columns[index + 2], columns[index + 3]
    owner, entries, kind = groups[column["group"]], groups[column["child_group"]], keys["kind"]
    marked, stop = 0, entries["start"]
    for row in range(owner["start"], owner["next"], owner["width"]):
        count = load4(arena, row + column["cell"])
        first, stop = stop, stop + count * entries["width"]
        if not count:
            continue
        bits = 65 - leading_zeros(count)
        for slot in range(1 << bits):
            slots[slot] = -1
        for entry in range(first, stop, entries["width"]):
            if closed_stop:
                value = low_int32(load4(arena, entry + values["cell"]))
                if find_sorted(enums, closed_first, closed_stop, value) < 0:
                    _mark(replaced, load4(arena, entry + span_cell))
                    marked += 1
                    continue
            key = _key(arena, entry + keys["cell"], kind)
            slot = shift_right(_hash(data, key, kind, seed), 64 - bits)
            while slots[slot] >= 0 and not _same(data, key, _key(arena, slots[slot] + keys["cell"], kind), kind):
                slot = (slot + 1) & low_bits(bits)
            if slots[slot] >= 0:
                _mark(replaced, load4(arena, slots[slot] + span_cell))
                marked += 1
            slots[slot] = entry
    return marked
