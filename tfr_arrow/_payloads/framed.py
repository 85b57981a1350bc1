"""Whole records, framing included, on their way to a file."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa

from tfr_arrow._core.arrays import allocate, bounds_of
from tfr_arrow._core.framing import frame_parts
from tfr_arrow._kernels.frame_layout import FOOTER, HEADER, OVERHEAD
from tfr_arrow._kernels.jit import PAD
from tfr_arrow._kernels.spans import copy_spans


@dataclass(slots=True)
class Framed:
    """Record `i` is `data[bounds[i]:bounds[i + 1]]`."""

    data: np.ndarray
    bounds: np.ndarray

    @classmethod
    def of_spans(cls, data: np.ndarray, starts: np.ndarray, ends: np.ndarray, *, frame: bool) -> Self:
        """The spans are payloads with `frame`, and otherwise whole records."""
        bounds = bounds_of(ends - starts + OVERHEAD * frame)
        out = allocate(int(bounds[-1]) + PAD)
        copy_spans(out, data, starts, ends, frame)
        return cls(out, bounds)

    @classmethod
    def of_payload(cls, payload: Any, suffix: bytes = b"") -> Self:
        content = b"".join(frame_parts(payload, suffix))
        return cls(np.frombuffer(content, np.uint8), np.array([0, len(content)]))

    @classmethod
    def of_batch(cls, batch: pa.RecordBatch) -> Self:
        column = batch.column(0)
        _, offsets, data = column.buffers()
        return cls(np.frombuffer(data, np.uint8), np.frombuffer(offsets, np.int64, len(column) + 1, 8 * column.offset))

    def __len__(self) -> int:
        return len(self.bounds) - 1

    @property
    def content(self) -> memoryview:
        return self.data.data[self.bounds[0] : self.bounds[-1]]

    def slice(self, start: int, stop: int) -> "Framed":
        return Framed(self.data, self.bounds[start : stop + 1])

    def first_with(self, suffix: bytes) -> "Framed":
        """The first record alone, with more bytes at the end of its payload."""
        return Framed.of_payload(self.data.data[self.bounds[0] + HEADER : self.bounds[1] - FOOTER], suffix)

    def to_batch(self) -> pa.RecordBatch:
        """The same memory as a batch of one binary column, which the write plan can move like any other."""
        buffers = [None, pa.py_buffer(self.bounds), pa.py_buffer(self.data)]
        return pa.RecordBatch.from_arrays([pa.Array.from_buffers(pa.large_binary(), len(self), buffers)], ["record"])
