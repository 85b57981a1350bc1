"""Read the epochs of a training run, and give their rows in their final order.

To shuffle, the files are dealt into a few queues that are read side by side. Their chunks are gathered into windows,
and each window is shuffled by itself. No window mixes two epochs.
"""

import itertools
from collections import Counter, deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

import numpy as np

from tfr_arrow._core.decoder import Columns
from tfr_arrow._core.passes import Outcome, Pass, check_claims
from tfr_arrow._core.run import Run
from tfr_arrow._core.sizes import widened
from tfr_arrow._engines.numpy.batches import Arranger, Slab, shuffled
from tfr_arrow._engines.numpy.shuffled_records import ShuffledRecords, raw_chunks
from tfr_arrow._scan.decoding import Decoded, Decoding
from tfr_arrow._scan.dividing.selections import Selection, plan_of
from tfr_arrow._scan.plan import ScanPlan
from tfr_arrow.errors import Place

Item = TypeVar("Item", Slab, Outcome)
Queues = Sequence[Sequence[Selection]]

FILES_AT_ONCE = 4
# Records that grow more than this as they are decoded are shuffled before decoding.
MOST_GROWTH = 2
# The most that a shuffled chunk holds, and should decode to. Smaller ones cost more Python.
MOST_STORED_BYTES, PIECE_BYTES = 8 << 20, 24 << 20


def queues_of(selections: Sequence[Selection]) -> Queues:
    """Deal the selections into queues that end at about the same time."""
    queues: list[list[Selection]] = [[] for _ in selections[:FILES_AT_ONCE]]
    sizes = [0] * len(queues)
    for selection in selections:
        shortest = sizes.index(min(sizes))
        queues[shortest].append(selection)
        sizes[shortest] += selection.split.stop - selection.split.start + 1
    return queues


def interleaved(
    plan: ScanPlan, queues: Queues, read: Callable[[Pass, int], Generator[Item, None, None]]
) -> Generator[Item, None, None]:
    """Take an item from each queue in turn. `read` gives the items of a pass, from the number of its first row."""
    options = plan.source.options
    threads = options.threads if len(queues) < 2 else min(options.workers, max(2, options.workers // len(queues)))
    total = sum(selection.split.stop - selection.split.start for queue in queues for selection in queue)
    counts: Counter[int] = Counter()
    run = plan.source.run or Run(options)
    unclaimed = replace(plan, source=replace(plan.source, claims=(), run=run)).with_options(threads=threads)

    def items(queue: Sequence[Selection]) -> Generator[Item, None, None]:
        # Row numbers are consecutive only within a selection, so each then needs its own pass.
        for selections in [queue] if options.row_index_name is None else [[selection] for selection in queue]:
            own = plan_of(unclaimed, selections)
            scan_pass = own.scan_pass(None, None, None)
            yield from read(scan_pass, own.first_row)
            counts.update(scan_pass.counts)

    with run.showing_progress(total), ExitStack() as stack:
        turns = deque(stack.enter_context(closing(items(queue))) for queue in queues if queue)
        while turns:
            queue = turns.popleft()
            if (item := next(queue, None)) is not None:
                turns.append(queue)
                yield item
    splits = [selection.split for queue in queues for selection in queue if not selection.subset]
    check_claims(plan.source, splits, counts)


@dataclass(frozen=True)
class Epochs:
    """`count` epochs, or endless ones. `growth` is a decoded row's size over its record's."""

    plan: ScanPlan
    columns: Columns
    selections: Sequence[Selection]
    arranger: Arranger
    growth: float
    count: int | None
    batch_size: int
    shuffle_buffer: int
    random: np.random.Generator

    def pieces(self, is_stopped: Callable[[], bool]) -> Generator[Slab, None, None]:
        rows = 0
        for _ in itertools.count() if self.count is None else range(self.count):
            before = rows
            with closing(self._epoch(rows, is_stopped)) as slabs:
                for slab in slabs:
                    rows += slab.rows
                    yield slab
                    del slab
            if rows == before:
                return

    def _epoch(self, rows_before: int, is_stopped: Callable[[], bool]) -> Generator[Slab, None, None]:
        plan = self.plan.within(Run(self.plan.source.options))
        if not self.shuffle_buffer:
            yield from interleaved(plan, [self.selections], self._decoded)
            return
        queues = queues_of([self.selections[index] for index in self.random.permutation(len(self.selections))])
        # The chunks decide the order, so their size may not follow the number of threads, as the plan's does.
        leaves = len(self.arranger.leaves)
        piece, stored = widened(PIECE_BYTES, leaves), widened(MOST_STORED_BYTES, leaves)
        size = max(int(piece / max(self.growth, piece / stored)), 4096)
        plan = replace(plan, chunk_bytes=size)
        if self._shuffles_records:
            with closing(interleaved(plan, queues, raw_chunks)) as chunks:
                windows = self._windows(chunks, queues, is_stopped)
                records = ShuffledRecords(windows, self.random.permutation, size, self.batch_size, rows_before)
                source = replace(plan.source, container=records, claims=(), known_counts={})
                mixed = replace(plan, source=source, only=[selection.split for selection in self.selections])
                yield from self._decoded(mixed.scan_pass(None, None, None), 0)
        else:
            with closing(interleaved(plan, queues, self._decoded)) as slabs:
                for window in self._windows(slabs, queues, is_stopped):
                    yield shuffled(window, self.random.permutation(sum(slab.rows for slab in window)))

    @property
    def _shuffles_records(self) -> bool:
        source = self.plan.source
        rows_are_records = source.format.holds_records and source.decoder.one_row_per_record
        return rows_are_records and self.growth > MOST_GROWTH and source.options.row_index_name is None

    def _windows(self, parts: Iterable[Item], queues: Queues, is_stopped: Callable[[], bool]) -> Iterator[list[Item]]:
        window: list[Item] = []
        rows = 0
        for part in parts:
            if is_stopped():
                return
            window.append(part)
            rows += part.rows
            if rows >= self.shuffle_buffer and len(window) >= len(queues):
                yield window
                window, rows = [], 0
        if window:
            yield window

    def _decoded(self, scan_pass: Pass, first_row: int) -> Generator[Slab, None, None]:
        decoding = Decoding(scan_pass.source, self.columns, None, widen=False, places=True)
        with closing(decoding.run(scan_pass, first_row)) as results:
            for decoded in results:
                if decoded.batch:
                    yield self.arranger.slab(decoded.batch, partial(_place, decoded))


def _place(decoded: Decoded, row: int) -> Place:
    assert decoded.rows is not None
    path, record, offset = decoded.rows.place(row)
    return Place(
        path, None if record is None or decoded.first_record is None else decoded.first_record + record, offset
    )
