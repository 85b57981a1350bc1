"""Where the consecutive records of one file lie, kept in memory or looked up in a file."""

import struct
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from tfr_arrow._storage.files import DataFile
from tfr_arrow._storage.ranges import read_ranges


class Offsets(Protocol):
    def __len__(self) -> int:
        """The number of records."""

    def span(self, row: int) -> tuple[int, int]:
        """The offset of a record, and the offset after it."""

    def spans(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The same for several rows, which are sorted and distinct."""


@dataclass(frozen=True, eq=False)
class OffsetArray:
    """Record `i` takes the bytes from `bounds[i]` up to `bounds[i + 1]`."""

    bounds: np.ndarray

    def __len__(self) -> int:
        return len(self.bounds) - 1

    def span(self, row: int) -> tuple[int, int]:
        return self.bounds.item(row), self.bounds.item(row + 1)

    def spans(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.bounds[rows], self.bounds[1:][rows]


@dataclass(frozen=True, eq=False)
class OffsetFile:
    """The bounds of `count` records, as little-endian int64s from item `first` of a file. They take no memory."""

    file: DataFile
    first: int
    count: int

    def __len__(self) -> int:
        return self.count

    def span(self, row: int) -> tuple[int, int]:
        return struct.unpack("<2q", self.file.read(8 * (self.first + row), 16))

    def spans(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        pairs = np.empty((len(rows), 2), "<i8")
        edges = 16 * np.arange(len(rows) + 1)
        read_ranges({0: self.file}, np.zeros_like(rows), 8 * (self.first + rows), edges, pairs.view(np.uint8).ravel())
        return pairs[:, 0], pairs[:, 1]
