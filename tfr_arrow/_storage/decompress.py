"""Compressed bytes in, plain bytes out. No I/O: input is pushed in pieces of any size.

A stream is any number of members end to end, and must stop at the end of one. Errors name no file: the caller adds it.
"""

import re
import sys
from collections.abc import Callable, Iterator
from typing import Any

import pyarrow as pa
from isal import igzip_lib

from tfr_arrow._storage.varints import varint_at
from tfr_arrow.errors import CorruptRecordError, TruncatedFileError

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

# Small enough to stay in cache, and to keep a compression bomb from being expanded unseen.
PIECE_BYTES = 512 << 10
LONGEST_GZIP_HEADER = 1 << 20
MOST_EMPTY_BLOCKS = 3
_DAMAGE: tuple[Any, ...] = (igzip_lib.IsalError, zstd.ZstdError, OSError, IndexError)


class SnappyBlock:
    """One block of TensorFlow's Snappy layout, a big-endian size and raw Snappy, with a decompressor's interface."""

    needs_input = True

    def __init__(self) -> None:
        self.eof = False
        self.unused_data = b""
        self._held = bytearray()

    def decompress(self, data: bytes, max_length: int) -> bytes:
        self._held += data
        end = 4 + int.from_bytes(self._held[:4], "big")
        if len(self._held) < end:
            return b""
        block, self.unused_data, self.eof = self._held[4:end], bytes(self._held[end:]), True
        size, _ = varint_at(block, 0)
        if size > 32 * len(block):  # More than Snappy can expand to.
            raise OSError("a block claims an impossible size")
        return pa.decompress(block, size, "snappy", asbytes=True)


class HadoopSnappy:
    """A whole stream in Hadoop's framing, with a decompressor's interface.

    Each block is a big-endian count of plain bytes, and then as many `SnappyBlock`s as it takes to give them. Nothing
    marks the end of the stream, so it may end after any block.
    """

    needs_input = True
    eof = False

    def __init__(self) -> None:
        self._held = bytearray()
        self._owed = self._empty_blocks = 0

    @property
    def may_end(self) -> bool:
        return not self._held and not self._owed

    def decompress(self, data: bytes, max_length: int) -> bytes:
        held = self._held
        held += data
        while len(held) >= 4:
            size = int.from_bytes(held[:4], "big")
            if not self._owed:
                # Hadoop ends some files with an empty block, but many in a row mean that bytes were wiped.
                self._owed, self._empty_blocks = size, 0 if size else self._empty_blocks + 1
                if self._empty_blocks > MOST_EMPTY_BLOCKS:
                    raise OSError("found zero bytes where a block should be")
                del held[:4]
            elif len(held) < 4 + size:
                break
            else:
                piece = SnappyBlock().decompress(bytes(held[: 4 + size]), max_length)
                del held[: 4 + size]
                self._owed -= len(piece)
                if self._owed < 0:
                    raise OSError("a block holds more than it claims")
                if piece:
                    return piece
        return b""


def _bzip2_member() -> Any:
    import bz2  # Python can be built without it.

    return bz2.BZ2Decompressor()


_MEMBERS: dict[str, Callable[[], Any]] = {
    "gzip": lambda: igzip_lib.IgzipDecompressor(igzip_lib.DECOMP_GZIP),
    "zlib": lambda: igzip_lib.IgzipDecompressor(igzip_lib.DECOMP_ZLIB),
    "deflate": lambda: igzip_lib.IgzipDecompressor(igzip_lib.DECOMP_DEFLATE),
    "zstd": zstd.ZstdDecompressor,
    "bzip2": _bzip2_member,
    "snappy": SnappyBlock,
    "hadoop_snappy": HadoopSnappy,
}


def compression_by_magic(head: bytes) -> str | None:
    """What the first bytes look like. A plain TFRecord file can look like any of these, so rule that out first."""
    if head.startswith(b"\x1f\x8b"):
        return "gzip"
    if head.startswith(b"\x28\xb5\x2f\xfd") or (head[1:4] == b"\x2a\x4d\x18" and head[0] >> 4 == 5):
        return "zstd"
    if len(head) >= 2 and head[0] & 0x8F == 8 and int.from_bytes(head[:2], "big") % 31 == 0:
        return "zlib"
    if re.match(rb"BZh[1-9]", head):
        return "bzip2"
    return "hadoop_snappy" if _starts_as_hadoop_snappy(head) else None


def _starts_as_hadoop_snappy(head: bytes) -> bool:
    """There is no magic number, but the first three sizes must agree with each other."""
    if head == bytes(4):  # What Spark writes for a partition with no rows.
        return True
    head = head.removeprefix(bytes(4))
    block, stored = int.from_bytes(head[:4], "big"), int.from_bytes(head[4:8], "big")
    try:
        plain, position = varint_at(head, 8)
        starts_with_literal = head[position] & 3 == 0
    except IndexError:
        return False
    return starts_with_literal and 0 < plain <= block and plain // 32 < stored <= 32 + plain + plain // 6


def _gzip_header_size(data: bytes) -> int:
    """More than `len(data)` if the header is not all there. See RFC 1952, section 2.3."""
    has_crc, has_extra, has_name, has_comment = (data[3] >> bit & 1 for bit in range(1, 5))
    size = 12 + int.from_bytes(data[10:12], "little") if has_extra else 10
    for _ in range(has_name + has_comment):
        size = data.find(0, size) + 1 or len(data) + 1
    return size + 2 * has_crc


class Inflater:
    def __init__(self, compression: str, piece_bytes: int = PIECE_BYTES) -> None:
        self.compression = compression
        self.piece_bytes = piece_bytes
        self._member: Any = None
        self._waiting = b""

    def feed(self, data: bytes) -> Iterator[bytes]:
        """The plain bytes that this input completes."""
        data, self._waiting = self._waiting + data, b""
        piece = b""
        while data or (self._member and (piece or not self._member.needs_input)):
            if self._member is None:
                if not self._can_begin_member(data):
                    self._waiting = data
                    return
                self._member = _MEMBERS[self.compression]()
            try:
                piece = self._member.decompress(data, self.piece_bytes)
            except _DAMAGE as error:
                raise CorruptRecordError(f"the {self.compression} stream is damaged ({error})") from None
            data = b""
            if self._member.eof:
                data, self._member = self._member.unused_data, None
            if piece:
                yield piece

    def _can_begin_member(self, data: bytes) -> bool:
        if self.compression in ("snappy", "hadoop_snappy", "deflate"):
            return True
        if len(data) < 4:
            return False
        if compression_by_magic(data[:4]) != self.compression:
            raise CorruptRecordError(f"found bytes that are not {self.compression} where a stream should begin")
        # isal misreads a gzip header with optional fields if it arrives in parts.
        return self.compression != "gzip" or _gzip_header_size(data) <= len(data) or len(data) > LONGEST_GZIP_HEADER

    def unfinished(self) -> TruncatedFileError | None:
        """The error, if the input may not end here."""
        is_cut = self._waiting or (self._member is not None and not getattr(self._member, "may_end", False))
        return TruncatedFileError(f"the file ends before its {self.compression} stream does") if is_cut else None
