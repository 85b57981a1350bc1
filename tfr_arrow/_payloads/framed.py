"""Whole records, framing included, on their way to a file."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from tfr_arrow._kernels.frame_layout import FOOTER, HEADER, OVERHEAD
from tfr_arrow._kernels.jit import PAD
from tfr_arrow._kernels.sealing import copy_spans
from tfr_arrow._storage.memory import allocate
from tfr_arrow._formats.tfrecord.identify import frame_parts


def bounds_of(sizes: np.ndarray) -> np.ndarray:
    bounds = np.zeros(len(sizes) + 1, np.int64)
    np.cumsum(sizes, out=bounds[1:])
    return bounds


@dataclass(slots=True)
class Framed:
    """Record `i` is `data[bounds[i]:bounds[i + 1]]`. `groups` numbers each record's folder, when partitioning."""

    data: np.ndarray
    bounds: np.ndarray
    groups: np.ndarray | None = None

    @classmethod
    def of_spans(cls, data: np.ndarray, starts: np.ndarray, ends: np.ndarray, *, frame: bool) -> Self:
        """The spans are payloads with `frame`, and otherwise whole records."""
        bounds = bounds_of(ends - starts + OVERHEAD * frame)
        out = allocate(int(bounds[-1]) + PAD)
        copy_spans(out, data, starts, ends, frame)
        return cls(out, bounds)

    def __len__(self) -> int:
        return len(self.bounds) - 1

    @property
    def content(self) -> memoryview:
        return self.data.data[self.bounds[0] : self.bounds[-1]]

    def slice(self, start: int, stop: int) -> "Framed":
        return Framed(
            self.data, self.bounds[start : stop + 1], None if self.groups is None else self.groups[start:stop]
        )

    def take(self, rows: np.ndarray) -> "Framed":
        taken = Framed.of_spans(self.data, self.bounds[:-1][rows], self.bounds[1:][rows], frame=False)
        taken.groups = None if self.groups is None else self.groups[rows]
        return taken

    def first_with(self, suffix: bytes) -> list[Any]:
        """The parts of the first record, with more bytes at the end of its payload."""
        return frame_parts(self.data.data[self.bounds[0] + HEADER : self.bounds[1] - FOOTER], suffix)
