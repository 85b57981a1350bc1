"""MindSpore's paging by category: the values of a column, and the rows that have one value, a page at a time."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any, Unpack

import pyarrow as pa
import pyarrow.compute as pc

from tfr_arrow._core.options import ReadKeywords, ReadOptions, public, require_at_least
from tfr_arrow._core.types import unwrapped
from tfr_arrow._formats.mindrecord.format import require_mindrecord
from tfr_arrow._scan.opening.sources import open_source
from tfr_arrow._scan.plan import ScanPlan, as_columns
from tfr_arrow.errors import SchemaError

__all__ = ["categories", "page"]


@public
def categories(source: Any, field: str, **options: Unpack[ReadKeywords]) -> dict[Any, int]:
    """Count the rows of MindRecord files that have each value of the column `field`. The values are in order."""
    counts = Counter[Any]()
    for batch in _plan_for(source, field, options).batches((field,)):
        for item in pc.value_counts(batch.column(0)).to_pylist():
            counts[math.nan if _is_nan(item["values"]) else item["values"]] += item["counts"]
    return dict(sorted(counts.items(), key=lambda item: (item[0] is None, _is_nan(item[0]), item[0])))


@public
def page(
    source: Any,
    field: str,
    value: Any,
    number: int,
    size: int,
    *,
    columns: Sequence[str] | None = None,
    **options: Unpack[ReadKeywords],
) -> pa.Table:
    """Read one page of the MindRecord rows whose column `field` equals `value`.

    Each page has `size` rows, and `number` counts the pages from 0. A page past the last is empty.
    """
    require_at_least(0, "number", number)
    require_at_least(1, "size", size)
    plan, wanted = _plan_for(source, field, options), as_columns(columns)
    column = pc.field(field)
    matches = plan.bound(column.is_null() if value is None else column.is_nan() if _is_nan(value) else column == value)
    kept, before = [], number * size
    for batch in plan.batches(wanted, matches, before + size):
        kept += [batch.slice(before)] if before < len(batch) else []
        before = max(before - len(batch), 0)
    return pa.Table.from_batches(kept, plan.schema_of(wanted))


def _is_nan(value: Any) -> bool:
    return isinstance(value, float) and math.isnan(value)


def _plan_for(source: Any, field: str, options: ReadKeywords) -> ScanPlan:
    plan = ScanPlan(require_mindrecord(open_source(source, ReadOptions(**options))), exact=True)
    kind = unwrapped(plan.schema_of((field,)).field(0).type)
    if pa.types.is_nested(kind):
        raise SchemaError(f"column {field!r} is {kind}, but a category is a single value")
    return plan
