"""The frame around a record: its length, and the CRCs of that and of its payload.

It is TFRecord's, and it is also how records travel to any writer. Nothing here loads Numba.
"""

import struct
from typing import Any

from crc32c import crc32c

from tfr_arrow._kernels.frame_layout import HEADER, MASK_DELTA


def masked(crc: int) -> int:
    return ((crc >> 15 | crc << 17) + MASK_DELTA) & 0xFFFFFFFF


def masked_crc(data: bytes) -> int:
    return masked(crc32c(data))


def frame_parts(payload: Any, suffix: bytes = b"") -> list[Any]:
    """A record's header, its payload in two parts, and its footer."""
    length = struct.pack("<Q", len(payload) + len(suffix))
    footer = struct.pack("<I", masked(crc32c(suffix, crc32c(payload))))
    return [length + struct.pack("<I", masked_crc(length)), payload, suffix, footer]


def header_length(header: bytes) -> int | None:
    """The payload length in the record header that these bytes begin with, if they do."""
    if len(header) < HEADER:
        return None
    length, crc = struct.unpack_from("<QI", header)
    return length if masked_crc(header[:8]) == crc else None
