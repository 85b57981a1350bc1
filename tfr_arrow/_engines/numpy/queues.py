"""Read a queue of selections in parts, each with the cursor from which a later run can read on."""

import math
from collections import Counter
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from tfr_arrow._core.decoder import Columns, RowFilter
from tfr_arrow._core.passes import Outcome, Pass
from tfr_arrow._core.records import Records, Rows, Split
from tfr_arrow._core.sizes import CHUNK_BYTES
from tfr_arrow._engines.numpy.large_records import unread_records
from tfr_arrow._payloads.layouts import movable, take_rows
from tfr_arrow._scan.decoding import Decoding
from tfr_arrow._scan.dividing.selections import HashRange, Selection, plan_of
from tfr_arrow._scan.plan import ScanPlan
from tfr_arrow.errors import Place


class Cursor(NamedTuple):
    """The place `skip` rows after a chunk's start, in selection number `selection` of a queue.

    The chunk began at byte `start`, with row number `row` of the source. A `start` of 0 is the selection's own start.
    """

    selection: int = 0
    start: int = 0
    row: int = 0
    skip: int = 0

    def after(self, rows: int) -> "Cursor":
        return self._replace(skip=self.skip + rows)


class Part(NamedTuple):
    """Consecutive rows of a queue, from `cursor` on: `Records`, or a decoded batch.

    `places` has an item for each, whose record numbers count from `first_record`, if that is known.
    """

    rows: Any
    places: Rows
    first_record: int | None
    cursor: Cursor = Cursor()

    def cut(self, start: int, stop: int | None = None) -> "Part":
        some = slice(start, stop)
        places = self.places.take(some)
        rows = places if isinstance(self.rows, Records) else self.rows[some]
        return Part(rows, places, self.first_record, self.cursor.after(start))

    def place(self, row: int) -> Place:
        path, record, offset = self.places.place(row)
        return Place(path, None if record is None or self.first_record is None else self.first_record + record, offset)


# A part, the file and the byte at which its chunk began, and the number of its first row.
Found = tuple[Part, tuple[int, int], int]


@dataclass
class QueueReader:
    """Gives records, or if it `decodes`, the `columns` of the rows that pass the filter.

    With `reads_late`, records come without their bytes.
    Afterwards `counts` has the records that it passed in the files that it read whole, which are `whole`.
    """

    plan: ScanPlan
    columns: Columns
    row_filter: RowFilter | None
    decodes: bool
    reads_late: bool
    counts: Counter[int] = field(default_factory=Counter)
    whole: list[Split] = field(default_factory=list)

    def parts(self, queue: Sequence[Selection], cursor: Cursor) -> Generator[Part, None, None]:
        """The queue's rows from the cursor on, in parts that are never empty."""
        position_of = {selection.split.file.number: position for position, selection in enumerate(queue)}
        skip, cursor = cursor.skip, cursor._replace(skip=0)
        can_resume_within: dict[int, bool] = {}
        with closing(self._found(self._rest(queue, cursor))) as found:
            for part, (file_number, start), row in found:
                position = position_of[file_number]
                if position != cursor.selection:
                    cursor = Cursor(position)
                if start > cursor.start:
                    if position not in can_resume_within:
                        can_resume_within[position] = self._can_resume_within(queue[position])
                    cursor = Cursor(position, start, row) if can_resume_within[position] else cursor
                rows = len(part.rows)
                if skip < rows:
                    part = part._replace(cursor=cursor)
                    yield part.cut(skip) if skip else part
                skip, cursor = max(skip - rows, 0), cursor.after(rows)

    def _can_resume_within(self, selection: Selection) -> bool:
        """Hashes are of records' numbers, which only a reader from the file's start knows."""
        return not isinstance(selection.subset, HashRange) and self.plan.source.container.can_split(
            selection.split.file
        )

    def _rest(self, queue: Sequence[Selection], cursor: Cursor) -> list[Selection]:
        rest = list(queue[cursor.selection :])
        if cursor.start:
            (file, _, stop), subset, _ = rest[0]
            self.plan.source.container.note_boundary(file, cursor.start)
            rest[0] = Selection(Split(file, cursor.start, stop), subset, cursor.row)
        return rest

    def _found(self, selections: list[Selection]) -> Generator[Found, None, None]:
        # Row numbers are consecutive only within a selection, so each then needs its own pass.
        are_numbered = self.plan.source.options.row_index_name is not None
        for some in [[selection] for selection in selections] if are_numbered else [selections] * bool(selections):
            plan = plan_of(self.plan, some)
            plan.decoding(self.columns, self.row_filter).check_starts(
                split.file for split in plan.splits if split.start
            )
            if self.reads_late:
                yield from (found for split in plan.splits for found in self._unread(split))
            else:
                scan_pass = plan.scan_pass(self.columns, self.row_filter, None)
                yield from self._decoded(scan_pass, plan.first_row) if self.decodes else _records(scan_pass)
                self.counts.update(scan_pass.counts)
            self.whole += [selection.split for selection in some if not selection.subset]

    def _unread(self, split: Split) -> Iterator[Found]:
        for records in unread_records(self.plan.source, split):
            self.counts[split.file.number] += len(records)
            yield Part(records, records, None if split.start else 0), (split.file.number, int(records.offsets[0])), 0

    def _decoded(self, scan_pass: Pass, first_row: int) -> Generator[Found, None, None]:
        source, columns, row_filter = scan_pass.source, self.columns, self.row_filter
        # A row's number is known only once the rows before it are counted, which is after decoding.
        late = row_filter if row_filter and source.options.row_index_name in row_filter.columns else None
        if late:
            row_filter, columns = None, with_filter_columns(columns, late)
        with closing(Decoding(source, columns, row_filter, widen=False, places=True).run(scan_pass, first_row)) as run:
            for decoded in run:
                assert decoded.batch is not None and decoded.rows is not None
                batch, passing = decoded.batch, decoded.passing
                if late:
                    passing = late.passing(batch.select(late.columns))
                    batch = take_rows(batch if self.columns is None else batch.select(self.columns), passing)
                if len(batch):
                    places = decoded.rows if passing is None else decoded.rows.take(passing)
                    yield Part(movable(batch), places, decoded.first_record), decoded.origin, decoded.first_row


def with_filter_columns(columns: Columns, row_filter: RowFilter | None) -> Columns:
    return columns if columns is None or row_filter is None else tuple(dict.fromkeys([*columns, *row_filter.columns]))


def _records(scan_pass: Pass) -> Generator[Found, None, None]:
    def keep(rows: Rows) -> Outcome:
        assert isinstance(rows, Records)
        # These two arrays were allocated for the most records that the chunk could have held.
        rows = replace(rows, starts=rows.starts.copy(), ends=rows.ends.copy())
        # Several queues read ahead at once, so a chunk counts double, which halves what each may hold.
        return Outcome(len(rows), rows, 2 * rows.data.nbytes)

    # Nothing is decoded here, so a chunk's size need not allow for growth.
    scan_pass.chunk_bytes, scan_pass.most_rows = 2 * CHUNK_BYTES, math.inf
    with closing(scan_pass.run(keep)) as outcomes:
        for outcome in outcomes:
            if outcome.rows:
                assert outcome.chunk
                origin = outcome.chunk.counts[0][0].number, outcome.chunk.start
                yield Part(outcome.value, outcome.value, outcome.first_record), origin, 0
