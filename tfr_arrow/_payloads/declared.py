"""The types that a user declared through `schema` and `schema_overrides`, as Arrow fields."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import pyarrow as pa

from tfr_arrow._core.options import ReadOptions
from tfr_arrow._core.type_names import type_named


class Declared(NamedTuple):
    """With `complete`, these fields are all that is wanted, in their order."""

    fields: Mapping[str, pa.Field]
    complete: bool

    @classmethod
    def of(cls, options: ReadOptions) -> "Declared":
        fields = {field.name: field for given in (options.schema, options.schema_overrides) for field in _fields(given)}
        return cls(fields, options.schema is not None)


def _fields(given: Any) -> list[pa.Field]:
    if given is None:
        return []
    items = given.items() if isinstance(given, Mapping) else given
    return [item if isinstance(item, pa.Field) else _field(*item) for item in items]


def _field(name: str, kind: Any) -> pa.Field:
    if isinstance(kind, pa.DataType):
        return pa.field(name, kind)
    if isinstance(kind, str):
        return pa.field(name, type_named(kind))
    import polars as pl

    return pl.DataFrame(schema={"_": kind}).to_arrow().schema.field(0).with_name(name)
