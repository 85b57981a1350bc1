"""Records put aside on disk, to be counted, grouped or shuffled in bounded memory.

Records are spilt in *runs*, each sorted by *cell*, and read back a range of cells at a time. The file has no name, so
nothing is left of it however the process ends.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, Self

import numpy as np

from tfr_arrow._kernels.jit import PAD
from tfr_arrow._storage.memory import allocate
from tfr_arrow._storage.scratch import scratch_file
from tfr_arrow._payloads.framed import Framed, bounds_of
from tfr_arrow._core.records import CHUNK_BYTES

RUN_BYTES = 32 << 20
# A shuffle's cells are the top bits of its keys. One cell of all runs must fit in memory.
SHUFFLE_BITS = 12
RECORD = np.dtype([("key", "u8"), ("size", "u4"), ("group", "u4")])


class Run(NamedTuple):
    """Where a run's RECORD table and its records are in the file, and the rows and bytes at which its cells begin."""

    table: int
    data: int
    cells: np.ndarray
    rows: np.ndarray
    offsets: np.ndarray


class Spool:
    """`folder` is where to keep the file; by default, the system's place for temporary files."""

    def __init__(self, folder: str | None) -> None:
        self._file = scratch_file(folder)
        self._runs: list[Run] = []
        self._spilt = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        self._file.close()

    def grouped(self, chunks: Iterable[Framed]) -> Counter[int]:
        """Take in all records, and count each group's. Then `group` gives them back in their order."""
        self._spill(chunks, lambda first, groups: groups, shift=0)
        counts: Counter[int] = Counter()
        for run in self._runs:
            counts.update(dict(zip(run.cells.tolist(), np.diff(run.rows).tolist(), strict=True)))
        return counts

    def group(self, group: int) -> Iterator[Framed]:
        for run in self._runs:
            records, _ = self._read([run], group, group + 1)
            if len(records):
                yield records

    def shuffled(self, chunks: Iterable[Framed], seed: int) -> tuple[int, Iterator[Framed]]:
        """Take in all records. Returns their number, and them in an order that depends only on it and the seed."""
        start = _mixed(np.array([seed % 2**64], np.uint64))

        def keys_of(first: int, groups: np.ndarray) -> np.ndarray:
            return _mixed(
                start + np.arange(first, first + len(groups), dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
            )

        self._spill(chunks, keys_of, shift=64 - SHUFFLE_BITS)
        return self._spilt, self._merged()

    def _merged(self) -> Iterator[Framed]:
        step = max((1 << SHUFFLE_BITS) // max(len(self._runs), 1), 1)
        for cell in range(0, 1 << SHUFFLE_BITS, step):
            records, keys = self._read(self._runs, cell, cell + step)
            yield from _taken(records, np.argsort(keys))

    def _spill(self, chunks: Iterable[Framed], keys_of: Callable[[int, np.ndarray], np.ndarray], shift: int) -> None:
        for records in _joined(chunks):
            table = np.zeros(len(records), RECORD)
            table["size"], table["group"] = np.diff(records.bounds), 0 if records.groups is None else records.groups
            table["key"] = keys_of(self._spilt, table["group"])
            cells = table["key"] >> np.uint64(shift)
            # NumPy sorts 16-bit integers in linear time.
            order = np.argsort(cells.astype(np.min_scalar_type(cells.max())), kind="stable")
            table, cells = table[order], cells[order]
            rows = np.flatnonzero(np.concatenate([[True], cells[1:] != cells[:-1], [True]]))
            start = self._file.tell()
            index = cells[rows[:-1]], rows, bounds_of(table["size"])[rows]
            self._runs.append(Run(start, start + table.nbytes, *(part.astype(np.uint32) for part in index)))
            self._file.write(table.data)
            for piece in [records] if len(rows) == 2 else _taken(records, order):
                self._file.write(piece.content)
            self._spilt += len(records)

    def _read(self, runs: list[Run], first_cell: int, stop_cell: int) -> tuple[Framed, np.ndarray]:
        ranges = [run.cells.searchsorted(np.array([first_cell, stop_cell], np.uint32)) for run in runs]
        spans = [(*run.rows[at].tolist(), *run.offsets[at].tolist()) for run, at in zip(runs, ranges, strict=True)]
        table = allocate(sum(stop - first for first, stop, _, _ in spans) * RECORD.itemsize)
        data = allocate(sum(end - start for _, _, start, end in spans) + PAD)
        table_rest, data_rest = table.data, data.data
        for run, (first, stop, start, end) in zip(runs, spans, strict=True):
            table_rest = self._fill(table_rest, run.table + first * RECORD.itemsize, (stop - first) * RECORD.itemsize)
            data_rest = self._fill(data_rest, run.data + start, end - start)
        table = table.view(RECORD)
        return Framed(data, bounds_of(table["size"]), table["group"]), table["key"]

    def _fill(self, buffer: memoryview, offset: int, size: int) -> memoryview:
        if size:
            self._file.seek(offset)
            if self._file.readinto(buffer[:size]) != size:
                raise OSError("the temporary file of records is cut short")
        return buffer[size:]


def _mixed(values: np.ndarray) -> np.ndarray:
    """SplitMix64's finaliser. It is one to one, so no two rows tie."""
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        values = (values ^ values >> np.uint64(shift)) * np.uint64(factor)
    return values ^ values >> np.uint64(31)


def _taken(records: Framed, order: np.ndarray) -> Iterator[Framed]:
    step = max(len(order) * CHUNK_BYTES // max(len(records.content), 1), 1)
    return (records.take(order[start : start + step]) for start in range(0, len(order), step))


def _joined(chunks: Iterable[Framed]) -> Iterator[Framed]:
    """Runs of at most RUN_BYTES, or of one record. Each is good until the next is drawn."""
    data, used = allocate(RUN_BYTES + PAD), 0
    sizes: list[np.ndarray] = []
    groups: list[np.ndarray] = []

    def run() -> Framed:
        return Framed(data, bounds_of(np.concatenate(sizes)), np.concatenate(groups) if groups else None)

    for chunk in chunks:
        while len(chunk):
            count = int(chunk.bounds.searchsorted(chunk.bounds[0] + RUN_BYTES - used, "right")) - 1
            if count:
                fitting = chunk.slice(0, count)
                data.data[used : used + len(fitting.content)] = fitting.content
                used += len(fitting.content)
                sizes.append(np.diff(fitting.bounds))
                groups += [] if fitting.groups is None else [fitting.groups]
            elif used:
                yield run()
                used, sizes, groups = 0, [], []
            else:
                count = 1
                yield chunk.slice(0, 1)
            chunk = chunk.slice(count, len(chunk))
    if used:
        yield run()
