"""Tell a file's compression from its first bytes, and name what a file is when it is not TFRecord."""

import struct
from typing import Any

from crc32c import crc32c

from tfr_arrow.errors import CorruptRecordError
from tfr_arrow.kernels.frame_layout import HEADER, MASK_DELTA
from tfr_arrow.storage.decompress import Inflater, compression_by_magic
from tfr_arrow.storage.files import DataFile

HEAD_BYTES = 64
OTHER_FORMATS = {
    b"version https://git-lfs": "a Git LFS pointer (fetch the data with `git lfs pull`)",
    b"PAR1": "a Parquet file",
    b"ARROW1": "an Arrow IPC file",
    b"Obj\x01": "an Avro file",
    b"PK\x03\x04": "a zip archive",
    b"BZh": "a bzip2 file",
    b"\xfd7zXZ": "an xz file",
    b"SQLite format 3": "an SQLite database",
    b"\x89HDF": "an HDF5 file",
    b"\x93NUMPY": "a NumPy array",
    b"\x89PNG": "a PNG image",
    b"\xff\xd8\xff": "a JPEG image",
}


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


def compression_of(head: bytes, named: str = "auto") -> str:
    if named != "auto":
        return named
    return "none" if header_length(head) is not None else compression_by_magic(head) or "none"


def starts_with_record(file: DataFile, named: str = "auto") -> bool:
    head = file.read(0, 256 << 10)
    compression = compression_of(head, named)
    if compression != "none":
        try:
            head = next(Inflater(compression, HEAD_BYTES).feed(head), b"")
        except CorruptRecordError:
            return False
    return header_length(head) is not None


def foreign_format(head: bytes, compression: str) -> str | None:
    """Why a stream that begins with these bytes, after `compression` was undone, is no TFRecord file."""
    # Less than a header may be the start of one.
    inner = compression_by_magic(head) if len(head) >= HEADER else None
    if inner and compression != "none":
        return f"the file is compressed twice ({inner} inside {compression}); undo the outer layer first"
    if inner:
        return f"the file looks {inner}-compressed, but was read with compression='none'"
    for magic, name in OTHER_FORMATS.items():
        if head.startswith(magic):
            return f"this is {name}, not a TFRecord file"
    if head[4:10] == b'\0\0\0\0{"':
        return "this is a MindRecord file, not a TFRecord file"
    if len(head) >= 4 and head.isascii() and all(byte >= 32 or byte in b"\t\r\n" for byte in head):
        return "this is text, not a TFRecord file"
    return None
