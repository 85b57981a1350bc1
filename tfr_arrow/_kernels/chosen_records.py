"""Check TFRecord records that were read from where an index says that they are."""

from tfr_arrow._kernels.crc import payload_crc
from tfr_arrow._kernels.frame_layout import FOOTER, HEADER, OVERHEAD
from tfr_arrow._kernels.framing import is_header
from tfr_arrow._kernels.intrinsics import load4, load8
from tfr_arrow._kernels.jit import Bytes, Ints, inlined, kernel


@inlined
def is_intact(data: Bytes, start: int, end: int, longest: int) -> bool:
    """Whether `data[start:end]` is exactly one record, of at most `longest` bytes, and both of its CRCs hold."""
    length = end - start - OVERHEAD
    if length < 0 or length > longest or load8(data, start) != length or not is_header(data, start):
        return False
    return payload_crc(data, start + HEADER, end - FOOTER) == load4(data, end - FOOTER)


@kernel
def first_not_intact(data: Bytes, edges: Ints, longest: int) -> int:
    """The first `i` for which `data[edges[i]:edges[i + 1]]` is not an intact record, or -1."""
    for index in range(len(edges) - 1):
        if not is_intact(data, edges[index], edges[index + 1], longest):
            return index
    return -1


@kernel
def is_one_record(data: Bytes, size: int, longest: int) -> bool:
    return is_intact(data, 0, size, longest)
