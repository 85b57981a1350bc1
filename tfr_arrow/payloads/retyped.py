"""A decoder whose columns pass through conversions on their way out."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import pyarrow as pa

from tfr_arrow.errors import Place, SchemaError
from tfr_arrow.payloads.arrays import batch_of
from tfr_arrow.payloads.conform import checked, conform_field
from tfr_arrow.payloads.declared import Declared
from tfr_arrow.payloads.decoder import Columns, Decoder, Located, narrowed
from tfr_arrow.tfrecord.records import Rows


class Conversion(NamedTuple):
    """`convert` takes the inner decoder's column, or nulls if it has none, and may raise `Misfit`."""

    field: pa.Field
    convert: Callable[[pa.Array], pa.Array]


@dataclass(frozen=True)
class Retyped(Decoder):
    """With `complete`, the converted columns are the only ones."""

    inner: Decoder
    conversions: Mapping[str, Conversion]
    complete: bool = False

    def __post_init__(self) -> None:
        for name in ("payload", "one_row_per_record", "infers"):
            object.__setattr__(self, name, getattr(self.inner, name))

    def schema(self, columns: Columns = None) -> pa.Schema:
        inner = pa.schema([]) if self.complete else self.inner.schema(columns)
        fields = {field.name: field for field in inner} | {name: to.field for name, to in self.conversions.items()}
        return narrowed(pa.schema(fields.values(), inner.metadata), columns)

    def locate(self, rows: Rows, columns: Columns) -> Located:
        return self.inner.locate(rows, self._inner_columns(columns))

    def learn(self, findings: Any, first_record: int | None = None) -> Decoder:
        inner = self.inner.learn(findings, first_record)
        return self if inner is self.inner else replace(self, inner=inner)

    def build(self, located: Located, columns: Columns) -> pa.RecordBatch:
        batch = self.inner.build(located, self._inner_columns(columns))
        present = dict(zip(batch.schema.names, batch.columns, strict=True))

        def place(row: int) -> Place:
            return located.rows.place(row if located.record_of_row is None else located.record_of_row[row])

        schema = self.schema(columns)
        arrays = [
            checked(name, self.conversions[name].convert, [present.get(name, pa.nulls(len(batch)))], place)
            if name in self.conversions
            else present[name]
            for name in schema.names
        ]
        return batch_of(arrays, schema, len(batch))

    @property
    def findings(self) -> Any:
        return self.inner.findings

    def misfit(self, wider: Decoder, name: str) -> SchemaError:
        assert isinstance(wider, Retyped)
        return self.inner.misfit(wider.inner, name)

    def has_seen(self, name: str) -> bool:
        return self.inner.has_seen(name)

    def _inner_columns(self, columns: Columns) -> Columns:
        return tuple(self.schema(columns).names) if self.complete else columns


def with_declared_types(decoder: Decoder, declared: Declared) -> Decoder:
    """Apply `schema` and `schema_overrides` to a decoder that does not know of them."""
    if not declared.fields and not declared.complete:
        return decoder
    conversions = {name: Conversion(to, partial(conform_field, field=to)) for name, to in declared.fields.items()}
    return Retyped(decoder, conversions, declared.complete)
