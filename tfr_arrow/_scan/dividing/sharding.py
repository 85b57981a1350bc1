"""Divide a source into shards. Each worker works out its own shard, and all agree without talking.

The files are laid end to end and cut, so a shard has whole files but for its first and last. The cuts are placed by
rows where those are counted, and otherwise by stored bytes.
"""

import operator
from bisect import bisect_right
from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from tfr_arrow._core.decoder import Columns
from tfr_arrow._core.formats import Source
from tfr_arrow._core.passes import Outcome, Pass
from tfr_arrow._core.records import Rows, Split
from tfr_arrow._scan.dividing.selections import END, HASHES, HashRange, OffsetRange, Selection
from tfr_arrow._storage.files import DataFile
from tfr_arrow.errors import TFRecordError

# Saved training states are places in shards, so these three numbers are part of a stored format.
# A source this small is counted, which costs less than its schema's sample did.
MOST_BYTES_COUNTED, MOST_FILES_COUNTED = 32 << 20, 1000
# A cut moves to a file's end if that is within this fraction of a shard, since sharing a file costs extra reading.
SNAP_FRACTION = 1 / 32


class Rank(NamedTuple):
    """Which shard a worker reads: number `position` of `total`."""

    position: int
    total: int

    @classmethod
    def of(cls, shard: tuple[int, int] | None) -> "Rank":
        try:
            index, count = map(operator.index, (0, 1) if shard is None else shard)
        except (TypeError, ValueError):
            raise ValueError(f"shard must be a pair of integers, (index, count), not {shard!r}") from None
        if not 0 <= index < count:
            raise ValueError(f"shard=(index, count) needs 0 <= index < count, not {shard!r}")
        return cls(index, count)


class Cut(NamedTuple):
    """Where a shard begins: at byte `offset` of `files[place]`, which is row number `row` of the source."""

    place: int
    offset: int
    row: int


@dataclass(frozen=True)
class Sharding:
    """Some of a source's files, to be divided. `columns` decide which records are skipped as undecodable."""

    source: Source
    files: Sequence[DataFile]
    columns: Columns

    @property
    def is_small(self) -> bool:
        return len(self.files) <= MOST_FILES_COUNTED and sum(file.size for file in self.files) <= MOST_BYTES_COUNTED

    @property
    def rows(self) -> int:
        return self._first_rows[-1]

    def selections(self, rank: Rank, *, by_rows: bool = False) -> list[Selection]:
        """A shard's selections, in the source's order."""
        if self.source.options.row_index_name is not None or (rank.total > 1 and (by_rows or self.is_small)):
            return self._between(self._cut_by_rows(rank), self._cut_by_rows(Rank(rank.position + 1, rank.total)))
        return self._by_bytes(rank)

    def selections_of_rows(self, first: int, stop: int) -> list[Selection]:
        """The selections that hold the rows with these numbers."""
        return self._between(*(self._cut_at(row) if row else Cut(0, 0, 0) for row in (first, stop)))

    def fewest_rows(self, total: int) -> int:
        """The size of the smallest of `total` shards that are cut by rows."""
        if self.source.decoder.one_row_per_record:
            return self.rows // total
        cuts = [self._cut_by_rows(Rank(position, total)) for position in range(total + 1)]
        return min(later.row - cut.row for cut, later in pairwise(cuts))

    def _can_split(self, file: DataFile) -> bool:
        # Past damage, only a reader that comes from the file's start can tell where the records are.
        return self.source.options.on_error == "raise" and self.source.container.can_split(file)

    def _by_bytes(self, rank: Rank) -> list[Selection]:
        bounds = [0, *accumulate(file.size for file in self.files)]
        low, high = (_snapped(bounds, position, rank.total) for position in (rank.position, rank.position + 1))
        selections = []
        for file, base in zip(self.files, bounds, strict=False):
            start, stop = max(low - base, 0), min(high - base, file.size)
            if stop - start == file.size:
                selections.append(Selection(Split.whole(file)))
            elif start < stop and self._can_split(file):
                selections.append(Selection(Split(file, start, stop)))
            elif start < stop:
                hashes = HashRange(start * HASHES // file.size, stop * HASHES // file.size)
                selections.append(Selection(Split.whole(file), hashes))
        return selections

    def _between(self, first: Cut, last: Cut) -> list[Selection]:
        selections = []
        for place, file in enumerate(self.files[first.place : last.place + 1], first.place):
            start, row = (first.offset, first.row) if place == first.place else (0, self._first_rows[place])
            stop = last.offset if place == last.place else END
            if (start, stop) == (0, END):
                selections.append(Selection(Split.whole(file), None, row))
            elif start < stop and self._can_split(file):
                selections.append(Selection(Split(file, start, min(stop, file.size)), None, row))
            elif start < stop:
                selections.append(Selection(Split.whole(file), OffsetRange(start, stop), row))
        return selections

    def _cut_by_rows(self, rank: Rank) -> Cut:
        return self._cut_at(self.rows * rank.position // rank.total) if rank.position else Cut(0, 0, 0)

    def _cut_at(self, wanted: int) -> Cut:
        """The cut before a row. The rows of one record stay together."""
        place = bisect_right(self._first_rows, wanted) - 1
        row = self._first_rows[place]
        if row == wanted:
            return Cut(place, 0, row)
        file = self.files[place]
        if (bounds := self.source.container.bounds(file)) is not None:
            return Cut(place, int(bounds[wanted - row]), wanted)
        if self._can_split(file) and (split := self.source.container.split_of(file, wanted - row)):
            return Cut(place, split.start, wanted)
        scan_pass = Pass(self.source.quietly(), [Split.whole(file)], columns=self._columns_read)
        with closing(scan_pass.run(lambda rows: Outcome(len(rows), self._for_each_row(rows).offsets))) as outcomes:
            for offsets in (outcome.value for outcome in outcomes):
                if wanted - row < len(offsets):
                    offset = int(offsets[wanted - row])
                    return Cut(place, offset, row + int(np.searchsorted(offsets, offset)))
                row += len(offsets)
        raise TFRecordError("the file holds fewer rows than were counted", file.path)

    @cached_property
    def _first_rows(self) -> list[int]:
        """The rows before each file, and last the rows in all."""
        counts = Counter({} if self._needs_decoder else self.source.known_counts)

        def count(rows: Rows) -> Outcome:
            numbers, sizes = np.unique(self._for_each_row(rows).file_numbers, return_counts=True)
            return Outcome(len(rows), dict(zip(numbers.tolist(), sizes.tolist(), strict=True)))

        unknown = [Split.whole(file) for file in self.files if file.number not in counts]
        for outcome in Pass(self.source.quietly(), unknown, keeps_all=True, columns=self._columns_read).run(count):
            counts.update(outcome.value)
        return [0, *accumulate(counts[file.number] for file in self.files)]

    @property
    def _needs_decoder(self) -> bool:
        return self.source.options.on_error == "skip" or not self.source.decoder.one_row_per_record

    @property
    def _columns_read(self) -> Columns:
        return self.columns if self._needs_decoder else ()

    def _for_each_row(self, rows: Rows) -> Rows:
        return self.source.decoder.locate(rows, self.columns).each_row if self._needs_decoder else rows


def _snapped(bounds: Sequence[int], position: int, total: int) -> int:
    """The stored bytes before a shard, given those before each file."""
    exact = bounds[-1] * position // total
    after = bisect_right(bounds, exact)
    nearest = min(bounds[after - 1 : after + 1], key=lambda bound: abs(bound - exact))
    return nearest if abs(nearest - exact) <= SNAP_FRACTION * bounds[-1] / total else exact
