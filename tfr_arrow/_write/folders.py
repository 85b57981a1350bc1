"""The `key=value` folder that each row is written to. `partitions` reads such names back."""

from collections.abc import Sequence
from urllib.parse import quote

import numpy as np
import pyarrow as pa
from pyarrow import types

from tfr_arrow._core.arrays import numbers_of
from tfr_arrow._core.partitions import NULL_FOLDER
from tfr_arrow._core.types import is_binary
from tfr_arrow._payloads.layouts import decoded, plain_layout
from tfr_arrow._storage.outputs import LONGEST_NAME
from tfr_arrow.errors import SchemaError, unknown_column


def check_keys(schema: pa.Schema, keys: Sequence[str]) -> None:
    for key in keys:
        if key not in schema.names:
            raise unknown_column(key, schema.names)
        kind = schema.field(key).type
        if (
            not key
            or types.is_nested(kind)
            or types.is_null(kind)
            or types.is_float16(kind)
            or isinstance(kind, pa.BaseExtensionType)
        ):
            raise SchemaError(f"column {key!r} ({kind}) cannot name folders; partition_by needs named scalars")


def folders_of(batch: pa.RecordBatch, keys: Sequence[str]) -> tuple[list[str], np.ndarray]:
    """The names of the batch's folders, and each row's index among them."""
    folders, numbers = [""], np.zeros(len(batch), np.int64)
    for key in keys:
        encoded = distinct(batch.column(key))
        names = [_name(key, value) for value in as_bytes(encoded.dictionary)]
        numbers = numbers * len(names) + numbers_of(encoded.indices)
        pairs, numbers = (
            np.unique(numbers, return_inverse=True) if len(folders) > 1 else (np.arange(len(names)), numbers)
        )
        folders = [f"{folders[pair // len(names)]}{names[pair % len(names)]}/" for pair in pairs.tolist()]
    return [folder[:-1] for folder in folders], numbers


def distinct(column: pa.Array) -> pa.DictionaryArray:
    """A column as indices into its distinct values, of which null may be one."""
    column = decoded(column) if types.is_dictionary(column.type) else plain_layout(column)
    return column.dictionary_encode(null_encoding="encode")


def as_bytes(values: pa.Array) -> list[bytes | None]:
    printed = values if is_binary(values.type) else values.cast(pa.large_string())
    return printed.cast(pa.large_binary()).to_pylist()


def _name(key: str, value: bytes | None) -> str:
    text = NULL_FOLDER if value is None else quote(value, safe="")
    if value is not None and text == NULL_FOLDER:
        text = "%5F" + text[1:]
    name = f"{quote(key, safe='')}={text}"
    name = "%2E" + name[1:] if name.startswith(".") else name  # Or readers would pass over it as hidden.
    if len(name) > LONGEST_NAME:
        raise SchemaError(f"column {key!r} has a value that is too long for a folder's name: {name[:60]}...")
    return name
