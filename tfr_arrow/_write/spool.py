"""Batches put aside on disk, to be counted, grouped or shuffled in bounded memory.

A row's *bucket* is its group, or in a shuffle the top bits of its key. Rows are spilt in *runs* sorted by bucket, and
read back some buckets at a time. The file has no name, so nothing is left of it however the process ends. Nor can
anyone shorten it, which makes it safe to map: a mapped run can be sliced at any row without reading the rest.
"""

import mmap
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import starmap
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tfr_arrow._core.arrays import array_of_numbers, bounds_of, numbers_of
from tfr_arrow._core.sizes import CHUNK_BYTES
from tfr_arrow._payloads.layouts import movable, restored
from tfr_arrow._storage.scratch import scratch_file
from tfr_arrow._threads.write_pool import map_shared
from tfr_arrow._write.hashing import random_keys
from tfr_arrow.errors import SchemaError

RUN_BYTES = 32 << 20
# One bucket of all the runs must fit in memory.
SHUFFLE_BITS = 12

# A batch, and the number of each row's folder if it is being partitioned.
Grouped = tuple[pa.RecordBatch, np.ndarray | None]
# A run's batches, and each row's bucket unless all are in the first.
_Bucketed = tuple[list[pa.RecordBatch], np.ndarray | None]


class _SortedRun(NamedTuple):
    """Where a run begins in the file, the buckets that it has, and the row at which each of those begins."""

    offset: int
    buckets: np.ndarray
    rows: np.ndarray


