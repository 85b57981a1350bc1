"""A query on a dataset or a fragment.

`Scanner.from_batches` would not do: it can be read only once, reads far ahead of its consumer, and aborts the process
at exit after an early stop.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds

from tfr_arrow._core.arrays import batch_of, numbers_of
from tfr_arrow._core.decoder import RowFilter
from tfr_arrow._core.options import require_at_least
from tfr_arrow._core.partitions import readable
from tfr_arrow._engines.handover import coalesced, guarded
from tfr_arrow._scan.dividing.parts import Parts
from tfr_arrow._scan.filters.arrow import empty_dataset, evaluated, fields_used
from tfr_arrow._scan.filters.conditions import Filter, with_condition
from tfr_arrow._scan.plan import ScanPlan, first_rows
from tfr_arrow._scan.rows.picking import in_order, picked_from, rows_are_records
from tfr_arrow._scan.rows.reading import RowReader

# `take` remembers the offsets of the records that it passes, at 8 bytes each, up to this many.
MOST_OFFSETS_KEPT = 1 << 24
# The columns that pyarrow adds on request.
TAGS = pa.schema(
    {
        "__fragment_index": pa.int32(),
        "__batch_index": pa.int32(),
        "__last_in_fragment": pa.bool_(),
        "__filename": pa.string(),
    }
)


class RecordScanner:
    """Made by a dataset's or a fragment's `scanner`. It has the methods of `pyarrow.dataset.Scanner`.

    pyarrow's settings for read-ahead, caching and memory are accepted, and have no effect.
    """

    def __init__(
        self,
        parts: Parts,
        row_readers: dict[Any, RowReader],
        fragment_of: Callable[[ScanPlan], Any],
        dataset_filter: RowFilter | None,
        columns: Any = None,
        filter: "Filter | None" = None,
        batch_size: int = 1 << 17,
        batch_readahead: int | None = None,
        fragment_readahead: int | None = None,
        fragment_scan_options: Any = None,
        use_threads: bool = True,
        cache_metadata: bool = True,
        memory_pool: Any = None,
    ) -> None:
        require_at_least(1, "batch_size", batch_size)
        self.dataset_schema = schema = parts.plan.schema
        self._fragment_of = fragment_of
        self.projected_schema = empty_dataset(schema).scanner(columns).projected_schema
        self._parts, self._row_readers = parts, row_readers
        self._plan = parts.plan if use_threads else parts.plan.with_options(threads=1)
        self._filter = with_condition(dataset_filter, filter, schema)
        self._batch_size = batch_size
        names = set(schema.names)
        self._computed: Mapping[str, Any] | None = None
        self._tagged = False
        if columns is None or (isinstance(columns, list) and names.issuperset(columns)):
            self._columns = None if columns is None else tuple(dict.fromkeys(columns))
            return
        if isinstance(columns, list):
            paths = [[name] if name in names else name.removeprefix(".").split(".") for name in columns]
            self._tagged = any(path[0] not in names for path in paths)
            self._columns = tuple(dict.fromkeys(path[0] for path in paths if path[0] in names))
            expressions = [ds.field(*path) for path in paths]
        else:
            expressions = list(getattr(columns, "expressions", columns).values())
            self._columns = tuple(field.name for field in fields_used(expressions, schema))
        self._computed = {str(index): expression for index, expression in enumerate(expressions)}

    def to_batches(self) -> Iterator[pa.RecordBatch]:
        return guarded(self._batches())

    def to_reader(self) -> pa.RecordBatchReader:
        return pa.RecordBatchReader.from_batches(self.projected_schema, self.to_batches())

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any:
        return self.to_reader().__arrow_c_stream__(requested_schema)

    def to_table(self) -> pa.Table:
        return self._table(self._batches(keeps_all=True))

    def head(self, num_rows: int) -> pa.Table:
        require_at_least(0, "num_rows", num_rows)
        return self._table(self._batches(num_rows))

    def count_rows(self) -> int:
        return self._plan.count(self._filter)

    def take(self, indices: Any) -> pa.Table:
        indices = indices if isinstance(indices, pa.Array) else pa.array(indices)
        if not len(indices):
            return self._table([])
        if indices.null_count:
            raise pa.ArrowNotImplementedError("null take indices")
        rows = numbers_of(indices.cast(pa.int64()))
        if rows.min() < 0:
            raise pa.ArrowIndexError(f"index {rows.min()} is out of bounds")
        if not self._tagged and not self._filter and rows_are_records(self._plan):
            return self._table(self._projected(self._row_reader().take(rows).to_batches()))
        wanted, order = np.unique(rows, return_inverse=True)
        return in_order(self._table(picked_from(self._batches(), wanted)), order)

    def _row_reader(self) -> RowReader:
        key = self._columns, self._plan.source.options.threads
        if key not in self._row_readers:
            self._row_readers[key] = RowReader(self._plan, self._columns, MOST_OFFSETS_KEPT)
        return self._row_readers[key]

    def scan_batches(self) -> Iterator[ds.TaggedRecordBatch]:
        return guarded(self._with_fragments())

    def _table(self, batches: Iterable[pa.RecordBatch]) -> pa.Table:
        return pa.Table.from_batches(batches, self.projected_schema)

    def _batches(self, n_rows: int | None = None, keeps_all: bool = False) -> Iterator[pa.RecordBatch]:
        if self._tagged:
            return first_rows((tagged.record_batch for tagged in self._with_fragments()), n_rows)
        batches: Iterator[pa.RecordBatch] = self._plan.batches(self._columns, self._filter, n_rows, keeps_all=keeps_all)
        if n_rows is None and not keeps_all:
            batches = coalesced(batches, self._plan.schema_of(self._columns))
        return self._projected(self._sized(batches))

    def _with_fragments(self) -> Iterator[ds.TaggedRecordBatch]:
        for fragment_index, plan in enumerate(self._parts.plans(self._filter)):
            fragment = self._fragment_of(plan)
            batches = self._sized(plan.batches(self._columns, self._filter))
            batch_index, batch = 0, next(batches, None)
            while batch is not None:
                following = next(batches, None)
                if self._tagged:
                    tags = fragment_index, batch_index, following is None, readable(fragment.path)
                    for field, tag in zip(TAGS, tags, strict=True):
                        batch = batch.append_column(field, pa.repeat(pa.scalar(tag, field.type), len(batch)))
                yield from (ds.TaggedRecordBatch(projected, fragment) for projected in self._projected([batch]))
                batch_index, batch = batch_index + 1, following

    def _sized(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            if len(batch) <= self._batch_size:
                yield batch
            else:
                for start in range(0, len(batch), self._batch_size):
                    yield batch.slice(start, min(self._batch_size, len(batch) - start))

    def _projected(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        schema = self.projected_schema
        for batch in batches:
            if self._computed:
                for piece in evaluated(self._computed, batch).to_batches():
                    yield batch_of(piece.columns, schema, len(piece))
            elif batch.schema.equals(schema, check_metadata=True):
                yield batch
            else:
                yield batch_of([batch.column(name) for name in schema.names], schema, len(batch))
