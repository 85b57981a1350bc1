"""Gather the rows of a few queues into windows, which are then shuffled one by one.

Saved training states stand for places in these windows, so the rules and the numbers here are a stored format. They
depend only on the rows, and not on how the files were cut into chunks.
"""

import hashlib
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfr_arrow._core.arrays import allocate, bounds_of, numbers_of
from tfr_arrow._core.records import Records
from tfr_arrow._core.types import is_bytes
from tfr_arrow._engines.numpy.queues import Cursor, Part
from tfr_arrow._engines.numpy.shapes import LISTS, flat_lists, leaves
from tfr_arrow._kernels.shuffling import fill_shuffled
from tfr_arrow._scan.dividing.selections import Selection

FILES_AT_ONCE = 4
# A window holds at least this much for each queue that is still open, however small the shuffle buffer is.
WINDOW_BYTES = 4 << 20
# What a row counts for beside its content, and what a decoded number counts for.
ROW_BYTES, VALUE_BYTES = 16, 8


def key_of(*labels: int | str) -> int:
    """The key of one random order."""
    return int.from_bytes(hashlib.sha256(" ".join(map(str, labels)).encode()).digest()[:8], "little", signed=True)


def shuffled_order(count: int, key: int) -> np.ndarray:
    order = allocate(count, np.int64)
    fill_shuffled(order, key)
    return order


def queues_of(selections: Sequence[Selection], key: int) -> list[list[Selection]]:
    """Deal the selections, in a random order, into queues that end at about the same time."""
    queues: list[list[Selection]] = [[] for _ in selections[:FILES_AT_ONCE]]
    sizes = [0] * len(queues)
    for selection in map(selections.__getitem__, shuffled_order(len(selections), key).tolist()):
        shortest = sizes.index(min(sizes))
        queues[shortest].append(selection)
        sizes[shortest] += selection.split.stop - selection.split.start + 1
    return queues


class Window(NamedTuple):
    """Some rows of each queue, one queue after another, and the queues' cursors before them."""

    parts: list[Part]
    cursors: list[Cursor]


class Queue:
    """The rows that have been read of a queue of `length` selections, and are in no window yet."""

    def __init__(self, parts: Iterator[Part], length: int) -> None:
        self.has_ended = False
        self.rows = 0
        self._parts, self._end = parts, Cursor(length)
        self._held: list[Part] = []
        # The running total of bytes before each row that is held, and after the last. It is joined when needed.
        self._bounds = [np.zeros(1, np.int64)]

    def read(self) -> None:
        if (part := next(self._parts, None)) is None:
            self.has_ended = True
            return
        self._held.append(part)
        self._bounds.append(np.cumsum(ROW_BYTES + _sizes(part)))
        self._bounds[-1] += self._bounds[-2][-1]
        self.rows += len(part.rows)

    @property
    def bytes(self) -> int:
        return self._bounds[-1].item(-1) - self._bounds[0].item(0)

    @property
    def cursor(self) -> Cursor:
        return self._held[0].cursor if self._held else self._end

    def bytes_in(self, rows: int) -> int:
        """The bytes in the first so many rows, or in all."""
        bounds = self._joined_bounds()
        return bounds.item(min(rows, self.rows)) - bounds.item(0)

    def _joined_bounds(self) -> np.ndarray:
        if len(self._bounds) > 1:
            self._bounds = [np.concatenate(self._bounds)]
        return self._bounds[0]

    def take(self, rows: int) -> list[Part]:
        """Up to so many rows."""
        taken: list[Part] = []
        rows = min(rows, self.rows)
        self._bounds, self.rows = [self._joined_bounds()[rows:]], self.rows - rows
        while rows:
            part = self._held.pop(0)
            if len(part.rows) > rows:
                self._held.insert(0, part.cut(rows))
                part = part.cut(0, rows)
            taken.append(part)
            rows -= len(part.rows)
        return taken


def windows(queues: Sequence[Queue], least_rows: int, is_stopped: Callable[[], bool]) -> Iterator[Window]:
    """Each window takes the same number of rows from every queue that has so many: the fewest that fill it."""
    while True:
        for queue in queues:
            if not queue.rows and not queue.has_ended:
                queue.read()
        if not (least_bytes := WINDOW_BYTES * sum(queue.rows > 0 for queue in queues)):
            return
        cursors = [queue.cursor for queue in queues]
        while (share := _share(queues, least_rows, least_bytes)) is None:
            if is_stopped():
                return
            min((queue for queue in queues if not queue.has_ended), key=lambda queue: queue.rows).read()
        yield Window([part for queue in queues for part in queue.take(share)], cursors)


def _share(queues: Sequence[Queue], least_rows: int, least_bytes: int) -> int | None:
    """The rows to take from each queue, or None if more must be read to tell."""
    open_rows = [queue.rows for queue in queues if not queue.has_ended]
    most = min(open_rows) if open_rows else max(queue.rows for queue in queues)
    if open_rows and (
        sum(min(queue.rows, most) for queue in queues) < least_rows
        or sum(queue.bytes for queue in queues) < least_bytes
    ):
        return None

    def fills(share: int) -> bool:
        rows = sum(min(share, queue.rows) for queue in queues)
        return rows >= least_rows and sum(queue.bytes_in(share) for queue in queues) >= least_bytes

    share = bisect_left(range(most + 1), True, key=fills)
    return share if share <= most else None if open_rows else most


def _sizes(part: Part) -> np.ndarray:
    if isinstance(part.rows, Records):
        return part.rows.ends - part.rows.starts
    batch = part.rows
    arrays = (
        leaf for name, column in zip(batch.schema.names, batch.columns, strict=True) for _, leaf in leaves(name, column)
    )
    return np.broadcast_to(sum(map(_value_sizes, arrays)), len(batch))


def _value_sizes(array: pa.Array) -> np.ndarray | int:
    """The size of each value, or one for all. Arrow's own figures follow its buffers' layout, and so could change."""
    array = flat_lists(array)
    if is_bytes(array.type):
        return numbers_of(pc.binary_length(array).fill_null(0)).astype(np.int64)
    if not isinstance(array.type, LISTS):
        return VALUE_BYTES
    bounds = bounds_of(numbers_of(pc.list_value_length(array).fill_null(0)))
    items = _value_sizes(array.flatten())
    return np.diff(bounds * items if isinstance(items, int) else bounds_of(items)[bounds])
