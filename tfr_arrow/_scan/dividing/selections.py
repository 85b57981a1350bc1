"""Read only some of a file's records.

Half of a gzip file cannot be a `Split`. So the file is read from its start, and the other records are dropped
undecoded.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import NamedTuple

import numpy as np

from tfr_arrow._core.decoder import Columns, RowFilter
from tfr_arrow._core.formats import Container, Source
from tfr_arrow._core.records import Read, Split, as_read
from tfr_arrow._scan.plan import ScanPlan
from tfr_arrow._storage.files import DataFile
from tfr_arrow.errors import TFRecordError

END = 2**63 - 1
# Fibonacci hashing spreads consecutive record numbers evenly over any range of the hashes.
HASHES, HASH_STEP = 2**32, 2654435769

# Each kind of subset says which records it `holds`, and whether its reader is the one that `reports` some damage.


class OffsetRange(NamedTuple):
    """The records that begin from `start` up to `stop` in the uncompressed stream."""

    start: int
    stop: int

    def holds(self, numbers: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        return (self.start <= offsets) & (offsets < self.stop)

    def reports(self, damaged_offset: int) -> bool:
        return self.start <= damaged_offset < self.stop


class HashRange(NamedTuple):
    """The records whose numbers hash from `low` up to `high`. This divides a file without knowing its length."""

    low: int
    high: int

    def holds(self, numbers: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        hashes = numbers * HASH_STEP % HASHES
        return (self.low <= hashes) & (hashes < self.high)

    def reports(self, damaged_offset: int) -> bool:
        return self.low == 0


class NumberRange(NamedTuple):
    """The records of a split but for its first `start`."""

    start: int

    def holds(self, numbers: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        return numbers >= self.start

    def reports(self, damaged_offset: int) -> bool:
        return True


class Selection(NamedTuple):
    """The records of `split`, or only those in `subset`. `first_row` is the first one's number, if that is known."""

    split: Split
    subset: OffsetRange | HashRange | None = None
    first_row: int = 0


def plan_of(plan: ScanPlan, selections: Sequence[Selection]) -> ScanPlan:
    """The plan that reads these selections in order. No two may be of the same file."""
    splits = [selection.split for selection in selections]
    subsets = {selection.split.file.number: selection.subset for selection in selections if selection.subset}
    source = plan.source
    if subsets:
        source = replace(source, container=Subsets(source.container, subsets), claims=(), known_counts={})
    return replace(plan, source=source, only=splits, first_row=selections[0].first_row if selections else 0)


@dataclass(frozen=True)
class Subsets(Container):
    """A container that gives only some records of some files. `subsets` is by file number."""

    container: Container
    subsets: Mapping[int, OffsetRange | HashRange]

    def explained(self, problem: TFRecordError, files: Sequence[DataFile]) -> TFRecordError:
        return self.container.explained(problem, files)

    def for_query(self, source: Source, row_filter: RowFilter | None, *, exact: bool, places: bool = False) -> Source:
        inner = self.container.for_query(
            replace(source, container=self.container), row_filter, exact=exact, places=True
        )
        return replace(inner, container=Subsets(inner.container, self.subsets))

    def streams(self, splits: Iterable[Split], chunk_bytes: int, columns: Columns) -> Iterator[Iterator[Read]]:
        for number, run in groupby(
            splits, lambda split: split.file.number if split.file.number in self.subsets else -1
        ):
            streams = self.container.streams(list(run), chunk_bytes, columns)
            yield from streams if number < 0 else [only(streams, self.subsets[number])]


def only(streams: Iterable[Iterator[Read]], subset: OffsetRange | HashRange | NumberRange) -> Iterator[Read]:
    """Keep the subset's records. Chunks are read in turn, since a record's number depends on those before it."""
    first_record = end = 0
    for stream in streams:
        for read in stream:
            chunk = read().confirmed(end)
            rows, first_record = chunk.rows, 0 if chunk.opens_split else first_record
            chunk.rows = rows.take(np.flatnonzero(subset.holds(rows.numbers + first_record, rows.offsets)))
            chunk.skipped = [loss for loss in chunk.skipped if subset.reports(loss.offset or 0)]
            chunk.reread = None
            first_record, end = first_record + chunk.counts[-1][1], chunk.end
            yield as_read(chunk)
            if chunk.error or (isinstance(subset, OffsetRange) and len(rows) and rows.offsets[-1] >= subset.stop):
                return
