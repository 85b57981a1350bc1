"""Read rows by their numbers, and decode no others. `take`, `get` and `random_access` all come here."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import groupby, pairwise, starmap

import numpy as np
import pyarrow as pa

from tfr_arrow._core.arrays import array_of_numbers
from tfr_arrow._core.decoder import Columns, RawDecoder
from tfr_arrow._core.passes import Outcome, Pass
from tfr_arrow._core.records import Records, Rows, Split
from tfr_arrow._core.sizes import CHUNK_BYTES
from tfr_arrow._scan.decoding import Decoding
from tfr_arrow._scan.plan import ScanPlan, most_rows
from tfr_arrow._scan.rows.copies import CopyReader
from tfr_arrow._scan.rows.finding import MakeIndex, RowFinder, Stretch
from tfr_arrow._scan.rows.picking import in_order, no_such_row, out_of_bounds, pick_row, rows_are_records
from tfr_arrow._storage.files import DataFile
from tfr_arrow.errors import CorruptRecordError, TFRecordError

# The records that are read and decoded at once.
TAKEN_BYTES = 64 << 20
# Where a format finds rows by itself, those that are about this near are read together.
NEAR_BYTES = CHUNK_BYTES // 4

Places = Sequence[tuple[Stretch, np.ndarray]]


class WrongIndex(Exception):
    """The offsets that an index or a catalog gives are wrong or gone. Its argument is the file's number."""


