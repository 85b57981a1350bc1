"""Copy spans of bytes: end to end, as an Arrow binary array wants them, or to given places."""

from tfr_arrow._kernels.intrinsics import copy
from tfr_arrow._kernels.jit import Bytes, Ints, MutableBytes, MutableInt32s, kernel
from tfr_arrow._kernels.wire import append


@kernel
def gather_spans(out: MutableBytes, offsets: MutableInt32s, data: Bytes, starts: Ints, ends: Ints) -> None:
    at = offsets[0] = 0
    for index in range(len(starts)):
        at = append(out, at, data, starts[index], ends[index])
        offsets[index + 1] = at


@kernel
def scatter_spans(out: MutableBytes, places: Ints, data: Bytes, starts: Ints, ends: Ints) -> None:
    for index in range(len(starts)):
        copy(out, places[index], data, starts[index], ends[index] - starts[index])
