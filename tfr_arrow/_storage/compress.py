"""Plain bytes in, compressed bytes out, in blocks that threads can compress apart. No I/O.

gzip and zlib are one stream of flushed deflate blocks, since TensorFlow can silently stop at the end of a member.
Blocks are cut at fixed offsets, so the output does not depend on how the input arrived.
"""

import posixpath
import struct
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from isal import isal_zlib
from zlib_ng import zlib_ng

from tfr_arrow._storage.decompress import zstd  # type: ignore[attr-defined]

SUFFIXES = {"gzip": ".gz", "zlib": ".zz", "zstd": ".zst", "none": ""}
COMPRESSION_BY_NAME = {".gz": "gzip", ".gzip": "gzip", ".zz": "zlib", ".zlib": "zlib", ".zst": "zstd", ".zstd": "zstd"}
LEVELS = {"gzip": range(10), "zlib": range(10), "zstd": range(-7, 23), "none": range(0)}
BLOCK_BYTES = 1 << 20
FAST_LEVEL = 2
ADLER_BASE = 65521
_HEADS = {"gzip": b"\x1f\x8b\x08\0\0\0\0\0\0\xff", "zlib": b"\x78\x9c"}
_LAST_BLOCK = b"\x03\x00"


class Block(NamedTuple):
    """Compressed bytes, and the size and checksum of the plain ones."""

    pieces: list[Any]
    size: int
    checksum: int


def compression_by_name(path: str) -> str:
    return COMPRESSION_BY_NAME.get(posixpath.splitext(path.rstrip("/"))[1].lower(), "none")


def in_blocks(pieces: Iterable[Any]) -> Iterator[list[memoryview]]:
    """At least one block, if an empty one."""
    held: list[memoryview] = []
    room = BLOCK_BYTES
    for given in pieces:
        piece = memoryview(given)
        while len(piece) > room:
            yield [*held, piece[:room]]
            piece, held, room = piece[room:], [], BLOCK_BYTES
        if piece:
            held.append(piece)
            room -= len(piece)
    yield held


@dataclass(frozen=True)
class Compressor:
    """Without a level, deflate is ISA-L's, the fastest. zlib-ng has zlib's levels, at about twice its speed."""

    compression: str
    level: int | None

    def __post_init__(self) -> None:
        if self.compression not in SUFFIXES:
            raise ValueError(f"TFRecord is written with {', '.join(SUFFIXES)}, not {self.compression!r}")
        levels = LEVELS[self.compression]
        if self.level is not None and self.level not in levels:
            allowed = f"from {levels[0]} to {levels[-1]}" if levels else "left out"
            raise ValueError(f"with compression {self.compression!r}, compression_level must be {allowed}")

    def block(self, pieces: list[memoryview]) -> Block:
        data = pieces[0] if len(pieces) == 1 else b"".join(pieces)
        if self.compression == "zstd":
            options = {
                zstd.CompressionParameter.checksum_flag: 1,
                zstd.CompressionParameter.compression_level: self.level or 0,
            }
            return Block([zstd.compress(data, options=options)], len(data), 0)  # type: ignore[arg-type]
        library: Any = isal_zlib if self.level is None else zlib_ng
        deflater = library.compressobj(FAST_LEVEL if self.level is None else self.level, zlib.DEFLATED, -15, 9)
        checksum = isal_zlib.crc32(data) if self.compression == "gzip" else isal_zlib.adler32(data)
        return Block([deflater.compress(data), deflater.flush(zlib.Z_SYNC_FLUSH)], len(data), checksum)

    def stream(self, blocks: Iterable[Block]) -> Iterator[Any]:
        """One file's bytes."""
        size, checksum = 0, int(self.compression == "zlib")
        yield _HEADS.get(self.compression, b"")
        for block in blocks:
            yield from block.pieces
            combine = _adler32_combine if self.compression == "zlib" else isal_zlib.crc32_combine
            size, checksum = size + block.size, combine(checksum, block.checksum, block.size)
        if self.compression == "gzip":
            yield _LAST_BLOCK + struct.pack("<II", checksum, size % 2**32)
        elif self.compression == "zlib":
            yield _LAST_BLOCK + struct.pack(">I", checksum)


def _adler32_combine(first: int, second: int, second_size: int) -> int:
    """The checksum of two runs of bytes, end to end. See RFC 1950, section 8.2."""
    total = (first & 0xFFFF) - 1
    return ((first >> 16) + (second >> 16) + second_size * total) % ADLER_BASE << 16 | (
        total + (second & 0xFFFF)
    ) % ADLER_BASE
