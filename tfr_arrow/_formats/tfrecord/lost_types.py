"""A file's column types are stored in its first record. If that is skipped, tell the user that they are lost."""

import re
from collections.abc import Generator, Sequence
from contextlib import closing

from tfr_arrow._core.framing import header_length
from tfr_arrow._formats.tfrecord.identify import HEAD_BYTES, compression_of
from tfr_arrow._formats.tfrecord.streams import Inflation
from tfr_arrow._kernels.frame_layout import HEADER
from tfr_arrow._storage.files import DataFile
from tfr_arrow.errors import TFRecordError

# The annex's field and the Arrow message in it each show a stored schema. Both are sought, as one may be damaged.
SCHEMA_SIGN = re.compile(rb"\xf2\x7f.{1,5}tfa|[\x01\x02].{4}\xff{4}.{4}\x10\0\0\0", re.DOTALL)
LONGEST_SIGN, PIECE_BYTES = 17, 1 << 20
CONSEQUENCE = "columns have their wire types unless another file of the source has the schema"
LOST = f"; the file's column types are lost with it, so {CONSEQUENCE}"
PERHAPS_LOST = f"; if write_tfrecord made this file, its column types are lost too, and {CONSEQUENCE}"


def with_lost_types(problem: TFRecordError, files: Sequence[DataFile], named_compression: str) -> TFRecordError:
    """Add to the reason of a problem that took a stored schema with it."""
    if problem.offset == 0 and problem.size and (file := next((f for f in files if f.path == problem.path), None)):
        problem.reason += _remark(file, problem.size, named_compression)
    return problem


def _remark(file: DataFile, size: int, named_compression: str) -> str:
    head, tail, seen = b"", b"", 0
    with closing(_plain_pieces(file, named_compression)) as pieces:
        for piece in pieces:
            if SCHEMA_SIGN.search(tail + piece[: size - seen]):
                return LOST
            head, tail, seen = head or piece, piece[-LONGEST_SIGN:], seen + len(piece)
            if seen > size:
                # Where the record's header and the start of its Example are both gone, so may the signs be.
                is_wiped = header_length(head[:HEADER]) is None and head[HEADER : HEADER + 1] != b"\x0a"
                return PERHAPS_LOST if is_wiped else ""
    return ""


def _plain_pieces(file: DataFile, named_compression: str) -> Generator[bytes, None, None]:
    compression = compression_of(file.read(0, HEAD_BYTES), named_compression)
    if compression == "none":
        yield from (file.read(start, PIECE_BYTES) for start in range(0, file.size, PIECE_BYTES))
    else:
        yield from Inflation(file, compression, PIECE_BYTES)
