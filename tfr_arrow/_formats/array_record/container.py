"""Splits of ArrayRecord files as streams of reads: the container side of a scan.

A split holds the records whose positions (see `GroupIndex.positions`) are within its range.
"""

from bisect import bisect_left
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby, pairwise
from typing import Any

import numpy as np

from tfr_arrow._core.arrays import allocate, bounds_of
from tfr_arrow._core.decoder import Columns
from tfr_arrow._core.formats import Container
from tfr_arrow._core.offsets import OffsetArray, Offsets
from tfr_arrow._core.options import ReadOptions
from tfr_arrow._core.passes import look_at_each
from tfr_arrow._core.records import Chunk, Read, Records, Rows, Split
from tfr_arrow._formats.array_record.chosen import record_in
from tfr_arrow._formats.array_record.index import GroupIndex
from tfr_arrow._formats.array_record.reader import GroupReader, group_reader
from tfr_arrow._kernels.frame_layout import HEADER
from tfr_arrow._kernels.jit import PAD
from tfr_arrow._storage.files import DataFile
from tfr_arrow._storage.ranges import read_ranges
from tfr_arrow.errors import CorruptRecordError, TFRecordError

# A record's `bytes` object takes about this much beyond its content, which counts where records are tiny.
OBJECT_BYTES = 48
MOST_INDEXES_KEPT = 16
PERHAPS_LOST = "; if this library wrote the file, its column types were in this first record, and are lost too"

# Some neighbouring rows of a file, with their payloads or with the reason why they have none.
Batch = tuple[range, list[bytes] | TFRecordError]


