"""Arrow arrays and batches over buffers that kernels filled, without a copy."""

import struct
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from tfr_arrow._kernels.jit import PAD
from tfr_arrow._kernels.spans import gather_spans


def allocate(count: int, dtype: Any = np.uint8) -> np.ndarray:
    """An uninitialised array."""
    return np.frombuffer(pa.allocate_buffer(count * np.dtype(dtype).itemsize), dtype)


def enlarged(buffer: np.ndarray, used: int, size: int) -> np.ndarray:
    """A buffer of at least `size` bytes that starts with the `used` bytes of this one."""
    if size <= len(buffer):
        return buffer
    larger = allocate(size)
    larger[:used] = buffer[:used]
    return larger


def bitmap_of(flags: np.ndarray) -> pa.Buffer:
    return pa.py_buffer(np.packbits(flags, bitorder="little"))


def array_of_numbers(values: np.ndarray, valid: np.ndarray | None = None) -> pa.Array:
    """An array of numbers or bools. pa.array() would import pandas, which takes longer than reading a small file."""
    data = bitmap_of(values) if values.dtype == bool else pa.py_buffer(np.ascontiguousarray(values))
    validity = None if valid is None else bitmap_of(valid)
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [validity, data])


def numbers_of(array: pa.Array) -> np.ndarray:
    """The values of an array of numbers or bools that has no nulls."""
    return _bits(array.buffers()[1], array) if pa.types.is_boolean(array.type) else np.from_dlpack(array)


def validity_of(array: pa.Array) -> np.ndarray:
    if array.null_count in (0, len(array)):
        return np.full(len(array), not array.null_count)
    return _bits(array.buffers()[0], array)


def _bits(buffer: pa.Buffer, array: pa.Array) -> np.ndarray:
    bits = np.unpackbits(np.frombuffer(buffer, np.uint8), count=array.offset + len(array), bitorder="little")
    return bits[array.offset :].view(bool)


def array_of_spans(data: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> pa.Array:
    """A binary array whose values are copies of `data[start:end]`."""
    size = int((ends - starts).sum())
    values, offsets = allocate(size + PAD), allocate(len(starts) + 1, np.int32)
    gather_spans(values, offsets, data, starts, ends)
    return pa.Array.from_buffers(pa.binary(), len(starts), [None, pa.py_buffer(offsets), pa.py_buffer(values[:size])])


def batch_of(arrays: Sequence[pa.Array], schema: pa.Schema, rows: int) -> pa.RecordBatch:
    """A batch that keeps its row count even with no columns."""
    if arrays:
        return pa.RecordBatch.from_arrays(arrays, schema=schema)
    return pa.RecordBatch.from_arrays([pa.nulls(rows)], ["_"]).select([]).replace_schema_metadata(schema.metadata)


class BatchBlock:
    """One allocation for a whole batch, laid out as an Arrow IPC message, so that no Python runs for each column.

    `nodes` has each array's length and null count, and `buffers` each buffer's offset in `body` and size, depth first.
    See Message.fbs in the Arrow format for the two flatbuffer tables that are written here.
    """

    def __init__(self, rows: int, nodes: np.ndarray, buffers: np.ndarray, body_size: int) -> None:
        version_5, record_batch = 4, 3
        message = struct.pack("<I6HiIqhBx", 16, 12, 20, 16, 18, 4, 8, 12, 28, body_size, version_5, record_batch)
        batch = struct.pack("<5H2xiIqII", 10, 20, 8, 4, 16, 12, 16, rows, 12 + nodes.nbytes, len(nodes))
        metadata = message + batch + nodes.tobytes() + struct.pack("<4xI", len(buffers)) + buffers.tobytes()
        metadata += bytes(-(len(metadata) + 8) % 64)
        header = np.frombuffer(struct.pack("<ii", -1, len(metadata)) + metadata, np.uint8)
        self._buffer = pa.allocate_buffer(len(header) + body_size)
        block = np.frombuffer(self._buffer, np.uint8)
        block[: len(header)] = header
        self.body = block[len(header) :]

    def finish(self, schema: pa.Schema) -> pa.RecordBatch:
        return pa.ipc.read_record_batch(self._buffer, schema)


def bounds_of(sizes: np.ndarray) -> np.ndarray:
    """Where each of these consecutive pieces starts, and then where the last one ends."""
    bounds = np.zeros(len(sizes) + 1, np.int64)
    np.cumsum(sizes, out=bounds[1:])
    return bounds
