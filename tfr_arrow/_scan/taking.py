"""Read rows by their numbers, and decode no others where that can be avoided."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import groupby

import numpy as np
import pyarrow as pa

from tfr_arrow._core.arrays import array_of_numbers
from tfr_arrow._core.decoder import Columns, RowFilter
from tfr_arrow._core.formats import RowIndex
from tfr_arrow._core.passes import ClaimCheck, Pass
from tfr_arrow._core.records import Rows, Split
from tfr_arrow._core.sizes import CHUNK_BYTES
from tfr_arrow._payloads.layouts import take_rows
from tfr_arrow._scan.decoding import Decoding
from tfr_arrow._scan.extras import renumbered
from tfr_arrow._scan.plan import ScanPlan

# Some records, and the number in their file from which their own numbers count.
Picked = tuple[Rows, int | None]
MOST_BYTES_JOINED = 1 << 30


class Taking:
    """One reading of the rows whose numbers are in `wanted`, which is sorted. One past the end is an IndexError."""

    def __init__(self, plan: ScanPlan, wanted: np.ndarray) -> None:
        self.plan = plan
        self.wanted = wanted
        self.passed = self.taken = 0
        self._claim_check = plan.claim_check or ClaimCheck(plan.source)

    def batches(self, columns: Columns, row_filter: RowFilter | None) -> Iterator[pa.RecordBatch]:
        source = self.plan.source
        if row_filter or source.options.on_error == "skip" or not source.decoder.one_row_per_record:
            return self.picked_from(self.plan.batches(columns, row_filter))
        return self._decoded(columns)

    def picked_from(self, batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        """Pick the rows out of decoded batches, for when only decoding tells which row is which."""
        while not self._done and (batch := next(batches, None)) is not None:
            yield take_rows(batch, self._pass_over(len(batch)))
        self._require_done()

    def _require_done(self) -> None:
        if not self._done:
            missing = self.wanted[self.taken]
            raise pa.ArrowIndexError(f"index {missing} is out of bounds: there are {self.passed} rows")

    @property
    def _done(self) -> bool:
        return self.taken == len(self.wanted)

    def _among_next(self, count: int) -> np.ndarray:
        return self.wanted[self.taken : np.searchsorted(self.wanted, self.passed + count)] - self.passed

    def _pass_over(self, count: int) -> np.ndarray:
        """Move past the next `count` rows, and return those of them that are wanted."""
        rows = self._among_next(count)
        self.passed, self.taken = self.passed + count, self.taken + len(rows)
        return rows

    def _decoded(self, columns: Columns) -> Iterator[pa.RecordBatch]:
        decoding = self.plan.decoding(columns, None)
        index_name, done = self.plan.source.options.row_index_name, 0
        for rows, first_record in self._found(decoding):
            batch = decoding.batch_of(rows, first_record)
            if index_name in batch.schema.names:
                numbers = array_of_numbers(self.wanted[done : done + len(batch)] + self.plan.first_row)
                batch = batch.set_column(batch.schema.get_field_index(index_name), batch.field(index_name), numbers)
            done += len(batch)
            yield batch
        self._require_done()

    def _found(self, decoding: Decoding) -> Iterator[Picked]:
        source = self.plan.source
        # A look for an index costs as much as reading a small file, and small files are quicker read together.
        for is_large, group in groupby(self.plan.splits, lambda split: split.stop - split.start > CHUNK_BYTES // 8):
            for splits in ([split] for split in group) if is_large else [list(group)]:
                if self._done:
                    return
                file = splits[0].file
                is_whole = is_large and splits[0].is_whole
                count = source.known_counts.get(file.number) if is_whole else None
                if count is not None and not len(self._among_next(count)):
                    self._pass_over(count)
                    self._claim_check.add(splits, Counter({file.number: count}))
                    continue
                index = source.container.index_of(file) if is_whole and count is None else None
                if index is not None and (found := self._indexed(index)) is not None:
                    decoding.check_starts([file] if found else [])
                    self._claim_check.add(splits, Counter({file.number: len(index.bounds) - 1}))
                    yield from found
                else:
                    yield from self._scanned(splits, decoding)

    def _indexed(self, index: RowIndex) -> Iterable[Picked] | None:
        rows = self._among_next(len(index.bounds) - 1)
        piece = np.cumsum(index.bounds[rows + 1] - index.bounds[rows]) // CHUNK_BYTES
        found: list[Picked] = []
        for some in np.split(rows, np.flatnonzero(np.diff(piece)) + 1) if len(rows) else ():
            if (records := index.take(some)) is None:
                return None
            found.append((records, 0))
        self._pass_over(len(index.bounds) - 1)
        return found

    def _scanned(self, splits: list[Split], decoding: Decoding) -> Iterator[Picked]:
        decoding.check_starts(split.file for split in splits if split.start)
        scan_pass = Pass(self.plan.source, splits, columns=decoding.in_use, claim_check=self._claim_check)
        with closing(decoding.checked(scan_pass)) as outcomes:
            for outcome in outcomes:
                # Asking for one more lets a pass that has reached its end check the claimed counts.
                if self._done:
                    return
                if len(rows := self._pass_over(outcome.rows)):
                    yield outcome.value.take(rows), outcome.first_record


def in_order(table: pa.Table, order: np.ndarray) -> pa.Table:
    """`table.take(order)`. Arrow's own joins each column into one array, which holds at most 2 GiB."""
    if table.nbytes * int(np.bincount(order).max()) <= MOST_BYTES_JOINED:
        return table.take(array_of_numbers(order))
    batches = table.to_batches()
    firsts = np.cumsum([0, *map(len, batches)])

    def pieces(rows: np.ndarray) -> Iterator[pa.RecordBatch]:
        owners = np.searchsorted(firsts, rows, "right") - 1
        repeats = int(np.bincount(rows - rows.min()).max())
        used = np.unique(owners)
        if len(rows) > 1 and repeats * sum(batches[owner].nbytes for owner in used) > MOST_BYTES_JOINED:
            yield from pieces(rows[: len(rows) // 2])
            yield from pieces(rows[len(rows) // 2 :])
            return
        parts = [batches[owner].take(array_of_numbers(rows[owners == owner] - firsts[owner])) for owner in used]
        back = array_of_numbers(np.argsort(np.argsort(owners, kind="stable")))
        yield from pa.Table.from_batches(parts).take(back).to_batches()

    return pa.Table.from_batches(pieces(order), table.schema)


def pick_row(plan: ScanPlan, columns: Columns, row: int) -> pa.RecordBatch:
    """A batch of that row. Its schema is the plan's, widened to fit the rows before it."""
    source = plan.source
    splits: list[Split] | None = None
    first_row = 0
    for file in source.files if plan.known_rows is not None else ():
        count = source.known_counts[file.number]
        if row < first_row + count:
            split = source.container.split_of(file, row - first_row, row - first_row + 1)
            splits, first_row = ([split], row) if split else ([Split.whole(file)], first_row)
            break
        splits, first_row = [], first_row + count
    scan_pass = plan.scan_pass(columns, None, row - first_row + 1, splits)
    decoding = Decoding(source, columns, None, widen=True)
    with closing(decoding.checked(scan_pass)) as outcomes:
        for outcome in outcomes:
            if (at := row - first_row) < outcome.rows:
                rows: Rows = outcome.value
                # A record may have several rows, and only this record is decoded.
                same = (rows.numbers[:at] == rows.numbers[at]) & (rows.file_numbers[:at] == rows.file_numbers[at])
                earlier = int(same.sum())
                batch = decoding.batch_of(rows.take(slice(at, at + 1)), outcome.first_record)
                return renumbered(batch, source.options.row_index_name, row - earlier).slice(earlier, 1)
            first_row += outcome.rows
    raise ValueError(f"there is no row {row:,}: rows count from 0, and the source has {first_row:,}")
