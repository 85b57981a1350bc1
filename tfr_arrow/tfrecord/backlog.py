"""Collect the pieces of a stream until they hold whole records. No I/O."""

from collections.abc import Iterator

import numpy as np

from tfr_arrow.kernels.framing import HEADER, OVERHEAD
from tfr_arrow.kernels.jit import PAD
from tfr_arrow.storage.decompress import PIECE_BYTES
from tfr_arrow.storage.memory import allocate, enlarged
from tfr_arrow.tfrecord.frames import Frames


class Backlog:
    """The stream's bytes from `start`, where a record begins, up to `end`. Those before `start` are dropped.

    `usual_bytes` is how many are likely to be held at once.
    """

    def __init__(self, usual_bytes: int, start: int = 0) -> None:
        self.usual_bytes = usual_bytes
        self.start = start
        self.end = 0
        self._needed = HEADER
        self._data = allocate(PAD)

    def fill(self, pieces: Iterator[bytes], least: int) -> bool:
        """Add pieces until it holds `least` bytes and the record in progress. False if they run out first."""
        wanted = max(least, self._needed)
        while self.end - self.start < wanted:
            piece = next(pieces, b"")
            if not piece:
                return False
            size = max(self.end - self.start, 0)
            self.end += len(piece)
            total = self.end - self.start
            if total > 0:
                # The buffer grows with the bytes that arrive, never on the word of a length field.
                if total + PAD > len(self._data):
                    room = min(wanted, max(4 * size, self.usual_bytes)) + PIECE_BYTES
                    self._data = enlarged(self._data, size, max(room, total) + PAD)
                self._data[size:total] = np.frombuffer(piece, np.uint8)[size - total :]
        return True

    def take(self, longest: int) -> Frames:
        """The intact records that it begins with. Their bytes are never written again."""
        size = max(self.end - self.start, 0)
        frames = Frames.walk(self._data, size, self.start, 0, size, longest)
        self.start += frames.position
        length = frames.next_length()
        self._needed = HEADER if length is None else length + OVERHEAD
        if frames.position:
            self._data = self._data[frames.position : size + PAD]
        return frames
