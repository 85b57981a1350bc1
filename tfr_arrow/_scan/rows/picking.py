"""Pick rows out of a scan, for when only decoding tells which row is which, and put them in the order asked for."""

from collections.abc import Iterator
from contextlib import closing

import numpy as np
import pyarrow as pa

from tfr_arrow._core.arrays import array_of_numbers, batch_of
from tfr_arrow._core.decoder import Columns
from tfr_arrow._core.records import Rows
from tfr_arrow._payloads.layouts import take_rows
from tfr_arrow._scan.decoding import Decoding
from tfr_arrow._scan.extras import renumbered
from tfr_arrow._scan.plan import ScanPlan

MOST_BYTES_JOINED = 1 << 30


def out_of_bounds(row: int, total: int) -> IndexError:
    return pa.ArrowIndexError(f"index {row} is out of bounds: there are {total} rows")


def rows_are_records(plan: ScanPlan) -> bool:
    """Whether row `i` is record `i`, so that it can be read without decoding those before it."""
    return plan.source.decoder.one_row_per_record and plan.source.options.on_error == "raise"


def picked_from(batches: Iterator[pa.RecordBatch], wanted: np.ndarray) -> Iterator[pa.RecordBatch]:
    """The rows whose numbers are in `wanted`, which is sorted. One past the end is an IndexError."""
    passed = 0
    while len(wanted):
        if (batch := next(batches, None)) is None:
            raise out_of_bounds(wanted[0], passed)
        count = wanted.searchsorted(passed + len(batch))
        yield take_rows(batch, wanted[:count] - passed)
        wanted, passed = wanted[count:], passed + len(batch)


def in_order(table: pa.Table, order: np.ndarray) -> pa.Table:
    """`table.take(order)`. Arrow's own joins each column into one array, which holds at most 2 GiB."""
    if not table.num_columns:
        return pa.Table.from_batches([batch_of([], table.schema, len(order))])
    if np.array_equal(order, np.arange(len(table))):
        return table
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
    source, first_row = plan.source, 0
    scan_pass = plan.scan_pass(columns, None, row + 1)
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
    raise no_such_row(row, first_row)


def no_such_row(row: int, total: int) -> ValueError:
    return ValueError(f"there is no row {row:,}: rows count from 0, and the source has {total:,}")
