"""Take Arrow's lists and bytes apart as NumPy arrays, and put them together, without copying the values."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from tfr_arrow._core.arrays import array_of_numbers, bitmap_of, validity_of


def valid_rows(array: pa.Array) -> np.ndarray:
    return np.flatnonzero(validity_of(array) if array.null_count < len(array) else ())


def has_content(array: pa.Array) -> bool:
    """Whether any of these bytes or strings is not empty."""
    offsets = _offsets(array)
    return bool(offsets[-1] > offsets[0])


def filled_rows(array: pa.Array) -> np.ndarray:
    return np.flatnonzero(lengths_of(array) > 0 if has_content(array) else ())


def _offsets(array: pa.Array) -> np.ndarray:
    if not len(array):
        return np.zeros(1, np.int32)
    return np.frombuffer(array.buffers()[1], np.int32, len(array) + 1, 4 * array.offset)


def lengths_of(array: pa.Array) -> np.ndarray:
    """In this module a null list or string must have length 0, as it does in all that we decode."""
    offsets = _offsets(array)
    return offsets[1:] - offsets[:-1]


def list_parts(array: pa.Array) -> tuple[np.ndarray, pa.Array]:
    """The offsets of lists, from 0, and their items."""
    offsets = _offsets(array)
    first = int(offsets[0])
    return offsets - first if first else offsets, array.values.slice(first, int(offsets[-1]) - first)


def bytes_parts(array: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """The offsets of bytes or strings, from 0, and their bytes."""
    offsets = _offsets(array)
    return offsets - offsets[0], np.frombuffer(array.buffers()[2] or b"", np.uint8)[offsets[0] : offsets[-1]]


def lists_of(offsets: np.ndarray, items: pa.Array, valid: np.ndarray | None = None) -> pa.Array:
    buffers = [None if valid is None else bitmap_of(valid), pa.py_buffer(np.ascontiguousarray(offsets, np.int32))]
    return pa.Array.from_buffers(pa.list_(items.type), len(offsets) - 1, buffers, children=[items])


def tensors_of(values: pa.Array, count: int, kind: pa.DataType) -> pa.Array:
    """`count` fixed-shape tensors or fixed-size lists, from their values in order."""
    is_tensor = isinstance(kind, pa.FixedShapeTensorType)
    storage = pa.Array.from_buffers(kind.storage_type if is_tensor else kind, count, [None], children=[values])
    return pa.ExtensionArray.from_storage(kind, storage) if is_tensor else storage


def type_of_shape(value_type: pa.DataType, shape: Sequence[int]) -> pa.DataType:
    """For one dimension a fixed-size list, which more engines know than know tensors."""
    return pa.fixed_shape_tensor(value_type, shape) if len(shape) > 1 else pa.list_(value_type, shape[0])


def picked(array: pa.Array, rows: np.ndarray) -> pa.Array:
    """`rows` must rise strictly."""
    return array if len(rows) == len(array) else array.take(array_of_numbers(rows))


def spread(count: int, kind: pa.DataType, *parts: tuple[np.ndarray, pa.Array]) -> pa.Array:
    """An array that has each part's values at its rising row numbers, and nulls elsewhere."""
    parts = tuple((rows, array) for rows, array in parts if len(rows))
    if not parts:
        return pa.nulls(count, kind)
    if len(parts[0][0]) == count:
        return parts[0][1]
    sources = np.full(count, -1)
    targets = np.concatenate([rows for rows, _ in parts])
    sources[targets] = np.arange(len(targets))
    values = parts[0][1] if len(parts) == 1 else pa.concat_arrays([array for _, array in parts])
    return values.take(array_of_numbers(sources, sources >= 0))
