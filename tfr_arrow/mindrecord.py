"""MindSpore's paging by category. The index saves reading where it can be trusted; the answers are the same without."""

import math
import sqlite3
from collections import Counter
from collections.abc import Sequence
from itertools import groupby
from typing import Any, Unpack

import pyarrow as pa
import pyarrow.compute as pc

from tfr_arrow._core.options import ReadKeywords, ReadOptions, public, require_at_least
from tfr_arrow._core.records import Split
from tfr_arrow._core.types import is_text, unwrapped
from tfr_arrow._formats.mindrecord.container import MindRecordContainer
from tfr_arrow._formats.mindrecord.decoder import MindRecordDecoder
from tfr_arrow._formats.mindrecord.format import require_mindrecord
from tfr_arrow._formats.mindrecord.header import Shard
from tfr_arrow._formats.mindrecord.index import column_of, current_index, has_whole_strings
from tfr_arrow._scan.filters.arrow import ArrowFilter
from tfr_arrow._scan.opening.sources import open_source
from tfr_arrow._scan.plan import ScanPlan, as_columns
from tfr_arrow.errors import SchemaError

__all__ = ["categories", "page"]


@public
def categories(source: Any, field: str, **options: Unpack[ReadKeywords]) -> dict[Any, int]:
    """Each value of a column with its number of rows, in ascending order. `options` are the fields of `ReadOptions`."""
    paging = _Paging(source, field, options)
    counts = paging.indexed_counts()
    if counts is None:
        counts = Counter()
        for batch in paging.plan.batches((field,)):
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
    """Page `number`, from 0, of the rows whose `field` is `value`, at `size` rows a page. Past the end it is empty."""
    require_at_least(0, "number", number)
    require_at_least(1, "size", size)
    paging, wanted = _Paging(source, field, options), as_columns(columns)
    plan, schema = paging.plan, paging.plan.schema_of(wanted)
    matches = ArrowFilter.bound(pc.field(field).is_nan() if _is_nan(value) else pc.field(field) == value, plan.schema)
    if indexed := paging.indexed_splits(value, number * size, size):
        splits, rows = indexed
        table = pa.Table.from_batches(plan.batches(wanted, matches, splits=splits), schema)
        if len(table) == rows:
            return table
    kept, before = [], number * size
    for batch in plan.batches(wanted, matches, before + size):
        kept += [batch.slice(before)] if before < len(batch) else []
        before = max(before - len(batch), 0)
    return pa.Table.from_batches(kept, schema)


def _is_nan(value: Any) -> bool:
    return isinstance(value, float) and math.isnan(value)


class _Paging:
    def __init__(self, source: Any, field: str, options: ReadKeywords) -> None:
        opened = require_mindrecord(open_source(source, ReadOptions(**options)))
        assert isinstance(opened.container, MindRecordContainer)
        self.container = opened.container
        self.plan = ScanPlan(opened, exact=True)
        kind = unwrapped(self.plan.schema_of((field,)).field(0).type)
        if pa.types.is_nested(kind):
            raise SchemaError(f"column {field!r} is {kind}, but a category is a single value")
        # Only these does an index hold exactly as they are read.
        is_integer = pa.types.is_integer(kind) and kind != pa.uint64()
        self.value_type = int if is_integer else str if is_text(kind) else None
        decoder = opened.decoder
        reads_all = opened.options.on_error == "raise" and opened.options.row_index_name is None
        columns = decoder.layout.columns if isinstance(decoder, MindRecordDecoder) and reads_all else ()
        self.stored_name = next((column.fields[0].name for column in columns if column.arrow.name == field), None)

    def indexed_counts(self) -> Counter[Any] | None:
        counts: Counter[Any] = Counter()
        for shard in self.container.shards.values():
            found = self._query(shard, "SELECT {0}, count(*) FROM INDEXES GROUP BY 1")
            if (
                found is None
                or sum(count for value, count in found if type(value) is self.value_type) != shard.header.rows
            ):
                return None
            counts.update(dict(found))
        return counts

    def indexed_splits(self, value: Any, before: int, size: int) -> tuple[list[Split], int] | None:
        """Splits whose matching rows are the page's, and how many those are."""
        if type(value) is not self.value_type:
            return None
        splits, taken = [], 0
        for shard in self.container.shards.values():
            query = "SELECT ROW_GROUP_ID, ROW_ID FROM INDEXES WHERE {0} = ? ORDER BY ROW_ID LIMIT ?"
            found = self._query(shard, query, value, before + size - taken)
            if found is None or not all(type(row) is int and 0 <= row < shard.header.rows for _, row in found):
                return None
            found, before = found[before:], max(before - len(found), 0)
            for _, in_group in groupby(found, lambda item: item[0]):
                rows = [row for _, row in in_group]
                splits.append(self.container.split_of(shard.file, rows[0], rows[-1] + 1))
            taken += len(found)
            if taken == size:
                break
        return splits, taken

    def _query(self, shard: Shard, query: str, *parameters: Any) -> list[Any] | None:
        """The rows of a query on the field's column, or None if the shard has no sound index of it."""
        if self.stored_name not in shard.header.index_fields or self.value_type is None:
            return None
        with current_index(shard) as index:
            if index is None or (self.value_type is str and not has_whole_strings(index)):
                return None
            try:
                return index.execute(query.format(f"INDEXES.{column_of(self.stored_name)}"), parameters).fetchall()
            except (sqlite3.DatabaseError, OverflowError):
                return None
