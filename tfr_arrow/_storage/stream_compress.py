"""Compress one stream as it is written, so that it can be flushed at any byte and read up to there. No I/O."""

import zlib
from dataclasses import dataclass, fields
from typing import Any, Protocol

import pyarrow as pa
from isal import isal_zlib

from tfr_arrow._storage.compress import FAST_LEVEL
from tfr_arrow._storage.decompress import zstd  # type: ignore[attr-defined]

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


@dataclass(frozen=True, kw_only=True)
class ZlibOptions:
    """zlib's settings, under TensorFlow's names. `window_bits` is by default the largest for the compression.

    Records are compressed, and `flush_mode` applied, once `input_buffer_size` bytes are waiting. The result is written
    once there is `output_buffer_size` of it.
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


class StreamCompressor(Protocol):
    def compress(self, data: Any) -> Any: ...

    def flush(self) -> bytes:
        """What makes everything so far readable."""

    def finish(self) -> bytes: ...


def stream_compressor(compression: str, options: ZlibOptions | None) -> StreamCompressor:
    if compression in WINDOW_BITS:
        return _Deflate(compression, options)
    return _Zstd() if compression == "zstd" else _Snappy() if compression == "snappy" else _Plain()


class _Plain:
    def compress(self, data: Any) -> Any:
        return data

    def flush(self) -> bytes:
        return b""

    def finish(self) -> bytes:
        return b""


class _Snappy(_Plain):
    def compress(self, data: Any) -> bytes:
        view = memoryview(data)
        starts = range(0, len(view), SNAPPY_BLOCK_BYTES)
        blocks = (pa.compress(view[start : start + SNAPPY_BLOCK_BYTES], "snappy", asbytes=True) for start in starts)
        return b"".join(len(block).to_bytes(4, "big") + block for block in blocks)


class _Zstd:
    def __init__(self) -> None:
        self._frame = zstd.ZstdCompressor(options={zstd.CompressionParameter.checksum_flag: 1})

    def compress(self, data: Any) -> bytes:
        return self._frame.compress(data)

    def flush(self) -> bytes:
        return self._frame.flush(self._frame.FLUSH_BLOCK)

    def finish(self) -> bytes:
        return self._frame.flush(self._frame.FLUSH_FRAME)


class _Deflate:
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
        self._stream: Any = (
            zlib.compressobj(
                options.compression_level,
                options.compression_method,
                bits,
                options.mem_level,
                options.compression_strategy,
            )
            if options
            else isal_zlib.compressobj(FAST_LEVEL, zlib.DEFLATED, bits, 9)
        )

    def compress(self, data: Any) -> bytes:
        return self._stream.compress(data) + self._stream.flush(self._flush_mode)

    def flush(self) -> bytes:
        return self._stream.flush(zlib.Z_SYNC_FLUSH)

    def finish(self) -> bytes:
        return self._stream.flush()
