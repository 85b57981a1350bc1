"""A filter written as the condition of a SQL WHERE clause. Polars parses and evaluates it."""

from dataclasses import dataclass

import numpy as np
import polars as pl
import pyarrow as pa

from tfr_arrow.engines.polars_frames import PolarsFilter, to_frame
from tfr_arrow.errors import unknown_column
from tfr_arrow.plans.scanning.filters import RowFilter


@dataclass(frozen=True)
class Where:
    """Give it as `filter` wherever a pyarrow expression may go. Text that is no condition is a `ValueError`."""

    text: str

    def __post_init__(self) -> None:
        self._parsed()

    def bound(self, schema: pa.Schema) -> RowFilter:
        predicate = self._parsed()
        names = list(dict.fromkeys(predicate.meta.root_names()))
        for name in names:
            if name not in schema.names:
                advice = "text goes in 'single quotes', and a name with other signs than _ in \"double quotes\""
                raise _refusal(self.text, f"{unknown_column(name, schema.names)} ({advice})")
        row_filter = _SqlFilter(predicate, self.text)
        try:
            frame = row_filter.frame_of(pa.Table.from_batches([], schema).select(names))
            frame.filter(predicate)
            by_row = predicate.meta.is_row_separable(schema=frame.schema) and not predicate.meta.has_multiple_outputs()
        except pl.exceptions.PolarsError as error:
            raise _refusal(self.text, error) from None
        if not by_row:
            raise _refusal(self.text, "it depends on other rows than the one tested; `tfr-arrow sql` can do that")
        return row_filter

    def _parsed(self) -> pl.Expr:
        try:
            pl.sql_expr(self.text)
            # Without the brackets, a stray last word would be taken for an alias.
            return pl.sql_expr(f"({self.text})")
        except pl.exceptions.PolarsError as error:
            raise _refusal(self.text, error) from None


@dataclass(frozen=True)
class _SqlFilter(PolarsFilter):
    text: str

    def frame_of(self, data: pa.Table | pa.RecordBatch) -> pl.DataFrame:
        frame = to_frame(data)
        if not set(self.text) & set("+-*"):
            return frame
        # Polars' arithmetic wraps around at the column's width.
        return pl.DataFrame([column.cast(pl.Int128) if column.dtype.is_integer() else column for column in frame])

    def passing(self, batch: pa.RecordBatch) -> np.ndarray:
        try:
            return super().passing(batch)
        except pl.exceptions.PolarsError as error:
            raise _refusal(self.text, error) from None


def _refusal(text: str, reason: object) -> pa.ArrowInvalid:
    return pa.ArrowInvalid(f"cannot filter by {text!r}: {str(reason).strip().splitlines()[0]}")
