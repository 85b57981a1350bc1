"""Find out where a source's rows lie, from an index or by reading, and remember it for later requests.

Only as much is found out as a request needs. What is known is replaced and never changed, so threads need no lock.
"""

from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from itertools import groupby, pairwise
from typing import NamedTuple

import numpy as np

from tfr_arrow._core.offsets import OffsetArray, Offsets
from tfr_arrow._core.passes import ClaimCheck, Pass, look_at_each
from tfr_arrow._core.records import Records, Rows, Split
from tfr_arrow._core.sizes import CHUNK_BYTES
from tfr_arrow._scan.decoding import Decoding
from tfr_arrow._scan.plan import ScanPlan
from tfr_arrow._storage.files import DataFile
from tfr_arrow.errors import TFRecordError

# A search calls this with any wanted rows that it reads on its way, so that they need not be read twice. It also gives
# the record number that they count from, and their numbers in the source.
OnPassing = Callable[[Rows, int | None, np.ndarray], None]
MakeIndex = Callable[[DataFile], Offsets]


class Stretch(NamedTuple):
    """Consecutive records of a split. Without `offsets`, they can only be reached by reading from an earlier place.

    One that `was_read` has been checked against the schema. Otherwise an index or a header told of it.
    """

    split: Split
    first_record: int
    rows: int
    offsets: Offsets | None
    was_read: bool


class Known(NamedTuple):
    """The first rows of a group of splits, and how many it has in all, if that is known."""

    stretches: Sequence[Stretch] = ()
    total: int | None = None

    @property
    def rows(self) -> int:
        return sum(stretch.rows for stretch in self.stretches)


class RowMap:
    """Stretches, each with the number of its first row. Rows between them have been counted but not placed."""

    def __init__(self, placed: Sequence[tuple[int, Stretch]] = (), total: int | None = None) -> None:
        self.total = total
        self.first_rows = [first for first, _ in placed]
        self.stretches = [stretch for _, stretch in placed]
        self._firsts = np.array(self.first_rows, np.int64)
        # The last item is for rows before every stretch, whose place in the list is -1.
        self._stops = np.array([*(first + stretch.rows for first, stretch in placed), 0])

    def has(self, rows: np.ndarray) -> np.ndarray:
        return rows < self._stops[self._firsts.searchsorted(rows, "right") - 1]

    def place(self, row: int) -> tuple[Stretch | None, int]:
        """The stretch that has a row, if any does, and the row's place in it."""
        index = bisect_right(self.first_rows, row) - 1
        if row >= self._stops.item(index):
            return None, 0
        return self.stretches[index], row - self.first_rows[index]

    def places(self, rows: np.ndarray) -> list[tuple[Stretch, np.ndarray]]:
        """The same for sorted rows that the map has, a stretch at a time."""
        owners = self._firsts.searchsorted(rows, "right") - 1
        within = rows - self._firsts[owners]
        cuts = [0, *(np.flatnonzero(owners[1:] != owners[:-1]) + 1).tolist(), len(rows)]
        return [(self.stretches[owners[start]], within[start:stop]) for start, stop in pairwise(cuts) if start < stop]


