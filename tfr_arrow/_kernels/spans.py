"""Copy spans of bytes: end to end, as an Arrow binary array wants them, or to given places."""

from tfr_arrow._kernels.crc import length_crc, payload_crc
from tfr_arrow._kernels.frame_layout import FOOTER, HEADER
from tfr_arrow._kernels.intrinsics import prefetch, store4, store8
from tfr_arrow._kernels.jit import Bytes, Ints, MutableBytes, MutableInt32s, helper, kernel
from tfr_arrow._kernels.packing import put_bytes
from tfr_arrow._kernels.wire import append


@kernel
def gather_spans(out: MutableBytes, offsets: MutableInt32s, data: Bytes, starts: Ints, ends: Ints) -> None:
    at = offsets[0] = 0
    for index in range(len(starts)):
        at = append(out, at, data, starts[index], ends[index])
        offsets[index + 1] = at


@helper
def seal(out: MutableBytes, start: int, end: int) -> None:
    """Finish the record that takes `out[start:end]` and has its payload in place."""
    length = end - start - HEADER - FOOTER
    store8(out, start, length)
    store4(out, start + 8, length_crc(length))
    store4(out, end - FOOTER, payload_crc(out, start + HEADER, end - FOOTER))


@kernel
def copy_spans(out: MutableBytes, data: Bytes, starts: Ints, ends: Ints, frame: bool) -> None:
    """Copy spans end to end, and with `frame` make a record of each."""
    at = 0
    for index in range(len(starts)):
        prefetch(data, starts[min(index + 8, len(starts) - 1)])
        start = at
        at = put_bytes(out, at + HEADER * frame, data, starts[index], ends[index]) + FOOTER * frame
        if frame:
            seal(out, start, at)
