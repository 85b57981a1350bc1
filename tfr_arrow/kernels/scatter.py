"""Copy spans to given places, to put records in another order."""

from tfr_arrow.kernels.intrinsics import copy
from tfr_arrow.kernels.jit import Bytes, Ints, MutableBytes, kernel


@kernel
def scatter_spans(out: MutableBytes, places: Ints, data: Bytes, starts: Ints, ends: Ints) -> None:
    for index in range(len(starts)):
        copy(out, places[index], data, starts[index], ends[index] - starts[index])
