"""The decoder for `payload=SomeMessage`: a column for each field."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import pyarrow as pa

from tfr_arrow._core.decoder import Columns, Decoder, Located
from tfr_arrow._core.options import ReadOptions
from tfr_arrow._core.records import Records, Rows
from tfr_arrow._payloads.message.descriptors import Types
from tfr_arrow._payloads.message.parser import MessageParser
from tfr_arrow._payloads.message.tables import TooManyFields, Unfolding
from tfr_arrow.errors import SchemaError

MOST_RECURSIONS = 2
MOST_DECODED_BYTES = 32 << 20


@dataclass(frozen=True, eq=False)
class MessageDecoder(Decoder):
    unfolding: Unfolding
    max_depth: int

    from_features = True

    @classmethod
    def of(cls, types: Types, options: ReadOptions) -> Self:
        """Recursive types unfold less far where they would make too many columns."""
        for recursions in reversed(range(MOST_RECURSIONS + 1)):
            decoder = cls(Unfolding(types, recursions, options.scalars, options.max_columns), options.max_depth)
            with suppress(TooManyFields):
                decoder.schema()
                return decoder
        raise SchemaError(f"{types.root} has more fields than the limit, max_columns={options.max_columns}; raise it")

    @property
    def payload(self) -> str:  # type: ignore[override]
        return self.unfolding.types.root

    def most_chunk_bytes(self, record_bytes: int) -> int:
        """Short messages of a type with many fields grow greatly when decoded, so fewer are read at a time."""
        row_bytes = int(self.parser(None).tables.widths[0])
        return max(MOST_DECODED_BYTES * record_bytes // row_bytes, 4096)

    def schema(self, columns: Columns = None) -> pa.Schema:
        return self.parser(columns).schema

    def locate(self, rows: Rows, columns: Columns) -> Located:
        assert isinstance(rows, Records)
        batch, good, problems = self.parser(columns).records(rows)
        return Located(good, problems, work=batch)

    def build(self, located: Located, columns: Columns) -> pa.RecordBatch:
        return located.work.select(self.schema(columns).names)

    def __getstate__(self) -> dict[str, Any]:
        return {"unfolding": self.unfolding, "max_depth": self.max_depth}

    @cached_property
    def _parsers(self) -> dict[Columns, MessageParser]:
        return {}

    def parser(self, columns: Columns) -> MessageParser:
        if columns not in self._parsers:
            types = self.unfolding.types
            omitted = set() if columns is None else {field.name for field in types.messages[types.root]} - set(columns)
            self._parsers[columns] = MessageParser(self.unfolding, self.max_depth, omitted)
        return self._parsers[columns]
