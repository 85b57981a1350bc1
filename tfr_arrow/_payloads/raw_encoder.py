"""A column of payloads to framed records."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from tfr_arrow._payloads.example.leaves import unstorable
from tfr_arrow._payloads.framed import Framed
from tfr_arrow.errors import unknown_column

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
