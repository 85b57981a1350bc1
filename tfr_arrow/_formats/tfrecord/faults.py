"""Say why no intact record begins at some place. No I/O, and the errors name no place: the caller adds it."""

from tfr_arrow._core.framing import header_length
from tfr_arrow._formats.tfrecord.identify import foreign_format
from tfr_arrow._kernels.frame_layout import HEADER, OVERHEAD
from tfr_arrow.errors import CorruptRecordError, TFRecordError, TruncatedFileError


def framing_fault(head: bytes, offset: int, left: int | None, compression: str, longest: int) -> TFRecordError | None:
    """What the bytes at `offset` show, with `left` of them in the stream if that is known. None for a good header."""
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
