"""What users give as `filter`, and what a scan makes of it once it knows the schema."""

from typing import TYPE_CHECKING, TypeAlias

import pyarrow as pa

from tfr_arrow._core.decoder import RowFilter

if TYPE_CHECKING:
    import polars as pl

Filter: TypeAlias = "pa.compute.Expression | pl.Expr | str"


def bound_filter(condition: Filter, schema: pa.Schema) -> RowFilter:
    """Raises `pa.ArrowInvalid`, as pyarrow itself would, if the condition does not suit the schema."""
    if isinstance(condition, str):
        from tfr_arrow._scan.filters.where import Where

        return Where(condition).bound(schema)
    if hasattr(condition, "bound"):
        return condition.bound(schema)
    from tfr_arrow._scan.filters.arrow import ArrowFilter

    return ArrowFilter.bound(condition, schema)
