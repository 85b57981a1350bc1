"""Find records in a TFRecord byte stream, and check their CRCs."""

from tfr_arrow._kernels.crc import length_crc, payload_crc
from tfr_arrow._kernels.frame_layout import FOOTER, HEADER, OVERHEAD
from tfr_arrow._kernels.intrinsics import load4, load8, smaller
from tfr_arrow._kernels.jit import Bytes, MutableInts, inlined, kernel

# Past the end of any file, yet safe to add to.
FAR = 1 << 61


@inlined
def is_header(data: Bytes, position: int) -> bool:
    return length_crc(load8(data, position)) == load4(data, position + 8)


@kernel
def walk_records(
    data: Bytes, position: int, stop: int, size: int, longest: int, starts: MutableInts, ends: MutableInts
) -> tuple[int, int]:
    """Note the payload of each record that begins before `stop` and ends within `size` bytes.

    Stops early at a record that is damaged, cut, or longer than `longest`. Returns the count and where it stopped.
    """
    count = 0
    while position < stop and position + OVERHEAD <= size and count < len(starts):
        length = load8(data, position)
        if not is_header(data, position) or length < 0 or length > smaller(longest, size - position - OVERHEAD):
            break
        end = position + HEADER + length
        if payload_crc(data, position + HEADER, end) != load4(data, end):
            break
        starts[count], ends[count] = position + HEADER, end
        position = end + FOOTER
        count += 1
    return count, position


@kernel
def find_header(data: Bytes, position: int, stop: int) -> int:
    """The first offset below `stop` with a valid header, or `stop`. It may be a record nested in a payload."""
    while position < stop and not (load4(data, position + 4) == 0 and is_header(data, position)):
        position += 1
    return position


@kernel
def follow_headers(data: Bytes, position: int, size: int) -> tuple[int, int]:
    """Hop from header to header within `size` bytes, looking at no payload.

    Returns where the last valid one is, or -1, and where the next should be, which may be far past `size`.
    """
    last = -1
    while position + HEADER <= size and is_header(data, position):
        length = load8(data, position)
        last, position = position, position + OVERHEAD + (length if 0 <= length < FAR else FAR)
    return last, position
