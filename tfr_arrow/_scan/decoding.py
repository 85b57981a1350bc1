"""Decode chunks into batches on the reading threads, and widen or check the schema as they arrive in order."""

import warnings
from collections import deque
from collections.abc import Generator, Iterable
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa

from tfr_arrow._core.decoder import Columns, Decoder, Located, RowFilter
from tfr_arrow._core.formats import Source
from tfr_arrow._core.passes import Outcome, Pass
from tfr_arrow._core.records import DecodedRows, Rows, Split
from tfr_arrow._payloads.layouts import take_rows
from tfr_arrow._scan.extras import Extras, renumbered
from tfr_arrow._storage.files import DataFile
from tfr_arrow.errors import CorruptRecordError, DecodeError, SchemaError, TFRecordError

DEFERRED_BYTES = 32 << 20
# Copying a decoded row of up to this size takes less time than finding its features again.
NARROW_ROW_BYTES = 256
# A source can have a new feature name in every record, so the warnings about them stop somewhere.
MOST_LATE_FEATURES_NAMED = 20


class SampleMisled(SchemaError):
    """A record does not fit the schema that was inferred from a sample."""


class KindConflict(SchemaError):
    """No one type holds all of a column's values."""


@dataclass(slots=True)
class Decoded:
    """One chunk's result. `batch` is None if the chunk did not fit the schema or was deferred.

    `basis` is the schema that it was decoded with. `rows` has each row's place, counting from `first_record`.
    Those include the rows that a filter dropped, and `passing` then says which of them the batch has. The first of
    them is row number `first_row`. `origin` is the number of the file that the chunk began in, and its start there.
    """

    findings: list[Any] = field(default_factory=list)
    batch: pa.RecordBatch | None = None
    basis: pa.Schema | None = None
    rows: Rows | None = None
    first_record: int | None = None
    passing: np.ndarray | None = None
    first_row: int = 0
    origin: tuple[int, int] = (0, 0)


