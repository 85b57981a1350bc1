"""Where the groups of an ArrayRecord file are. Google's reader checks this index, but does not show it.

A file is a series of Riegeli chunks, interrupted by a block header every 64 KiB. Each group of records is one chunk.
After the groups comes the footer, which lists them, and the last block holds the postscript, which locates the footer.
See https://github.com/google/riegeli/blob/master/doc/riegeli_records_file_format.md and array_record's layout.proto.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa

from tfr_arrow._core.arrays import bounds_of
from tfr_arrow._core.options import LARGEST_RECORD_LIMIT
from tfr_arrow._storage.files import DataFile
from tfr_arrow._storage.varints import varint, varint_at
from tfr_arrow.errors import CorruptRecordError, TruncatedFileError

BLOCK, BLOCK_HEADER, CHUNK_HEADER, SIGNATURE = 64 << 10, 24, 40, 64
# Every file opens with the same two headers. These are their hashes, at bytes 0 and 24.
FIRST_HASH, SECOND_HASH = bytes.fromhex("83af70d10d884a3f"), bytes.fromhex("91bac23c9287e1a9")
COMPRESSIONS = {0: "none", ord("b"): "brotli", ord("s"): "snappy", ord("z"): "zstd"}
# The postscript is a message of two fields: the footer's offset, and this number.
POSTSCRIPT_MAGIC = b"\x10" + varint(0x71930E704FDAE05E)
# The protobuf tags of a group's entry in the footer.
OFFSET_TAG, DECODED_SIZE_TAG, RECORDS_TAG = 0x08, 0x10, 0x18


@dataclass(frozen=True)
class GroupIndex:
    """Where each group starts, and the last ends: in the file's bytes, in its records, and in decoded bytes."""

    offsets: np.ndarray
    rows: np.ndarray
    decoded: np.ndarray

    @classmethod
    def parsed(cls, tail: bytes, footer_offset: int) -> Self:
        """`tail` is the file from its footer on, and has passed the hash checks of Google's reader."""
        chunk = without_block_headers(tail, footer_offset)
        data = chunk[CHUNK_HEADER : CHUNK_HEADER + int.from_bytes(chunk[8:16], "little")]
        compression, *parts = parts_of_chunk(data)
        sizes, messages = (decompressed(part, compression) for part in parts)
        # The first message describes the file. The rest, one for each group, have nothing but varints.
        tags, values = _varints(messages[varint_at(sizes, 0)[0] :]).reshape(-1, 2).T
        offsets, decoded, rows = (values[tags == tag] for tag in (OFFSET_TAG, DECODED_SIZE_TAG, RECORDS_TAG))
        if not len(offsets) == len(decoded) == len(rows):
            raise ValueError("a group's entry is incomplete")
        offsets = np.append(offsets, footer_offset)
        # Google's reader takes these numbers on trust, and ends the process if a group's size comes out negative.
        if values.min(initial=0) < 0 or (np.diff(offsets) < CHUNK_HEADER).any():
            raise ValueError("its groups overlap")
        return cls(offsets, bounds_of(rows), bounds_of(decoded))

    @property
    def count(self) -> int:
        return int(self.rows[-1])

    @cached_property
    def _shifts(self) -> np.ndarray:
        return np.maximum.accumulate(self.offsets - self.rows)

    def group_of(self, row: int) -> int:
        return int(np.searchsorted(self.rows, row, "right")) - 1

    def positions(self, rows: np.ndarray) -> np.ndarray:
        """A distinct, rising offset for each record: that of its group, plus the record's number within the group."""
        return self._shifts[np.searchsorted(self.rows, rows, "right") - 1] + rows

    def position(self, row: int) -> int:
        return int(self._shifts[self.group_of(row)]) + row


def has_signature(head: bytes) -> bool:
    """Either hash is enough, so that a file is still recognised when the other is damaged."""
    return head[:8] == FIRST_HASH or head[24:32] == SECOND_HASH


def footer_offset(file: DataFile) -> int:
    """Where the postscript says that the footer is. Google's reader will check the postscript's hash."""
    postscript = file.read(max(file.size - BLOCK, 0), 256)
    # The postscript is stored three times, so the footer's offset stands between one magic number and the next.
    copies = postscript.split(POSTSCRIPT_MAGIC)
    if len(copies) > 2 and 1 < len(copies[1]) < 11 and copies[1][-1] < 0x80:
        return min(varint_at(copies[1], 1)[0], file.size - BLOCK)
    if file.size and not has_signature(file.read(0, SIGNATURE)):
        raise CorruptRecordError("this is not an ArrayRecord file, as the source's first is", file.path)
    reason = "there is no index at its end: the file is cut short, was never closed, or is plain Riegeli"
    raise TruncatedFileError(f"{reason}, so none of its records can be found", file.path, size=file.size)


def compression_of(file: DataFile) -> str:
    """The first chunk's compression, which is that of the others too."""
    first_byte = file.read(SIGNATURE + CHUNK_HEADER, 1)
    return COMPRESSIONS.get(int.from_bytes(first_byte), "unknown")


def without_block_headers(content: bytes, offset: int) -> bytes:
    """`content` is a part of a file that starts at `offset`."""
    first = -offset % BLOCK
    blocks = (content[start + BLOCK_HEADER : start + BLOCK] for start in range(first, len(content), BLOCK))
    return b"".join([content[:first], *blocks])


def parts_of_chunk(data: bytes) -> tuple[str, bytes, bytes]:
    """A simple chunk's compression, and the two things that it compresses: its records' sizes, and the records."""
    length, start = varint_at(data, 1)
    return COMPRESSIONS[data[0]], data[start : start + length], data[start + length :]


def decompressed(stored: bytes, compression: str, longest: int = LARGEST_RECORD_LIMIT) -> bytes:
    if compression == "none":
        return stored
    size, start = varint_at(stored, 0)
    if size > longest:
        raise ValueError(f"a chunk claims to hold {size:,} bytes")
    return pa.decompress(stored[start:], size, compression, asbytes=True)


def _varints(content: bytes) -> np.ndarray:
    """The values of varints that stand end to end."""
    data = np.frombuffer(content, np.uint8)
    ends = np.flatnonzero(data < 0x80)
    values = data[ends].astype(np.int64)
    # Each round adds one more byte, going backwards, to those values that have one.
    longer = np.arange(len(ends))
    for step in range(1, 10):
        longer = longer[data[np.maximum(ends[longer] - step, -1)] >= 0x80]
        values[longer] = values[longer] << 7 | data[ends[longer] - step] & 0x7F
    return values
