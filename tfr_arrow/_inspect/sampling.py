"""Keep a random sample of a column's values as its batches go by, in bounded memory."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfr_arrow._core.arrays import array_of_numbers

# The samples of one report share this many values, and each has a size between these bounds.
VALUES_IN_ALL_SAMPLES = 1 << 19
SMALLEST_SAMPLE, LARGEST_SAMPLE = 256, 16_384
MOST_PIECES = 16
_TAKE = pc.get_function("take").call


class Sampler:
    """The random choices of one report. The seed is fixed, so that a source always gives the same report."""

    def __init__(self) -> None:
        self.random = np.random.default_rng(0)
        self.samples = 0
        self._positions: dict[tuple[int, int], pa.Array] = {}

    @property
    def sample_size(self) -> int:
        return min(max(VALUES_IN_ALL_SAMPLES // self.samples, SMALLEST_SAMPLE), LARGEST_SAMPLE)

    def start_batch(self) -> None:
        self._positions.clear()

    def positions(self, length: int, halvings: int) -> pa.Array:
        """Each position has a chance of 1 in 2**halvings. Drawing is slow, so the columns of a batch share a draw."""
        if (length, halvings) not in self._positions:
            count = self.random.binomial(length, 0.5**halvings)
            chosen = np.sort(self.random.choice(length, count, replace=False)) if halvings else np.arange(length)
            self._positions[length, halvings] = array_of_numbers(chosen)
        return self._positions[length, halvings]


class Sample:
    """Every value has the same chance to be in the sample. That chance halves whenever the sample grows too large."""

    def __init__(self, sampler: Sampler) -> None:
        sampler.samples += 1
        self._sampler = sampler
        self._pieces: list[pa.Array] = []
        self._seen = self._halvings = 0

    @property
    def is_complete(self) -> bool:
        return not self._halvings

    def add(self, values: pa.Array) -> None:
        present = len(values) - values.null_count
        self._seen += present
        if halvings := ((self._seen >> self._halvings) // (self._sampler.sample_size + 1)).bit_length():
            self._halvings += halvings
            if self._pieces:
                kept = self.values()
                chosen = np.flatnonzero(self._sampler.random.random(len(kept)) < 0.5**halvings)
                self._pieces = [_TAKE([kept, array_of_numbers(chosen)])]
        # Either way the values are copied, so that the sample does not keep the whole batch in memory.
        if self.is_complete and present < len(values):
            self._pieces.append(values.drop_null())
        else:
            self._pieces.append(_TAKE([values, self._sampler.positions(len(values), self._halvings)]))
        if len(self._pieces) > MOST_PIECES:
            self.values()

    def values(self) -> pa.Array:
        """The values that were kept, without nulls."""
        if not self._pieces:
            return pa.nulls(0)
        joined = pa.concat_arrays(self._pieces) if len(self._pieces) > 1 else self._pieces[0]
        self._pieces = [joined.drop_null() if joined.null_count else joined]
        return self._pieces[0]

    def convert(self, function: pc.Function) -> None:
        """Replace each value that was kept by a function of it."""
        self._pieces = [function.call([piece]) for piece in self._pieces]
