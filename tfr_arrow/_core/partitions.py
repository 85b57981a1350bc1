"""Columns whose value is the same for a whole file, such as those from `key=value` folders."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from tfr_arrow._core.arrays import bitmap_of
from tfr_arrow._core.types import has_wild_scale, is_binary, unwrapped
from tfr_arrow._storage.files import DataFile

NULL_FOLDER = "__HIVE_DEFAULT_PARTITION__"
# An integer only if it prints back the same: zip=00123 is text.
INTEGER = re.compile(r"0|-?[1-9][0-9]{0,18}")


def folder_values(relative_path: str) -> dict[str, str | None]:
    if "=" not in relative_path:
        return {}
    pairs = [folder.partition("=") for folder in relative_path.split("/")[:-1]]
    return {
        readable(unquote(key)): None if value == NULL_FOLDER else unquote(value, errors="surrogateescape")
        for key, equals, value in pairs
        if equals and key
    }


@dataclass(frozen=True)
class Partitions:
    """Each key's inferred type and its distinct values as text."""

    types: Mapping[str, pa.DataType]
    texts: Mapping[str, list[str]]

    @classmethod
    def of(cls, files: Sequence[DataFile], text_keys: Iterable[str] = ()) -> "Partitions":
        keys = dict.fromkeys(key for file in files for key in file.partition)
        texts = {key: sorted({text for file in files if (text := file.partition.get(key)) is not None}) for key in keys}
        types = {key: pa.string() if key in text_keys else _type_of(values) for key, values in texts.items()}
        return cls(types, texts)

    def narrowed(self, types: Mapping[str, pa.DataType], files: Sequence[DataFile]) -> "Partitions":
        """For some of the files, with the keys and types that were settled over all of them."""
        texts = Partitions.of(files).texts
        return Partitions(types, {key: texts.get(key, []) for key in types})

    def can_be(self, key: str, kind: pa.DataType) -> bool:
        """Whether the value of every folder with this key can be read as this type."""
        if pa.types.is_nested(unwrapped(kind)) or has_wild_scale(unwrapped(kind)):
            return False
        try:
            parsed(self.texts[key], kind)
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
            return False
        return True


def parsed(texts: Sequence[str | None], kind: pa.DataType) -> pa.Array:
    """Folders' values, or paths, as an array. For the usual types, this avoids importing pyarrow.compute or pandas."""
    validity = bitmap_of(np.array([text is not None for text in texts], bool))
    if pa.types.is_dictionary(kind):
        return parsed(texts, kind.value_type).dictionary_encode().cast(kind)
    if pa.types.is_time(kind):  # Arrow parses a time of day only after a date.
        return parsed([text and f"1970-01-01 {text}" for text in texts], pa.timestamp(kind.unit)).cast(kind)
    if kind == pa.int64() and _type_of([text for text in texts if text is not None] or ["0"]) == kind:
        numbers = np.array([int(text or 0) for text in texts], np.int64)
        return pa.Array.from_buffers(kind, len(texts), [validity, pa.py_buffer(numbers)])
    as_bytes = is_binary(kind)
    values = [
        (text if as_bytes else readable(text)).encode(errors="surrogateescape") if text else b"" for text in texts
    ]
    offsets = np.cumsum([0, *map(len, values)], dtype=np.int32)
    buffers = [validity, pa.py_buffer(offsets), pa.py_buffer(b"".join(values))]
    array = pa.Array.from_buffers(pa.binary() if as_bytes else pa.string(), len(texts), buffers)
    if pa.types.is_duration(kind):  # Arrow prints these as numbers, and has no cast back from text.
        array = array.cast(pa.int64())
    return array if array.type == kind else array.cast(kind)


def readable(text: str) -> str:
    """A file name's bytes that are not UTF-8, as escapes."""
    return text if text.isascii() else text.encode(errors="surrogateescape").decode(errors="backslashreplace")


def _type_of(texts: list[str]) -> pa.DataType:
    integers = bool(texts) and all(INTEGER.fullmatch(text) and -(2**63) <= int(text) < 2**63 for text in texts)
    return pa.int64() if integers else pa.string()
