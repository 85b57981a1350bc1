"""Read chosen records of ArrayRecord files in which each record is a group of its own, as Grain and TFDS require.

Google's reader parses a file's whole index each time that it is opened, and a forked process must first start another
Python for it. That is far too slow for a few records, so their chunks are checked and decompressed here.
"""

import numpy as np
import pyarrow as pa

from tfr_arrow._formats.array_record.index import CHUNK_HEADER, decompressed, parts_of_chunk, without_block_headers
from tfr_arrow._kernels.framing_riegeli import STATE_WORDS, end_of_intact_chunk
from tfr_arrow._kernels.jit import PAD

# After a header's hashes come the chunk's type, its number of records, and their size once decoded.
KIND_AND_COUNT, DECODED_SIZE = slice(24, 32), slice(32, 40)
ONE_SIMPLE_RECORD = b"r" + (1).to_bytes(7, "little")


def record_in(stored: bytes, offset: int, longest: int) -> bytes | None:
    """The record in the chunk that begins at `offset` of its file, where the file has the bytes `stored`.

    Gives None if the chunk is damaged, too long or of another type, and leaves it to Google's reader.
    """
    chunk = without_block_headers(stored, offset)
    size = int.from_bytes(chunk[DECODED_SIZE], "little")
    if chunk[KIND_AND_COUNT] != ONE_SIMPLE_RECORD or size > longest:
        return None
    end = end_of_intact_chunk(np.empty(STATE_WORDS, np.int64), np.frombuffer(chunk + bytes(PAD), np.uint8), len(chunk))
    if end < 0:
        return None
    try:
        compression, _, stored_record = parts_of_chunk(chunk[CHUNK_HEADER:end])
        record = decompressed(stored_record, compression, longest)
    except (LookupError, ValueError, OSError, pa.ArrowException):
        return None
    return record if len(record) == size else None
