"""The scan plan: a source with a settled schema, which every lazy interface reads through. It can be pickled."""

from collections import defaultdict
from collections.abc import Generator, Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import pyarrow as pa

from tfr_arrow._core.decoder import Columns, RowFilter
from tfr_arrow._core.formats import Source
from tfr_arrow._core.kept import KeptChunks
from tfr_arrow._core.partitions import parsed
from tfr_arrow._core.passes import ClaimCheck, Outcome, Pass
from tfr_arrow._core.records import Rows, Split
from tfr_arrow._core.run import Run
from tfr_arrow._core.sizes import CHUNK_BYTES, LARGEST_BATCH_BYTES, widened
from tfr_arrow._core.types import null_bytes
from tfr_arrow._payloads.declared import Declared
from tfr_arrow._payloads.layouts import take_rows
from tfr_arrow._scan.decoding import Decoding
from tfr_arrow._scan.extras import Extras
from tfr_arrow._scan.filters.conditions import Filter, bound_filter
from tfr_arrow._scan.inference import Inference, infer
from tfr_arrow._storage.files import DataFile
from tfr_arrow.errors import unknown_column

# With a declared schema, the sample only has to show how much a chunk grows as it is decoded.
DECLARED_SAMPLE_BYTES = 64 << 10


@dataclass(frozen=True)
class ScanPlan:
    """How to read a source. `exact` says that the schema was inferred from all records.

    A plan may read `only` some splits, and number their rows from `first_row`. If it has `columns`, no others exist.
    One that `watches` reports features that its sample missed, whatever columns a query asks for.
    `kept` has chunks of the sample, for the first call of `batches` that reads their files through.
    """

    source: Source
    exact: bool = False
    chunk_bytes: int = CHUNK_BYTES
    only: Sequence[Split] | None = None
    first_row: int = 0
    columns: Columns = None
    watches: bool = False
    claim_check: ClaimCheck | None = None
    kept: KeptChunks | None = None

    @classmethod
    def for_engine(cls, source: Source, columns: Columns, *, keeps: bool = False) -> "ScanPlan":
        """The plan for an engine, whose queries name columns from the schema that they were shown."""
        plan = replace(cls.sampled(source, columns, keeps=keeps), columns=columns)
        plan.schema_of(columns)
        return replace(plan, watches=not plan.exact and columns is None and source.options.schema is None)

    @classmethod
    def sampled(cls, source: Source, columns: Columns = None, *, keeps: bool = False) -> "ScanPlan":
        """The plan of a lazy reader. With `columns`, it knows of those only.

        `keeps` saves the first query from reading the sample again, but changes where that query's batches end.
        """
        if source.options.schema is not None:
            return cls.of(infer(source, columns, first=DECLARED_SAMPLE_BYTES))
        return cls.of(infer(source, columns, sample=source.options.infer_schema_bytes, keeps=keeps))

    @classmethod
    def of(cls, inference: Inference) -> "ScanPlan":
        plan = cls(inference.source, inference.exact, inference.chunk_bytes, kept=inference.kept)
        if plan.exact:
            plan.check_overrides(inference.columns)
        return plan

    @property
    def splits(self) -> Sequence[Split]:
        return self.source.splits if self.only is None else self.only

    def narrowed(self, splits: Sequence[Split], first_row: int = 0) -> "ScanPlan":
        """The plan for some splits, with the same schema. It holds nothing about other files."""
        source = self.source
        files = {split.file.number: split.file for split in splits}
        whole = {split.file.number for split in splits if split.is_whole}
        source = replace(
            source,
            files=list(files.values()),
            container=source.container.narrowed(list(files.values())),
            partitions=source.partitions.narrowed(self.folder_types, list(files.values())),
            claims=[claim for claim in source.claims if all(file.number in whole for file in claim.files)],
            passed_over=(),
            known_counts={number: source.known_counts[number] for number in files if number in source.known_counts},
        )
        return replace(self, source=source, only=splits, first_row=first_row)

    def in_small_chunks(self) -> "ScanPlan":
        small = widened(CHUNK_BYTES, len(self.source.decoder.schema()))
        return replace(self, chunk_bytes=min(self.chunk_bytes, small))

    def with_options(self, **changes: Any) -> "ScanPlan":
        """Change options that are still read after the source is open, such as `threads`."""
        options = self.source.options.changed(**changes)
        container = self.source.container.with_options(options)
        return replace(self, source=replace(self.source, container=container, options=options))

    def within(self, run: Run | None) -> "ScanPlan":
        return replace(self, source=self.source.within(run))

    def bound(self, condition: "Filter | None") -> RowFilter | None:
        return None if condition is None else bound_filter(condition, self.schema)

    @property
    def known_rows(self) -> int | None:
        """The number of rows, if the files say."""
        counts = [self.source.known_counts.get(split.file.number) if split.is_whole else None for split in self.splits]
        return None if None in counts or not self.source.decoder.one_row_per_record else sum(filter(None, counts))

    @cached_property
    def folder_types(self) -> Mapping[str, pa.DataType]:
        """The columns that folders give."""
        keys = tuple(self.source.partitions.types)
        return Extras.of(self.source, self.source.decoder.schema(keys), keys).from_folders if keys else {}

    def constants(self, file: DataFile) -> dict[str, str | None]:
        """The folder columns that are sure to be the same in all of a file's rows, as text."""
        # A file outside such folders may still have the feature.
        return {
            key: file.partition.get(key)
            for key in self.folder_types
            if self.columns is None or key in self.columns
            if key in file.partition or (self.exact and not self.source.decoder.has_seen(key))
        }

    @cached_property
    def schema(self) -> pa.Schema:
        return self.schema_of(None)

    def schema_of(self, columns: Columns) -> pa.Schema:
        columns = self.columns if columns is None else columns
        schema = Extras.of(self.source, self.source.decoder.schema(columns), columns).schema
        if columns is not None and len(schema) < len(columns):
            missing = next(name for name in columns if name not in schema.names)
            raise unknown_column(missing, ScanPlan(infer(self.source, None, sample=CHUNK_BYTES).source).schema.names)
        return schema

    def check_overrides(self, looked_for: Columns) -> None:
        """Refuse an override that names no feature in any record, since it is probably a typo."""
        source, declared = self.source, Declared.of(self.source.options)
        names = [] if declared.complete else [name for name in declared.fields if name not in source.partitions.types]
        # A read of some columns has not looked for the others. The first records usually have them.
        for size in () if looked_for is None else (CHUNK_BYTES, None):
            if not all(map(source.decoder.has_seen, names)):
                source = infer(source, None, sample=size).source
        has_seen = source.decoder.has_seen
        unseen = [name for name in names if not has_seen(name)]
        if unseen and (known := list(filter(has_seen, ScanPlan(source).schema.names))):
            raise unknown_column(unseen[0], known)

    def batches(
        self,
        columns: Columns = None,
        row_filter: RowFilter | None = None,
        n_rows: int | None = None,
        splits: Sequence[Split] | None = None,
        keeps_all: bool = False,
    ) -> Generator[pa.RecordBatch, None, None]:
        """Up to `n_rows` of the rows that pass, in batches that are never empty. See `Pass` for `keeps_all`."""
        columns = self.columns if columns is None else columns
        self.schema_of(columns)
        if row_filter and self.source.options.row_index_name in row_filter.columns:
            return first_rows(self._filtered_late(columns, row_filter, splits), n_rows)
        plan = self.for_query(columns, row_filter)
        decoding = plan.decoding(columns, row_filter)
        kept = self.kept if plan is self and n_rows is None else None
        scan_pass = replace(plan.scan_pass(columns, row_filter, n_rows, splits), keeps_all=keeps_all, kept=kept)
        return first_rows(self._decoded(decoding, scan_pass), n_rows)

    def for_query(self, columns: Columns, row_filter: RowFilter | None) -> "ScanPlan":
        """The plan that decodes one query, from a catalog where it can. Its chunks need not hold records."""
        skipping = None if self._numbers_rows(columns) else row_filter
        source = self.source.container.for_query(self.source, skipping, exact=self.exact)
        return self if source is self.source else replace(self, source=source)

    def _numbers_rows(self, columns: Columns) -> bool:
        """If so, no record can be skipped unread, since a row's number also counts those that fail the filter."""
        name = self.source.options.row_index_name
        return name is not None and (columns is None or name in columns)

    def decoding(self, columns: Columns, row_filter: RowFilter | None) -> Decoding:
        columns = self.columns if columns is None else columns
        return Decoding(self.source, columns, row_filter, widen=False, watches=self.watches)

    def count(self, row_filter: RowFilter | None = None, splits: Sequence[Split] | None = None) -> int:
        if row_filter or not self.source.decoder.one_row_per_record:
            return sum(map(len, self.batches((), row_filter, splits=splits, keeps_all=True)))
        source = self.for_query((), None).source
        known, unknown = 0, []
        for split in self.splits if splits is None else splits:
            if split.file.number in source.known_counts and split.is_whole:
                known += source.known_counts[split.file.number]
            else:
                unknown.append(split)

        def count_good(rows: Rows) -> Outcome:
            if source.options.on_error == "raise":
                return Outcome(len(rows))
            located = source.decoder.locate(rows, None)  # To agree with the readers on what is skipped.
            return Outcome(len(located.rows), problems=located.problems)

        checked = () if source.options.on_error == "raise" else None
        scan_pass = Pass(source, unknown, columns=checked, keeps_all=True, claim_check=self.claim_check)
        return known + sum(outcome.rows for outcome in scan_pass.run(count_good))

    def scan_pass(
        self, columns: Columns, row_filter: RowFilter | None, n_rows: int | None, splits: Sequence[Split] | None = None
    ) -> Pass:
        """The pass that reads no more than a query needs."""
        source = self.source
        splits = self.splits if splits is None else splits
        splits = splits if self._numbers_rows(columns) else self.pruned(splits, row_filter)
        read = None if columns is None else (*columns, *(row_filter.columns if row_filter else ()))
        limit = n_rows if row_filter is None and source.decoder.one_row_per_record else None
        most = most_rows(source.decoder.schema(read))
        return Pass(source, splits, limit, self.chunk_bytes, columns=read, most_rows=most, claim_check=self.claim_check)

    def pruned(self, splits: Sequence[Split], row_filter: RowFilter | None) -> Sequence[Split]:
        """The splits whose folders do not rule out every row."""
        keys = [key for key in row_filter.columns if key in self.folder_types] if row_filter else []
        if row_filter is None or not keys:
            return splits
        known = [tuple(item for item in self.constants(split.file).items() if item[0] in keys) for split in splits]
        by_keys = defaultdict(list)
        for items in dict.fromkeys(known):
            by_keys[tuple(key for key, _ in items)].append(items)
        possible: set[tuple[tuple[str, str | None], ...]] = {()}
        for names, group in by_keys.items():
            if names:
                arrays = [parsed([dict(items)[key] for items in group], self.folder_types[key]) for key in names]
                possible.update(group[index] for index in row_filter.possible(pa.record_batch(arrays, list(names))))
        return [split for split, items in zip(splits, known, strict=True) if items in possible]

    def _decoded(self, decoding: Decoding, scan_pass: Pass) -> Generator[pa.RecordBatch, None, None]:
        decoding.check_starts(split.file for split in scan_pass.splits or () if split.start)
        with closing(decoding.run(scan_pass, self.first_row)) as results:
            yield from (decoded.batch for decoded in results)

    def _filtered_late(
        self, columns: Columns, row_filter: RowFilter, splits: Sequence[Split] | None
    ) -> Generator[pa.RecordBatch, None, None]:
        """Filter after decoding, since a row's number is known only once the rows before it are counted."""
        both = None if columns is None else tuple(dict.fromkeys([*columns, *row_filter.columns]))
        for batch in self.batches(both, splits=splits):
            kept = take_rows(batch, row_filter.passing(batch.select(row_filter.columns)))
            yield kept if columns is None else kept.select(columns)


def most_rows(schema: pa.Schema) -> int:
    """How many rows to decode at once. Even a short record takes a cell in every column."""
    return LARGEST_BATCH_BYTES // max(sum(map(null_bytes, schema.types)), 1) or 1


def first_rows(batches: Iterable[pa.RecordBatch], n_rows: int | None) -> Generator[pa.RecordBatch, None, None]:
    """Drop empty batches, and stop reading as soon as there are enough rows."""
    with closing(batch for batch in batches if len(batch)) as filled:
        while n_rows != 0 and (batch := next(filled, None)) is not None:
            if n_rows is not None:
                batch = batch.slice(0, n_rows)
                n_rows -= len(batch)
            yield batch


def as_columns(columns: Sequence[str] | None) -> Columns:
    if columns is None:
        return None
    names = (columns,) if isinstance(columns, str) else tuple(columns)
    if len(set(names)) < len(names):
        raise ValueError(f"columns names {next(name for name in names if names.count(name) > 1)!r} twice")
    return names
