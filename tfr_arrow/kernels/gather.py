"""Copy scattered spans end to end, as an Arrow binary array wants them."""

from tfr_arrow.kernels.jit import Bytes, Ints, MutableBytes, MutableInt32s, kernel
from tfr_arrow.kernels.wire import append


@kernel
def gather_spans(out: MutableBytes, offsets: MutableInt32s, data: Bytes, starts: Ints, ends: Ints) -> None:
    at = offsets[0] = 0
    for index in range(len(starts)):
        at = append(out, at, data, starts[index], ends[index])
        offsets[index + 1] = at
