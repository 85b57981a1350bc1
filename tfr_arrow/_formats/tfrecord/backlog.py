"""Collect the pieces of a stream until they hold whole records. No I/O."""

import numpy as np

from tfr_arrow._formats.tfrecord.frames import Frames
from tfr_arrow._kernels.frame_layout import HEADER, OVERHEAD
from tfr_arrow._kernels.jit import PAD
from tfr_arrow._storage.memory import allocate, enlarged


class Backlog:
    """The stream's bytes from `start`, where a record begins, up to `end`. Those before `start` are dropped."""

    def __init__(self, start: int = 0) -> None:
        self.start = start
        self.end = 0
        self._needed = HEADER
        self._data = allocate(PAD)

    @property
    def is_short(self) -> bool:
        """Whether the record in progress needs more bytes."""
        return self.end - self.start < self._needed

    def append(self, piece: bytes | np.ndarray) -> None:
        size = max(self.end - self.start, 0)
        self.end += len(piece)
        if (total := self.end - self.start) > size:
            if total + PAD > len(self._data):
                # The buffer grows with the bytes that arrive, never on the word of a length field.
                room = total if total >= self._needed else min(self._needed + len(piece), 4 * total)
                self._data = enlarged(self._data, size, room + PAD)
            self._data[size:total] = np.frombuffer(piece, np.uint8)[size - total :]

    def adopt(self, data: np.ndarray, start: int, end: int) -> None:
        """Append `data[start:end]`, with no copy if what is held fits in front of it. `data` has PAD spare bytes."""
        size = self.end - self.start
        if 0 <= size <= start:
            data[start - size : start] = self._data[:size]
            self._data, self.end = data[start - size :], self.end + end - start
        else:
            self.append(data[start:end])

    def take(self, longest: int) -> Frames:
        """The intact records that it begins with. Their bytes are never written again."""
        size = max(self.end - self.start, 0)
        frames = Frames.walk(self._data, size, self.start, 0, size, longest)
        self.start += frames.position
        length = frames.next_length()
        self._needed = HEADER if length is None or length > longest else length + OVERHEAD
        if frames.position:
            self._data = self._data[frames.position : size + PAD]
        return frames
