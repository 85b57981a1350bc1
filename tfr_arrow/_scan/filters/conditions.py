"""What users give as `filter`, and what a scan makes of it once it knows the schema."""

from typing import TYPE_CHECKING, Protocol, TypeAlias

import numpy as np
import pyarrow as pa

if TYPE_CHECKING:
    import polars as pl

Filter: TypeAlias = "pa.compute.Expression | pl.Expr | str"


class RowFilter(Protocol):
    @property
    def columns(self) -> tuple[str, ...]:
        """The columns that it reads."""

    def passing(self, batch: pa.RecordBatch) -> np.ndarray:
        """The indices, rising, of the rows that pass, in a batch of `columns`."""

    def possible(self, constants: pa.RecordBatch) -> np.ndarray:
        """The indices of the rows that may pass, given only some of `columns`."""


def bound_filter(condition: Filter, schema: pa.Schema) -> RowFilter:
    """Raises `pa.ArrowInvalid`, as pyarrow itself would, if the condition does not suit the schema."""
    if isinstance(condition, str):
        from tfr_arrow._scan.filters.where import Where

        return Where(condition).bound(schema)
    from tfr_arrow._scan.filters.arrow import ArrowFilter

    return ArrowFilter.bound(condition, schema)
