"""The scan plan: a source with a settled schema, which every lazy interface reads through. It can be pickled."""

from collections.abc import Generator, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property

import pyarrow as pa

from tfr_arrow.errors import unknown_column
from tfr_arrow.payloads.arrays import batch_of
from tfr_arrow.payloads.declared import Declared
from tfr_arrow.payloads.decoder import Columns
from tfr_arrow.plans.decoding import Decoding
from tfr_arrow.plans.extras import Extras
from tfr_arrow.plans.filters import RowFilter
from tfr_arrow.plans.inference import Inference
from tfr_arrow.plans.partitions import values_for
from tfr_arrow.plans.passes import Outcome, Pass
from tfr_arrow.plans.source import Source
from tfr_arrow.tfrecord.records import CHUNK_BYTES, Rows, Split

# Sparse features take a cell in every row, so a chunk of them is made small enough for its batch to stay near this.
BATCH_CELLS = 8 << 20


@dataclass(frozen=True)
class ScanPlan:
    """`exact` says that the schema was inferred from all records, which average `record_bytes` (0 if unknown)."""

    source: Source
    exact: bool
    record_bytes: float = 0

    @classmethod
    def sampled(cls, source: Source, columns: Columns = None) -> "ScanPlan":
        """The plan of a lazy reader. With `columns`, it knows of those only."""
        if source.options.schema is not None:
            return cls(source, exact=False)
        return cls.of(Inference(source, columns).sample(source.options.infer_schema_bytes))

    @classmethod
    def of(cls, inference: Inference) -> "ScanPlan":
        plan = cls(inference.source, inference.exact, inference.stream_bytes / max(inference.records, 1))
        if plan.exact and inference.columns is None:
            plan.check_overrides()
        return plan

    @cached_property
    def schema(self) -> pa.Schema:
        return self.schema_of(None)

    def schema_of(self, columns: Columns) -> pa.Schema:
        schema = Extras.of(self.source, self.source.decoder.schema(columns), columns).schema
        if columns is not None and len(schema) < len(columns):
            missing = next(name for name in columns if name not in schema.names)
            raise unknown_column(missing, self._known_names())
        return schema

    def check_overrides(self) -> None:
        """Once all records are known, an override that names no feature is a slip, not a column of nulls."""
        declared = Declared.of(self.source.options)
        has_seen = self.source.decoder.has_seen
        unseen = [name for name in declared.fields if not has_seen(name) and name not in self.source.partitions.types]
        if unseen and not declared.complete and (known := list(filter(has_seen, self.schema.names))):
            raise unknown_column(unseen[0], known)

    def batches(
        self,
        columns: Columns = None,
        row_filter: RowFilter | None = None,
        n_rows: int | None = None,
        splits: Sequence[Split] | None = None,
    ) -> Generator[pa.RecordBatch, None, None]:
        """Up to `n_rows` of the rows that pass, in batches that are never empty."""
        self.schema_of(columns)
        if row_filter and self.source.options.row_index_name in row_filter.columns:
            return first_rows(self._filtered_late(columns, row_filter, splits), n_rows)
        decoding = Decoding(self.source, columns, row_filter, widen=False)
        results = decoding.run(self.scan_pass(columns, row_filter, n_rows, splits))
        return first_rows((decoded.batch for decoded in results), n_rows)

    def count(self, row_filter: RowFilter | None = None, splits: Sequence[Split] | None = None) -> int:
        source = self.source
        if row_filter or not source.decoder.one_row_per_record:
            return sum(map(len, self.batches((), row_filter, splits=splits)))
        known, unknown = 0, []
        for split in source.splits if splits is None else splits:
            if split.file.number in source.known_counts and split == Split.whole(split.file):
                known += source.known_counts[split.file.number]
            else:
                unknown.append(split)

        def count_good(rows: Rows) -> Outcome:
            if source.options.on_error == "raise":
                return Outcome(len(rows))
            located = source.decoder.locate(rows, None)  # To agree with the readers on what is skipped.
            return Outcome(len(located.rows), problems=located.problems)

        return known + sum(outcome.rows for outcome in Pass(source, unknown, keeps_all=True).run(count_good))

    def scan_pass(
        self, columns: Columns, row_filter: RowFilter | None, n_rows: int | None, splits: Sequence[Split] | None = None
    ) -> Pass:
        """The pass that reads no more than a query needs."""
        source = self.source
        scan_pass = Pass(source, self.pruned(source.splits if splits is None else splits, row_filter))
        if row_filter is None and source.decoder.one_row_per_record:
            scan_pass.limit = n_rows
        if self.record_bytes:
            width = max(len(source.decoder.schema(columns)), 1)
            scan_pass.chunk_bytes = min(CHUNK_BYTES, max(int(BATCH_CELLS / width * self.record_bytes), 4096))
        return scan_pass

    def pruned(self, splits: Sequence[Split], row_filter: RowFilter | None) -> Sequence[Split]:
        """The splits whose folders do not rule out every row."""
        source = self.source
        keys = tuple(key for key in source.partitions.types if row_filter and key in row_filter.columns)
        if row_filter is None or not keys or source.options.row_index_name is not None:
            return splits
        types = Extras.of(source, source.decoder.schema(keys), keys).from_folders
        # A file outside such folders may still have the feature.
        keys = tuple(
            key
            for key in keys
            if key in types and not (source.decoder.has_seen(key) and any(key not in s.file.partition for s in splits))
        )
        arrays = [values_for((split.file for split in splits), key, types[key]) for key in keys]
        constants = batch_of(arrays, pa.schema({key: types[key] for key in keys}), len(splits))
        return [splits[index] for index in row_filter.possible(constants)]

    def _filtered_late(
        self, columns: Columns, row_filter: RowFilter, splits: Sequence[Split] | None
    ) -> Generator[pa.RecordBatch, None, None]:
        """A row's number is known only once the rows before it are counted."""
        both = None if columns is None else tuple(dict.fromkeys([*columns, *row_filter.columns]))
        for batch in self.batches(both, splits=splits):
            kept = batch.take(row_filter.passing(batch.select(row_filter.columns)))
            yield kept if columns is None else kept.select(columns)

    def _known_names(self) -> list[str]:
        source = Inference(self.source, None).sample(CHUNK_BYTES).source
        return replace(self, source=source).schema.names


def first_rows(batches: Iterable[pa.RecordBatch], n_rows: int | None) -> Generator[pa.RecordBatch, None, None]:
    """Drop empty batches, and stop reading as soon as there are enough rows."""
    with closing(batch for batch in batches if len(batch)) as filled:
        while n_rows != 0 and (batch := next(filled, None)) is not None:
            if n_rows is not None:
                batch = batch.slice(0, n_rows)
                n_rows -= len(batch)
            yield batch
