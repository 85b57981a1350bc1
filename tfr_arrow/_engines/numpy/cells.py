"""Rows in NumPy's memory that can still be cut and joined, and the arrays that they finally become."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from tfr_arrow._core.arrays import bounds_of


class Ragged(NamedTuple):
    """Lists, text or bytes, end to end: row `i` is `values[offsets[i]:offsets[i + 1]]`.

    Text is in UTF-8. For lists of text or of other lists, `values` is a `Ragged` too. `missing` is true for a row that
    has no value, and such a row is empty. It is None if a default has filled those rows.
    """

    values: "np.ndarray | Ragged"
    offsets: np.ndarray
    missing: np.ndarray | None


class Cells(NamedTuple):
    """An array whose first axis is the row. `mask` has the same shape, and is true where a value is missing."""

    values: np.ndarray
    mask: np.ndarray | None = None

    def rows(self, start: int, stop: int) -> "Cells":
        return Cells(self.values[start:stop], None if self.mask is None else self.mask[start:stop])

    def finished(self) -> np.ndarray:
        return self.values if self.mask is None else np.ma.MaskedArray(self.values, self.mask)


class Coded(NamedTuple):
    """Places in an array of objects. The objects are looked up a batch at a time, while they fit in the cache."""

    codes: np.ndarray
    objects: np.ndarray

    def rows(self, start: int, stop: int) -> Cells:
        return Cells(self.objects.take(self.codes[start:stop]))


class Lists(NamedTuple):
    """Lists that take their shape only once their batch is known: by `pad`, or without it as a `Ragged`.

    The offsets may be Arrow's own, of any width and for text from any start, until `rows` takes some of them.
    """

    items: "Cells | Lists"
    offsets: np.ndarray
    missing: np.ndarray | None
    pad: "Callable[[Lists], Cells] | None" = None

    def rows(self, start: int, stop: int) -> "Lists":
        offsets = self.offsets[start : stop + 1]
        first, last = offsets.item(0), offsets.item(-1)
        missing = None if self.missing is None else self.missing[start:stop]
        return Lists(self.items.rows(first, last), (offsets - first).astype(np.int64, copy=False), missing, self.pad)

    def finished(self) -> np.ndarray | Ragged:
        return self.pad(self).finished() if self.pad else Ragged(self.items.finished(), self.offsets, self.missing)


def joined(parts: Sequence[Cells | Lists]) -> Cells | Lists:
    """The rows of parts that are all of one form."""
    if len(parts) == 1:
        return parts[0]
    fields = list(zip(*parts, strict=True))
    if isinstance(first := parts[0], Cells):
        return Cells(np.concatenate(fields[0]), None if first.mask is None else np.concatenate(fields[1]))
    offsets = bounds_of(np.concatenate([np.diff(each) for each in fields[1]]))
    return Lists(joined(fields[0]), offsets, None if first.missing is None else np.concatenate(fields[2]), first.pad)
