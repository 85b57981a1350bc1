"""Read the epochs of a training run from start to end of its files, as they are or through a shuffle buffer."""

import itertools
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

from tfr_arrow._core.decoder import Columns, RowFilter
from tfr_arrow._core.passes import check_claims
from tfr_arrow._core.run import Run
from tfr_arrow._engines.numpy.large_records import LateReader, are_read_late
from tfr_arrow._engines.numpy.lifting import Lifter
from tfr_arrow._engines.numpy.pieces import (
    EpochEnd,
    Piece,
    Shuffled,
    Task,
    decoded_pieces,
    piece_of_records,
    record_spans,
)
from tfr_arrow._engines.numpy.queues import Cursor, Part, QueueReader
from tfr_arrow._engines.numpy.windows import Queue, key_of, queues_of, shuffled_order, windows
from tfr_arrow._scan.decoding import Decoding
from tfr_arrow._scan.dividing.selections import Selection
from tfr_arrow._scan.dividing.sharding import Rank
from tfr_arrow._scan.plan import ScanPlan, most_rows

# Each piece costs about a millisecond of Python, so pieces are large: of decoded rows, and of records.
PIECE_BYTES, CHUNKS_A_PIECE = 8 << 20, 2
MOST_SLAB_BYTES = 16 << 20


class Mark(NamedTuple):
    """The place `skip` rows into a window, which began at these cursors. Without any, it is the epoch's start."""

    epoch: int
    window: int = 0
    skip: int = 0
    cursors: Sequence[Cursor] = ()

    def stored(self) -> dict[str, Any]:
        return self._asdict() | {"cursors": [list(map(int, cursor)) for cursor in self.cursors]}

    @classmethod
    def of(cls, stored: dict[str, Any]) -> "Mark":
        return cls(stored["epoch"], stored["window"], stored["skip"], [Cursor(*each) for each in stored["cursors"]])


@dataclass
class Epochs:
    """The epochs from `start` up to number `stop`, or endless ones, of one shard."""

    plan: ScanPlan
    columns: Columns
    row_filter: RowFilter | None
    selections: Sequence[Selection]
    shard: Rank
    start: Mark
    stop: int | None
    batch_size: int
    shuffle_buffer: int
    seed: int
    _rows = 0

    def tasks(self, is_stopped: Callable[[], bool]) -> Generator[Task, None, None]:
        for epoch in itertools.count(self.start.epoch) if self.stop is None else range(self.start.epoch, self.stop):
            start = self.start if epoch == self.start.epoch else Mark(epoch)
            yield from self._epoch(start, is_stopped)
            if is_stopped():
                return
            yield Task(partial(EpochEnd, not start.cursors))

    def queues(self, epoch: int) -> Sequence[Sequence[Selection]]:
        """The selections in the order in which this epoch reads them. The queues are read side by side."""
        return queues_of(self.selections, self._key(epoch, "files")) if self.shuffle_buffer else [self.selections]

    def _epoch(self, start: Mark, is_stopped: Callable[[], bool]) -> Generator[Task, None, None]:
        source = self.plan.source
        options, run = source.options, Run(source.options)
        queues = self.queues(start.epoch)
        threads = options.threads if len(queues) < 2 else min(options.workers, max(2, options.workers // len(queues)))
        plan = replace(self.plan, source=replace(source, claims=(), run=run)).with_options(threads=threads)
        reader = QueueReader(plan, self.columns, self.row_filter, not self._shuffles_records, self._reads_late)
        cursors = start.cursors or [Cursor()] * len(queues)
        total = sum(selection.split.stop - selection.split.start for selection in self.selections)
        with run.showing_progress(total), ExitStack() as stack:
            parts = [stack.enter_context(closing(reader.parts(*pair))) for pair in zip(queues, cursors, strict=True)]
            if not self.shuffle_buffer:
                yield from (
                    Task(partial(_as_it_is, part, start.epoch)) for whole in parts[0] for part in _slices(whole)
                )
            else:
                held = [Queue(each, len(queue)) for each, queue in zip(parts, queues, strict=True)]
                yield from self._shuffled_tasks(self._shuffled(held, start, is_stopped), run)
        check_claims(source.within(run), reader.whole, reader.counts)

    @property
    def _shuffles_records(self) -> bool:
        """This decides what a window counts, records or rows that pass, so it is part of the stored format."""
        source = self.plan.source
        rows_are_records = source.format.holds_records and source.decoder.one_row_per_record
        return bool(self.shuffle_buffer) and rows_are_records and source.options.row_index_name is None

    @cached_property
    def _reads_late(self) -> bool:
        return self._shuffles_records and are_read_late(self.plan.source, self.selections)

    def _key(self, epoch: int, label: int | str) -> int:
        return key_of(self.seed, *self.shard, epoch, label)

    def _shuffled(self, queues: list[Queue], start: Mark, is_stopped: Callable[[], bool]) -> Iterator[Shuffled]:
        number, skip = start.window, start.skip
        for parts, cursors in windows(queues, self.shuffle_buffer, is_stopped):
            order = shuffled_order(sum(len(part.rows) for part in parts), self._key(start.epoch, number))
            yield Shuffled(parts, order, skip, partial(_in_window, Mark(start.epoch, number, 0, cursors)))
            number, skip = number + 1, 0
            del parts

    def _shuffled_tasks(self, shuffled: Iterator[Shuffled], run: Run) -> Iterator[Task]:
        if not self._shuffles_records:
            for window in shuffled:
                yield from (Task([piece].copy) for piece in decoded_pieces(window, PIECE_BYTES))
            return
        new_decoding = partial(Decoding, self.plan.source, self.columns, self.row_filter, widen=False, places=True)
        decoding = new_decoding()
        size, most = (
            min(CHUNKS_A_PIECE * self.plan.chunk_bytes, self.plan.source.most_chunk_bytes),
            most_rows(decoding.basis) // 4 + 1,
        )
        late = LateReader(self.plan.source) if self._reads_late else None
        lifter = Lifter(late, new_decoding()) if late else None
        for spans in record_spans(shuffled, size, most, self.batch_size, self._rows):
            self._rows += sum(len(span.rows) for span in spans)
            yield Task(partial(piece_of_records, spans, decoding, late, lifter), run)
            del spans


def _slices(part: Part) -> Iterator[Part]:
    """Making a slab may copy its rows, so a very large part is taken a slice at a time."""
    step = max(len(part.rows) * MOST_SLAB_BYTES // (part.rows.get_total_buffer_size() + 1), 1)
    return (part.cut(start, start + step) for start in range(0, len(part.rows), step))


def _as_it_is(part: Part, epoch: int) -> list[Piece]:
    cursor = part.cursor
    return [Piece(part.rows, part.place, lambda rows: Mark(epoch, cursors=[cursor.after(rows)]).stored())]


def _in_window(mark: Mark, rows: int) -> dict[str, Any]:
    return mark._replace(skip=rows).stored()
