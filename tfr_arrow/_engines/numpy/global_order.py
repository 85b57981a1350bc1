"""Give all rows in a new random order each epoch, by reading them at their offsets.

The epochs' orders, end to end, are one stream, which the seed alone decides. In each *step*, every shard takes one
batch of it in turn. So a place in the stream is a single number, from which any number of shards can go on.
"""

import itertools
import math
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from tfr_arrow._core.decoder import Columns
from tfr_arrow._engines.numpy.passing import PassingRows
from tfr_arrow._engines.numpy.pieces import Piece, Task
from tfr_arrow._engines.numpy.windows import key_of
from tfr_arrow._kernels.shuffling import permute
from tfr_arrow._scan.dividing.sharding import Rank
from tfr_arrow._scan.rows.reading import RowReader
from tfr_arrow.errors import Place

# Each request opens every file that it has a row of, so a source of many files needs large requests.
REQUEST_BYTES, REQUEST_ROWS_A_FILE, MOST_REQUEST_BYTES = 4 << 20, 32, 32 << 20


@dataclass(frozen=True)
class Steps:
    """How a stream that ends at `end` is dealt out. With `are_equal`, all shards get as many batches."""

    shard: Rank
    batch_size: int
    end: float
    are_equal: bool
    drop_last: bool

    @property
    def rows(self) -> int:
        return self.shard.total * self.batch_size

    def batch_at(self, start: int) -> range:
        """This shard's rows in the step that begins there."""
        (position, total), left = self.shard, int(min(self.end - start, self.rows))
        if left < self.rows and self.are_equal:
            left = 0 if self.drop_last or left < total else left
            return range(start + left * position // total, start + left * (position + 1) // total)
        rows = range(start, start + left)[position * self.batch_size :][: self.batch_size]
        return range(0) if self.drop_last and len(rows) < self.batch_size else rows

    def count(self) -> int:
        whole = int(self.end) // self.rows
        return whole + bool(self.batch_at(whole * self.rows))


@dataclass(frozen=True)
class GlobalOrder:
    """Takes one step in every `stride`, from the one that begins at `start`. The stream begins with `first_epoch`."""

    reader: RowReader
    columns: Columns
    passing: PassingRows | None
    rows: int
    seed: int
    first_epoch: int
    steps: Steps
    start: int
    stride: int

    def tasks(self, is_stopped: Callable[[], bool]) -> Generator[Task, None, None]:
        files = self.reader.plan.source.files
        row_bytes = sum(file.size for file in files) / max(self.reader.finder.map.total or 0, 1) + 1
        size = min(max(REQUEST_BYTES, REQUEST_ROWS_A_FILE * len(files) * row_bytes), MOST_REQUEST_BYTES)
        count = max(int(min(size / row_bytes, self.rows)) // self.steps.batch_size, 1)
        starts = itertools.count(self.start, self.stride * self.steps.rows)
        batches: Iterator[range] = itertools.takewhile(len, map(self.steps.batch_at, starts))
        done = 0
        while self.rows and (some := list(itertools.islice(batches, count))):
            yield Task(partial(self._pieces, some, done))
            done += len(some)

    def _pieces(self, batches: list[range], done: int) -> list[Piece]:
        numbers = self._numbers(np.concatenate([np.arange(batch.start, batch.stop) for batch in batches]))
        table = self.reader.take(numbers)

        def place(first: int, row: int) -> Place:
            stretch, within = self.reader.finder.map.place(int(numbers[first + row]))
            assert stretch
            offset = None if stretch.offsets is None else stretch.offsets.span(within)[0]
            return Place(stretch.split.file.path, stretch.first_record + within, offset)

        def position(first: int, rows: int) -> dict[str, int]:
            steps = done + math.ceil((first + rows) / self.steps.batch_size)
            return {"row": self.start + steps * self.stride * self.steps.rows}

        parts = (table if self.columns is None else table.select(self.columns)).to_batches()
        firsts = itertools.accumulate(map(len, parts), initial=0)
        return [Piece(part, partial(place, at), partial(position, at)) for part, at in zip(parts, firsts, strict=False)]

    def _numbers(self, places: np.ndarray) -> np.ndarray:
        """The numbers in the source of the rows at these rising places in the stream."""
        epochs, numbers = np.divmod(places, self.rows)
        for start, stop in itertools.pairwise([0, *np.flatnonzero(np.diff(epochs)) + 1, len(places)]):
            permute(numbers[start:stop], self.rows, key_of(self.seed, self.first_epoch + int(epochs[start])))
        return numbers if self.passing is None else self.passing.numbers(numbers)
