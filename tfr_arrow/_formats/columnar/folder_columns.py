"""The columns that a Parquet or IPC file leaves to its `key=value` folders, whose names hold no types.

A note in the schema's metadata keeps their types and places. It is a stored format: see docs/reference/converting.md.
"""

import base64
import json
from collections.abc import Callable, Sequence

import pyarrow as pa

from tfr_arrow._storage.files import DataFile
from tfr_arrow.errors import TFRecordError

NOTE = b"tfr_arrow.folders.1"


def without_folder_columns(schema: pa.Schema, keys: Sequence[str]) -> pa.Schema:
    """Other programs expect a column that folders give to be in no file."""
    if not keys:
        return schema
    places = sorted(map(schema.get_field_index, keys))
    serialized = pa.schema(map(schema.field, places)).serialize()
    note = json.dumps({"places": places, "schema": base64.b64encode(serialized).decode()})
    return pa.schema([field for field in schema if field.name not in keys], {**(schema.metadata or {}), NOTE: note})


def with_folder_columns(stored: pa.Schema, file: DataFile, can_be: Callable[[str, pa.DataType], bool]) -> pa.Schema:
    """Put back each noted column that the file's folders still name, if their values fit its type."""
    metadata = dict(stored.metadata or {})
    if NOTE not in metadata:
        return stored
    try:
        note = json.loads(metadata.pop(NOTE))
        fields = list(stored)
        noted = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(note["schema"])))
        for place, field in zip(note["places"], noted, strict=True):
            if field.name in file.partition and field.name not in stored.names and can_be(field.name, field.type):
                fields.insert(place, field)
    except (ValueError, TypeError, LookupError, OverflowError, RecursionError, OSError, EOFError, pa.ArrowException):
        raise TFRecordError("its note of the types of its folders' columns is damaged", file.path) from None
    return pa.schema(fields, metadata or None)
