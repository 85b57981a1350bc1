"""Columns whose value is the same for a whole file, such as those from `key=value` folders."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from urllib.parse import unquote

import pyarrow as pa

from tfr_arrow.storage.files import DataFile

NULL_FOLDER = "__HIVE_DEFAULT_PARTITION__"
# An integer only if it prints back the same: zip=00123 is text.
INTEGER = re.compile(r"0|-?[1-9][0-9]{0,18}")


def folder_values(relative_path: str) -> dict[str, str | None]:
    pairs = [folder.partition("=") for folder in relative_path.split("/")[:-1]]
    return {
        unquote(key): None if value == NULL_FOLDER else unquote(value) for key, equals, value in pairs if equals and key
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

    def can_be(self, key: str, kind: pa.DataType) -> bool:
        """Whether every folder's value can be read as a feature of the same name is."""
        try:
            _parsed(self.texts[key], kind)
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
            return False
        return not pa.types.is_nested(kind)


def values_for(files: Iterable[DataFile], key: str, kind: pa.DataType) -> pa.Array:
    return _parsed([file.partition.get(key) for file in files], kind)


def _parsed(texts: Sequence[str | None], kind: pa.DataType) -> pa.Array:
    array = pa.array(texts, pa.string())
    return (
        array.cast(kind.value_type).dictionary_encode().cast(kind) if pa.types.is_dictionary(kind) else array.cast(kind)
    )


def _type_of(texts: list[str]) -> pa.DataType:
    integers = bool(texts) and all(INTEGER.fullmatch(text) and -(2**63) <= int(text) < 2**63 for text in texts)
    return pa.int64() if integers else pa.string()
