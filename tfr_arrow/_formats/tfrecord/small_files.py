"""Read many small files as one chunk, so that what follows costs once for all of them."""

from collections.abc import Sequence
from threading import Lock

import numpy as np

from tfr_arrow._core.options import ReadOptions
from tfr_arrow._core.records import Chunk, Records
from tfr_arrow._formats.tfrecord.frames import Frames
from tfr_arrow._formats.tfrecord.identify import compression_of
from tfr_arrow._kernels.frame_layout import HEADER
from tfr_arrow._kernels.jit import PAD
from tfr_arrow._storage.decompress import Inflater
from tfr_arrow._storage.files import DataFile
from tfr_arrow.errors import CorruptRecordError

SLOW_READ_SECONDS = 0.015
_turn = Lock()


def plain_contents(files: Sequence[DataFile], compression: str, chunk_bytes: int) -> list[bytes]:
    """The uncompressed bytes of the first files: about a chunk of them, up to any that must be read alone."""
    # Threads that open small files side by side spend their time handing the GIL over, unless the disk is slow.
    has_turn = _turn.acquire(timeout=SLOW_READ_SECONDS)
    try:
        contents, room = [], chunk_bytes
        for file in files:
            if room <= 0 or (content := _plain_content(file, compression, chunk_bytes)) is None:
                break
            contents.append(content)
            room -= len(content)
        return contents
    finally:
        if has_turn:
            _turn.release()


def _plain_content(file: DataFile, named_compression: str, most_bytes: int) -> bytes | None:
    """A small file's uncompressed bytes, or None if they are too many or the compression is damaged."""
    stored = file.read(0, file.size)
    compression = compression_of(stored, named_compression)
    if compression == "none":
        return stored
    inflater = Inflater(compression, 64 << 10)
    content = bytearray()
    try:
        for piece in inflater.feed(stored):
            content += piece
            if len(content) > most_bytes:
                return None
    except CorruptRecordError:
        return None
    return None if inflater.unfinished() else bytes(content)


def one_chunk(files: Sequence[DataFile], contents: Sequence[bytes], options: ReadOptions) -> Chunk | None:
    """All the files' records, or None if any file has a fault, which reading it alone will then name."""
    data = np.frombuffer(b"".join([*contents, bytes(PAD)]), np.uint8)
    bounds = np.cumsum([0, *map(len, contents)])
    size = len(data) - PAD
    frames = Frames.walk(data, size, 0, 0, size, options.max_record_bytes)
    chunk = frames.chunk(files[0], sum(file.size for file in files))
    headers = np.append(frames.starts - HEADER, frames.position)
    if frames.position < size:
        return None
    first_records = np.searchsorted(headers, bounds)
    if (headers[first_records] != bounds).any():
        return None
    counts = np.diff(first_records)
    chunk.rows = Records(
        {file.number: file for file in files},
        np.repeat([file.number for file in files], counts),
        chunk.rows.numbers - np.repeat(first_records[:-1], counts),
        chunk.rows.offsets - np.repeat(bounds[:-1], counts),
        data,
        frames.starts,
        frames.ends,
    )
    chunk.counts = list(zip(files, counts.tolist(), strict=True))
    return chunk
