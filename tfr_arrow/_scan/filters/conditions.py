"""Turn what users give as `filter` into a `RowFilter`. Each kind's library is imported only when that kind is given."""

import sys
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

import numpy as np
import pyarrow as pa

from tfr_arrow._core.decoder import RowFilter
from tfr_arrow._payloads.layouts import take_rows

if TYPE_CHECKING:
    import polars as pl

Filter: TypeAlias = "pa.compute.Expression | pl.Expr | str"


class RowValue(Protocol):
    """An expression that gives a value for each row, where a filter gives a verdict."""

    @property
    def columns(self) -> tuple[str, ...]: ...

    def values(self, batch: pa.RecordBatch) -> pa.Array: ...


def check_filter(condition: "Filter | None") -> None:
    """Refuse what could not suit any schema, before a source is read to find its own."""
    if condition is not None:
        _class_for(condition).check(condition)


def bound_filter(condition: Filter, schema: pa.Schema) -> RowFilter:
    """Raises `pa.ArrowInvalid`, as pyarrow itself would, if the condition does not suit the schema."""
    check_filter(condition)
    return _class_for(condition).bound(condition, schema)


def row_value(expression: "pl.Expr | str") -> RowValue:
    if isinstance(expression, str):
        from tfr_arrow._scan.filters.where import SqlValue

        return SqlValue.of(expression)
    if "polars" in sys.modules and isinstance(expression, sys.modules["polars"].Expr):
        from tfr_arrow._scan.filters.polars import PolarsValue

        return PolarsValue.of(expression)
    raise TypeError(f"a new value is a Polars expression or SQL text, such as pl.lit(0) or '0', not {expression!r}")


def _class_for(condition: Filter) -> Any:
    if isinstance(condition, str):
        from tfr_arrow._scan.filters.where import SqlFilter

        return SqlFilter
    if "polars" in sys.modules and isinstance(condition, sys.modules["polars"].Expr):
        from tfr_arrow._scan.filters.polars import PolarsFilter

        return PolarsFilter
    from tfr_arrow._scan.filters.arrow import ArrowFilter

    return ArrowFilter


def with_condition(earlier: RowFilter | None, condition: Any, schema: pa.Schema) -> RowFilter | None:
    """The filter for the rows that pass `earlier` and then meet `condition`. Either may be None."""
    if condition is None:
        return earlier
    if hasattr(condition, "expressions"):  # pyarrow's datasets take Substrait too.
        [condition] = condition.expressions.values()
    later = bound_filter(condition, schema)
    return later if earlier is None else _BothFilters(earlier, later)


@dataclass(frozen=True)
class _BothFilters:
    first: RowFilter
    second: RowFilter

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self.first.columns + self.second.columns))

    def passing(self, batch: pa.RecordBatch) -> np.ndarray:
        rows = self.first.passing(batch.select(self.first.columns))
        return rows[self.second.passing(take_rows(batch, rows).select(self.second.columns))]

    def possible(self, constants: pa.RecordBatch) -> np.ndarray:
        rows = np.arange(len(constants))
        for row_filter in (self.first, self.second):
            if known := [name for name in constants.schema.names if name in row_filter.columns]:
                rows = rows[row_filter.possible(take_rows(constants, rows).select(known))]
        return rows
