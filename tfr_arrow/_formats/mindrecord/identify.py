"""Tell a MindRecord file by its content. It has no magic number: it starts with the length of a JSON object."""

import re

from tfr_arrow._core.framing import header_length
from tfr_arrow._storage.decompress import compression_by_magic
from tfr_arrow._storage.files import DataFile
from tfr_arrow.errors import CorruptRecordError, TFRecordError

HEAD_BYTES = 64
SMALLEST_HEADER, LARGEST_HEADER = 16 << 10, 128 << 20
HEADER_KEY = re.compile(rb'"(index_fields|page_type_id|shard_addresses)":|\0\{"(compression|header)_size":')
ENCRYPTED_ENDING = re.compile(rb"\0{4}([A-Z0-9-]{7})ENCRYPT")


def starts_with_header(head: bytes) -> bool:
    is_json = re.match(rb'\s*\{\s*"', head[8:]) is not None
    return is_json and int.from_bytes(head[:8], "little") < LARGEST_HEADER and header_length(head) is None


def resembles_mindrecord(head: bytes, tail: bytes) -> bool:
    """Whether a file is MindRecord, even damaged, unfinished or encrypted. Safetensors files start much the same."""
    is_unfinished = not any(head[:SMALLEST_HEADER])
    return is_unfinished or bool(HEADER_KEY.search(head) or ENCRYPTED_ENDING.fullmatch(tail[-18:]))


def is_mindrecord(file: DataFile, head: bytes, *, skips_damage: bool = False) -> bool:
    """Raises for one that is encrypted or unfinished."""
    if starts_with_header(head):
        return True
    if not head or header_length(head) is not None or compression_by_magic(head):
        return False
    if ending := ENCRYPTED_ENDING.fullmatch(file.read(max(file.size - 18, 0), 18)):
        reason = f"this MindRecord file is encrypted ({ending[1].decode()}); decrypt it with MindSpore first"
        raise TFRecordError(reason, file.path)
    # A TFRecord file whose start was wiped looks the same, and the records after that can be saved.
    if not skips_damage and not any(head) and file.read(0, SMALLEST_HEADER) == bytes(SMALLEST_HEADER):
        reason = (
            "the file starts with zeros: it is an unfinished MindRecord file, whose writer never committed its header,"
            " or a TFRecord file whose start was wiped"
        )
        raise CorruptRecordError(reason, file.path, 0, 0)
    return False
