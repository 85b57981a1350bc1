"""Read the records that begin in a byte range of a plain file, without waiting for the range before it.

A range that does not know where its first record starts guesses: the first offset from which valid headers chain to the
range's end. A payload may itself hold TFRecords, so a guess counts only once the range before it has ended there.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tfr_arrow._core.arrays import allocate, enlarged
from tfr_arrow._core.options import ReadOptions
from tfr_arrow._core.records import Chunk
from tfr_arrow._formats.tfrecord.frames import Frames
from tfr_arrow._kernels.frame_layout import FOOTER, HEADER, OVERHEAD
from tfr_arrow._kernels.framing import find_header
from tfr_arrow._kernels.jit import PAD
from tfr_arrow._storage.files import DataFile
from tfr_arrow._storage.stores import ReadInto
from tfr_arrow.errors import CorruptRecordError, TFRecordError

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

    def read(self, on_long_record: Callable[[int, int], object] = lambda start, end: None) -> Chunk:
        """`on_long_record` is told of a last record that runs on, before the rest of it is fetched."""
        with self.file.reader() as read_into:
            frames = self._frames(read_into)
            if frames.position < self.stop - self.start and (length := frames.next_length()):
                on_long_record(self.start + frames.position, self.start + frames.position + length + OVERHEAD)
            frames, error = self._completed(frames, read_into)
        chunk = frames.chunk(self.file, self.stop - self.start, error)
        chunk.is_byte_range = True
        return chunk

    def salvage(self, end_of_loss: Callable[[int], int]) -> Chunk:
        """Read an exact range, passing over damage."""
        spans, numbers = [], []
        losses: list[TFRecordError] = []
        passed, stop = 0, self.stop - self.start
        with self.file.reader() as read_into:
            frames = self._frames(read_into)
            while True:
                frames, error = self._completed(frames, read_into)
                spans.append(np.array([frames.starts, frames.ends]))
                numbers.append(np.arange(passed, passed + len(frames.starts)))
                passed += len(frames.starts)
                if not isinstance(error, CorruptRecordError):
                    break
                offset = self.start + frames.position
                end = end_of_loss(offset)
                error.path, error.record, error.offset, error.size = self.file.path, passed, offset, end - offset
                losses.append(error)
                passed += 1
                longest = self.options.max_record_bytes
                frames = Frames.walk(frames.data, frames.size, self.start, end - self.start, stop, longest)
        frames.starts, frames.ends = np.concatenate(spans, axis=1)
        chunk = frames.chunk(self.file, stop, error)
        chunk.start, chunk.counts, chunk.skipped = self.start, [(self.file, passed)], losses
        chunk.rows.numbers = np.concatenate(numbers)
        if error:
            error.record = passed
        return chunk

    def _frames(self, read_into: ReadInto) -> Frames:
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
            # Records nested in the file's last record stop just short of the end.
            stranded = len(frames.starts) and FOOTER <= left - frames.position < HEADER
            if self.exact or not (stranded or (frames.position < stop and frames.has_bad_header())):
                return frames
            position = int(frames.starts[-1]) - HEADER + 1 if len(frames.starts) else position + 1

    def _completed(self, frames: Frames, read_into: ReadInto) -> tuple[Frames, TFRecordError | None]:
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
