"""Batches put aside on disk, to be counted, grouped or shuffled in bounded memory.

Each row has a key, and the key's top bits are its *bucket*. Rows are spilt in *runs*, each sorted by bucket, and are
read back a range of buckets at a time. The file has no name, so nothing is left of it however the process ends. Nor can
anyone shorten it, which makes it safe to map: a mapped run can be sliced at any row without reading the rest.
"""

import mmap
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tfr_arrow._core.arrays import array_of_numbers, numbers_of
from tfr_arrow._core.sizes import CHUNK_BYTES
from tfr_arrow._payloads.layouts import movable, restored
from tfr_arrow._storage.scratch import scratch_file
from tfr_arrow.errors import SchemaError

RUN_BYTES = 32 << 20
# One bucket of all the runs must fit in memory.
SHUFFLE_BITS = 12
KEY, GROUP = -2, -1

# A batch, and the number of each row's folder if it is being partitioned.
Grouped = tuple[pa.RecordBatch, np.ndarray | None]


class _SortedRun(NamedTuple):
    """Where a run begins in the file, the buckets that it has, and the row at which each of those begins."""

    offset: int
    buckets: np.ndarray
    rows: np.ndarray


class Spool:
    """`folder` is where to keep the file. By default that is the system's place for temporary files."""

    def __init__(self, folder: str | None) -> None:
        self._file = scratch_file(folder)
        self._runs: list[_SortedRun] = []
        self._mapped: list[pa.Table] = []
        self._rows = 0

    def close(self) -> None:
        self._mapped.clear()
        self._file.close()

    def grouped(self, batches: Iterable[Grouped]) -> Counter[int]:
        """Take in all rows, and count each group's. Then `group` gives them back in their order."""
        self._spill(batches, lambda first, groups: groups.astype(np.uint64), shift=0)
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
        """Take in all rows. Returns their number, and them in an order that depends only on it and the seed."""
        start = _mixed(np.array([seed % 2**64], np.uint64))

        def keys_of(first: int, groups: np.ndarray) -> np.ndarray:
            numbers = np.arange(first, first + len(groups), dtype=np.uint64)
            return _mixed(start + numbers * np.uint64(0x9E3779B97F4A7C15))

        self._spill(batches, keys_of, shift=64 - SHUFFLE_BITS)
        return self._rows, self._merged()

    def _merged(self) -> Iterator[Grouped]:
        step = max((1 << SHUFFLE_BITS) // max(len(self._runs), 1), 1)
        for bucket in range(0, 1 << SHUFFLE_BITS, step):
            if batches := [batch for table in self._slices(bucket, bucket + step) for batch in table.to_batches()]:
                joined = _joined(batches)
                self._release_pages()
                for batch in _in_order(joined, np.argsort(numbers_of(joined.column(KEY)))):
                    yield self._without_keys(batch), numbers_of(batch.column(GROUP))

    def _spill(self, batches: Iterable[Grouped], keys_of: Callable[[int, np.ndarray], np.ndarray], shift: int) -> None:
        for batch, groups in self._in_runs(batches):
            keys = keys_of(self._rows, groups)
            buckets = keys >> np.uint64(shift)
            batch = batch.append_column("", array_of_numbers(keys)).append_column("", array_of_numbers(groups))
            # NumPy sorts 16-bit integers in linear time.
            order = np.argsort(buckets.astype(np.min_scalar_type(buckets.max())), kind="stable")
            buckets = buckets[order].astype(np.uint32)
            rows = np.flatnonzero(np.concatenate([[True], buckets[1:] != buckets[:-1], [True]]))
            self._runs.append(_SortedRun(self._file.tell(), buckets[rows[:-1]], rows.astype(np.uint32)))
            with pa.ipc.new_stream(self._file, batch.schema) as writer:
                for piece in [batch] if len(rows) == 2 else _in_order(batch, order):
                    writer.write_batch(piece)
            self._rows += len(batch)
        self._file.flush()
        if self._runs:
            self._mapping = mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ)
            whole = pa.py_buffer(self._mapping)
            for run in self._runs:
                self._mapped.append(pa.ipc.open_stream(whole[run.offset :]).read_all())
                self._release_pages()

    def _in_runs(self, batches: Iterable[Grouped]) -> Iterator[tuple[pa.RecordBatch, np.ndarray]]:
        """Batches of about RUN_BYTES, or of one row."""
        held: list[pa.RecordBatch] = []
        held_groups: list[np.ndarray] = []
        room = RUN_BYTES

        def run() -> tuple[pa.RecordBatch, np.ndarray]:
            joined = _joined(held), np.concatenate(held_groups)
            held.clear()
            held_groups.clear()
            return joined

        for batch, given in batches:
            self._schema, size = batch.schema, batch.nbytes + 16 * len(batch)
            groups = np.zeros(len(batch), np.uint32) if given is None else given.astype(np.uint32)
            step = max(len(batch) * RUN_BYTES // max(size, 1), 1)
            for start in range(0, len(batch), step):
                count = min(step, len(batch) - start)
                if held and size * count // len(batch) > room:
                    yield run()
                    room = RUN_BYTES
                held.append(movable(batch.slice(start, count)))
                held_groups.append(groups[start : start + count])
                room -= size * count // len(batch)
        if held:
            yield run()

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


def _mixed(values: np.ndarray) -> np.ndarray:
    """SplitMix64's finaliser. It is one to one, so no two rows tie."""
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        values = (values ^ values >> np.uint64(shift)) * np.uint64(factor)
    return values ^ values >> np.uint64(31)


def _in_order(batch: pa.RecordBatch, order: np.ndarray) -> Iterator[pa.RecordBatch]:
    """The rows in this order, a chunk at a time, so that no second copy of all of them is held."""
    step = max(len(order) * CHUNK_BYTES // max(batch.nbytes, 1), 1)
    return (batch.take(array_of_numbers(order[start : start + step])) for start in range(0, len(order), step))
