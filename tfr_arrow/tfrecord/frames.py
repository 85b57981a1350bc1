"""Frame a buffer of stream bytes into records, and say why framing stopped. No I/O."""

from dataclasses import dataclass

import numpy as np

from tfr_arrow.errors import CorruptRecordError, TFRecordError, TruncatedFileError
from tfr_arrow.kernels.framing import HEADER, OVERHEAD, walk_records
from tfr_arrow.kernels.jit import PAD
from tfr_arrow.storage.files import DataFile
from tfr_arrow.storage.memory import allocate
from tfr_arrow.tfrecord.identify import HEAD_BYTES, foreign_format, header_length
from tfr_arrow.tfrecord.records import Chunk, Records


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
        most = min(max(stop - position, 0), 16 << 20) // OVERHEAD + 1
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
        length = self.next_length()
        left = None if stream_size is None else stream_size - offset
        foreign = self.foreign(compression)
        if self.has_bad_header() or (foreign and left is not None):
            return CorruptRecordError(foreign or self._bad_header_reason(offset, compression))
        if left and length is None:
            return TruncatedFileError(f"the file ends {left} bytes into a record's header")
        if left is not None and length is not None and length + OVERHEAD > left:
            return TruncatedFileError(f"the file ends {left:,} bytes into a record of {length + OVERHEAD:,}")
        if length is not None and length > longest:
            return TFRecordError(f"a record of {length:,} bytes is over the limit, max_record_bytes={longest}")
        if length is not None and self.position + length + OVERHEAD <= self.size:
            return CorruptRecordError("the record's payload fails its CRC")
        return None

    def chunk(self, file: DataFile, stored_bytes: int, error: TFRecordError | None = None) -> Chunk:
        """These records, ending with `error`, which is given the place after them."""
        count = len(self.starts)
        offsets = self.starts + (self.base - HEADER)
        end = self.base + self.position
        start = int(offsets[0]) if count else end
        if error:
            error.path, error.record, error.offset = file.path, count, end
        file_numbers = np.ndarray(count, np.int64, np.int64(file.number), strides=(0,))
        records = Records(
            {file.number: file}, file_numbers, np.arange(count), offsets, self.data, self.starts, self.ends
        )
        return Chunk(records, [(file, count)], start, end, stored_bytes, error)

    def _rest(self) -> bytes:
        return self.data[self.position : min(self.position + HEAD_BYTES, self.size)].tobytes()

    def _bad_header_reason(self, offset: int, compression: str) -> str:
        if not any(self._rest()):
            return "found zero bytes where a record's header should be"
        if offset == 0 and compression == "none":
            return (
                "the first record's length fails its CRC: the file is damaged, is not TFRecord, "
                "or needs compression='snappy' or 'deflate', which cannot be told from content"
            )
        return "the record's length fails its CRC"