class RowReader:
    """Reads rows of a plan whose payload has one row a record. Threads may share it, unless it may `widen`."""

    def __init__(self, plan: ScanPlan, columns: Columns, most_offsets: float, *, widen: bool = False) -> None:
        self.plan = plan
        self.finder = RowFinder(plan, most_offsets)
        self.decoding = Decoding(plan.source, columns, None, widen=True) if widen else plan.decoding(columns, None)
        self._most_rows = most_rows(self.decoding.basis)
        self._started: set[int] = set()
        self._damaged: set[int] = set()
        self._has_told_length = False
        self._copies = CopyReader(plan, self.decoding.columns, for_loader=False)

    def take(self, rows: np.ndarray) -> pa.Table:
        """These rows in this order. There is at least one, none is negative, and one past the end is an IndexError."""
        wanted, order = np.unique(rows, return_inverse=True)
        while True:
            try:
                return self._take(wanted, order)
            except WrongIndex as wrong:
                self.finder.distrust(*wrong.args)

    def place_all(self, *, widens: bool = True, make_index: MakeIndex | None = None) -> int:
        """Find every row, and return their number. The schema then fits all that was read, and widens no more.

        Without `widens`, records are only framed, which is several times quicker, and the schema stays the sample's.
        """
        source, decoding = self.plan.source, self.decoding
        only_frames = not widens and source.format.holds_records and source.options.on_error == "raise"
        if only_frames:
            decoding = Decoding(replace(source, decoder=RawDecoder()), (), None, widen=False)
        self.finder.look_for_indexes(make_index)
        row_map = self.finder.find(None, decoding, lambda *passing: None)
        unread = [stretch.split.file for stretch in row_map.stretches if only_frames or not stretch.was_read]
        if not self.plan.exact:
            self.decoding.check_starts(unread)
        self._started.update(file.number for file in unread)
        source = replace(self.plan.source, decoder=self.decoding.decoder)
        self.plan = replace(self.plan, source=source, exact=self.plan.exact or not unread)
        if self.plan.exact:
            self.plan.check_overrides(self.decoding.columns)
        self.decoding = self.plan.decoding(self.decoding.columns, None)
        self._has_told_length = True
        self._copies = CopyReader(self.plan, self.decoding.columns, for_loader=True)
        assert row_map.total is not None
        return row_map.total

    def payload_of(self, row: int) -> tuple[np.ndarray, int, int] | None:
        """As `Container.payload_at`, after `place_all`. It is None too if the row's offset is not known."""
        stretch, within = self.finder.map.place(row)
        if stretch is None or stretch.offsets is None:
            return None
        try:
            offset, end = stretch.offsets.span(within)
        except (OSError, TFRecordError):
            return None
        file, container = stretch.split.file, self.plan.source.container
        return container.payload_at(file, offset, end - offset) if 0 <= offset < end <= file.size else None

    def _check_start(self, file: DataFile) -> None:
        """A file's first record may carry the types of all its rows, so it is looked at once before any other."""
        if file.number not in self._started:
            if not self.plan.exact:
                self.decoding.check_starts([file])
            self._started.add(file.number)

    def _take(self, wanted: np.ndarray, order: np.ndarray) -> pa.Table:
        batches: list[pa.RecordBatch] = []
        numbers: list[np.ndarray] = []

        def add(batch: pa.RecordBatch, own: np.ndarray) -> None:
            batches.append(self._numbered(batch, own))
            numbers.append(own)

        def decode(rows: Rows, first_record: int | None, own: np.ndarray) -> None:
            add(self.decoding.batch_of(rows, first_record), own)

        def remaining() -> np.ndarray:
            return np.setdiff1d(wanted, np.concatenate(numbers), assume_unique=True) if numbers else wanted

        row_map = self.finder.map
        if not row_map.has(wanted).all():
            row_map = self.finder.find(wanted, self.decoding, decode)
            if not (placed := row_map.has(wanted)).all():
                raise out_of_bounds(wanted[placed.argmin()], row_map.total or 0)
        rest, done, places = remaining(), 0, []
        for stretch, within in row_map.places(rest):
            if (batch := self._copies.rows(stretch, within)) is None:
                places.append((stretch, within))
            else:
                add(batch, rest[done : done + len(within)])
            done += len(within)
        rest, done = remaining(), 0
        for rows, first_record in self._read(places):
            if len(rows) == len(order) and isinstance(rows, Records):
                # It is quicker to put the records in order than the columns that are made of them.
                decode(rows.take(order), first_record, wanted[order])
                return pa.Table.from_batches(batches)
            decode(rows, first_record, rest[done : done + len(rows)])
            done += len(rows)
        return in_order(pa.Table.from_batches(batches), np.argsort(np.concatenate(numbers))[order])

    def _numbered(self, batch: pa.RecordBatch, rows: np.ndarray) -> pa.RecordBatch:
        name = self.plan.source.options.row_index_name
        if name is None or (index := batch.schema.get_field_index(name)) < 0:
            return batch
        return batch.set_column(index, batch.field(index), array_of_numbers(rows + self.plan.first_row))

    def _read(self, places: Places) -> Iterator[tuple[Rows, int | None]]:
        """The stored rows at these places, in pieces, each with the number in its file that its records count from."""
        for stretch, _ in places:
            if not stretch.was_read:
                self._check_start(stretch.split.file)
        for has_offsets, alike in groupby(places, lambda place: place[0].offsets is not None):
            if has_offsets:
                yield from self._at_offsets(list(alike))
            else:
                yield from (piece for stretch, rows in alike for piece in self._without_offsets(stretch, rows))

    def _at_offsets(self, places: Places) -> Iterator[tuple[Rows, int]]:
        offsets, ends = map(np.concatenate, zip(*starmap(_spans, places), strict=True))
        labels = [(stretch.split.file.number, stretch.first_record, stretch.split.file.size) for stretch, _ in places]
        file_numbers, first_records, limits = np.repeat(np.array(labels).T, [len(rows) for _, rows in places], 1)
        files = {stretch.split.file.number: stretch.split.file for stretch, _ in places}
        every = Rows(files, file_numbers, first_records + np.concatenate([rows for _, rows in places]), offsets)
        if (is_outside := (offsets < 0) | (ends <= offsets) | (ends > limits)).any():
            raise WrongIndex(int(file_numbers[is_outside.argmax()]))
        sizes = ends - offsets
        cuts = [0, len(sizes)]
        if sizes.sum() > TAKEN_BYTES or len(sizes) > self._most_rows:
            pieces = np.cumsum(sizes) // TAKEN_BYTES + np.arange(len(sizes)) // self._most_rows
            cuts[1:1] = (np.flatnonzero(np.diff(pieces)) + 1).tolist()
        for start, stop in pairwise(cuts):
            piece = every if len(cuts) == 2 else every.take(slice(start, stop))
            try:
                yield self.plan.source.container.records_at(piece, sizes[start:stop]), 0
            except CorruptRecordError as error:
                for stretch, _ in places:
                    if stretch.split.file.path == error.path and not stretch.was_read and self._is_intact(stretch):
                        raise WrongIndex(stretch.split.file.number) from None
                raise

    def _is_intact(self, indexed: Stretch) -> bool:
        """Read a whole file, to tell whether it is damaged or its index is wrong."""
        file = indexed.split.file
        if file.number in self._damaged:
            return False
        scan_pass = Pass(replace(self.plan.source.quietly(), claims=()), [indexed.split])
        try:
            count = sum(outcome.rows for outcome in scan_pass.run(lambda rows: Outcome(len(rows))))
        except CorruptRecordError:
            self._damaged.add(file.number)
            return False
        if self._has_told_length and count != indexed.rows:
            reason = f"its index lists {indexed.rows:,} records, but it holds {count:,}"
            raise CorruptRecordError(f"{reason}; write the index again with `tfr-arrow index --overwrite`", file.path)
        return True

    def _without_offsets(self, stretch: Stretch, rows: np.ndarray) -> Iterator[tuple[Rows, int | None]]:
        """Let the format find the rows if it can, and otherwise read the split from its start."""
        file, records = stretch.split.file, rows + stretch.first_record
        near = NEAR_BYTES * (stretch.first_record + stretch.rows) // max(file.size, 1) + 1
        for run in np.split(records, np.flatnonzero(np.diff(records) > near) + 1):
            first, stop = int(run[0]), int(run[-1]) + 1
            split = self.plan.source.container.split_of(file, first, stop) if stretch.split.is_whole else None
            if split is None:
                yield from self._scanned(stretch.split, 0 if stretch.split.is_whole else None, records)
                return
            yield from self._scanned(split, first, run - first)

    def _scanned(self, split: Split, first_record: int | None, rows: np.ndarray) -> Iterator[tuple[Rows, int | None]]:
        """Some rows of a split, counted from its start, which is `first_record` of its file."""
        source = self.plan.source.quietly()
        scan_pass = Pass(source, [split], int(rows[-1]) + 1, columns=self.decoding.in_use)
        passed = 0
        with closing(scan_pass.run(lambda stored: Outcome(len(stored), stored))) as outcomes:
            for outcome in outcomes:
                stored: Rows = outcome.value
                if count := rows.searchsorted(passed + len(stored)):
                    base = None if first_record is None else first_record + passed - int(stored.numbers[0])
                    yield stored.take(rows[:count] - passed), base
                rows, passed = rows[count:], passed + len(stored)
        if len(rows):
            raise CorruptRecordError("the file has fewer records than it is said to have", split.file.path)


def _spans(stretch: Stretch, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    assert stretch.offsets is not None
    try:
        return stretch.offsets.spans(rows)
    except (OSError, TFRecordError):  # A catalog may be removed at any time.
        raise WrongIndex(stretch.split.file.number) from None


def read_row(plan: ScanPlan, columns: Columns, row: int) -> pa.RecordBatch:
    """A batch of one row. Its schema is the plan's, widened to fit that row and those that were read to find it."""
    if not rows_are_records(plan):
        return pick_row(plan, columns, row)
    reader = RowReader(plan, columns, 0, widen=True)
    try:
        [batch] = reader.take(np.array([min(row, sys.maxsize - 1)])).to_batches()
    except pa.ArrowIndexError:
        raise no_such_row(row, reader.finder.map.total or 0) from None
    return batch
