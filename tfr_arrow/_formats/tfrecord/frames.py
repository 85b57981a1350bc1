"""Find the records in a buffer of uncompressed bytes, and say why no more follow. Nothing here reads a file."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from tfr_arrow._core.arrays import allocate, enlarged
from tfr_arrow._core.framing import header_length
from tfr_arrow._core.records import Chunk, Records
from tfr_arrow._formats.tfrecord.identify import HEAD_BYTES, bad_payload, foreign_format, framing_fault
from tfr_arrow._kernels.frame_layout import HEADER, OVERHEAD
from tfr_arrow._kernels.framing import walk_records
from tfr_arrow._kernels.jit import PAD
from tfr_arrow._storage.files import DataFile
from tfr_arrow.errors import CorruptRecordError, TFRecordError


@dataclass(slots=True)
class Frames:
    """The intact records in `data[:size]`, whose first byte is at `base` in the stream. They end at `position`."""

    data: np.ndarray
    size: int
    base: int
    starts: np.ndarray
    ends: np.ndarray
    position: int

    @classmethod
    def walk(cls, data: np.ndarray, size: int, base: int, position: int, stop: int, longest: int) -> "Frames":
        """From `position`, take the records that begin before `stop`, for as long as both of their CRCs hold."""
        # Records that are far shorter than the first make the walk start again, with room for the shortest.
        first = header_length(data[position : min(position + HEADER, size)].tobytes()) or 0
        most = min(max(stop - position, 0), 16 << 20) // max(min(first // 8, 256), OVERHEAD) + 1
        while True:
            starts, ends = allocate(2 * most, np.int64).reshape(2, most)
            count, end = walk_records(data, position, stop, size, longest, starts, ends)
            if count < most or end >= stop:
                return cls(data, size, base, starts[:count], ends[:count], end)
            most = (stop - position) // OVERHEAD + 1

    @classmethod
    def none(cls, offset: int) -> "Frames":
        """No records, at this offset in the stream."""
        return cls(allocate(PAD), 0, offset, np.empty(0, np.int64), np.empty(0, np.int64), 0)

    def foreign(self, compression: str) -> str | None:
        """What the stream is instead, if it does not even begin with a header."""
        at_start = self.base + self.position == 0 and self.next_length() is None
        return foreign_format(self._rest(), compression) if at_start else None

    def next_length(self) -> int | None:
        """What the header after the records claims, or None if it is cut or damaged."""
        return header_length(self._rest())

    def has_bad_header(self) -> bool:
        return self.size - self.position >= HEADER and self.next_length() is None

    def fault(self, compression: str, longest: int, stream_size: int | None) -> TFRecordError | None:
        """Why no record follows the last, or None if more bytes will do. `stream_size` is None until it is known."""
        offset = self.base + self.position
        left = None if stream_size is None else max(stream_size - offset, 0)
        length = self.next_length()
        is_whole = length is not None and self.position + length + OVERHEAD <= self.size
        return framing_fault(self._rest(), offset, left, compression, longest) or (bad_payload() if is_whole else None)

    def chunk(self, file: DataFile, stored_bytes: int, error: TFRecordError | None = None) -> Chunk:
        """These records, ending with `error`, which is given the place after them."""
        count = len(self.starts)
        offsets = np.add(self.starts, self.base - HEADER, allocate(count, np.int64))
        end = self.base + self.position
        start = int(offsets[0]) if count else end
        if error:
            error.path, error.record, error.offset = file.path, count, end
            if end == 0 and isinstance(error, CorruptRecordError):
                error.reason += file.way_around()
        file_numbers = np.ndarray(count, np.int64, np.int64(file.number), strides=(0,))
        numbers = _counting(count.bit_length())[:count]
        records = Records({file.number: file}, file_numbers, numbers, offsets, self.data, self.starts, self.ends)
        return Chunk(records, [(file, count)], start, end, stored_bytes, error)

    def _rest(self) -> bytes:
        return self.data[self.position : min(self.position + HEAD_BYTES, self.size)].tobytes()


@cache
def _counting(bits: int) -> np.ndarray:
    """All chunks share these row numbers: making them anew takes a tenth of the time on very short records."""
    numbers = np.arange(1 << bits)
    numbers.flags.writeable = False
    return numbers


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
                # A length field may be damaged, so the buffer grows only with the bytes that have arrived.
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
