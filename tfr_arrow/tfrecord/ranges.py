"""Read a plain file as byte ranges that do not wait for each other.

A range that does not know where its first record starts guesses: the first offset from which valid headers chain to the
range's end. A payload may itself hold TFRecords, so a guess counts only once the range before it has ended there.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from tfr_arrow.errors import TFRecordError
from tfr_arrow.kernels.framing import HEADER, OVERHEAD, find_header
from tfr_arrow.kernels.jit import PAD
from tfr_arrow.options import ReadOptions
from tfr_arrow.storage.files import DataFile
from tfr_arrow.storage.memory import allocate, enlarged
from tfr_arrow.tfrecord.frames import Frames
from tfr_arrow.tfrecord.identify import header_length
from tfr_arrow.tfrecord.records import CHUNK_BYTES, Chunk, Read, Split

# Read past a range's end at once, and leave room for more, since its last record runs on.
OVERREAD_BYTES = 16 << 10
SPARE_BYTES = 256 << 10


@dataclass(frozen=True, slots=True)
class Range:
    """The records that begin from `start` up to `stop`. With `exact`, one begins at `start`."""

    file: DataFile
    start: int
    stop: int
    exact: bool
    options: ReadOptions

    def read(self) -> Chunk:
        with self.file.reader() as read_into:
            frames = self._frames(read_into)
            frames, error = self._completed(frames, read_into)
        chunk = frames.chunk(self.file, self.stop - self.start, error)
        if not self.exact:
            chunk.reread = self._reread
        return chunk

    def guess(self) -> int | None:
        """Where the first record seems to begin."""
        with self.file.reader() as read_into:
            frames = self._frames(read_into)
        first = self.start + int(frames.starts[0] - HEADER if len(frames.starts) else frames.position)
        return first if first < self.stop else None

    def _reread(self, start: int) -> Chunk:
        chunk = replace(self, start=start, stop=max(start, self.stop), exact=True).read()
        chunk.stored_bytes = self.stop - self.start
        return chunk

    def _frames(self, read_into: Callable[[int, Any], None]) -> Frames:
        stop = self.stop - self.start
        left = self.file.size - self.start
        size = min(stop + OVERREAD_BYTES, left)
        data = allocate(min(size + SPARE_BYTES, left) + PAD)
        read_into(self.start, data[:size])
        position = 0
        while True:
            if not self.exact:
                last = min(stop, size - HEADER + 1)
                position = find_header(data, position, last)
                position = position if position < last else stop
            frames = Frames.walk(data, size, self.start, position, stop, self.options.max_record_bytes)
            if self.exact or frames.position >= stop or not frames.has_bad_header():
                return frames
            position = int(frames.starts[-1]) - HEADER + 1 if len(frames.starts) else position + 1

    def _completed(self, frames: Frames, read_into: Callable[[int, Any], None]) -> tuple[Frames, TFRecordError | None]:
        """Fetch the rest of a last record that runs on past what was read."""
        longest = self.options.max_record_bytes
        if frames.position >= self.stop - self.start:
            return frames, None
        if error := frames.fault("none", longest, self.file.size):
            return frames, error
        size = frames.position + OVERHEAD + (frames.next_length() or 0)
        data = enlarged(frames.data, frames.size, size + PAD)
        read_into(self.start + frames.size, data[frames.size : size])
        last = Frames.walk(data, size, self.start, frames.position, frames.position + 1, longest)
        last.starts, last.ends = np.append(frames.starts, last.starts), np.append(frames.ends, last.ends)
        return last, None if last.position == size else last.fault("none", longest, self.file.size)


def range_reads(split: Split, head: bytes, options: ReadOptions, chunk_bytes: int) -> Iterator[Read]:
    """The reads of a split of a plain file. `head` is its first bytes, if it starts the file."""
    file, start, stop = split
    exact = start == 0
    if not exact:
        start, exact = first_record_from(file, start, stop, options), True
    length = header_length(head)
    while start < stop:
        # Searching a large record for headers costs more than hopping over it.
        hop = file.is_local and exact and length is not None and length >= chunk_bytes // 16
        end, length = _hop(file, start, min(start + chunk_bytes, stop)) if hop else (start + chunk_bytes, None)
        read = Range(file, start, min(end, stop), exact, options).read
        yield partial(_ending_on_guess, read, file, stop, options) if end >= stop and stop < file.size else read
        start, exact = end, hop


def first_record_from(file: DataFile, start: int, stop: int, options: ReadOptions) -> int:
    """The guess that a split from `start` begins with, or an offset from `stop` on if it has no record."""
    for window in range(start, stop, CHUNK_BYTES):
        guess = Range(file, window, min(window + CHUNK_BYTES, file.size), False, options).guess()
        if guess is not None:
            return guess
    return stop


def _hop(file: DataFile, position: int, stop: int) -> tuple[int, int | None]:
    """The first record boundary from `stop` on, and the length found there. Damage ends the hopping early."""
    header = bytearray(HEADER)
    with file.reader() as read_into:
        while position + HEADER <= file.size:
            read_into(position, header)
            length = header_length(bytes(header))
            if position >= stop or length is None:
                return max(position, stop), length
            position += length + OVERHEAD
    return max(position, stop), None


def _ending_on_guess(read: Read, file: DataFile, stop: int, options: ReadOptions) -> Chunk:
    """The last read of a split confirms the next split's guess, so that tasks need not talk to each other."""
    chunk = read()
    if reread := chunk.reread:
        chunk.reread = lambda start: _ending_on_guess(partial(reread, start), file, stop, options)
    if not chunk.error and chunk.end != first_record_from(file, stop, file.size, options):
        reason = "this file cannot be read in separate parts: it is damaged here, or a payload holds TFRecords"
        chunk.error = TFRecordError(reason, file.path, offset=chunk.end)
    return chunk
