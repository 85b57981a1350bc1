"""Ask every format whether a file is its own, whole or damaged. Each is given the file and its first bytes."""

from tfr_arrow.mindrecord_format.identify import resembles_mindrecord
from tfr_arrow.storage.files import DataFile
from tfr_arrow.tfrecord.identify import LOOK_BYTES, is_tf_agents_spec, resembles_tfrecord


def is_data(file: DataFile) -> bool:
    head = file.read(0, LOOK_BYTES)
    formats = resembles_tfrecord, resembles_mindrecord, resembles_parquet, resembles_ipc
    return not is_tf_agents_spec(file, head) and any(resembles(file, head) for resembles in formats)


def resembles_parquet(file: DataFile, head: bytes) -> bool:
    """The magic number is at both ends, so either will do. Text, which has no NUL, may hold the same letters."""
    if head.startswith(b"PAR1\x15"):
        return True
    return 0 in head and not {head[:4], _tail(file, head)[-4:]}.isdisjoint({b"PAR1", b"PARE"})


def resembles_ipc(file: DataFile, head: bytes) -> bool:
    """A file has a magic number at both ends. A stream starts with a marked length, and ends with a marked zero."""
    marker, length = b"\xff" * 4, int.from_bytes(head[4:8], "little")
    if head.startswith(b"ARROW1\0") or (head.startswith(marker) and 0 < length < 1 << 28 and length % 8 == 0):
        return True
    return 0 in head and _tail(file, head).endswith((b"ARROW1", marker + bytes(4)))


def _tail(file: DataFile, head: bytes) -> bytes:
    return head[-8:] if len(head) == file.size else file.read(file.size - 8, 8)
