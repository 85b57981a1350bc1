"""Read a compressed file. Inflating happens in order as the reads are drawn; framing is left to the threads."""

import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import BinaryIO, cast

import numpy as np

from tfr_arrow._core.arrays import allocate, enlarged
from tfr_arrow._core.options import ReadOptions
from tfr_arrow._core.records import Chunk, Read
from tfr_arrow._formats.tfrecord.frames import Backlog, Frames
from tfr_arrow._formats.tfrecord.split_reader import SplitReader
from tfr_arrow._kernels.jit import PAD
from tfr_arrow._storage.decompress import PIECE_BYTES, Inflater
from tfr_arrow._storage.files import Borrowed, DataFile
from tfr_arrow._storage.scratch import scratch_file
from tfr_arrow.errors import CorruptRecordError, TFRecordError, TruncatedFileError

FEED_BYTES = 128 << 10
# Work that yields no records gives an empty read this often, so that a reader can be stopped.
PAUSE_BYTES = 32 << 20

Framing = tuple[Frames, TFRecordError | None]


@dataclass
class Inflation:
    """A file's plain bytes, piece by piece. Damage ends them and is kept in `error`; I/O errors are raised.

    A decompressor that meets damage withholds all that it made in that step. With `salvage`, that is given too, by
    inflating again from the start. Empty pieces meanwhile are a chance to stop.
    """

    file: DataFile
    compression: str
    chunk_bytes: int
    salvage: bool = False
    consumed: int = 0
    produced: int = 0
    error: TFRecordError | None = None

    def __iter__(self) -> Iterator[bytes]:
        for piece in self._pieces(self.file.size):
            self.produced += len(piece)
            yield piece
        if self.salvage and self.error and not isinstance(self.error, TruncatedFileError):
            seen = 0
            for piece in self._pieces(self.consumed - FEED_BYTES):
                seen += len(piece)
                if (fresh := seen - self.produced) > 0:
                    self.produced = seen
                    yield piece[-fresh:]
                elif seen % PAUSE_BYTES < len(piece):
                    yield b""

    def _pieces(self, bytewise_from: int) -> Iterator[bytes]:
        inflater = Inflater(self.compression, min(self.chunk_bytes, PIECE_BYTES))
        block_bytes = min(self.chunk_bytes, FEED_BYTES) if self.file.is_local else 2 * self.chunk_bytes
        buffer = memoryview(bytearray(min(block_bytes, self.file.size)))
        self.consumed = 0
        try:
            with self.file.reader() as read_into:
                for offset in range(0, self.file.size, block_bytes):
                    block = buffer[: self.file.size - offset]
                    read_into(offset, block)
                    while block:
                        step = min(max(bytewise_from - self.consumed, 1), FEED_BYTES, len(block))
                        self.consumed += step
                        yield from inflater.feed(bytes(block[:step]))
                        block = block[step:]
            self.error = inflater.unfinished()
        except CorruptRecordError as error:
            self.error = error


