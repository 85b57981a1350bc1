"""Rows by number from a catalog's copy of their columns, which spares opening the data file."""

import numpy as np
import pyarrow as pa

from tfr_arrow._core.decoder import Columns
from tfr_arrow._core.records import Rows
from tfr_arrow._payloads.layouts import take_rows
from tfr_arrow._scan.extras import Extras
from tfr_arrow._scan.plan import ScanPlan
from tfr_arrow._scan.rows.finding import Stretch

# One row of the copy costs the decoding of its row group, so whole files' copies are kept, up to this size.
MOST_COPY_BYTES_KEPT = 64 << 20
NO_COLUMNS = pa.schema([])


class CopyReader:
    """Gives rows from the copy, unless reading their records would be quicker.

    It would be for an uncompressed local file, if the copy has proved too large to keep in memory or if the rows are
    `for_loader`, which asks for a few at a time.
    """

    def __init__(self, plan: ScanPlan, columns: Columns, *, for_loader: bool) -> None:
        self._source = source = plan.source
        self._schema = source.decoder.schema(columns)
        self._extras = Extras.of(source, self._schema, columns)
        self._for_loader = for_loader
        # Only records can show that a sampled schema is too narrow for them.
        self._fits = plan.exact or source.container.unsurveyed(source) is not None
        self._is_held: dict[int, bool] = {}
        self._kept: dict[int, pa.RecordBatch] = {}
        self._is_full = False
        self._room = MOST_COPY_BYTES_KEPT

    def rows(self, stretch: Stretch, within: np.ndarray) -> pa.RecordBatch | None:
        """These sorted rows of a stretch, or None if they must be read from their file."""
        file, container = stretch.split.file, self._source.container
        is_near = stretch.offsets is not None and file.is_local
        if not self._fits or not stretch.split.is_whole or (is_near and (self._for_loader or self._is_full)):
            return None
        if file.number not in self._is_held:
            self._is_held[file.number] = container.holds(file, self._schema)
        if not self._is_held[file.number]:
            return None
        numbers = within + stretch.first_record
        batch = self._stored(stretch, numbers)
        if batch is None or self._extras.schema is self._schema:
            return batch
        if (bounds := container.bounds(file)) is None:
            return None
        places = Rows({file.number: file}, np.full(len(numbers), file.number), numbers, bounds[numbers])
        return self._extras.added_to(batch, places)

    def _stored(self, stretch: Stretch, numbers: np.ndarray) -> pa.RecordBatch | None:
        file, container = stretch.split.file, self._source.container
        if (whole := self._kept.get(file.number)) is not None:
            # Asking for no rows checks that the file is still the one that was copied.
            is_current = container.copied_rows(file, numbers[:0], NO_COLUMNS) is not None
            return take_rows(whole, numbers) if is_current else None
        batch = container.copied_rows(file, numbers, self._schema)
        if batch is None or stretch.was_read:
            return batch
        if batch.nbytes * stretch.rows >= self._room * len(numbers):
            self._is_full = True
        elif (whole := container.copied_rows(file, np.arange(stretch.rows), self._schema)) is not None:
            self._kept[file.number] = whole
            self._room -= whole.nbytes
        return batch
