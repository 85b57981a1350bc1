"""Random numbers that depend only on a seed and a row, and so not on threads or on where batches are cut."""

import numpy as np


def random_keys(seed: int, first: int, count: int) -> np.ndarray:
    """A different 64-bit key for each of `count` rows, which are numbered from `first`."""
    numbers = np.arange(first, first + count, dtype=np.uint64)
    return mixed(mixed(np.array([seed % 2**64], np.uint64)) + numbers * np.uint64(0x9E3779B97F4A7C15))


def mixed(values: np.ndarray) -> np.ndarray:
    """SplitMix64's finaliser. It is one to one, so no two rows tie."""
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        values = (values ^ values >> np.uint64(shift)) * np.uint64(factor)
    return values ^ values >> np.uint64(31)
