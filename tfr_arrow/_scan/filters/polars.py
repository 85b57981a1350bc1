"""A Polars expression as a row filter."""

from dataclasses import dataclass

import numpy as np
import polars as pl
import pyarrow as pa

from tfr_arrow._core.polars_frames import to_frame
from tfr_arrow._core.tensors import with_tensors
from tfr_arrow.errors import unknown_column

OR_SCAN = "or use scan_tfrecord(source).filter(...)"


@dataclass(frozen=True)
class PolarsFilter:
    """The predicate must judge each row alone, since it sees one batch at a time."""

    predicate: pl.Expr

    @staticmethod
    def check(predicate: pl.Expr) -> None:
        # What a selector matches could change as more records are read.
        if predicate.meta.has_multiple_outputs():
            raise ValueError(f"cannot filter by {predicate}: name each column in a pl.col of its own, {OR_SCAN}")

    @classmethod
    def bound(cls, predicate: pl.Expr, schema: pa.Schema) -> "PolarsFilter":
        row_filter = cls(predicate)
        for name in row_filter.columns:
            if name not in schema.names:
                raise pa.ArrowInvalid(f"cannot filter by {predicate}: {unknown_column(name, schema.names)}")
        empty = to_frame(pa.Table.from_batches([], schema).select(row_filter.columns))
        try:
            if not _judges_rows_alone(predicate, empty.schema):
                raise ValueError(f"cannot filter by {predicate}: it depends on other rows; filter the table, {OR_SCAN}")
            empty.filter(predicate)
        except pl.exceptions.PolarsError as error:
            raise pa.ArrowInvalid(f"cannot filter by {predicate}: {str(error).splitlines()[0]}") from None
        return row_filter

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self.predicate.meta.root_names()))

    def passing(self, batch: pa.RecordBatch) -> np.ndarray:
        return self._where(self.predicate, batch)

    def possible(self, constants: pa.RecordBatch) -> np.ndarray:
        return self._where(_relaxed(self.predicate, set(constants.schema.names)), constants)

    def _where(self, predicate: pl.Expr, batch: pa.RecordBatch) -> np.ndarray:
        mask = to_frame(batch).select(predicate.fill_null(False)).to_series().to_numpy()
        return np.flatnonzero(np.broadcast_to(mask, len(batch)))


@dataclass(frozen=True)
class PolarsValue:
    """An expression that gives each row a value, from that row alone."""

    expression: pl.Expr

    @classmethod
    def of(cls, expression: pl.Expr) -> "PolarsValue":
        if expression.meta.has_multiple_outputs():
            raise ValueError(f"cannot compute {expression}: name each column in a pl.col of its own")
        return cls(expression)

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self.expression.meta.root_names()))

    def values(self, batch: pa.RecordBatch) -> pa.Array:
        """With no rows, this checks the expression against the batch's types."""
        frame = to_frame(batch)
        try:
            if not len(batch) and not _judges_rows_alone(self.expression, frame.schema):
                raise ValueError(f"cannot compute {self.expression}: it depends on other rows; compute that first")
            return with_tensors(frame.with_columns(value=self.expression)["value"].rechunk().to_arrow())
        except pl.exceptions.PolarsError as error:
            raise pa.ArrowInvalid(f"cannot compute {self.expression}: {str(error).splitlines()[0]}") from None


def _judges_rows_alone(predicate: pl.Expr, schema: pl.Schema) -> bool:
    meta = predicate.meta
    if meta.is_row_separable(schema=schema):
        return meta.is_length_preserving(schema=schema) or meta.is_literal()
    # Polars does not vouch for `is_in(series.implode())`, though that list is the same for every row.
    match meta.pop():
        case [values, item] if values.meta.is_literal() and meta.eq(item.is_in(values)):
            return _judges_rows_alone(item, schema)
        case [operand] if meta.eq(~operand):
            return _judges_rows_alone(operand, schema)
        case [right, left] if meta.eq(left & right) or meta.eq(left | right):
            return _judges_rows_alone(left, schema) and _judges_rows_alone(right, schema)
    return False


def _relaxed(predicate: pl.Expr, known: set[str]) -> pl.Expr:
    """A predicate over the known columns alone that is true wherever this one is."""
    if set(predicate.meta.root_names()) <= known:
        return predicate
    operands = predicate.meta.pop()
    if len(operands) == 2:
        right, left = operands
        for join in (pl.Expr.and_, pl.Expr.or_):
            if predicate.meta.eq(join(left, right)):
                return join(_relaxed(left, known), _relaxed(right, known))
    return pl.lit(True)
