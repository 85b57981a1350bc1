"""Read a compressed file in order. Inflating and framing happen as the reads are drawn."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from tfr_arrow.errors import CorruptRecordError, TFRecordError
from tfr_arrow.kernels.framing import HEADER, OVERHEAD
from tfr_arrow.kernels.jit import PAD
from tfr_arrow.options import ReadOptions
from tfr_arrow.storage.decompress import PIECE_BYTES, Inflater
from tfr_arrow.storage.files import DataFile
from tfr_arrow.storage.memory import allocate, enlarged
from tfr_arrow.tfrecord.frames import Frames
from tfr_arrow.tfrecord.records import Read


class Inflow:
    """A file's plain bytes, piece by piece. Damage ends them and is kept in `error`; I/O errors are raised."""

    def __init__(self, file: DataFile, compression: str, chunk_bytes: int) -> None:
        self.file = file
        self.inflater = Inflater(compression, min(chunk_bytes, PIECE_BYTES))
        self.block_bytes = min(chunk_bytes, 128 << 10) if file.is_local else 2 * chunk_bytes
        self.consumed = 0
        self.error: TFRecordError | None = None

    def __iter__(self) -> Iterator[bytes]:
        try:
            with self.file.reader() as read_into:
                while self.consumed < self.file.size:
                    block = bytearray(min(self.block_bytes, self.file.size - self.consumed))
                    read_into(self.consumed, block)
                    self.consumed += len(block)
                    yield from self.inflater.feed(bytes(block))
            self.inflater.finish()
        except CorruptRecordError as error:
            self.error = error


def stream_reads(file: DataFile, compression: str, options: ReadOptions, chunk_bytes: int) -> Iterator[Read]:
    inflow = Inflow(file, compression, chunk_bytes)
    pieces = iter(inflow)
    longest = options.max_record_bytes
    data, size, base, reported = allocate(PAD), 0, 0, 0
    wanted = chunk_bytes
    ended = False
    while not ended:
        while size < wanted and not ended:
            piece = next(pieces, b"")
            ended = not piece
            # The buffer grows with the bytes that arrive, never on the word of a length field.
            if size + len(piece) + PAD > len(data):
                room = min(wanted, max(4 * size, min(chunk_bytes, 16 * file.size))) + max(len(piece), PIECE_BYTES)
                data = enlarged(data, size, max(room, size + len(piece)) + PAD)
            data[size : size + len(piece)] = np.frombuffer(piece, np.uint8)
            size += len(piece)
        frames = Frames.walk(data, size, base, 0, size, longest)
        error = frames.fault(compression, longest, base + size if ended and not inflow.error else None) or inflow.error
        if len(frames.starts) or error or ended:
            yield partial(frames.chunk, file, inflow.consumed - reported, error)
            reported = inflow.consumed
            base, size = base + frames.position, size - frames.position
            data = enlarged(
                data[frames.position : frames.position + size], size, size + chunk_bytes + PIECE_BYTES + PAD
            )
        if error:
            return
        length = frames.next_length()
        wanted = max(chunk_bytes, HEADER if length is None else length + OVERHEAD)