class Framer:
    """Frames the inflated bytes, in order, on whichever thread first needs it."""

    def __init__(self, stream: Inflation, longest: int) -> None:
        self.stream, self.longest = stream, longest
        self.pieces = iter(stream)
        self.ended = False
        self._backlog = Backlog()
        self._waiting: deque[tuple[Callable[[], Framing], list[Framing]]] = deque()
        self._lock = threading.Lock()

    def draw(self) -> Callable[[], Framing]:
        """Inflate about a chunk. Returns the rest of the work, which leaves the next draw free to begin."""
        chunk_bytes = self.stream.chunk_bytes
        start = end = chunk_bytes // 16  # Room for the start of a record that the chunk before ended in.
        data = allocate(start + min(chunk_bytes + min(chunk_bytes, PIECE_BYTES), 16 * self.stream.file.size) + PAD)
        piece: bytes | None = b""
        while end - start < chunk_bytes and (piece := next(self.pieces, None)):
            if end + len(piece) + PAD > len(data):
                data = enlarged(data, end, start + chunk_bytes + max(len(piece), PIECE_BYTES) + PAD)
            data[end : end + len(piece)] = np.frombuffer(piece, np.uint8)
            end += len(piece)
        if is_last := piece is None:
            self.ended = True
        result: list[Framing] = []
        self._waiting.append((partial(self._frame, data, start, end, is_last), result))
        return partial(self._frame_until, result)

    def _frame_until(self, wanted: list[Framing]) -> Framing:
        with self._lock:
            while not wanted:
                frame, result = self._waiting[0]
                result.append(frame())
                self._waiting.popleft()
        return wanted[0]

    def _frame(self, data: np.ndarray, start: int, end: int, is_last: bool) -> Framing:
        stream, backlog = self.stream, self._backlog
        backlog.adopt(data, start, end)
        frames = backlog.take(self.longest)
        error = frames.fault(stream.compression, self.longest, backlog.end if is_last and not stream.error else None)
        error = error or (stream.error if is_last else None)
        if error:
            self.ended = True
        return frames, error


def stream_reads(
    file: DataFile, compression: str, options: ReadOptions, chunk_bytes: int, *, overlap: bool = True
) -> Iterator[Read]:
    """With `overlap`, a record longer than a chunk comes after some empty reads."""
    skips = options.on_error == "skip"
    stream = Inflation(file, compression, chunk_bytes, skips)
    framer = Framer(stream, options.max_record_bytes)
    reported = 0
    while not framer.ended:
        frame = framer.draw()
        if skips or not overlap:
            frames, error = frame()
            if skips and isinstance(error, CorruptRecordError):
                yield partial(frames.chunk, file, file.size - reported)
                yield from _reads_past_damage(stream, framer.pieces, frames, error, options)
                return
            if not (overlap or len(frames.starts) or framer.ended):
                continue
        yield partial(_chunk, frame, file, stream.consumed - reported)
        reported = stream.consumed


def _chunk(frame: Callable[[], Framing], file: DataFile, stored_bytes: int) -> Chunk:
    frames, error = frame()
    return frames.chunk(file, stored_bytes, error)


def _reads_past_damage(
    stream: Inflation, pieces: Iterator[bytes], frames: Frames, error: TFRecordError, options: ReadOptions
) -> Iterator[Read]:
    """If the compression is damaged, the rest is lost. If only a record is, the rest is spooled as a plain file."""
    file, offset = stream.file, frames.base + frames.position
    spool = scratch_file()
    origin = Borrowed(cast(BinaryIO, spool))
    weakref.finalize(origin, spool.close)
    spool.seek(offset)
    spool.write(frames.data[frames.position : frames.size].data)
    is_sound = False
    for piece in pieces:
        if stream.produced - offset > 100 * file.size + (16 << 20):  # A compression bomb must not fill the disk.
            break
        spool.write(piece)
        if not piece or stream.produced % PAUSE_BYTES < len(piece):
            yield partial(Frames.none(offset).chunk, file, 0)
    else:
        is_sound = not stream.error and not (offset == 0 and frames.foreign(stream.compression))
    if is_sound:
        plain = replace(file, size=stream.produced, origin=origin)
        for read in SplitReader(plain, plain.size, options).reads(offset, None, stream.chunk_bytes):
            yield partial(_unstored, read)
    else:
        loss = stream.error or error
        loss.path, loss.record, loss.offset = file.path, 0, offset
        loss.size = stream.produced - offset + file.size - stream.consumed
        yield lambda: replace(Frames.none(offset).chunk(file, 0), skipped=[loss])


def _unstored(read: Read) -> Chunk:
    """Progress is in the file's own bytes, which have all been counted."""
    chunk = read()
    chunk.stored_bytes = 0
    if reread := chunk.reread:
        chunk.reread = lambda start: _unstored(partial(reread, start))
    return chunk
