"""Ask every format whether a file is its own, whole or damaged."""

from tfr_arrow._formats.mindrecord.identify import resembles_mindrecord
from tfr_arrow._storage.files import DataFile
from tfr_arrow._formats.tfrecord.identify import LOOK_BYTES, is_tf_agents_spec, resembles_tfrecord

TAIL_BYTES = 32


def format_of(file: DataFile) -> str | None:
    """The format that recognises a file, or None if it is not data."""
    head = file.read(0, LOOK_BYTES)
    if resembles_tfrecord(file, head):
        return None if is_tf_agents_spec(file, head) else "tfrecord"
    if 0 not in head:  # Text may well hold the letters of a magic number.
        return None
    tail = head if len(head) == file.size else file.read(file.size - TAIL_BYTES, TAIL_BYTES)
    others = {"mindrecord": resembles_mindrecord, "parquet": resembles_parquet, "ipc": resembles_ipc}
    return next((name for name, resembles in others.items() if resembles(head, tail)), None)


def resembles_parquet(head: bytes, tail: bytes) -> bool:
    """The magic number is at both ends, so either will do. An encrypted file has its own."""
    magic = b"PAR1", b"PARE"
    return head.startswith(magic) or tail.endswith(magic)


def resembles_ipc(head: bytes, tail: bytes) -> bool:
    """A file has a magic number at both ends. A stream starts with a marked length, and ends with a marked zero."""
    marker, length = b"\xff" * 4, int.from_bytes(head[4:8], "little")
    starts_stream = head.startswith(marker) and 0 < length < 1 << 28 and length % 8 == 0
    return starts_stream or head.startswith(b"ARROW1") or tail.endswith((b"ARROW1", marker + bytes(4)))
