"""Many small reads of an open file, without the GIL. These are the only kernels that do I/O.

Python would hand the GIL over at every read, which costs several times as much as a read from the page cache. The
C library's functions are passed in as addresses, so the kernels also compile where there are no such functions.
"""

import ctypes
from functools import cache
from typing import Any

from llvmlite import ir
from numba import int64, types

from tfr_arrow._kernels.chosen_records import is_intact
from tfr_arrow._kernels.example.lift import lift_value
from tfr_arrow._kernels.frame_layout import FOOTER, HEADER, OVERHEAD
from tfr_arrow._kernels.framing import is_header
from tfr_arrow._kernels.intrinsics import I8, I32, I64, address_in, load8, operation
from tfr_arrow._kernels.jit import Ints, MutableBytes, MutableInt32s, MutableInts, kernel

# Linux fetches at most its read-ahead size for one piece of advice, and this is the usual one.
ADVICE_BYTES = 128 << 10
POSIX_FADV_WILLNEED = 3


@cache
def c_function(name: str) -> int:
    return ctypes.cast(getattr(ctypes.CDLL(None), name), ctypes.c_void_p).value or 0


def _call(builder: Any, function: Any, result: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(builder.inttoptr(function, kind.as_pointer()), arguments)


@operation(types.int64)
def _pread(context: Any, builder: Any, pread: Any, descriptor: Any, out: Any, at: Any, size: Any, offset: Any) -> Any:
    target = address_in(context, builder, out, at, size, I8)
    return _call(builder, pread, I64, builder.trunc(descriptor, I32), target, size, offset)


@operation(types.void)
def _will_need(context: Any, builder: Any, fadvise: Any, descriptor: Any, offset: Any) -> None:
    _call(builder, fadvise, I32, builder.trunc(descriptor, I32), offset, I64(ADVICE_BYTES), I32(POSIX_FADV_WILLNEED))


@kernel
def read_each(pread: int, descriptor: int, offsets: Ints, edges: Ints, out: MutableBytes) -> int:
    """Fill `out[edges[i]:edges[i + 1]]` from `offsets[i]`. Returns how many were filled before one read fell short."""
    for index in range(len(offsets)):
        size = edges[index + 1] - edges[index]
        if _pread(pread, descriptor, out, edges[index], size, offsets[index]) != size:
            return index
    return len(offsets)


@kernel
def read_intact(
    pread: int, descriptor: int, rows: Ints, offsets: Ints, edges: Ints, longest: int, out: MutableBytes
) -> bool:
    """As `read_each`, for some rows that are records. Each one's CRCs are checked while it is still in the cache."""
    for row in rows:
        start, end = edges[row], edges[row + 1]
        if _pread(pread, descriptor, out, start, end - start, offsets[row]) != end - start:
            return False
        if not is_intact(out, start, end, longest):
            return False
    return True


@kernel
def read_lifting(
    pread: int, descriptors: Ints, offsets: Ints, sizes: Ints, longest: int, token: int, values: MutableBytes,
    value_bounds: MutableInt32s, examples: MutableBytes, example_bounds: MutableInts,
) -> bool:  # fmt: skip
    """Read and check each record where its largest value belongs, and call `lift_value` while it is in the cache.

    Both bounds have their first item set. Returns whether all went well.
    """
    for row in range(len(offsets)):
        at, size = int64(value_bounds[row]), sizes[row] + OVERHEAD
        if _pread(pread, descriptors[row], values, at, size, offsets[row]) != size:
            return False
        if not is_intact(values, at, at + size, longest):
            return False
        value_bounds[row + 1], example_bounds[row + 1] = lift_value(
            values, at, at + HEADER, at + size - FOOTER, token, examples, example_bounds[row]
        )
        if example_bounds[row + 1] < 0:
            return False
    return True


@kernel
def fetch_ahead(fadvise: int, descriptor: int, start: int, stop: int) -> None:
    """Tell the system to bring these bytes into its cache, and do not wait for them."""
    for step in range((stop - start) // ADVICE_BYTES + 1):
        _will_need(fadvise, descriptor, start + step * ADVICE_BYTES)


@kernel
def hop_headers(
    pread: int, descriptor: int, stop: int, size: int, longest: int, header: MutableBytes, bounds: MutableInts
) -> int:
    """From the record at `bounds[0]`, note where each one that begins before `stop` ends, and return their number.

    It ends early at a bad header, or at a record that does not fit in the file's `size`. No payload is read.
    """
    position, count = bounds[0], 0
    while position < stop and count + 1 < len(bounds):
        if _pread(pread, descriptor, header, 0, HEADER, position) != HEADER or not is_header(header, 0):
            break
        length = load8(header, 0)
        if length < 0 or length > longest or length > size - position - OVERHEAD:
            break
        position, count = position + length + OVERHEAD, count + 1
        bounds[count] = position
    return count
