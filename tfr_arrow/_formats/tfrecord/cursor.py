"""Frame an open file a block at a time, while it may still be growing.

Small records are framed by a kernel. Large ones in a plain file are read one by one, straight into place.
"""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from tfr_arrow._core.options import ReadOptions
from tfr_arrow._formats.tfrecord.backlog import Backlog
from tfr_arrow._formats.tfrecord.frames import Frames
from tfr_arrow._formats.tfrecord.identify import HEAD_BYTES, compression_of
from tfr_arrow._formats.tfrecord.open_file import OpenFile
from tfr_arrow._kernels.frame_layout import HEADER, OVERHEAD
from tfr_arrow._storage.decompress import Inflater
from tfr_arrow.errors import CorruptRecordError, TFRecordError, TruncatedFileError

BLOCK_BYTES = 128 << 10
REMOTE_BLOCK_BYTES = 4 << 20
LARGE_RECORD = 12 << 10


class Block(NamedTuple):
    """`offsets` has where each record begins, and then where the last ends."""

    payloads: list[bytes]
    offsets: Any


class Cursor:
    """With `follow`, a partial last record is no error. After an error or an interruption it starts afresh."""

    def __init__(self, file: OpenFile, options: ReadOptions, follow: bool, record: int | None) -> None:
        self.file = file
        self.options = options
        self.follow = follow
        self.record = record
        self._reading: _Reading | None = None
        self._next_is_large = False

    def block_at(self, offset: int) -> Block | None:
        """The next records, or None at the end."""
        if self._next_is_large and (payload := self.file.payload_at(offset, self.options.max_record_bytes)) is not None:
            self._next_is_large = len(payload) >= LARGE_RECORD
            block = Block([payload], (offset, offset + len(payload) + OVERHEAD))
        elif frames := self._frames_at(offset):
            data = frames.data[: frames.position].tobytes()
            spans = zip(frames.starts.tolist(), frames.ends.tolist(), strict=True)
            offsets = np.append(frames.starts - HEADER, frames.position) + frames.base
            block = Block([data[start:end] for start, end in spans], offsets)
        else:
            return None
        if self.record is not None:
            self.record += len(block.payloads)
        return block

    def _frames_at(self, offset: int) -> Frames | None:
        reading, self._reading, self._next_is_large = self._reading, None, False
        if reading is None or reading.backlog.start != offset:
            reading = _Reading(self.file, self.options, offset)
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


class _Reading:
    """What has been read beyond the records handed out. A stub is too short for its compression to be certain."""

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
