"""Lift the largest bytes value out of an Example, and leave a short token in its place."""

from typing import Any

from numba import types

from tfr_arrow._kernels.intrinsics import I8, address_in, copy, load1, operation, store1, store8
from tfr_arrow._kernels.jit import PAD, Bytes, MutableBytes, helper
from tfr_arrow._kernels.numba_internals import cgutils
from tfr_arrow._kernels.wire import FIELD_1, FIELD_2, read_field

TOKEN_BYTES = 8
# A value lies in a list, in a Feature, in an entry of the map, in Features. The Feature is field 2 of its entry.
LEVELS, FEATURE_LEVEL = 5, 2


@operation(types.void)
def _move(context: Any, builder: Any, data: Any, target: Any, source: Any, size: Any) -> None:
    """memmove: the ranges may overlap."""
    addresses = [address_in(context, builder, data, position, size, I8) for position in (target, source)]
    cgutils.raw_memmove(builder, *addresses, size, 1)


@helper
def _largest_field(data: Bytes, position: int, end: int, level: int) -> tuple[int, int, int]:
    """Where the length of the largest field that leads to a value is, and where its body starts and ends."""
    length_at = start = stop = 0
    while 0 <= position < end:
        _, body, after = read_field(data, position, end)
        if load1(data, position) == (FIELD_2 if level == FEATURE_LEVEL else FIELD_1) and after - body > stop - start:
            length_at, start, stop = position + 1, body, after
        position = after
    return length_at, start, stop


@helper
def lift_value(
    data: MutableBytes, target: int, start: int, end: int, token: int, out: MutableBytes, at: int
) -> tuple[int, int]:
    """Move the value down to `target` in `data`, and write what is left of the Example in `data[start:end]` to `out`.

    Returns where each then ends, or -1 for the Example if it has no such value or `out` has no room for it.
    """
    first, last = start, end
    for level in range(LEVELS):
        _, first, last = _largest_field(data, first, last, level)
    saved = last - first - TOKEN_BYTES
    if saved < 0 or at + end - start - saved + PAD > len(out):
        return 0, -1
    shift = at - start
    copy(out, at, data, start, first - start)
    store8(out, first + shift, token)
    copy(out, first + shift + TOKEN_BYTES, data, last, end - last)
    # Each length around the value shrinks, but keeps its number of bytes, which protobuf allows.
    body, after = start, end
    for level in range(LEVELS):
        length_at, body, after = _largest_field(data, body, after, level)
        length = after - body - saved
        for position in range(length_at, body):
            store1(out, position + shift, length & 127 | (position + 1 < body) << 7)
            length >>= 7
    _move(data, target, first, last - first)
    return target + last - first, end + shift - saved