class Decoding:
    """One query's decoding. A record that does not fit the schema widens it with `widen`, and is otherwise an error.

    `places` fills in `Decoded.rows`. `defers` leaves a large chunk that changes the schema for the caller to read
    again. `watches` looks for new features outside `columns` too. `most_passing` caps the rows that a filter keeps of a
    chunk.
    """

    def __init__(
        self,
        source: Source,
        columns: Columns,
        row_filter: RowFilter | None,
        *,
        widen: bool,
        places: bool = False,
        defers: bool = False,
        watches: bool = False,
        most_passing: int | None = None,
    ) -> None:
        self.source = source
        self.decoder = source.decoder
        self.columns = columns
        self.filter = row_filter
        self.widen = widen
        self.places = places
        self.defers = defers
        self.most_passing = most_passing
        self.in_use = columns if columns is None or not row_filter else tuple(sorted({*columns, *row_filter.columns}))
        self._extras_by_columns: dict[Columns, tuple[Decoder, Extras]] = {}
        self._watches = watches and columns is not None
        self._late_features = 0
        self._builds_all_rows = False
        if self._watches:
            self.decoder = self.decoder.watching()
        refuse_conflicts(self.decoder, self.in_use)

    @property
    def basis(self) -> pa.Schema:
        return self.decoder.schema(self.in_use)

    @property
    def schema(self) -> pa.Schema:
        return self._extras(self.decoder, self.columns).schema

    def run(self, scan_pass: Pass, first_row: int = 0) -> Generator[Decoded, None, None]:
        with closing(scan_pass.run(self._decode)) as outcomes:
            for outcome in outcomes:
                decoded: Decoded = outcome.value
                self._learn(decoded, outcome.first_record)
                if decoded.batch is not None:
                    decoded.batch = renumbered(decoded.batch, self.source.options.row_index_name, first_row)
                if decoded.batch is not None or (self.defers and not outcome.error):
                    assert outcome.chunk
                    decoded.first_record, decoded.first_row = outcome.first_record, first_row
                    decoded.origin = outcome.chunk.counts[0][0].number, outcome.chunk.start
                    yield decoded
                first_row += outcome.rows

    def batch_of(self, rows: Rows, first_record: int | None) -> pa.RecordBatch:
        """Decode some records on this thread. None may be skipped."""
        outcome = self._decode(rows)
        if outcome.problems:
            raise outcome.problems[0].counted_from(first_record)
        self._learn(outcome.value, first_record)
        if outcome.error:
            raise outcome.error.counted_from(first_record)
        return outcome.value.batch

    def outcome_of(self, rows: Rows) -> Outcome:
        """Decode some records on this thread, and leave it to the caller to report those that are skipped."""
        outcome = self._decode(rows)
        self._learn(outcome.value, 0)
        if outcome.error:
            raise outcome.error.counted_from(0)
        return outcome

    def checked(self, scan_pass: Pass) -> Generator[Outcome, None, None]:
        """Check records against the schema without decoding them. Each outcome's value has the record of each row."""

        def locate(rows: Rows) -> Outcome:
            located = self.decoder.locate(rows, self.in_use)
            good = rows if located.each_row is rows else _records_at(located.each_row, rows)
            return Outcome(len(good), (good, located.findings), scan_pass.chunk_bytes, located.problems)

        with closing(scan_pass.run(locate)) as outcomes:
            for outcome in outcomes:
                if outcome.value:
                    outcome.value, findings = outcome.value
                    self._learn(Decoded([findings]), outcome.first_record)
                    yield outcome

    def check_starts(self, files: Iterable[DataFile]) -> None:
        """A file's first record may carry the types of all its rows, so a reader of only later rows needs it too."""
        if self.decoder.infers:
            for file in files:
                first = Pass(self.source.quietly(), [Split.whole(file)], limit=1, chunk_bytes=16 << 10, threads=1)
                with suppress(CorruptRecordError, DecodeError):  # That is for whoever reads the first record to report.
                    deque(self.checked(first), 0)

    def _learn(self, decoded: Decoded, first_record: int | None) -> None:
        while decoded.findings:
            wider = self.decoder.learn(decoded.findings.pop(0), first_record)
            if wider is not self.decoder:
                refuse_conflicts(wider, self.in_use)
                after = wider.schema(self.in_use)
                if not self.widen and after != self.basis:
                    raise self._misled(wider, after)
                if self._watches:
                    self._report_late_features(wider)
                self.decoder = wider

    def _report_late_features(self, wider: Decoder) -> None:
        """An engine turns "all columns but these" into a list of names, which cannot include what the sample missed.

        So a query of at least half of the columns is taken to want the new feature too, and fails.
        """
        known = {*self.decoder.schema().names, *self.source.partitions.types}
        for name in (name for name in wider.schema().names if name not in known):
            error = self.decoder.misfit(wider, name)
            fix = "pass infer_schema_bytes=None to include it, or name the columns that you want in columns="
            error = SampleMisled(f"{error.reason}; {fix}", error.path, error.record, error.offset)
            if 2 * len(self.in_use or ()) >= len(self._extras(self.source.decoder, None).schema):
                raise error
            self._late_features += 1
            if self._late_features <= MOST_LATE_FEATURES_NAMED:
                warnings.warn(str(error), stacklevel=2)

    def _misled(self, wider: Decoder, after: pa.Schema) -> SchemaError:
        before = {field.name: field for field in self.basis}
        changed = [field for field in after if field.name not in before or not field.equals(before[field.name])]
        errors = [(self.decoder.misfit(wider, field.name), field) for field in changed or after]
        error, field = min(errors, key=lambda pair: (pair[0].path is None, pair[0].offset or 0))
        fix = f"pass infer_schema_bytes=None, or name its type, {field.type}, in schema_overrides"
        return SampleMisled(f"{error.reason}; {fix}", error.path, error.record, error.offset)

    def _decode(self, rows: Rows) -> Outcome:
        outcome = Outcome(0, Decoded(), problems=[])
        try:
            batch = self._selected(rows, outcome) if isinstance(rows, DecodedRows) else self._batch(rows, outcome)
        except SchemaError as error:  # `_learn` may yet raise an error that names the record to blame.
            outcome.error = error.counted_from(0)
        else:
            outcome.value.batch, outcome.size = batch, 0 if batch is None else batch.get_total_buffer_size()
        return outcome

    def _selected(self, rows: DecodedRows, outcome: Outcome) -> pa.RecordBatch:
        """The query's columns and rows, out of a batch that has them all."""
        decoder = self.source.decoder

        def select(columns: Columns) -> pa.RecordBatch:
            extras = self._extras(decoder, columns)
            return extras.added_to(rows.batch.select(extras.decoded.names), rows)

        outcome.rows, outcome.value.basis = len(rows), decoder.schema(self.in_use)
        batch = select(self.columns)
        if self.filter:
            outcome.value.passing = self.filter.passing(select(self.filter.columns))
            batch = take_rows(batch, outcome.value.passing)
        # A batch's columns share one allocation, which a few of them must not keep alive.
        is_narrower = 0 < len(decoder.schema(self.columns)) < rows.batch.num_columns
        return pa.concat_batches([batch]) if is_narrower else batch

    def _batch(self, rows: Rows, outcome: Outcome) -> pa.RecordBatch | None:
        decoder = self.decoder
        if self._builds_all_rows and (batch := self._built_then_filtered(decoder, rows, outcome)) is not None:
            return batch
        # Only an exact schema needs every row of the columns that the filter does not read.
        filter_first = self.filter is not None and decoder.one_row_per_record
        first_columns = self.filter.columns if self.filter and filter_first and not self.widen else self.in_use
        located, fitted = self._located(decoder, rows, first_columns, outcome)
        outcome.rows = len(located.rows if located.record_of_row is None else located.record_of_row)
        if self.places:
            each = located.each_row
            outcome.value.rows = Rows(each.files, each.file_numbers, each.numbers, each.offsets)  # Without payloads.
        if fitted is None:
            return None
        if self.filter is None:
            return self._built(fitted, located, self.columns)
        tested = self._built(fitted, located, self.filter.columns)
        passing = outcome.value.passing = self.filter.passing(tested)
        if self.columns is not None and set(self.columns) <= set(self.filter.columns):
            return take_rows(tested.select(self.columns), passing)
        if not filter_first:
            return take_rows(self._built(fitted, located, self.columns), passing)
        if len(passing) < len(located.rows) or not self.widen:
            survivors = located.rows.take(passing)
            located, fitted = self._located(fitted, survivors, self.columns, outcome)
            self._choose_how_to_filter(located, len(passing) / max(len(rows), 1))
            if located.problems:
                passing = outcome.value.passing = passing[np.isin(survivors.offsets, located.rows.offsets)]
        if fitted is not None and self.most_passing is not None and len(passing) > self.most_passing:
            first = slice(self.most_passing)
            passing = passing[first]
            located, fitted = self._located(fitted, located.rows.take(first), self.columns, outcome)
        return None if fitted is None else self._built(fitted, located, self.columns, passing)

    def _choose_how_to_filter(self, located: Located, share_kept: float) -> None:
        """Locating only the rows that pass walks their records twice, which pays if they are few or wide."""
        is_narrow = 0 < located.batch_bytes <= NARROW_ROW_BYTES * len(located.rows)
        self._builds_all_rows = is_narrow and share_kept >= 0.3 and not self.places and self.most_passing is None

    def _built_then_filtered(self, decoder: Decoder, rows: Rows, outcome: Outcome) -> pa.RecordBatch | None:
        """None if anything is amiss or new, since that must not count if it is in a row that the filter drops."""
        assert self.filter is not None
        located = decoder.locate(rows, self.in_use)
        if located.problems:
            return None
        try:
            if decoder.learn(located.findings) is not decoder:
                return None
            tested, wanted = (self._built(decoder, located, names) for names in (self.filter.columns, self.columns))
        except SchemaError:
            return None
        passing = self.filter.passing(tested)
        self._choose_how_to_filter(located, len(passing) / max(len(rows), 1))
        outcome.rows, outcome.value.basis = len(rows), decoder.schema(self.in_use)
        return take_rows(wanted, passing)

    def _located(
        self, decoder: Decoder, rows: Rows, columns: Columns, outcome: Outcome
    ) -> tuple[Located, Decoder | None]:
        """Locate the rows. The decoder is one that fits them, or None if they are not to be decoded now."""
        located = decoder.locate(rows, columns)
        problems: list[TFRecordError] = [*outcome.problems, *located.problems]
        outcome.problems = problems
        outcome.value.findings.append(located.findings)
        wider = decoder.learn(located.findings)
        if wider is decoder:  # Nothing for the consumer to learn either.
            outcome.value.findings.pop()
        elif self.defers and located.batch_bytes > DEFERRED_BYTES:
            return located, None
        outcome.value.basis = wider.schema(self.in_use)
        fits = self.widen or wider is decoder or outcome.value.basis == decoder.schema(self.in_use)
        return located, wider if fits else None

    def _extras(self, decoder: Decoder, columns: Columns) -> Extras:
        made_for, extras = self._extras_by_columns.get(columns, (None, None))
        if extras is None or made_for is not decoder:
            extras = Extras.of(replace(self.source, decoder=decoder), decoder.schema(columns), columns)
            self._extras_by_columns[columns] = decoder, extras
        return extras

    def _built(
        self, decoder: Decoder, located: Located, columns: Columns, row_numbers: np.ndarray | None = None
    ) -> pa.RecordBatch:
        batch = decoder.build(located, columns)
        return self._extras(decoder, columns).added_to(batch, located.each_row, row_numbers)


def _records_at(places: Rows, records: Rows) -> Rows:
    """The records at these places. Both are in the source's order."""
    wanted, keys = ((rows.file_numbers.astype(np.int64) << 32) + rows.numbers for rows in (places, records))
    return records.take(np.searchsorted(keys, wanted))


def refuse_conflicts(decoder: Decoder, columns: Columns) -> None:
    for error in decoder.conflicts(columns).values():
        raise KindConflict(error.reason, error.path, error.record, error.offset)
