"""Which rows of a source pass a filter, for dividing them evenly and for shuffling them by number."""

import numpy as np

from tfr_arrow._core.arrays import bounds_of
from tfr_arrow._core.decoder import Columns, RowFilter
from tfr_arrow._scan.plan import ScanPlan


class PassingRows:
    """Takes two bits a row. `columns` decide which records are skipped as undecodable, and so have no number."""

    def __init__(self, plan: ScanPlan, row_filter: RowFilter, columns: Columns) -> None:
        read = row_filter.columns if plan.source.options.on_error == "raise" else columns
        words, flags = [], np.zeros(0, bool)
        self.source_rows = 0
        for batch in plan.within(plan.source.quietly().run).batches(read):
            left_over, flags = len(flags), np.concatenate([flags, np.zeros(len(batch), bool)])
            flags[left_over + row_filter.passing(batch.select(row_filter.columns)).astype(np.int64)] = True
            whole, flags = np.split(flags, [len(flags) // 64 * 64])
            words.append(np.packbits(whole))
            self.source_rows += len(batch)
        words.append(np.packbits(np.pad(flags, (0, 64 - len(flags)))))
        self._words = np.concatenate(words).view(np.uint64)
        self._before = bounds_of(np.bitwise_count(self._words))

    def __len__(self) -> int:
        return int(self._before[-1])

    def numbers(self, ranks: np.ndarray) -> np.ndarray:
        """The numbers in the source of the rows that have so many passing rows before them."""
        words = self._before.searchsorted(ranks, "right") - 1
        flags = np.unpackbits(self._words[words].view(np.uint8)).reshape(-1, 64)
        return 64 * words + (flags.cumsum(1, np.uint8) > (ranks - self._before[words])[:, None]).argmax(1)
