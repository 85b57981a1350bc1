"""Decoders that wrap another decoder and convert its columns."""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import pyarrow as pa

from tfr_arrow._core.arrays import batch_of
from tfr_arrow._core.decoder import Columns, Decoder, Located, narrowed
from tfr_arrow._core.records import Rows
from tfr_arrow._payloads.conform import conform_field
from tfr_arrow._payloads.declared import Declared
from tfr_arrow._payloads.misfit import checked
from tfr_arrow.errors import SchemaError


class Conversion(NamedTuple):
    """`convert` takes the inner columns named in `inputs`, or nulls for those it lacks, and may raise `Misfit`."""

    inputs: tuple[str, ...]
    convert: Callable[..., pa.Array]


# A decoder's schema, and the conversion for each column that is not the inner decoder's as it is.
Converted = tuple[pa.Schema, Mapping[str, Conversion]]


@dataclass(frozen=True, eq=False)
class Converting(Decoder):
    """A subclass says what it makes of the inner decoder's columns, whose types may change as more is learnt."""

    inner: Decoder

    def __post_init__(self) -> None:
        for name in ("payload", "one_row_per_record", "infers", "reads_examples", "reads_events", "from_features"):
            object.__setattr__(self, name, getattr(self.inner, name))

    @abstractmethod
    def output(self, inner_schema: pa.Schema, columns: Columns) -> Converted:
        """`inner_schema` is that of `inner_columns(columns)`."""

    def inner_columns(self, columns: Columns) -> Columns:
        return columns

    def schema(self, columns: Columns = None) -> pa.Schema:
        return self._output(columns)[0]

    def conflicts(self, columns: Columns = None) -> dict[str, SchemaError]:
        return self.inner.conflicts(self.inner_columns(columns))

    def watching(self) -> Decoder:
        return replace(self, inner=self.inner.watching())

    def locate(self, rows: Rows, columns: Columns) -> Located:
        return self.inner.locate(rows, self.inner_columns(columns))

    def learn(self, findings: Any, first_record: int | None = None) -> Decoder:
        inner = self.inner.learn(findings, first_record)
        return self if inner is self.inner else replace(self, inner=inner)

    def build(self, located: Located, columns: Columns) -> pa.RecordBatch:
        batch = self.inner.build(located, self.inner_columns(columns))
        present = dict(zip(batch.schema.names, batch.columns, strict=True))
        schema, conversions = self._output(columns)

        def converted(name: str) -> pa.Array:
            inputs = [present[key] if key in present else pa.nulls(len(batch)) for key in conversions[name].inputs]
            return checked(name, conversions[name].convert, inputs, lambda row: located.each_row.place(row))

        arrays = [converted(name) if name in conversions else present[name] for name in schema.names]
        return batch_of(arrays, schema, len(batch))

    @property
    def findings(self) -> Any:
        return self.inner.findings

    @property
    def describes_itself(self) -> bool:
        return self.inner.describes_itself

    def misfit(self, wider: Decoder, name: str) -> SchemaError:
        assert isinstance(wider, Converting)
        before, after = (decoder.inner.schema(decoder.inner_columns((name,))) for decoder in (self, wider))
        return self.inner.misfit(wider.inner, next((field.name for field in after if field not in before), name))

    def has_seen(self, name: str) -> bool:
        return self.inner.has_seen(name)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), tuple(getattr(self, field.name) for field in fields(self))

    @cached_property
    def _outputs(self) -> dict[Columns, Converted]:
        return {}

    def _output(self, columns: Columns) -> Converted:
        if columns not in self._outputs:
            self._outputs[columns] = self.output(self.inner.schema(self.inner_columns(columns)), columns)
        return self._outputs[columns]


@dataclass(frozen=True, eq=False)
class Retyped(Converting):
    declared: Declared

    def output(self, inner_schema: pa.Schema, columns: Columns) -> Converted:
        declared = self.declared.fields
        kept = {} if self.declared.complete else {field.name: field for field in inner_schema}
        schema = narrowed(pa.schema((kept | dict(declared)).values(), inner_schema.metadata), columns)
        return schema, {name: Conversion((name,), partial(conform_field, field=to)) for name, to in declared.items()}

    def inner_columns(self, columns: Columns) -> Columns:
        if not self.declared.complete:
            return columns
        return tuple(name for name in self.declared.fields if columns is None or name in columns)
