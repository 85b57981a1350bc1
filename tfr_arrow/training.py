"""Batches for a training loop: dicts of NumPy arrays, shuffled, repeated and sharded."""

import itertools
from collections.abc import Generator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from threading import Event
from typing import Any

import numpy as np
import pyarrow as pa

from tfr_arrow.engines.numpy_batches import Arranger, Batch, Piece, window_of
from tfr_arrow.engines.numpy_choices import PadTo, chosen_leaves
from tfr_arrow.errors import Place, SchemaError
from tfr_arrow.options import ReadOptions, require_at_least
from tfr_arrow.payloads.decoder import Columns
from tfr_arrow.plans.lanes import interleaved, lanes_of
from tfr_arrow.plans.opening import open_source
from tfr_arrow.plans.prefetch import prefetched
from tfr_arrow.plans.scan import ScanPlan
from tfr_arrow.plans.shards import Shard, Sharding
from tfr_arrow.plans.shares import Share
from tfr_arrow.reading import as_columns


def training_batches(
    source: Any,
    batch_size: int,
    *,
    columns: Sequence[str] | None = None,
    shuffle_buffer: int | None = None,
    seed: int | None = None,
    epochs: int | None = 1,
    shard: tuple[int, int] | None = None,
    equal_shards: bool = False,
    drop_last: bool = False,
    defaults: Mapping[str, Any] | None = None,
    pad_to: PadTo = None,
    **options: Any,
) -> Generator[Batch, None, None]:
    """Dicts of NumPy arrays of `batch_size` rows. Only the very last may be short, unless `drop_last` drops it.

    Scalars are `(n,)`. Fixed-size lists, tensors, and lists that the sample shows to be of one length are `(n, k)` and
    up. Strings and ragged lists are object arrays, with None for a missing row, and numbers of which the sample shows
    some missing are masked arrays. `defaults` has a value for each column whose gaps are to be filled, and `pad_to` a
    length for each list to be padded. A later row that does not fit its column's form is a `SchemaError`.

    `shuffle_buffer` mixes at least that many rows at a time, from several files, in a new order of files each epoch;
    `seed` makes it repeatable. `epochs=None` repeats for ever. `shard=(index, count)` reads one of `count` parts that
    together hold every row once, and `equal_shards` counts the rows first, to give every part as many batches.
    The other keywords are the fields of `ReadOptions`.
    """
    require_at_least(1, "batch_size", batch_size)
    for name, value in {"shuffle_buffer": shuffle_buffer, "seed": seed, "epochs": epochs}.items():
        require_at_least(0, name, value)
    wanted, part = as_columns(columns), Shard.of(shard)
    plan = ScanPlan.sampled(open_source(source, ReadOptions(**options)), wanted)
    arranger = Arranger(chosen_leaves(plan.source, plan.schema_of(wanted), defaults or {}, pad_to))
    if not arranger.columns and (wanted is not None or plan.count()):
        raise SchemaError("training batches need at least one column")
    sharding = Sharding(plan.source, plan.source.files, wanted)
    most_batches = None
    if equal_shards and part.total > 1:
        fewest = sharding.fewest_rows(part.total)
        if not fewest:
            raise ValueError(f"the source has too few rows for {part.total} equal shards")
        if epochs is not None:
            most_batches = (epochs * fewest + (0 if drop_last else batch_size - 1)) // batch_size
    random = np.random.default_rng(None if seed is None else [seed, *part])
    run = _Run(plan, wanted, sharding.shares(part, by_rows=equal_shards), arranger, shuffle_buffer or 0, epochs, random)
    return run.batches(batch_size, drop_last, most_batches)


@dataclass(frozen=True)
class _Run:
    plan: ScanPlan
    columns: Columns
    shares: Sequence[Share]
    arranger: Arranger
    shuffle_buffer: int
    epochs: int | None
    random: np.random.Generator

    def batches(self, size: int, drop_last: bool, most: int | None) -> Generator[Batch, None, None]:
        with closing(prefetched(self._windows)) as windows:
            yield from itertools.islice(self.arranger.batches(windows, size, drop_last), most)

    def _windows(self, stopped: Event) -> Generator[Piece, None, None]:
        """Each holds whole chunks, at least one from each lane, and never rows of two epochs."""
        for _ in itertools.count() if self.epochs is None else range(self.epochs):
            lanes = [self.shares]
            if self.shuffle_buffer:
                lanes = list(lanes_of([self.shares[index] for index in self.random.permutation(len(self.shares))]))
            held: list[Piece] = []
            rows, is_empty = 0, True
            with closing(self._pieces(lanes)) as pieces:
                for piece in pieces:
                    if stopped.is_set():
                        return
                    held.append(piece)
                    rows, is_empty = rows + piece.rows, False
                    if rows >= self.shuffle_buffer and len(held) >= len(lanes):
                        yield self._window(held, rows)
                        rows = 0
            if is_empty:
                return
            if held:
                yield self._window(held, rows)

    def _window(self, held: list[Piece], rows: int) -> Piece:
        window = window_of(held, self.random.permutation(rows) if self.shuffle_buffer else None)
        held.clear()
        return window

    def _pieces(self, lanes: Sequence[Sequence[Share]]) -> Generator[Piece, None, None]:
        # Rows bring their places along as two more columns, so that a misfit can be named.
        source, options = self.plan.source, self.plan.source.options
        path, offset = options.include_file_paths or "\0path", options.offset_name or "\0offset"
        source = replace(source, options=replace(options, include_file_paths=path, offset_name=offset))
        columns = None if self.columns is None else tuple(dict.fromkeys([*self.columns, path, offset]))

        def place(batch: pa.RecordBatch, row: int) -> Place:
            return Place(batch[path][row].as_py(), None, batch[offset][row].as_py())

        with closing(interleaved(replace(self.plan, source=source), lanes, columns)) as batches:
            for batch in batches:
                yield self.arranger.piece(batch, partial(place, batch))
