"""Choose between raw records and Examples for a table, from what its fields say of where they came from.

A reader marks a field, and Parquet and Arrow IPC keep the mark. A `payload` that the user gives overrules it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from tfr_arrow._core.decoder import RAW_MARK, RAW_SCHEMA, TFDS_LAYOUT_MARK
from tfr_arrow._core.options import WriteOptions
from tfr_arrow._core.types import storage_of
from tfr_arrow._payloads.example.leaves import unstorable
from tfr_arrow._payloads.framed import Framed
from tfr_arrow.errors import SchemaError, unknown_column

RECORD_TYPES = pa.binary(), pa.large_binary(), pa.binary_view()


@dataclass(frozen=True)
class RawEncoder:
    """Frames the `record` column as it is. Only a reader's `offset` column may be left out."""

    opening = b""
    row_bytes = 16

    @classmethod
    def of(cls, schema: pa.Schema, in_folders: Sequence[str]) -> "RawEncoder":
        if "record" not in schema.names:
            raise unknown_column("record", schema.names)
        if (kind := schema.field("record").type) not in RECORD_TYPES:
            raise unstorable("record", f"payload='raw' needs it to be binary, not {kind}")
        for name in set(schema.names) - {"record", "offset", *in_folders}:
            raise unstorable(name, "payload='raw' writes only the column 'record'; drop the others")
        return cls()

    def encode(self, batch: pa.RecordBatch) -> Framed:
        records = batch.column("record").cast(pa.large_binary())
        if records.null_count:
            raise unstorable("record", "a record cannot be null")
        _, offsets, data = records.buffers()
        bounds = np.frombuffer(offsets, np.int64, len(records) + 1, 8 * records.offset)
        return Framed.of_spans(np.frombuffer(data or b"", np.uint8), bounds[:-1], bounds[1:], frame=True)


RAW_CHOICE = "pass payload='raw' (--payload raw) to write each value of 'record' as a record, unchanged"
EXAMPLE_CHOICE = "payload='example' (--payload example) to write Examples with a feature for each column"


def writes_raw(schema: pa.Schema, options: WriteOptions, *, from_features: bool = False) -> bool:
    """Raises `SchemaError` where either choice could be wrong. `from_features` says that the columns were decoded."""
    if options.payload != "auto":
        return options.payload == "raw"
    for column in schema:
        for layout in tfds_layouts(column):
            raise unstorable(
                column.name,
                f"TFDS stores {layout}, and would not find it in what we write. To keep its layout, convert the TFDS "
                "folder with payload='example' or with one split. For a layout of our own, write this table with "
                "payload='sequence_example'",
            )
    record = next((column for column in schema if column.name == "record"), None)
    if record is None or record.type not in RECORD_TYPES:
        return False
    others = [name for name in schema.names if name not in (*RAW_SCHEMA.names, *options.partition_by)]
    if RAW_MARK not in (record.metadata or {}):
        if others or from_features:
            return False
        raise SchemaError(f"column 'record' may hold whole records or be a feature; {RAW_CHOICE}, or {EXAMPLE_CHOICE}")
    if others:
        raise SchemaError(
            f"column 'record' holds whole records, which have no place for the column {others[0]!r}; leave that out "
            f"or name it in partition_by, or pass {EXAMPLE_CHOICE}"
        )
    return True


def without_raw_mark(schema: pa.Schema) -> pa.Schema:
    """For a `record` column that is no longer known to hold whole records."""
    for index, column in enumerate(schema):
        if RAW_MARK in (column.metadata or {}):
            kept = {key: value for key, value in column.metadata.items() if key != RAW_MARK}
            schema = schema.set(index, column.with_metadata(kept) if kept else column.remove_metadata())
    return schema


def tfds_layouts(field: pa.Field) -> Iterator[str]:
    """The marks on a field and on those inside it."""
    if layout := (field.metadata or {}).get(TFDS_LAYOUT_MARK):
        yield layout.decode(errors="replace")
    kind = storage_of(field.type)
    for index in range(kind.num_fields):
        yield from tfds_layouts(kind.field(index))
