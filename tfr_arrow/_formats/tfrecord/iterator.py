"""Read a file's records in order, one at a time, while it may still be growing."""

import operator
import os
import threading
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from tfr_arrow._core.options import MAX_RECORD_BYTES, ReadOptions, require_at_least
from tfr_arrow._formats.tfrecord.frames import Backlog, Frames
from tfr_arrow._formats.tfrecord.identify import HEAD_BYTES, compression_of
from tfr_arrow._formats.tfrecord.open_file import OpenFile
from tfr_arrow._kernels.frame_layout import HEADER, OVERHEAD
from tfr_arrow._storage.decompress import Inflater
from tfr_arrow.errors import CorruptRecordError, TFRecordError, TruncatedFileError

BLOCK_BYTES = 128 << 10
REMOTE_BLOCK_BYTES = 4 << 20
LARGE_RECORD = 12 << 10


class _Payloads(NamedTuple):
    """`offsets` has where each record begins, and then where the last ends."""

    payloads: list[bytes]
    offsets: Any


@dataclass
class _Cursor:
    """With `follow`, a partial last record is no error. After an error or an interruption it starts afresh."""

    file: OpenFile
    options: ReadOptions
    follow: bool
    record: int | None
    _reading: "_ReadAhead | None" = None
    _next_is_large: bool = False

    def block_at(self, offset: int) -> _Payloads | None:
        """The next records, or None at the end."""
        if self._next_is_large and (payload := self.file.payload_at(offset, self.options.max_record_bytes)) is not None:
            self._next_is_large = len(payload) >= LARGE_RECORD
            block = _Payloads([payload], (offset, offset + len(payload) + OVERHEAD))
        elif frames := self._frames_at(offset):
            data = frames.data[: frames.position].tobytes()
            spans = zip(frames.starts.tolist(), frames.ends.tolist(), strict=True)
            offsets = np.append(frames.starts - HEADER, frames.position) + frames.base
            block = _Payloads([data[start:end] for start, end in spans], offsets)
        else:
            return None
        if self.record is not None:
            self.record += len(block.payloads)
        return block

    def _frames_at(self, offset: int) -> Frames | None:
        reading, self._reading, self._next_is_large = self._reading, None, False
        if reading is None or reading.backlog.start != offset:
            reading = _ReadAhead(self.file, self.options, offset)
        try:
            frames, fault = reading.next_frames()
            if len(frames.starts):
                self._reading = reading
                self._next_is_large = self.file.is_local and not reading.inflater
                self._next_is_large &= (frames.next_length() or 0) >= LARGE_RECORD
                return frames
            # A few bytes of a header may look like another format.
            if fault and not isinstance(fault, TruncatedFileError) and not (self.follow and reading.is_stub):
                raise fault
            if reading.backlog.end < offset or self.file.size() < reading.consumed:
                raise TruncatedFileError("the file ends before this offset")
            # A plain file's partial record is read afresh, since a writer that resumes may have cut it off.
            self._reading = reading if reading.inflater and not reading.is_stub else None
            if fault and not self.follow:
                raise fault
        except TFRecordError as error:
            error.path, error.record, error.offset = self.file.path, self.record, offset
            raise
        return None


class _ReadAhead:
    """What has been read beyond the records handed out. `is_stub` means a file too short to tell its compression."""

    def __init__(self, file: OpenFile, options: ReadOptions, offset: int) -> None:
        self.file = file
        self.longest = options.max_record_bytes
        head = file.read(0, HEAD_BYTES)
        self.is_stub = len(head) < HEADER
        self.compression = compression_of(head, options.compression)
        self.inflater = None if self.compression == "none" else Inflater(self.compression, BLOCK_BYTES)
        self.backlog = Backlog(offset)
        self.consumed = self.backlog.end = 0 if self.inflater else min(offset, file.size())
        self._pieces = self._stub(head[self.consumed :]) if self.is_stub else self._read_on()

    def next_frames(self) -> tuple[Frames, TFRecordError | None]:
        """Some records. Or none, with the fault that stops them unless the file ends properly there."""
        backlog, has_more = self.backlog, True
        while True:
            while backlog.is_short and has_more:
                backlog.append(piece := next(self._pieces, b""))
                has_more = bool(piece)
            frames = backlog.take(self.longest)
            if len(frames.starts):
                return frames, None
            size = backlog.end if not has_more else None if self.inflater else self.file.size()
            fault = frames.fault(self.compression, self.longest, size)
            if not has_more:
                self._pieces = self._read_on()
                return frames, fault or (self.inflater.unfinished() if self.inflater else None)
            if fault:
                return frames, fault

    def _read_on(self) -> Iterator[bytes]:
        while block := self.file.read(self.consumed, BLOCK_BYTES if self.file.is_local else REMOTE_BLOCK_BYTES):
            self.consumed += len(block)
            yield from self.inflater.feed(block) if self.inflater else (block,)

    def _stub(self, head: bytes) -> Iterator[bytes]:
        with suppress(CorruptRecordError):
            yield from self.inflater.feed(head) if self.inflater else (head,)


class RecordIterator:
    """Iterates over a TFRecord file, giving each record as bytes with both CRCs checked. Use it in a `with` block.

    - `start_offset` is the offset of the first record to read, counted in uncompressed bytes.
    - `follow=True` is for a file that is still being written. A half-written last record then ends the iteration for
      now, instead of raising `TruncatedFileError`.

    After it has reached the end, iterating again gives any records that were appended since.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        compression: str = "auto",
        *,
        start_offset: int = 0,
        follow: bool = False,
        filesystem: Any = None,
        max_record_bytes: int = MAX_RECORD_BYTES,
    ) -> None:
        require_at_least(0, "start_offset", start_offset)
        self._path = path
        self._options = ReadOptions(compression=compression, filesystem=filesystem, max_record_bytes=max_record_bytes)
        self._follow = follow
        self._lock = threading.RLock()
        self._ready: Iterator[bytes] = iter(())
        # Where each record of the last block begins, and then where that block ends.
        self._offsets: Any = [operator.index(start_offset)]
        self._cursor: _Cursor | None = None
        self.reopen()

    @property
    def offset(self) -> int:
        """Where the next record begins in the uncompressed stream."""
        with self._lock:
            return int(self._offsets[-1 - operator.length_hint(self._ready)])

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> bytes:
        for record in self._ready:
            return record
        with self._lock:
            while (found := next(self._ready, None)) is None:
                block = self._cursor.block_at(int(self._offsets[-1])) if self._cursor else None
                if block is None:
                    raise StopIteration
                self._ready, self._offsets = iter(block.payloads), block.offsets
            return found

    def close(self) -> None:
        """Release the file. The iterator then just ends, until it is reopened."""
        with self._lock:
            self._offsets, self._ready = [self.offset], iter(())
            if self._cursor:
                self._cursor.file.close()
            self._cursor = None

    def reopen(self) -> None:
        """Open whichever file now has the path, and go on from the same offset."""
        with self._lock:
            self.close()
            file = OpenFile(self._path, self._options.filesystem)
            self._cursor = _Cursor(file, self._options, self._follow, None if self.offset else 0)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        self.close()
