"""Keep a random sample of a column's values as its batches go by, in bounded memory."""

from collections import defaultdict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfr_arrow._core.arrays import array_of_numbers

# The samples of one report share this many values, and each has a size between these bounds.
VALUES_IN_ALL_SAMPLES = 1 << 19
SMALLEST_SAMPLE, LARGEST_SAMPLE = 256, 10_000
MOST_PIECES = 16
_TAKE, _DROP_NULL = (pc.get_function(name).call for name in ("take", "drop_null"))


def copy_without_nulls(values: pa.Array) -> pa.Array:
    """A batch's columns share their memory, so what outlives the batch must be a copy."""
    return _DROP_NULL([values]) if values.null_count else pa.concat_arrays([values])


class Sampler:
    """The random choices of one report. The seed is fixed, so that a source always gives the same report.

    `draw` must be called after each batch, and before any sample is read.
    """

    def __init__(self) -> None:
        self._random = np.random.default_rng(0)
        self.samples = 0
        self._asked = defaultdict[tuple[int, int], list[tuple[pa.Array, list[pa.Array]]]](list)

    @property
    def sample_size(self) -> int:
        return min(max(VALUES_IN_ALL_SAMPLES // self.samples, SMALLEST_SAMPLE), LARGEST_SAMPLE)

    def ask(self, values: pa.Array, halvings: int, pieces: list[pa.Array]) -> None:
        """The next `draw` adds each of these values to `pieces` with a chance of 1 in 2**halvings."""
        self._asked[len(values), halvings].append((values, pieces))

    def draw(self) -> None:
        """Columns of one length share a call into Arrow, because after each call we must wait for the GIL."""
        while self._asked:
            (length, halvings), asked = self._asked.popitem()
            count = self._random.binomial(length, 0.5**halvings)
            rows = np.sort(self._random.choice(length, count, replace=False, shuffle=False))
            columns = pa.RecordBatch.from_arrays([values for values, _ in asked], [""] * len(asked))
            for (_, pieces), taken in zip(asked, _TAKE([columns, array_of_numbers(rows)]).columns, strict=True):
                pieces.append(taken)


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
        self._seen += len(values) - values.null_count
        if halvings := ((self._seen >> self._halvings) // (self._sampler.sample_size + 1)).bit_length():
            self._halvings += halvings
            if self._pieces:
                self._sampler.ask(self._joined(), halvings, self._pieces)
                self._pieces.clear()
        elif len(self._pieces) > MOST_PIECES:
            self._pieces[:] = [self._joined()]
        if self.is_complete:
            self._pieces.append(copy_without_nulls(values))
        else:
            self._sampler.ask(values, self._halvings, self._pieces)

    def values(self) -> pa.Array:
        """The values that were kept, without nulls."""
        joined = self._joined()
        return _DROP_NULL([joined]) if joined.null_count else joined

    def convert(self, function: pc.Function) -> None:
        """Replace each value that was kept by a function of it."""
        self._pieces[:] = [function.call([piece]) for piece in self._pieces]

    def _joined(self) -> pa.Array:
        return self._pieces[0] if len(self._pieces) == 1 else pa.concat_arrays(self._pieces or [pa.nulls(0)])