@dataclass(frozen=True)
class ArrayRecordContainer(Container):
    """`indexes` keeps the index of each recently used file, by file number, since a file may be read in many splits."""

    options: ReadOptions
    indexes: dict[int, GroupIndex] = field(default_factory=dict, compare=False)

    def __reduce__(self) -> tuple[Any, ...]:
        return ArrayRecordContainer, (self.options,)

    def counts(self, files: Sequence[DataFile]) -> dict[int, int]:
        """The records in each file that can be opened, by its number. Reading the others will say what is wrong."""

        def count(file: DataFile) -> int | None:
            with suppress(CorruptRecordError), group_reader(file) as reader:
                return reader.count
            return None

        found = zip(files, look_at_each(count, files, self.options), strict=True)
        return {file.number: records for file, records in found if records is not None}

    def can_split(self, file: DataFile) -> bool:
        """Records that compress to less than a byte each can have positions past the end of the file."""
        with suppress(CorruptRecordError):
            index = self._index(file)
            return index.position(index.count) <= file.size
        return False

    def split_of(self, file: DataFile, first_row: int, stop_row: int | None = None) -> Split | None:
        if not self.can_split(file):
            return None
        index = self._index(file)
        start, stop = (
            file.size if row is None or row >= index.count else index.position(row) if row else 0
            for row in (first_row, stop_row)
        )
        return Split(file, start, stop)

    def index_of(self, file: DataFile) -> Offsets | None:
        """Only a record that is a group of its own has bytes of its own."""
        with suppress(CorruptRecordError):
            index = self._index(file)
            if (np.diff(index.rows) == 1).all():
                return OffsetArray(index.offsets)
        return None

    def payload_at(self, file: DataFile, offset: int, size: int) -> tuple[np.ndarray, int, int] | None:
        record = record_in(file.read(offset, size), offset, self.options.max_record_bytes)
        return None if record is None else (_padded([record]), HEADER, HEADER + len(record))

    def records_at(self, places: Rows, sizes: np.ndarray) -> Records:
        edges, longest = bounds_of(sizes), self.options.max_record_bytes
        stored = allocate(int(edges[-1]))
        read_ranges(places.files, places.file_numbers, places.offsets, edges, stored)
        spans = zip(pairwise(edges.tolist()), places.offsets.tolist(), strict=True)
        found = [record_in(stored[start:end].tobytes(), offset, longest) for (start, end), offset in spans]
        others = self._read_by_google(places.take(np.flatnonzero([record is None for record in found])))
        with closing(others):
            return _records(places, [next(others) if record is None else record for record in found])

    def _read_by_google(self, places: Rows) -> Generator[bytes, None, None]:
        """The records at these places, each of which is a group of its own."""
        for number, rows in groupby(range(len(places)), places.file_numbers.item):
            with group_reader(places.files[number]) as reader:
                index = self._index(reader.file, reader)
                for place, record in ((places.place(row), int(places.numbers[row])) for row in rows):
                    [(_, content)] = self._salvaged(reader, index, range(record, record + 1))
                    if isinstance(content, TFRecordError):
                        raise type(content)(content.reason, *place)
                    yield content[0]

    def streams(self, splits: Iterable[Split], chunk_bytes: int, columns: Columns) -> Iterator[Iterator[Read]]:
        return (self._reads(split, chunk_bytes) for split in splits)

    def _index(self, file: DataFile, reader: GroupReader | None = None) -> GroupIndex:
        if (index := self.indexes.get(file.number)) is None:
            with ExitStack() as held:
                index = (reader or GroupReader(file, held)).index
            if len(self.indexes) >= MOST_INDEXES_KEPT:
                self.indexes.clear()
            self.indexes[file.number] = index
        return index

    def _reads(self, split: Split, chunk_bytes: int) -> Iterator[Read]:
        file, start = split.file, split.start
        with ExitStack() as held:
            try:
                reader = GroupReader(file, held)
                index = self._index(file, reader)
            except CorruptRecordError as problem:
                yield partial(self._chunk, split, split, np.zeros(0, np.int64), problem)
                return
            wanted = range(index.count)
            if not split.is_whole:
                wanted = range(*(bisect_left(wanted, bound, key=index.position) for bound in (start, split.stop)))
            if not wanted:
                yield partial(self._chunk, split, split, np.zeros(0, np.int64), [])
                return
            for groups in _runs_of_groups(index, wanted, chunk_bytes):
                for batch in self._salvaged(reader, index, groups):
                    for rows, content in self._cut(batch, wanted, chunk_bytes):
                        stop = split.stop if rows.stop == wanted.stop else min(index.position(rows.stop), split.stop)
                        positions = index.positions(np.arange(rows.start, rows.stop))
                        yield partial(self._chunk, split, Split(file, start, stop), positions, content)
                        start = stop

    def _salvaged(self, reader: GroupReader, index: GroupIndex, groups: range) -> Iterator[Batch]:
        """Damage fails a whole read, so the groups are halved until each damaged one stands alone."""
        rows = range(index.rows[groups.start], index.rows[groups.stop])
        size = int(index.decoded[groups.stop] - index.decoded[groups.start])
        content: list[bytes] | TFRecordError
        try:
            # A record that is sure to be over the limit is refused before it takes any memory.
            is_too_long = size > len(rows) * self.options.max_record_bytes
            content = self._too_long(size // len(rows)) if is_too_long else reader.read(index, groups)
        except CorruptRecordError as problem:
            content = problem
        if isinstance(content, list) or len(groups) == 1:
            yield rows, content
        else:
            yield from self._salvaged(reader, index, groups[: len(groups) // 2])
            yield from self._salvaged(reader, index, groups[len(groups) // 2 :])

    def _cut(self, batch: Batch, wanted: range, chunk_bytes: int) -> Iterator[Batch]:
        """The wanted rows of a batch, in pieces of about a chunk. A record that is too long is a piece of its own."""
        rows, content = batch
        kept = range(max(rows.start, wanted.start), min(rows.stop, wanted.stop))
        if isinstance(content, TFRecordError):
            yield kept, content
            return
        payloads = content[kept.start - rows.start : kept.stop - rows.start]
        sizes = np.fromiter(map(len, payloads), np.int64, len(payloads))
        too_long = np.flatnonzero(sizes > self.options.max_record_bytes)
        full = np.flatnonzero(np.diff(bounds_of(sizes + OBJECT_BYTES)[:-1] // (2 * chunk_bytes))) + 1
        for first, stop in pairwise(sorted({0, len(payloads), *full, *too_long, *(too_long + 1)})):
            is_too_long = sizes[first] > self.options.max_record_bytes
            yield kept[first:stop], self._too_long(int(sizes[first])) if is_too_long else payloads[first:stop]

    def _too_long(self, size: int) -> TFRecordError:
        limit = self.options.max_record_bytes
        return TFRecordError(f"a record of {size:,} bytes is over the limit, max_record_bytes={limit}")

    def _chunk(self, split: Split, part: Split, positions: np.ndarray, content: list[bytes] | TFRecordError) -> Chunk:
        """The chunk for a part of a split, which passes the records at these positions."""
        file, start, stop = part
        payloads = content if isinstance(content, list) else []
        count = len(payloads)
        places = Rows({file.number: file}, np.full(count, file.number), np.arange(count), positions[:count])
        records = _records(places, payloads)
        chunk = Chunk(records, [(file, len(positions))], start, stop, stop - start, opens_split=start == split.start)
        if isinstance(content, TFRecordError):
            reason = content.reason + (f", so {len(positions):,} records are lost" if len(positions) > 1 else "")
            if start == 0 and len(positions) and self.options.on_error == "skip":
                reason += PERHAPS_LOST
            record, offset = (0, int(positions[0])) if len(positions) else (None, None)
            problem = type(content)(reason, file.path, record, offset, stop - start)
            if self.options.on_error == "skip":
                chunk.skipped = [problem]
            else:
                chunk.error = problem
        return chunk


def _records(places: Rows, payloads: list[bytes]) -> Records:
    bounds = HEADER + bounds_of(np.fromiter(map(len, payloads), np.int64, len(payloads)))
    data = _padded(payloads)
    return Records(places.files, places.file_numbers, places.numbers, places.offsets, data, bounds[:-1], bounds[1:])


def _padded(payloads: list[bytes]) -> np.ndarray:
    """Kernels may load a few bytes from before a payload, and from after it."""
    return np.frombuffer(b"".join([bytes(HEADER), *payloads, bytes(PAD)]), np.uint8)


def _runs_of_groups(index: GroupIndex, rows: range, chunk_bytes: int) -> Iterator[range]:
    """The groups that hold these rows, in runs that decode to about a chunk."""
    first, stop = index.group_of(rows.start), index.group_of(rows.stop - 1) + 1

    def memory_before(group: int) -> int:
        return int(index.decoded[group] + OBJECT_BYTES * index.rows[group])

    while first < stop:
        end = bisect_left(range(stop), memory_before(first) + chunk_bytes, first + 1, key=memory_before)
        yield range(first, end)
        first = end
