"""A training run as a stream of pieces in their final order.

Rows are shuffled a window at a time. A window has whole chunks, at least one from each lane, and rows of one epoch.
"""

import itertools
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from threading import Event
from typing import TypeVar

import numpy as np
import pyarrow as pa

from tfr_arrow.engines.numpy_batches import Arranger, Piece, shuffled
from tfr_arrow.errors import Place
from tfr_arrow.payloads.decoder import Columns
from tfr_arrow.plans.lanes import Lanes, interleaved, lanes_of, with_one_allowance
from tfr_arrow.plans.passes import Outcome
from tfr_arrow.plans.scan import ScanPlan
from tfr_arrow.plans.shares import Share
from tfr_arrow.plans.shuffled_records import ShuffledRecords, raw_chunks
from tfr_arrow.tfrecord.container import TFRecordContainer

Part = TypeVar("Part", Piece, Outcome)

# Records that grow more than this as they are decoded are shuffled first, and then decoded into pieces of this size.
MOST_GROWTH = 2
PIECE_BYTES = 12 << 20


@dataclass(frozen=True)
class Epochs:
    """`growth` is the rows' decoded size over their stored size."""

    plan: ScanPlan
    columns: Columns
    shares: Sequence[Share]
    arranger: Arranger
    growth: float
    count: int | None
    batch_size: int
    shuffle_buffer: int
    random: np.random.Generator

    def pieces(self, stopped: Event) -> Generator[Piece, None, None]:
        rows = 0
        for _ in itertools.count() if self.count is None else range(self.count):
            before = rows
            with closing(self._epoch(rows, stopped)) as pieces:
                for piece in pieces:
                    rows += piece.rows
                    yield piece
                    del piece
            if rows == before:
                return

    def _epoch(self, rows_before: int, stopped: Event) -> Generator[Piece, None, None]:
        plan = with_one_allowance(self.plan)
        if not self.shuffle_buffer:
            yield from interleaved(plan, [self.shares], self._decoded)
            return
        lanes = lanes_of([self.shares[index] for index in self.random.permutation(len(self.shares))])
        if self._shuffles_records:
            with closing(interleaved(plan, lanes, raw_chunks)) as chunks:
                windows, size = self._windows(chunks, lanes, stopped), PIECE_BYTES / self.growth
                records = ShuffledRecords(windows, self.random.permutation, size, self.batch_size, rows_before)
                source = replace(plan.source, container=records, claims=(), known_counts={})
                yield from self._decoded(replace(plan, source=source).with_options(progress=False))
        else:
            with closing(interleaved(plan, lanes, self._decoded)) as pieces:
                for window in self._windows(pieces, lanes, stopped):
                    yield shuffled(window, self.random.permutation(sum(piece.rows for piece in window)))

    @property
    def _shuffles_records(self) -> bool:
        source = self.plan.source
        rows_are_records = isinstance(source.container, TFRecordContainer) and source.decoder.one_row_per_record
        return rows_are_records and self.growth > MOST_GROWTH and source.options.row_index_name is None

    def _windows(self, parts: Iterable[Part], lanes: Lanes, stopped: Event) -> Iterator[list[Part]]:
        window: list[Part] = []
        rows = 0
        for part in parts:
            if stopped.is_set():
                return
            window.append(part)
            rows += part.rows
            if rows >= self.shuffle_buffer and len(window) >= len(lanes):
                yield window
                window, rows = [], 0
        if window:
            yield window

    def _decoded(self, plan: ScanPlan) -> Generator[Piece, None, None]:
        # Rows bring their places along as two more columns, so that a misfit can be named.
        options = plan.source.options
        path, offset = options.include_file_paths or "\0path", options.offset_name or "\0offset"
        source = replace(plan.source, options=replace(options, include_file_paths=path, offset_name=offset))
        columns = None if self.columns is None else tuple(dict.fromkeys([*self.columns, path, offset]))

        def place(batch: pa.RecordBatch, row: int) -> Place:
            return Place(batch[path][row].as_py(), None, batch[offset][row].as_py())

        with closing(replace(plan, source=source).batches(columns)) as batches:
            for batch in batches:
                yield self.arranger.piece(batch, partial(place, batch))
