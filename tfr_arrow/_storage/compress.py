"""Plain bytes in, compressed bytes out, with no I/O.

`Compressor` works on blocks, which threads can compress apart. They are cut at fixed offsets, so the output does not
depend on how the input arrived. `StreamCompressor` is for writers that get one record at a time. Both write gzip and
zlib as one member, since TensorFlow can silently stop at the end of a member.
"""

import posixpath
import struct
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, fields
from typing import Any, NamedTuple

import pyarrow as pa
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
# TensorFlow cannot read a larger block, whether it counts the plain bytes or the stored ones.
SNAPPY_BLOCK_BYTES = 192 << 10
WINDOW_BITS = {"zlib": range(9, 16), "gzip": range(25, 32), "deflate": range(-9, -16, -1)}
_ALLOWED: dict[str, tuple[Any, str]] = {
    "compression_level": (range(-1, 10), "from -1 to 9"),
    "window_bits": ([bits for allowed in WINDOW_BITS.values() for bits in allowed], "9 to 15, 25 to 31 or -9 to -15"),
    "mem_level": (range(1, 10), "from 1 to 9"),
    "compression_strategy": (range(5), "from 0 to 4"),
    "compression_method": ([zlib.DEFLATED], "8"),
    "flush_mode": ([0, 1, 2, 3, 5], "0, 1, 2, 3 or 5"),
    "input_buffer_size": (range(1, 1 << 31), "from 1 to 2**31 - 1"),
    "output_buffer_size": (range(2, 1 << 31), "from 2 to 2**31 - 1"),
}


class CompressedBlock(NamedTuple):
    """Compressed bytes, and the size and checksum of the plain ones."""

    pieces: list[Any]
    size: int
    checksum: int


def compression_by_name(path: str) -> str:
    return COMPRESSION_BY_NAME.get(posixpath.splitext(path.rstrip("/"))[1].lower(), "none")


def in_blocks(pieces: Iterable[Any]) -> Iterator[list[memoryview]]:
    """Regroup bytes into blocks of `BLOCK_BYTES`. No bytes give one empty block."""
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
            raise ValueError(f"this format is written with {', '.join(SUFFIXES)}, not {self.compression!r}")
        levels = LEVELS[self.compression]
        if self.level is not None and self.level not in levels:
            allowed = f"from {levels[0]} to {levels[-1]}" if levels else "left out"
            raise ValueError(f"with compression {self.compression!r}, compression_level must be {allowed}")

    def block(self, pieces: list[memoryview]) -> CompressedBlock:
        data = pieces[0] if len(pieces) == 1 else b"".join(pieces)
        if self.compression == "zstd":
            options = {
                zstd.CompressionParameter.checksum_flag: 1,
                zstd.CompressionParameter.compression_level: self.level or 0,
            }
            return CompressedBlock([zstd.compress(data, options=options)], len(data), 0)  # type: ignore[arg-type]
        library: Any = isal_zlib if self.level is None else zlib_ng
        deflater = library.compressobj(FAST_LEVEL if self.level is None else self.level, zlib.DEFLATED, -15, 9)
        checksum = isal_zlib.crc32(data) if self.compression == "gzip" else isal_zlib.adler32(data)
        return CompressedBlock([deflater.compress(data), deflater.flush(zlib.Z_SYNC_FLUSH)], len(data), checksum)

    def stream(self, blocks: Iterable[CompressedBlock]) -> Iterator[Any]:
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
    high = ((first >> 16) + (second >> 16) + second_size * total) % ADLER_BASE
    return high << 16 | (total + (second & 0xFFFF)) % ADLER_BASE


@dataclass(frozen=True, kw_only=True)
class ZlibOptions:
    """zlib's settings for a `RecordWriter`, under the names that TensorFlow gives them.

    By default, `window_bits` is the largest that the compression allows. Records are compressed, with `flush_mode`,
    each time that `input_buffer_size` bytes of them are waiting. The compressed bytes are written each time that they
    reach `output_buffer_size`.
    """

    compression_level: int = zlib.Z_DEFAULT_COMPRESSION
    window_bits: int | None = None
    mem_level: int = 9
    compression_strategy: int = zlib.Z_DEFAULT_STRATEGY
    compression_method: int = zlib.DEFLATED
    flush_mode: int = zlib.Z_NO_FLUSH
    input_buffer_size: int = 256 << 10
    output_buffer_size: int = 256 << 10

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            allowed, in_words = _ALLOWED[field.name]
            if value is not field.default and not (hasattr(value, "__index__") and int(value) in allowed):
                raise ValueError(f"{field.name} must be {in_words}, not {value!r}")


class StreamCompressor:
    """This base class leaves bytes as they are. `flush` gives what makes all bytes so far readable."""

    def compress(self, data: Any) -> Any:
        return data

    def flush(self) -> bytes:
        return b""

    def finish(self) -> bytes:
        return b""


class _Snappy(StreamCompressor):
    def compress(self, data: Any) -> bytes:
        view = memoryview(data)
        starts = range(0, len(view), SNAPPY_BLOCK_BYTES)
        blocks = (pa.compress(view[start : start + SNAPPY_BLOCK_BYTES], "snappy", asbytes=True) for start in starts)
        return b"".join(len(block).to_bytes(4, "big") + block for block in blocks)


class _Zstd(StreamCompressor):
    def __init__(self) -> None:
        self._frame = zstd.ZstdCompressor(options={zstd.CompressionParameter.checksum_flag: 1})

    def compress(self, data: Any) -> bytes:
        return self._frame.compress(data)

    def flush(self) -> bytes:
        return self._frame.flush(self._frame.FLUSH_BLOCK)

    def finish(self) -> bytes:
        return self._frame.flush(self._frame.FLUSH_FRAME)


class _Deflate(StreamCompressor):
    """Without options it is ISA-L's, which is many times faster than zlib's."""

    def __init__(self, compression: str, options: ZlibOptions | None) -> None:
        allowed = WINDOW_BITS[compression]
        bits = options.window_bits if options and options.window_bits else allowed[-1]
        if bits not in allowed:
            other = next(name for name, theirs in WINDOW_BITS.items() if bits in theirs)
            raise ValueError(
                f"window_bits={bits} would write {other}; {compression} takes {allowed[0]} to {allowed[-1]}"
            )
        self._flush_mode = options.flush_mode if options else zlib.Z_NO_FLUSH
        self._stream: Any
        if options:
            level, method = options.compression_level, options.compression_method
            self._stream = zlib.compressobj(level, method, bits, options.mem_level, options.compression_strategy)
        else:
            self._stream = isal_zlib.compressobj(FAST_LEVEL, zlib.DEFLATED, bits, 9)

    def compress(self, data: Any) -> bytes:
        return self._stream.compress(data) + self._stream.flush(self._flush_mode)

    def flush(self) -> bytes:
        return self._stream.flush(zlib.Z_SYNC_FLUSH)

    def finish(self) -> bytes:
        return self._stream.flush()


def stream_compressor(compression: str, options: ZlibOptions | None) -> StreamCompressor:
    if compression in WINDOW_BITS:
        return _Deflate(compression, options)
    return {"zstd": _Zstd, "snappy": _Snappy}.get(compression, StreamCompressor)()