class Spool:
    """`folder` is where to keep the file. By default that is the system's place for temporary files."""

    def __init__(self, folder: str | None, threads: int) -> None:
        self._threads = threads
        self._file = scratch_file(folder)
        self._runs: list[_SortedRun] = []
        self._mapped: list[pa.Table] = []
        self._rows = 0

    def close(self) -> None:
        self._mapped.clear()
        self._file.close()

    def grouped(self, batches: Iterable[Grouped]) -> Counter[int]:
        """Take in all rows, and count each group's. Then `group` gives them back in their order."""
        self._spill(batches, lambda batches, groups: (batches, groups))
        counts: Counter[int] = Counter()
        for run in self._runs:
            counts.update(dict(zip(run.buckets.tolist(), np.diff(run.rows).tolist(), strict=True)))
        return counts

    def group(self, group: int) -> Iterator[pa.RecordBatch]:
        for table in self._slices(group, group + 1):
            for batch in table.to_batches():
                yield self._without_keys(batch)
                self._release_pages()

    def shuffled(self, batches: Iterable[Grouped], seed: int) -> tuple[int, Iterator[Grouped]]:
        """Take in all rows, and return their count and the shuffled rows. Only the count and seed set the order."""

        def with_keys(batches: list[pa.RecordBatch], groups: np.ndarray | None) -> _Bucketed:
            """Append each row's random key, and its group if it has one, as columns."""
            batch = _joined(batches)
            keys = random_keys(seed, self._rows, len(batch))
            for extra in [keys] if groups is None else [keys, groups]:
                batch = batch.append_column("", array_of_numbers(extra))
            return [batch], keys >> np.uint64(64 - SHUFFLE_BITS)

        self._spill(batches, with_keys)
        return self._rows, self._merged()

    def _merged(self) -> Iterator[Grouped]:
        step = max((1 << SHUFFLE_BITS) // max(len(self._runs), 1), 1)
        for bucket in range(0, 1 << SHUFFLE_BITS, step):
            if batches := [batch for table in self._slices(bucket, bucket + step) for batch in table.to_batches()]:
                joined = _joined(batches)
                self._release_pages()
                key = len(self._schema)
                for batch in self._in_order(joined, np.argsort(numbers_of(joined.column(key)))):
                    groups = numbers_of(batch.column(-1)) if batch.num_columns > key + 1 else None
                    yield self._without_keys(batch), groups

    def _spill(
        self, batches: Iterable[Grouped], bucketed: Callable[[list[pa.RecordBatch], np.ndarray | None], _Bucketed]
    ) -> None:
        for held, buckets in starmap(bucketed, self._in_runs(batches)):
            count = sum(map(len, held))
            sizes = np.array([count]) if buckets is None else np.bincount(buckets.astype(np.intp))
            present = np.flatnonzero(sizes)
            rows = bounds_of(sizes[present]).astype(np.uint32)
            self._runs.append(_SortedRun(self._file.tell(), present.astype(np.uint32), rows))
            pieces: Iterable[pa.RecordBatch] = held
            if buckets is not None and len(present) > 1:
                # NumPy sorts 16-bit integers in linear time.
                order = np.argsort(buckets.astype(np.min_scalar_type(present[-1])), kind="stable")
                pieces = self._in_order(_joined(held), order)
            with pa.ipc.new_stream(self._file, held[0].schema) as writer:
                for piece in pieces:
                    writer.write_batch(piece)
            self._rows += count
        self._file.flush()
        if self._runs:
            self._mapping = mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ)
            whole = pa.py_buffer(self._mapping)
            for run in self._runs:
                self._mapped.append(pa.ipc.open_stream(whole[run.offset :]).read_all())
                self._release_pages()

    def _in_runs(self, batches: Iterable[Grouped]) -> Iterator[_Bucketed]:
        """Batches that come to about RUN_BYTES, or to one row, and their rows' groups."""
        held: list[pa.RecordBatch] = []
        held_groups: list[np.ndarray] = []
        room = RUN_BYTES

        def run() -> _Bucketed:
            taken = held.copy(), np.concatenate(held_groups).astype(np.uint32) if held_groups else None
            held.clear()
            held_groups.clear()
            return taken

        for batch, groups in batches:
            self._schema, size = batch.schema, batch.nbytes + 16 * len(batch)
            step = max(len(batch) * RUN_BYTES // max(size, 1), 1)
            for start in range(0, len(batch), step):
                count = min(step, len(batch) - start)
                if held and size * count // len(batch) > room:
                    yield run()
                    room = RUN_BYTES
                held.append(movable(batch.slice(start, count)))
                held_groups += [] if groups is None else [groups[start : start + count]]
                room -= size * count // len(batch)
        if held:
            yield run()

    def _in_order(self, batch: pa.RecordBatch, order: np.ndarray) -> Iterator[pa.RecordBatch]:
        """The rows in this order, a few chunks at a time, so that no second copy of all of them is held."""
        step = max(len(order) * CHUNK_BYTES // max(batch.nbytes, 1), 1)
        pieces = (array_of_numbers(order[start : start + step]) for start in range(0, len(order), step))
        return map_shared(batch.take, pieces, self._threads, spare=1)

    def _slices(self, first_bucket: int, stop_bucket: int) -> Iterator[pa.Table]:
        for run, table in zip(self._runs, self._mapped, strict=True):
            first, stop = run.rows[run.buckets.searchsorted(np.array([first_bucket, stop_bucket], np.uint32))].tolist()
            if first < stop:
                yield table.slice(first, stop - first)

    def _without_keys(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        return restored(batch.select(range(len(self._schema))), self._schema)

    def _release_pages(self) -> None:
        """Mapped pages count as this process's memory until they are given back. They stay readable."""
        if hasattr(mmap, "MADV_DONTNEED"):
            self._mapping.madvise(mmap.MADV_DONTNEED)


def _joined(batches: list[pa.RecordBatch]) -> pa.RecordBatch:
    try:
        return batches[0] if len(batches) == 1 else pa.concat_batches(batches)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        for index, field in enumerate(batches[0].schema):
            try:
                pa.concat_arrays([batch.column(index) for batch in batches])
            except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
                reason = f"the batches of column {field.name!r} cannot be mixed ({error})"
                raise SchemaError(f"{reason}; give it a wider type, or that of its values") from None
        raise
