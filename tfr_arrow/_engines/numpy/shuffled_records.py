"""Shuffle records before they are decoded, which leaves less to hold and to move if decoding makes them much larger.

An epoch of the tokens benchmark takes 0.33 s of CPU and peaks at 580 MB this way, against 0.48 s and 830 MB when
decoded rows are shuffled. Clicks do not grow, and lose: 0.76 s and 540 MB against 0.61 s and 380 MB.
"""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise

import numpy as np

from tfr_arrow._core.arrays import allocate
from tfr_arrow._core.decoder import Columns
from tfr_arrow._core.formats import Container
from tfr_arrow._core.passes import Outcome, Pass
from tfr_arrow._core.records import Chunk, Read, Records, Rows, Split, as_read
from tfr_arrow._kernels.frame_layout import HEADER
from tfr_arrow._kernels.jit import PAD
from tfr_arrow._kernels.spans import scatter_spans


def raw_chunks(scan_pass: Pass, first_row: int) -> Generator[Outcome, None, None]:
    """Outcomes whose values are the records."""

    def keep(rows: Rows) -> Outcome:
        assert isinstance(rows, Records)
        return Outcome(len(rows), rows, rows.data.nbytes)

    with closing(scan_pass.run(keep)) as outcomes:
        yield from (outcome for outcome in outcomes if outcome.rows)


@dataclass
class ShuffledRecords(Container):
    """A container that gives each window's records in a random order. It ignores the splits that it is asked for.

    Its chunks hold about `chunk_bytes`, and end on multiples of `batch_size`, counting from `rows_given`.
    """

    windows: Iterable[list[Outcome]]
    permutation: Callable[[int], np.ndarray]
    chunk_bytes: int
    batch_size: int
    rows_given: int

    def streams(self, splits: Iterable[Split], chunk_bytes: int, columns: Columns) -> Iterator[Iterator[Read]]:
        yield (read for window in self.windows for read in self._reads(window))

    def _reads(self, window: list[Outcome]) -> Iterator[Read]:
        # A chunk that starts at 0 has its records' true numbers. In part of a plain file, those are not known.
        start = int(any(outcome.first_record is None for outcome in window))
        records = _shuffled(window, self.permutation(sum(outcome.rows for outcome in window)))
        window.clear()
        rows = max(self.chunk_bytes * len(records) // len(records.data), 1)
        rows -= rows % self.batch_size if rows > self.batch_size else 0
        bounds = [0, *range(rows - self.rows_given % self.batch_size % rows, len(records), rows), len(records)]
        self.rows_given += len(records)
        counts = [(next(iter(records.files.values())), 0)]
        for first, stop in pairwise(bounds):
            yield as_read(Chunk(_part(records, first, stop), counts, start, start, 0, opens_split=True))


def _shuffled(window: Sequence[Outcome], places: np.ndarray) -> Records:
    """One buffer in which record `i` of the window is number `places[i]`."""
    parts: list[Records] = [outcome.value for outcome in window]

    def moved(columns: Iterable[np.ndarray]) -> np.ndarray:
        column = np.empty(len(places), np.int64)
        column[places] = np.concatenate(list(columns))
        return column

    sizes = moved(part.ends - part.starts for part in parts)
    ends = HEADER + np.cumsum(sizes)  # Kernels may load a few bytes from before a payload.
    starts, data = ends - sizes, allocate(int(ends[-1]) + PAD)
    for part, (first, stop) in zip(parts, pairwise(accumulate(map(len, parts), initial=0)), strict=True):
        scatter_spans(data, starts[places[first:stop]], part.data, part.starts, part.ends)
    return Records(
        {number: file for part in parts for number, file in part.files.items()},
        moved(part.file_numbers for part in parts),
        moved(outcome.value.numbers + (outcome.first_record or 0) for outcome in window),
        moved(part.offsets for part in parts),
        data,
        starts,
        ends,
    )


def _part(records: Records, first: int, stop: int) -> Records:
    """Some neighbouring records with a buffer of their own bytes alone, since decoders size their work by it."""
    part = records.take(slice(first, stop))
    base = part.starts[0] - HEADER
    return replace(part, data=part.data[base : part.ends[-1] + PAD], starts=part.starts - base, ends=part.ends - base)
