"""Read a compressed file in order. Inflating and framing happen as the reads are drawn."""

import tempfile
import weakref
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import BinaryIO, cast

from tfr_arrow.errors import CorruptRecordError, TFRecordError, TruncatedFileError
from tfr_arrow.options import ReadOptions
from tfr_arrow.storage.decompress import PIECE_BYTES, Inflater
from tfr_arrow.storage.files import Borrowed, DataFile
from tfr_arrow.tfrecord.backlog import Backlog
from tfr_arrow.tfrecord.frames import Frames
from tfr_arrow.tfrecord.records import Chunk, Read
from tfr_arrow.tfrecord.splits import Stretch

FEED_BYTES = 128 << 10


class Inflow:
    """A file's plain bytes, piece by piece. Damage ends them and is kept in `error`; I/O errors are raised.

    A decompressor that meets damage withholds all that it made in that step. With `salvage`, that is given too.
    """

    def __init__(self, file: DataFile, compression: str, chunk_bytes: int, salvage: bool = False) -> None:
        self.file = file
        self.compression = compression
        self.chunk_bytes = chunk_bytes
        self.salvage = salvage
        self.consumed = self.produced = 0
        self.error: TFRecordError | None = None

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

    def _pieces(self, bytewise_from: int) -> Iterator[bytes]:
        inflater = Inflater(self.compression, min(self.chunk_bytes, PIECE_BYTES))
        block_bytes = min(self.chunk_bytes, FEED_BYTES) if self.file.is_local else 2 * self.chunk_bytes
        self.consumed = 0
        try:
            with self.file.reader() as read_into:
                for offset in range(0, self.file.size, block_bytes):
                    block = memoryview(bytearray(min(block_bytes, self.file.size - offset)))
                    read_into(offset, block)
                    while block:
                        step = min(max(bytewise_from - self.consumed, 1), FEED_BYTES, len(block))
                        self.consumed += step
                        yield from inflater.feed(bytes(block[:step]))
                        block = block[step:]
            inflater.finish()
        except CorruptRecordError as error:
            self.error = error


def stream_reads(file: DataFile, compression: str, options: ReadOptions, chunk_bytes: int) -> Iterator[Read]:
    skips = options.on_error == "skip"
    inflow = Inflow(file, compression, chunk_bytes, skips)
    pieces = iter(inflow)
    longest = options.max_record_bytes
    backlog = Backlog(min(chunk_bytes, 16 * file.size))
    reported = 0
    ended = False
    while not ended:
        ended = not backlog.fill(pieces, chunk_bytes)
        frames = backlog.take(longest)
        error = frames.fault(compression, longest, backlog.end if ended and not inflow.error else None)
        error = error or (inflow.error if ended else None)
        if skips and isinstance(error, CorruptRecordError):
            yield partial(frames.chunk, file, file.size - reported)
            yield from _reads_past_damage(inflow, pieces, frames, error, options)
            return
        if len(frames.starts) or error or ended:
            yield partial(frames.chunk, file, inflow.consumed - reported, error)
            reported = inflow.consumed
        if error:
            return


def _reads_past_damage(
    inflow: Inflow, pieces: Iterator[bytes], frames: Frames, error: TFRecordError, options: ReadOptions
) -> Iterator[Read]:
    """A damaged stream loses its tail. A sound one holds a damaged plain file, so its rest is spooled as one."""
    file, offset = inflow.file, frames.base + frames.position
    spool = tempfile.TemporaryFile()  # noqa: SIM115
    origin = Borrowed(cast(BinaryIO, spool))
    weakref.finalize(origin, spool.close)
    spool.seek(offset)
    spool.write(frames.data[frames.position : frames.size].data)
    is_sound = False
    for piece in pieces:
        if inflow.produced - offset > 100 * file.size + (16 << 20):  # A compression bomb must not fill the disk.
            break
        spool.write(piece)
    else:
        is_sound = not inflow.error and not (offset == 0 and frames.foreign(inflow.compression))
    if is_sound:
        plain = replace(file, size=inflow.produced, origin=origin)
        for read in Stretch(plain, plain.size, options).reads(offset, None, inflow.chunk_bytes):
            yield partial(_unstored, read)
    else:
        loss = inflow.error or error
        loss.path, loss.record, loss.offset = file.path, 0, offset
        loss.size = inflow.produced - offset + file.size - inflow.consumed
        yield lambda: replace(Frames.none(offset).chunk(file, 0), skipped=[loss])


def _unstored(read: Read) -> Chunk:
    """Progress is in the file's own bytes, which have all been counted."""
    chunk = read()
    chunk.stored_bytes = 0
    if reread := chunk.reread:
        chunk.reread = lambda start: _unstored(partial(reread, start))
    return chunk
