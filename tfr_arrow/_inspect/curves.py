"""Keep the scalars of a TensorBoard log as curves of a few hundred points, by tag and run."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tfr_arrow._core.arrays import numbers_of

COLUMNS = {"tag": pa.string(), "step": pa.int64(), "value": pa.float64()}
MOST_TAGS, MOST_CURVES = 500, 2000
MOST_POINTS, MOST_POINTS_WAITING = 400, 1000
MOST_BYTES_WAITING = 32 << 20
# The arithmetic of an axis overflows beyond this.
LARGEST_VALUE = 1e150


class Curve(NamedTuple):
    """One tag in one run. `points` has a column for each value that is kept: its number, its step, and the value.

    `total` includes the values that are `left_out` because no axis can hold them, such as NaN.
    """

    tag: str
    run: str
    points: np.ndarray
    total: int
    left_out: int
    last: float


def thinned(points: np.ndarray, most: int) -> np.ndarray:
    """Keep the first and last points, and the lowest and highest of each stretch, so that no spike is lost."""
    numbers, _, values = points
    if len(values) <= most:
        return points
    # A stretch's length is a power of two, so thinning twice gives the same as thinning once.
    stretches = numbers.astype(np.int64) >> (int(numbers[-1]) // max(most // 2 - 1, 1)).bit_length()
    bounds = np.concatenate([[0], np.flatnonzero(stretches[1:] != stretches[:-1]) + 1, [len(values)]])
    starts, lengths = bounds[:-1], bounds[1:] - bounds[:-1]
    is_kept = np.zeros(len(values), bool)
    is_kept[0] = is_kept[-1] = True
    for extreme in (np.minimum, np.maximum):
        found = np.flatnonzero(values == extreme.reduceat(values, starts).repeat(lengths))
        is_kept[found[found.searchsorted(starts)]] = True
    return points[:, is_kept]


class _GrowingCurve:
    def __init__(self) -> None:
        self.points = np.zeros((3, 0))
        self.total = self.left_out = 0
        self.last = 0.0

    def add(self, steps: np.ndarray, values: np.ndarray) -> None:
        points = np.array([np.arange(self.total, self.total + len(values)), steps, values], np.float64)
        if not (fits := np.abs(values) <= LARGEST_VALUE).all():
            points = points[:, fits]
        self.total += len(values)
        self.left_out += len(values) - points.shape[1]
        self.last = float(values[-1])
        self.points = np.concatenate([self.points, points], axis=1)
        if self.points.shape[1] > MOST_POINTS_WAITING:
            self.points = thinned(self.points, MOST_POINTS)


class CurveTally:
    """Rows wait as they are until there are many, or until a page is made, which most reports never are.

    After a call of `curves`, `has_more` says whether the log has more tags or curves than are kept.
    """

    def __init__(self) -> None:
        self.has_more = False
        self._tags: set[str] = set()
        self._curves: dict[tuple[str, str], _GrowingCurve] = {}
        self._waiting: dict[str, list[pa.RecordBatch]] = defaultdict(list)
        self._waiting_bytes = 0

    def add(self, run: str, rows: pa.RecordBatch) -> None:
        rows = rows.select(list(COLUMNS))
        # Both of these copy, so that the batch's other columns can be freed.
        rows = rows.filter(rows["value"].is_valid()) if rows["value"].null_count else pa.concat_batches([rows])
        if len(rows):
            self._waiting[run].append(rows)
            self._waiting_bytes += rows.nbytes
        if self._waiting_bytes > MOST_BYTES_WAITING:
            self._add_waiting()

    def _add_waiting(self) -> None:
        for run, batches in self._waiting.items():
            self._add_by_tag(run, pa.concat_batches(batches))
        self._waiting.clear()
        self._waiting_bytes = 0

    def _add_by_tag(self, run: str, rows: pa.RecordBatch) -> None:
        tags = rows["tag"].dictionary_encode()
        codes, steps, values = (numbers_of(array) for array in (tags.indices, rows["step"], rows["value"]))
        # NumPy sorts narrow integers in linear time.
        order = np.argsort(codes.astype(np.min_scalar_type(len(tags.dictionary))), kind="stable")
        ends = np.cumsum(np.bincount(codes)).tolist()
        for tag, start, end in zip(tags.dictionary.to_pylist(), [0, *ends], ends, strict=False):
            if curve := self._curve_for(tag, run):
                curve.add(steps[order[start:end]], values[order[start:end]])

    def curves(self) -> list[Curve]:
        self._add_waiting()
        return [
            Curve(tag, run, curve.points, curve.total, curve.left_out, curve.last)
            for (tag, run), curve in self._curves.items()
        ]

    def _curve_for(self, tag: str, run: str) -> _GrowingCurve | None:
        if (tag, run) not in self._curves:
            if len(self._curves) == MOST_CURVES or (tag not in self._tags and len(self._tags) == MOST_TAGS):
                self.has_more = True
                return None
            self._tags.add(tag)
            self._curves[tag, run] = _GrowingCurve()
        return self._curves[tag, run]
