"""Values that are compressed one by one with zlib, inside records."""

from typing import NamedTuple

import numpy as np
from isal import igzip_lib

from tfr_arrow._core.arrays import allocate, enlarged
from tfr_arrow._core.growth import check_growth
from tfr_arrow._kernels.inflate import FAILED, SCRATCH_SIZE, inflate_streams
from tfr_arrow._kernels.jit import PAD

SHORTEST_STREAM = 8
# Up to this size our kernel is quicker than a call to ISA-L.
SHORT_STREAM_BYTES = 2048
# The first guess at the room that is needed. A short stream that does not fit in it is left to ISA-L.
LIKELY_GROWTH = 8
# ISA-L gives each piece in memory of its own. That of a small piece is used again, and a large one's is fresh and slow.
PIECE_BYTES = 256 << 10


class InflatesTooFar(Exception):
    """The values would take more than the limit."""


class Inflated(NamedTuple):
    """The value of row `rows[i]` inflated to the next `sizes[i]` bytes of `data`. The rows are in no order."""

    data: np.ndarray
    rows: np.ndarray
    sizes: np.ndarray


def zlib_rows(content: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """The values that begin as zlib does: with two bytes that name deflate, and that are a multiple of 31."""
    rows = np.flatnonzero(ends - starts >= SHORTEST_STREAM)
    rows = rows[content[starts[rows]] & 0x8F == 8]
    header = content[starts[rows]].astype(np.int64) << 8 | content[starts[rows] + 1]
    return rows[header % 31 == 0]


def inflate_rows(
    content: np.ndarray, starts: np.ndarray, ends: np.ndarray, rows: np.ndarray, *, most_each: int, most_in_all: int
) -> Inflated:
    """Inflate those of some `zlib_rows` that are whole zlib streams. Raises `InflatesTooFar` at either limit."""
    lengths = ends[rows] - starts[rows]
    out = _Inflater(min(LIKELY_GROWTH * int(lengths.sum()), most_in_all))
    short = rows[lengths <= SHORT_STREAM_BYTES]
    sizes = np.empty(len(short), np.int64)
    if len(short):
        padded, scratch = enlarged(content, len(content), len(content) + PAD), allocate(SCRATCH_SIZE, np.int32)
        inflate_streams(out.data, len(out.data) - PAD, sizes, scratch, padded, starts[short], ends[short])
        short, sizes = short[sizes != FAILED], sizes[sizes != FAILED]
        out.used = int(sizes.sum())
        if sizes.max(initial=0) > most_each:
            raise InflatesTooFar
    rest = np.setdiff1d(rows, short, assume_unique=True)
    streams = (content[start:end] for start, end in zip(starts[rest].tolist(), ends[rest].tolist(), strict=True))
    more = np.array([out.add(stream, min(most_each, most_in_all - out.used)) for stream in streams], np.int64)
    return Inflated(out.data, np.append(short, rest[more != FAILED]), np.append(sizes, more[more != FAILED]))


class _Inflater:
    """Inflates streams end to end, into the first `used` bytes of `data`, which grows as needed."""

    def __init__(self, likely_bytes: int) -> None:
        self.data, self.used = allocate(likely_bytes + PAD), 0

    def add(self, packed: np.ndarray, most_bytes: int) -> int:
        """The size of its content, or FAILED unless it is one whole zlib stream. It may raise `InflatesTooFar`."""
        stream, given, end = igzip_lib.IgzipDecompressor(igzip_lib.DECOMP_ZLIB), packed.data, self.used
        while not stream.eof:
            try:
                piece, given = stream.decompress(given, PIECE_BYTES), memoryview(b"")
            except igzip_lib.IsalError:  # type: ignore[misc]
                return FAILED
            if not piece and not stream.eof:
                return FAILED
            start, end = end, end + len(piece)
            if end - self.used > most_bytes:
                raise InflatesTooFar
            check_growth(end)
            if end > len(self.data):
                self.data = enlarged(self.data, start, 2 * end)
            self.data[start:end] = np.frombuffer(piece, np.uint8)
        if stream.unused_data:
            return FAILED
        size, self.used = end - self.used, end
        return size
