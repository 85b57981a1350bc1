"""Look around a plain file for headers, through one small buffer. Offsets are the file's."""

from collections.abc import Iterator

import numpy as np
from crc32c import crc32c

from tfr_arrow._core.framing import header_length
from tfr_arrow._kernels.frame_layout import HEADER
from tfr_arrow._kernels.framing import find_header, follow_headers
from tfr_arrow._kernels.jit import PAD
from tfr_arrow._storage.files import DataFile
from tfr_arrow._storage.memory import allocate


class Window:
    def __init__(self, file: DataFile, capacity: int) -> None:
        self.file = file
        self.capacity = capacity
        self._data = allocate(0)
        self._start = self._end = 0

    def read(self, offset: int, size: int) -> bytes:
        """A few bytes, or fewer where the file ends."""
        end = min(offset + size, self.file.size)
        return self._view(offset, end - offset)[: end - offset].tobytes() if end > offset else b""

    def length_at(self, offset: int) -> int | None:
        return header_length(self.read(offset, HEADER))

    def crc(self, start: int, end: int, so_far: int = 0) -> int:
        """The unmasked CRC of these bytes, carried on from that of the bytes before them."""
        while start < end:
            piece = self._view(start, 1)[: end - start]
            so_far, start = crc32c(piece.data, so_far), start + len(piece)
        return so_far

    def find_header(self, start: int, stop: int) -> int | None:
        """The first valid header from `start` up to `stop`."""
        stop = min(stop, self.file.size - HEADER + 1)
        while start < stop:
            self._view(start, HEADER)
            last = min(stop, self._end - HEADER + 1)
            start = self._start + find_header(self._data, start - self._start, last - self._start)
            if start < last:
                return start
        return None

    def hops(self, offset: int, stop: int) -> Iterator[tuple[int, int]]:
        """Follow the headers that begin before `stop`. After each read: the last one, and where its record ends."""
        while offset < stop and offset + HEADER <= self.file.size:
            self._view(offset, HEADER)
            size = min(self._end, stop + HEADER - 1) - self._start
            last, end = follow_headers(self._data, offset - self._start, size)
            if last < 0:
                return
            offset = self._start + end
            yield self._start + last, offset

    def _view(self, offset: int, least: int) -> np.ndarray:
        """At least `least` bytes from `offset` on, good until the next call."""
        if not self._start <= offset <= self._end - least:
            # Searches often step back a little.
            self._start = max(offset - self.capacity // 8, 0)
            self._end = min(self._start + self.capacity, self.file.size)
            self._data = allocate(self._end - self._start + PAD)
            with self.file.reader() as read_into:
                read_into(self._start, self._data[:-PAD])
        return self._data[offset - self._start : -PAD]