class RowFinder:
    """Makes and extends the `map` of a plan's rows. It keeps offsets that it finds for the first `most_offsets`."""

    def __init__(self, plan: ScanPlan, most_offsets: float) -> None:
        self.plan, self.most_offsets = plan, most_offsets
        self.map = RowMap()
        # A look for an index costs as much as reading a small file, and small files are quicker read together.
        large = [split.file.number for split in plan.splits if not split.is_whole or split.stop > CHUNK_BYTES // 8]
        # The files that are searched one at a time. The others are searched in groups of neighbours.
        self._alone = {*large, *plan.source.known_counts}
        self._groups = self._grouped()
        self._known: dict[int, Known] = {}
        self._wrong_indexes: set[int] = set()
        self._claim_check: ClaimCheck | None = plan.claim_check or ClaimCheck(plan.source)

    def look_for_indexes(self, make_index: MakeIndex | None = None) -> None:
        """Before anything is found, look for those of all the files at once, since in a bucket each look waits.

        `make_index` is a quicker way than reading to the offsets of a file that has no index.
        """
        source = self.plan.source
        if source.options.on_error == "raise":
            told = look_at_each(lambda file: self._told(Split.whole(file), make_index), source.files, source.options)
            by_number = {file.number: known for file, known in zip(source.files, told, strict=True)}
            self._alone.update(number for number, known in by_number.items() if known.total is not None)
            self._groups = self._grouped()
            self._known = {
                index: by_number[group[0].file.number]
                for index, group in enumerate(self._groups)
                if self._may_be_told(group)
            }

    def find(self, wanted: np.ndarray | None, decoding: Decoding, on_passing: OnPassing) -> RowMap:
        """Extend the map to the sorted rows `wanted`, as far as they exist, or with None to all rows."""
        placed, first, total = [], 0, None
        for index, group in enumerate(self._groups):
            known = self._known.get(index)
            own = None if wanted is None else wanted[wanted.searchsorted(first) :]
            if own is None or len(own):
                known = self._known[index] = self._enough(group, known, first, own, decoding, on_passing)
            if known is None:
                break
            row = first
            for stretch in known.stretches:
                placed.append((row, stretch))
                row += stretch.rows
            if known.total is None:
                break
            first += known.total
        else:
            total = first
        found = self.map = RowMap(placed, total)
        return found

    def distrust(self, file_number: int) -> None:
        """Forget what a file's index said. The file will be read instead."""
        self._wrong_indexes.add(file_number)
        for index, group in enumerate(self._groups):
            if group[0].file.number == file_number:
                self._known.pop(index, None)
        self.map = RowMap()

    def _grouped(self) -> list[list[Split]]:
        groups = []
        for is_alone, alike in groupby(self.plan.splits, lambda split: split.file.number in self._alone):
            splits = list(alike)
            groups += [[split] for split in splits] if is_alone else [splits]
        return groups

    def _enough(
        self,
        group: list[Split],
        known: Known | None,
        first: int,
        wanted: np.ndarray | None,
        decoding: Decoding,
        on_passing: OnPassing,
    ) -> Known:
        """What must be known of a group whose first row is `first`, to place the wanted rows in it and after it."""
        count = self.plan.source.known_counts.get(group[0].file.number) if self._may_be_told(group) else None
        total = count if known is None or known.total is None else known.total
        if wanted is not None and total is not None:
            wanted = wanted[: wanted.searchsorted(first + total)]
            if not len(wanted):
                return known or self._counted(group, Known((), total))
        if self._may_be_told(group) and (known is None or (known.total and not known.stretches)):
            known = self._told(group[0])
        known = known or Known()
        if known.rows == known.total or (wanted is not None and wanted[-1] < first + known.rows):
            return self._counted(group, known)
        found = self._read(group, known, first, wanted, decoding, on_passing)
        return found if found.total is not None else found._replace(total=total)

    def _may_be_told(self, group: list[Split]) -> bool:
        """An index or a header counts records, and only reading tells which of them `on_error='skip'` leaves out."""
        split = group[0]
        return split.file.number in self._alone and split.is_whole and self.plan.source.options.on_error == "raise"

    def _told(self, split: Split, make_index: MakeIndex | None = None) -> Known:
        """What an index or a header says of a whole file."""
        source, file = self.plan.source, split.file
        offsets = None if file.number in self._wrong_indexes else source.container.index_of(file)
        offsets = make_index(file) if offsets is None and make_index else offsets
        count = source.known_counts.get(file.number) if offsets is None else len(offsets)
        if count is None or (offsets is None and source.container.reads_at_offsets(file)):
            return Known()
        return Known([Stretch(split, 0, count, offsets, was_read=False)] if count else (), count)

    def _counted(self, group: list[Split], known: Known) -> Known:
        """Return `known`, after comparing its count with any that a manifest claims."""
        if self._claim_check and known.total is not None and self.plan.source.claims and self._may_be_told(group):
            self._claim_check.add(group, Counter({group[0].file.number: known.total}))
        return known

    def _read(
        self,
        group: list[Split],
        known: Known,
        first: int,
        wanted: np.ndarray | None,
        decoding: Decoding,
        on_passing: OnPassing,
    ) -> Known:
        """Read a group from its start, as far as the last wanted row or further."""
        source = self.plan.source
        needed = np.inf if wanted is None else wanted[-1] + 1 - first
        # Going twice as far as last time keeps a run of rising requests from reading the same records again and again.
        enough = max(needed, 2 * known.rows) if known.stretches and known.stretches[-1].offsets else needed
        found = _Stretches(group, lambda split: split.is_whole and source.container.reads_at_offsets(split.file))
        decoding.check_starts(split.file for split in group if split.start)
        scan_pass = Pass(source, group, columns=decoding.in_use, claim_check=self._claim_check)
        with closing(decoding.checked(scan_pass)) as outcomes:
            # Asking for one outcome more lets a pass that has reached its end check the claimed counts.
            while True:
                try:
                    outcome = next(outcomes, None)
                except TFRecordError:
                    if needed <= found.rows and needed < enough:  # Nobody has asked for that record yet.
                        return Known(found.finished())
                    raise
                if outcome is None or found.rows >= enough:
                    return Known(found.finished(), found.rows if outcome is None else None)
                start = first + found.rows
                found.add(outcome.value, outcome.first_record, start < self.most_offsets)
                if wanted is not None:
                    passing = wanted[wanted.searchsorted(start) : wanted.searchsorted(start + outcome.rows)]
                    if len(passing):
                        on_passing(outcome.value.take(passing - start), outcome.first_record, passing)


@dataclass
class _Growing:
    """A stretch that is still being read. `end` is the offset after its last record."""

    split: Split
    first_record: int
    offsets: list[np.ndarray] | None
    rows: int = 0
    end: int = 0


@dataclass
class _Stretches:
    """Gathers the rows of a pass into stretches. A new one begins with each file, and after a skipped record."""

    splits: list[Split]
    has_offsets: Callable[[Split], bool]
    rows: int = 0
    _growing: list[_Growing] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._split_of = {split.file.number: split for split in self.splits}

    def add(self, rows: Rows, first_record: int | None, keeps_offsets: bool) -> None:
        # The records of a split that begins within a file have no known numbers, so they count from its start.
        numbers = rows.numbers + (self.rows if first_record is None else first_record)
        breaks = np.flatnonzero((np.diff(numbers) != 1) | (np.diff(rows.file_numbers) != 0)) + 1
        for start, stop in pairwise([0, *breaks.tolist(), len(rows)]) if len(rows) else ():
            split, record = self._split_of[int(rows.file_numbers[start])], int(numbers[start])
            last = self._growing[-1] if self._growing else None
            if last is None or last.split is not split or last.first_record + last.rows != record:
                last = _Growing(split, record, [] if keeps_offsets and self.has_offsets(split) else None)
                self._growing.append(last)
            last.rows += stop - start
            if last.offsets is not None and keeps_offsets:
                assert isinstance(rows, Records)
                last.offsets.append(rows.offsets[start:stop].copy())
                last.end = int(rows.offsets[stop - 1]) + rows.size(stop - 1)
            else:
                last.offsets = None
        self.rows += len(rows)

    def finished(self) -> list[Stretch]:
        def offsets_of(each: _Growing) -> Offsets | None:
            return None if each.offsets is None else OffsetArray(np.concatenate([*each.offsets, [each.end]]))

        return [Stretch(each.split, each.first_record, each.rows, offsets_of(each), True) for each in self._growing]
