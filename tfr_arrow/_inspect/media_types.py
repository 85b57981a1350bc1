"""Guess what a bytes value holds, such as a JPEG, text or a protobuf message."""

import re
import struct
from contextlib import suppress
from typing import NamedTuple

import pyarrow as pa

from tfr_arrow._payloads.file_types import HEAD_BYTES, file_type_of, looks_like_json, looks_like_text
from tfr_arrow._storage.varints import varint_at

TEXT, JSON, UNKNOWN = "text", "JSON", "bytes"
# Random bytes can look like these by chance.
DOUBTFUL = {TEXT, JSON, "protobuf", "zlib"}


class Content(NamedTuple):
    """`detail` is of this one value, such as an image's size."""

    kind: str
    detail: str = ""


def file_format(content: memoryview) -> Content | None:
    """The format that the first bytes announce, if any."""
    head = bytes(content[:256])
    if (file_type := file_type_of(head)) is None:
        return None
    kind = file_type.name
    with suppress(struct.error):
        if size := _image_size(kind, content):
            return Content(kind, f"{size[0]}x{size[1]}")
    array = re.search(rb"'descr': '([<>|]\w{1,9})'.*'shape': (\([0-9, ]*\))", head) if kind == "NumPy array" else None
    return Content(kind, b" ".join(array.groups()).decode() if array else "")


def content_of(values: pa.Array, index: int) -> Content:
    """The best guess at one value of a binary or string array."""
    content = memoryview(values[index].as_buffer()).cast("B")
    head = bytes(content[:HEAD_BYTES])
    if named := file_format(content):
        return named
    if looks_like_text(content):
        return Content(JSON if looks_like_json(content) else TEXT)
    fields = _field_numbers(content)
    if fields and re.match(rb"\x08.\x12", head, re.DOTALL):
        from tfr_arrow._payloads.tensor_protos import TensorProtos  # It loads the message kernels.

        tensors = TensorProtos(values.slice(index, 1).cast(pa.binary()))
        if tensors.is_valid[0]:
            return Content("TensorProto", tensors.describe(0).removeprefix("a TensorProto of "))
    if fields:
        numbers = ", ".join(map(str, sorted(fields)[:12])) + ", …" * (len(fields) > 12)
        return Content("protobuf", f"field{'s' * (len(fields) > 1)} {numbers}")
    return Content("zlib" if re.match(rb"x[\x01\x5e\x9c\xda]", head) else UNKNOWN)


def _image_size(kind: str, content: memoryview) -> tuple[int, ...] | None:
    if kind == "PNG":
        return struct.unpack_from(">II", content, 16)
    if kind == "GIF":
        return struct.unpack_from("<HH", content, 6)
    position = 2
    for _ in range(100 if kind == "JPEG" else 0):
        marker, length, _, height, width = struct.unpack_from(">HHBHH", content, position)
        # These are the start-of-frame markers. See ITU T.81, table B.1.
        if 0xFFC0 <= marker <= 0xFFCF and marker not in (0xFFC4, 0xFFC8, 0xFFCC):
            return width, height
        position += 2 + length
    return None


def _field_numbers(content: memoryview) -> set[int] | None:
    """The fields of a protobuf message, if the bytes are one as far as a few hundred fields tell."""
    numbers: set[int] = set()
    position = 0
    with suppress(IndexError):
        for _ in range(300):
            tag, position = varint_at(content, position)
            if not 0 < tag >> 3 < 10_000 or tag & 7 not in (0, 1, 2, 5):
                return None
            numbers.add(tag >> 3)
            if tag & 7 in (0, 2):
                value, position = varint_at(content, position)
                position += value if tag & 7 == 2 else 0
            else:
                position += 8 if tag & 7 == 1 else 4
            if position >= len(content):
                return numbers if position == len(content) else None
        return numbers
    return None
