"""One row of a source, by its number, in bounded memory."""

from contextlib import closing

import pyarrow as pa

from tfr_arrow._core.decoder import Columns
from tfr_arrow._core.records import Split
from tfr_arrow._scan.decoding import Decoding
from tfr_arrow._scan.plan import ScanPlan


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
    with closing(Decoding(source, columns, None, widen=True).run(scan_pass, first_row)) as results:
        for decoded in results:
            batch: pa.RecordBatch = decoded.batch
            if row < first_row + len(batch):
                return batch.slice(row - first_row, 1)
            first_row += len(batch)
    raise ValueError(f"there is no row {row:,}: rows count from 0, and the source has {first_row:,}")
