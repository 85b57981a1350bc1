"""Find the type, as `tensors=` takes it, that fits every TensorProto of a feature."""

import numpy as np
import pyarrow as pa

from tfr_arrow._core.arrays import array_of_numbers
from tfr_arrow._payloads.nested import bytes_parts

# A TensorProto begins with the tag of its dtype, the dtype, the tag of its shape, and the shape's length in bytes.
DTYPE_TAG, SHAPE_TAG, BYTES_BEFORE_SHAPE = 0x08, 0x12, 4
VARIES = -1


class TensorTypes:
    """Reads only the dtype and the shape at the start of each value, so that it can afford to look at them all."""

    def __init__(self) -> None:
        self._dtype = ""
        self._shape: list[int] = []
        self._all_fit = True

    @property
    def common(self) -> str | None:
        """None unless all values are TensorProtos of one dtype and one number of dimensions."""
        if not (self._all_fit and self._dtype):
            return None
        name = "binary" if self._dtype == "string" else self._dtype
        return f"{name}[{','.join(map(str, self._shape))}]" if self._shape else name

    def add(self, values: pa.Array) -> None:
        if self._all_fit:
            heads = _distinct_heads(values) if pa.types.is_binary(values.type) else None
            self._all_fit = heads is not None and self._widen(heads)

    def _widen(self, heads: pa.Array) -> bool:
        from tfr_arrow._payloads.tensor_protos import DTYPES, TensorProtos  # It loads the message kernels.

        tensors = TensorProtos(heads)
        code, rank = int(tensors.dtypes[0]), int(tensors.ranks[0])
        are_alike = (tensors.dtypes == code).all() and (tensors.ranks == rank).all()
        if not are_alike or np.isnan(tensors.sizes).any() or code not in DTYPES or DTYPES[code].name == "bfloat16":
            return False
        lengths = [tensors.dim(axis) for axis in range(rank)]
        shape = [int(each[0]) if each[0] and (each == each[0]).all() else VARIES for each in lengths]
        if self._dtype:
            if (self._dtype, len(self._shape)) != (DTYPES[code].name, rank):
                return False
            shape = [new if new == old else VARIES for new, old in zip(shape, self._shape, strict=True)]
        self._dtype, self._shape = DTYPES[code].name, shape
        return True


def _distinct_heads(values: pa.Array) -> pa.Array | None:
    """A head is a TensorProto without its values. None if some value does not begin as TensorFlow writes them."""
    offsets, data = bytes_parts(values)
    starts, sizes = offsets[:-1], np.diff(offsets)
    if np.count_nonzero(sizes >= BYTES_BEFORE_SHAPE) != len(values) - values.null_count:
        return None
    starts, sizes = starts[sizes > 0], sizes[sizes > 0]
    head_sizes = BYTES_BEFORE_SHAPE + data[starts + 3].astype(np.int32)
    if not ((data[starts] == DTYPE_TAG) & (data[starts + 2] == SHAPE_TAG) & (head_sizes <= sizes)).all():
        return None
    # Cut each value in two, with no copy, and take the first halves.
    cuts = np.column_stack([starts, starts + head_sizes]).ravel()
    halves = pa.Array.from_buffers(pa.binary(), len(cuts) - 1, [None, pa.py_buffer(cuts), pa.py_buffer(data)])
    return halves.take(array_of_numbers(np.arange(0, len(halves), 2))).unique()
