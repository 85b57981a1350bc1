"""Read a file's records in order, one at a time, while it may still be growing.

Small records are framed a block at a time and wait in a list. Large ones in a plain file are read one by one.
"""

import operator
import os
import threading
from collections.abc import Iterator
from typing import Any, NoReturn, Self

import numpy as np

from tfr_arrow.errors import TFRecordError, TruncatedFileError
from tfr_arrow.kernels.framing import HEADER, OVERHEAD
from tfr_arrow.options import ReadOptions, require_at_least
from tfr_arrow.storage.decompress import Inflater
from tfr_arrow.tfrecord.backlog import Backlog
from tfr_arrow.tfrecord.identify import HEAD_BYTES, compression_of
from tfr_arrow.tfrecord.open_file import OpenFile

BLOCK_BYTES = 128 << 10
REMOTE_BLOCK_BYTES = 4 << 20
LARGE_RECORD = 12 << 10


class RecordIterator:
    """Yields each record as bytes, with both CRCs checked. After its end, it gives any records that are appended.

    `start_offset` is where a record begins in the uncompressed stream. A partial last record is a `TruncatedFileError`
    that can be retried or, with `follow`, just the end for now.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        compression: str = "auto",
        *,
        start_offset: int = 0,
        follow: bool = False,
        filesystem: Any = None,
        max_record_bytes: int = ReadOptions.max_record_bytes,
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
                payloads, offsets = self._next_block()
                self._ready, self._offsets = iter(payloads), offsets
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
            self._cursor = _Cursor(OpenFile(self._path, self._options.filesystem), self._options, self.offset)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        self.close()

    def _next_block(self) -> tuple[list[bytes], Any]:
        if self._cursor is None:
            raise StopIteration
        return self._cursor.block_at(int(self._offsets[-1]), self._follow)


class _Cursor:
    """What has been read of an open file beyond the records handed out. It is rebuilt after any interruption."""

    def __init__(self, file: OpenFile, options: ReadOptions, offset: int) -> None:
        self.file = file
        self.options = options
        self.block_bytes = BLOCK_BYTES if file.is_local else REMOTE_BLOCK_BYTES
        self.record = 0 if offset == 0 else None
        self.is_large = False
        self.backlog: Backlog | None = None
        self.inflater: Inflater | None = None
        self.compression = "none"
        self.consumed = 0
        self.pieces: Iterator[bytes] = iter(())

    def block_at(self, offset: int, follow: bool) -> tuple[list[bytes], Any]:
        """Some payloads, their offsets and the offset after them, or `StopIteration`."""
        longest = self.options.max_record_bytes
        if self.is_large and (payload := self.file.payload_at(offset, longest)) is not None:
            self.is_large = len(payload) >= LARGE_RECORD
            return self._counted([payload]), (offset, offset + len(payload) + OVERHEAD)
        backlog, self.backlog = self.backlog, None
        if backlog is None or backlog.start != offset:
            backlog = self._start_at(offset)
        try:
            while True:
                has_more = True
                while backlog.is_short and has_more:
                    backlog.append(piece := next(self.pieces, b""))
                    has_more = bool(piece)
                frames = backlog.take(longest)
                if len(frames.starts):
                    break
                size = backlog.end if not has_more else None if self.inflater else self.file.size()
                if (fault := frames.fault(self.compression, longest, size)) or not has_more:
                    self._end(backlog, fault, follow)
        except TFRecordError as error:
            error.path, error.record, error.offset = self.file.path, self.record, offset
            raise
        data = frames.data[: frames.position].tobytes()
        payloads = [data[start:end] for start, end in zip(frames.starts.tolist(), frames.ends.tolist(), strict=True)]
        self.backlog = backlog
        self.is_large = self.file.is_local and not self.inflater and (frames.next_length() or 0) >= LARGE_RECORD
        return self._counted(payloads), np.append(frames.starts - HEADER, frames.position) + frames.base

    def _counted(self, payloads: list[bytes]) -> list[bytes]:
        self.record = None if self.record is None else self.record + len(payloads)
        return payloads

    def _start_at(self, offset: int) -> Backlog:
        self.compression = compression_of(self.file.read(0, HEAD_BYTES), self.options.compression)
        self.inflater = None if self.compression == "none" else Inflater(self.compression, BLOCK_BYTES)
        backlog = Backlog(offset)
        self.consumed = backlog.end = 0 if self.inflater else min(offset, self.file.size())
        self.pieces = self._pieces()
        return backlog

    def _pieces(self) -> Iterator[bytes]:
        while block := self.file.read(self.consumed, self.block_bytes):
            self.consumed += len(block)
            yield from self.inflater.feed(block) if self.inflater else (block,)

    def _end(self, backlog: Backlog, error: TFRecordError | None, follow: bool) -> NoReturn:
        """Raise why there is no record, and get ready for another try."""
        # A few bytes of a header may look like another format.
        if error and not isinstance(error, TruncatedFileError) and not (follow and backlog.end < HEADER):
            raise error
        # A plain file's partial record is read afresh, since a writer that resumes may have cut it off.
        if self.inflater and self.consumed >= HEADER:
            self.backlog, self.pieces = backlog, self._pieces()
        if backlog.end < backlog.start or self.file.size() < self.consumed:
            raise TruncatedFileError("the file ends before this offset")
        if not follow:
            if error:
                raise error
            if self.inflater:
                self.inflater.finish()
        raise StopIteration
