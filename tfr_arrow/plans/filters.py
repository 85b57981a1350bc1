"""Row filters, as a scan sees them, and the one for pyarrow expressions."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import pyarrow as pa

from tfr_arrow.payloads.arrays import array_of_numbers, numbers_of


class RowFilter(Protocol):
    @property
    def columns(self) -> tuple[str, ...]:
        """The columns that it reads."""

    def passing(self, batch: pa.RecordBatch) -> np.ndarray:
        """The indices, rising, of the rows that pass, in a batch of `columns`."""

    def possible(self, constants: pa.RecordBatch) -> np.ndarray:
        """The indices of the files that may hold a passing row, given a row of per-file columns for each."""


@dataclass(frozen=True)
class ArrowFilter:
    expression: Any
    columns: tuple[str, ...]

    @classmethod
    def bound(cls, expression: Any, schema: pa.Schema) -> "ArrowFilter":
        """Raises pyarrow's own error if the expression does not suit the schema."""
        return cls(expression, columns_used(expression, schema))

    def passing(self, batch: pa.RecordBatch) -> np.ndarray:
        marker = "#" + max(batch.schema.names, key=len, default="")
        numbered = batch.append_column(marker, array_of_numbers(np.arange(len(batch))))
        kept = _dataset(numbered.schema, [numbered]).to_table([marker], self.expression, use_threads=False)
        return numbers_of(kept.column(0).combine_chunks()) if len(kept) else np.arange(0)

    def possible(self, constants: pa.RecordBatch) -> np.ndarray:
        if set(self.columns) <= set(constants.schema.names):
            return self.passing(constants.select(self.columns))
        return np.arange(len(constants))


def columns_used(expression: Any, schema: pa.Schema) -> tuple[str, ...]:
    """An Expression does not list its columns, so hide some and see whether Arrow can still bind it."""

    def bind(fields: Sequence[pa.Field]) -> None:
        _dataset(pa.schema(fields), []).scanner(columns={"value": expression})

    def needed(kept: list[pa.Field], candidates: list[pa.Field]) -> list[pa.Field]:
        try:
            bind(kept)
        except pa.ArrowInvalid:
            if len(candidates) == 1:
                return candidates
            left, right = candidates[: len(candidates) // 2], candidates[len(candidates) // 2 :]
            left = needed(kept + right, left)
            return left + needed(kept + left, right)
        return []

    bind(list(schema))
    try:
        expression.__reduce__()
    except pa.ArrowNotImplementedError:  # It refers to a column by position.
        return tuple(schema.names)
    return tuple(field.name for field in needed([], list(schema)))


def _dataset(schema: pa.Schema, batches: list[pa.RecordBatch]) -> Any:
    import pyarrow.dataset as ds

    return ds.InMemoryDataset(pa.Table.from_batches(batches, schema))
