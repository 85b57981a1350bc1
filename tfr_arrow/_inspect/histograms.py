"""Sum up some values as a histogram, or as a list of the commonest."""

import math
from typing import Any

import numpy as np

BINS = 20
COMMONEST = 10
_STEPS = [step / BINS for step in range(BINS + 1)]
# A bin is its lowest value, its highest, and its count.
Bin = tuple[Any, Any, int]


def histogram_of(numbers: np.ndarray, low: Any, high: Any) -> list[Bin]:
    """Bins of equal width, from `low` to `high`. NaN and the infinities are in none of them."""
    if numbers.dtype.kind != "f":
        return _integer_bins(numbers, int(low), int(high))
    numbers = numbers[np.isfinite(numbers)].astype(np.float64)
    if not len(numbers):
        return []
    low = float(low if math.isfinite(low) else numbers.min())
    high = float(high if math.isfinite(high) else numbers.max())
    half_range = high / 2 - low / 2  # The whole range may be too large for a float.
    if not half_range:
        return [(low, high, len(numbers))]
    bins = ((numbers / 2 - low / 2) / half_range * BINS).astype(np.int64)
    counts = np.bincount(np.minimum(bins, BINS - 1), minlength=BINS).tolist()
    edges = [low * (1 - step) + high * step for step in _STEPS]
    return list(zip(edges, edges[1:], counts, strict=False))


def _integer_bins(numbers: np.ndarray, low: int, high: int) -> list[Bin]:
    """The bins have a whole width, or some would hold one integer more than their neighbours."""
    width = (high - low) // BINS + 1
    starts = range(low, high + 1, width)
    above_low = numbers.astype(np.uint64) - np.uint64(low % 2**64)  # This wraps around, and so is exact for any range.
    counts = np.bincount((above_low // np.uint64(width)).astype(np.int64), minlength=len(starts)).tolist()
    return list(zip(starts, [*range(low + width - 1, high, width), high], counts, strict=True))


def commonest_first(counts: np.ndarray) -> np.ndarray:
    return np.argsort(-counts, kind="stable")[:COMMONEST]
