"""What a scan needs from a payload, and the simplest payload: raw records.

A decoder is immutable and picklable, and holds what is known of the schema so far. Threads `locate` and `build` with
it; the scan feeds each chunk's findings to `learn`, in order, and so gets the next decoder.

`columns` is a tuple of names, or None for all. It may hold names that the decoder does not have, which it ignores.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
import pyarrow as pa

from tfr_arrow._core.arrays import array_of_numbers, array_of_spans, batch_of
from tfr_arrow._core.records import Records, Rows
from tfr_arrow.errors import SchemaError, TFRecordError

Columns = tuple[str, ...] | None
# Keys of field metadata that tell a writer where a field came from. Parquet and Arrow IPC files store them.
RAW_MARK, TFDS_LAYOUT_MARK = b"tfr_arrow.raw", b"tfr_arrow.tfds_layout"


@dataclass(slots=True)
class Located:
    """What `locate` found in a chunk: `rows` has the records that decode, and `problems` an error for each other one.

    `findings` is for `learn`, and `work` for `build`. If a record can give several rows or none, `record_of_row` has
    the place in `rows` of each row's record.
    `batch_bytes` estimates the batch's size, for payloads that can come out much larger than their records.
    """

    rows: Any
    problems: list[TFRecordError] = field(default_factory=list)
    findings: Any = None
    work: Any = None
    record_of_row: np.ndarray | None = None
    batch_bytes: int = 0

    @property
    def each_row(self) -> Any:
        """`rows`, with an item for each row of the batch."""
        return self.rows if self.record_of_row is None else self.rows.take(self.record_of_row)


class Decoder(ABC):
    payload: str
    one_row_per_record = True
    # Whether the types are learnt from the records, so that a later record may change the schema.
    infers = False
    # Whether the records are Examples or SequenceExamples, and whether they are the events of a TensorBoard log.
    reads_examples = False
    reads_events = False
    # Whether every column is a field of a record. If not, as in Parquet, one may hold whole serialized records.
    from_features = False

    @abstractmethod
    def schema(self, columns: Columns = None) -> pa.Schema:
        """The wanted columns, in the decoder's own order."""

    @abstractmethod
    def build(self, located: Located, columns: Columns) -> pa.RecordBatch:
        """A batch of `schema(columns)`. The decoder has learnt these findings, which cover at least these columns."""

    def locate(self, rows: Rows, columns: Columns) -> Located:
        return Located(rows)

    def learn(self, findings: Any, first_record: int | None = None) -> "Decoder":
        """A decoder that also fits these findings. If they hold nothing new, it is this same object."""
        return self

    @property
    def findings(self) -> Any:
        """All that has been learnt, in a form that another process's decoder can `learn`."""
        return None

    @property
    def describes_itself(self) -> bool:
        """Whether the files' own stored schemas have typed every column so far."""
        return False

    def watching(self) -> "Decoder":
        """A decoder whose findings also show any new feature, when only some columns are located."""
        return self

    def conflicts(self, columns: Columns = None) -> dict[str, SchemaError]:
        """An error for each wanted column whose values fit no single type. It is raised only if the column is read."""
        return {}

    def outline(self, columns: Columns = None) -> Any:
        """What users see of all that has been learnt, to be compared with another decoder's."""
        return self.schema(columns), set(self.conflicts(columns))

    def misfit(self, wider: "Decoder", name: str) -> SchemaError:
        """The error, at the record to blame, for a column that `wider` has added or changed."""
        return SchemaError(f"column {name!r} has changed")

    def has_seen(self, name: str) -> bool:
        """Whether the column was found in the data. One that the options only declare does not count."""
        return name in self.schema((name,)).names


def narrowed(schema: pa.Schema, columns: Columns) -> pa.Schema:
    if columns is None:
        return schema
    wanted = set(columns)
    return pa.schema([column for column in schema if column.name in wanted], schema.metadata)


RAW_SCHEMA = pa.schema([pa.field("record", pa.binary(), metadata={RAW_MARK: b"1"}), ("offset", pa.int64())])


class RawDecoder(Decoder):
    payload = "raw"

    def schema(self, columns: Columns = None) -> pa.Schema:
        return narrowed(RAW_SCHEMA, columns)

    def build(self, located: Located, columns: Columns) -> pa.RecordBatch:
        records: Records = located.rows
        schema = self.schema(columns)
        arrays = [
            array_of_spans(records.data, records.starts, records.ends)
            if name == "record"
            else array_of_numbers(records.offsets)
            for name in schema.names
        ]
        return batch_of(arrays, schema, len(records))


class RowFilter(Protocol):
    @property
    def columns(self) -> tuple[str, ...]:
        """The columns that it reads."""

    def passing(self, batch: pa.RecordBatch) -> np.ndarray:
        """The indices of the rows that pass, in ascending order. The batch has just `columns`."""

    def possible(self, constants: pa.RecordBatch) -> np.ndarray:
        """The indices of the rows that may pass, given only some of `columns`."""
