"""Read many small files as one chunk, so that what follows costs once a bundle and not once a file."""

from collections.abc import Sequence

import numpy as np

from tfr_arrow.errors import CorruptRecordError
from tfr_arrow.kernels.framing import HEADER
from tfr_arrow.kernels.jit import PAD
from tfr_arrow.options import ReadOptions
from tfr_arrow.storage.decompress import Inflater
from tfr_arrow.storage.files import DataFile
from tfr_arrow.tfrecord.frames import Frames
from tfr_arrow.tfrecord.identify import compression_of
from tfr_arrow.tfrecord.records import Chunk, Records


def plain_content(file: DataFile, named_compression: str, most_bytes: int) -> bytes | None:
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


def bundle(files: Sequence[DataFile], contents: Sequence[bytes], options: ReadOptions) -> Chunk | None:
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
