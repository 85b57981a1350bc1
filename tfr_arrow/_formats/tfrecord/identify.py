"""Tell a TFRecord file and its compression by their content, and name what a file is when it is not TFRecord."""

import re
import struct

import numpy as np

from tfr_arrow._core.framing import header_length, masked_crc
from tfr_arrow._kernels.frame_layout import FOOTER, HEADER, OVERHEAD
from tfr_arrow._storage.decompress import Inflater, compression_by_magic
from tfr_arrow._storage.files import DataFile
from tfr_arrow.errors import CorruptRecordError, TFRecordError, TruncatedFileError

HEAD_BYTES = 64
LOOK_BYTES = 64 << 10
# A bzip2 block gives nothing until all of it, up to 900 kB, has been read.
SEARCH_BYTES = 1 << 20
LONG_SEARCH_BYTES = 32 << 20
# How each kind of stream starts, for trying a file whose own start is damaged. The last two have no magic number.
USUAL_STARTS = {
    "gzip": b"\x1f\x8b\x08",
    "zlib": b"\x78\x9c",
    "zstd": b"\x28\xb5\x2f\xfd",
    "bzip2": b"BZh91AY&SY",
    "snappy": b"",
    "deflate": b"",
}
OTHER_FORMATS = {
    b"version https://git-lfs": "a Git LFS pointer (fetch the data with `git lfs pull`)",
    b"PAR1": "a Parquet file",
    b"ARROW1": "an Arrow IPC file",
    b"Obj\x01": "an Avro file",
    b"PK\x03\x04": "a zip archive",
    b"\xfd7zXZ": "an xz file",
    b"SQLite format 3": "an SQLite database",
    b"\x89HDF": "an HDF5 file",
    b"\x93NUMPY": "a NumPy array",
    b"\x89PNG": "a PNG image",
    b"\xff\xd8\xff": "a JPEG image",
}


def compression_of(head: bytes, named: str = "auto") -> str:
    if named not in ("auto", "snappy"):
        return named
    detected = "none" if header_length(head) is not None else compression_by_magic(head) or "none"
    # Spark's users know Hadoop's framing as snappy too.
    return detected if named == "auto" or detected == "hadoop_snappy" else named


def resembles_tfrecord(file: DataFile, head: bytes) -> bool:
    """Whether a file is TFRecord, plain or compressed, whole or damaged. `head` is its first `LOOK_BYTES`."""
    if header_length(head) is not None:
        return True
    compression = compression_by_magic(head)
    if compression and header_length(_inflated(head, compression, HEADER)[0]) is not None:
        return True
    # Some text starts with a valid zlib header, so only the three usual headers, which are not text, are trusted.
    if compression and (compression != "zlib" or head.startswith((b"x\x01", b"x\x9c", b"x\xda"))):
        return _is_damaged_stream_of_records(file, compression)
    if _is_text(head) or _is_archive_or_media(head):
        return False
    # A record's length has zeros in its high bytes. If this looks like one, a longer search is worthwhile.
    size = LONG_SEARCH_BYTES if head[4:8].count(0) >= 3 else SEARCH_BYTES
    data = head if len(head) == file.size else file.read(0, size)
    return _holds_a_record(data) or any(
        header_length(_inflated(start + data[len(start) :], kind, HEADER)[0]) is not None
        for kind, start in USUAL_STARTS.items()
    )


def _is_damaged_stream_of_records(file: DataFile, compression: str) -> bool:
    plain, is_damaged = _inflated(file.read(0, 2 * SEARCH_BYTES), compression, SEARCH_BYTES)
    # Nothing shows what a stream held if it breaks off this soon, or is empty. It may well be a shard.
    if len(plain) < HEADER:
        return is_damaged or not plain
    return not _is_text(plain) and not _is_archive_or_media(plain) and (is_damaged or _holds_a_record(plain))


def _inflated(data: bytes, compression: str, size: int) -> tuple[bytes, bool]:
    """At least `size` plain bytes if there are as many, and whether the stream broke off before that."""
    inflater, plain = Inflater(compression, min(size, LOOK_BYTES)), b""
    try:
        for piece in inflater.feed(data):
            plain += piece
            if len(plain) >= size:
                return plain, False
    except CorruptRecordError:
        return plain, True
    return plain, inflater.unfinished() is not None


def _holds_a_record(data: bytes) -> bool:
    """Whether there is a valid header anywhere, or the bytes are one record that lacks only that."""
    from tfr_arrow._kernels.framing import find_header
    from tfr_arrow._kernels.jit import PAD

    stop = len(data) - HEADER + 1
    if stop > 0 and find_header(np.frombuffer(data + bytes(PAD), np.uint8), 0, stop) < stop:
        return True
    return len(data) > HEADER + FOOTER and struct.pack("<I", masked_crc(data[HEADER:-FOOTER])) == data[-FOOTER:]


def _is_text(head: bytes) -> bool:
    return len(head) >= 4 and re.search(rb"[\0-\x06]", head) is None


def _is_archive_or_media(head: bytes) -> bool:
    """These may have TFRecord files inside them, and are still something else."""
    return head.startswith(tuple(OTHER_FORMATS)) or head[257:262] == b"ustar"


def is_tf_agents_spec(file: DataFile, head: bytes) -> bool:
    """TF-Agents describes `x.tfrecord` in `x.tfrecord.spec`, a TFRecord file whose message is no Example."""
    is_example = head[HEADER : HEADER + 1] in (b"\x0a", b"\x12")
    return file.path.endswith(".spec") and bool(header_length(head)) and not is_example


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


def framing_fault(head: bytes, offset: int, left: int | None, compression: str, longest: int) -> TFRecordError | None:
    """What is wrong with the header `head`, or None. `left` is the number of bytes from `offset` on, if known."""
    length = header_length(head)
    if length is None:
        foreign = foreign_format(head, compression) if offset == 0 else None
        if len(head) >= HEADER or (foreign and left is not None):
            return CorruptRecordError(foreign or _bad_header_reason(head, offset, compression))
        return TruncatedFileError(f"the file ends {left} bytes into a record's header") if left else None
    if left is not None and length + OVERHEAD > left:
        return TruncatedFileError(f"the file ends {left:,} bytes into a record of {length + OVERHEAD:,}")
    if length > longest:
        return TFRecordError(f"a record of {length:,} bytes is over the limit, max_record_bytes={longest}")
    return None


def bad_payload() -> CorruptRecordError:
    return CorruptRecordError("the record's payload fails its CRC")


def _bad_header_reason(head: bytes, offset: int, compression: str) -> str:
    if not any(head):
        return "found zero bytes where a record's header should be"
    if offset == 0 and compression == "none":
        return (
            "the first record's length fails its CRC: the file is damaged, is not TFRecord, "
            "or needs compression='snappy' or 'deflate', which cannot be told from content"
        )
    return "the record's length fails its CRC"
