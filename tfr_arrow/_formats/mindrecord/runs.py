"""Read a run of length-prefixed records from a page, a piece at a time.

Only a record's length says where the next one starts, so a piece can be read once those before it have been walked.
"""

import threading
from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise
from typing import Any, NamedTuple, Self

import numpy as np

from tfr_arrow._core.arrays import allocate, enlarged
from tfr_arrow._formats.mindrecord.header import PREFIX_BYTES
from tfr_arrow._kernels.jit import PAD
from tfr_arrow._kernels.mindrecord.blobs import walk_records
from tfr_arrow._storage.files import DataFile
from tfr_arrow._storage.stores import ReadInto

# Past this size of an average record, seeking over an unwanted field is cheaper than reading through it.
SEEK_BYTES_LOCAL, SEEK_BYTES_REMOTE = 32 << 10, 2 << 20


class RecordRun(NamedTuple):
    """Records end to end: `data[bounds[i]:bounds[i + 1]]` is one with its prefix, and PAD spare bytes follow the last.

    `fault` says why there are fewer than were asked for. `partial` says that unwanted fields were left empty.
    """

    data: np.ndarray
    bounds: np.ndarray
    fault: str | None = None
    partial: bool = False

    @classmethod
    def joined(cls, records: Sequence[bytes]) -> Self:
        bounds = np.cumsum([0, *map(len, records)], dtype=np.int64)
        return cls(np.frombuffer(b"".join([*records, bytes(PAD)]), np.uint8), bounds)

    @property
    def records(self) -> int:
        return len(self.bounds) - 1

    def parts(self, start: int, stop: int) -> list[Any]:
        """The bytes of some consecutive records."""
        return [self.data[self.bounds[start] : self.bounds[stop]]]

    def payloads(self, picks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Where the payloads of some records start and end."""
        return self.bounds[picks] + PREFIX_BYTES, self.bounds[picks + 1]


class RunReader:
    """The records in a span of a file, in pieces of `counts` records. Threads may share it."""

    def __init__(self, file: DataFile, span: tuple[int, int], counts: Sequence[int], longest: int) -> None:
        self.file, self.counts, self.longest = file, counts, longest
        self.starts, self.end = [span[0]], span[1]
        self._fault: str | None = None
        self._lock = threading.Lock()
        self._seeks = self.end - span[0] >= sum(counts) * (SEEK_BYTES_LOCAL if file.is_local else SEEK_BYTES_REMOTE)

    def piece(self, index: int, wanted: Sequence[bool] = (True,)) -> RecordRun:
        """`wanted` says, for each field of a blob record, whether its value is needed."""
        with self._lock, self.file.reader() as read_into:
            while len(self.starts) <= index and not self._fault:
                self._piece(read_into, len(self.starts) - 1, [False] * len(wanted))
            if len(self.starts) <= index:
                return RecordRun.joined([])._replace(fault=f"in an earlier row of its page, {self._fault}")
            return self._piece(read_into, index, wanted)

    def _piece(self, read_into: ReadInto, index: int, wanted: Sequence[bool]) -> RecordRun:
        if self._seeks and not all(wanted):
            found, end = self._seeking(read_into, index, wanted)
        else:
            found, end = self._reading(read_into, index)
        if index == len(self.counts) - 1 and not found.fault and end != self.end:
            fault = f"the last record of the row group ends {self.end - end:,} bytes before its page does"
            found = found._replace(bounds=found.bounds[:-1], fault=fault)
        if found.fault:
            self._fault = found.fault
        elif len(self.starts) == index + 1:
            self.starts.append(end)
        return found

    def _reading(self, read_into: ReadInto, index: int) -> tuple[RecordRun, int]:
        start, count = self.starts[index], self.counts[index]
        room = self.end - start
        size = room * count // sum(self.counts[index:]) * 65 // 64 + 1024
        data, bounds = allocate(0), allocate(count + 1, np.int64)
        bounds[0] = found = filled = 0
        fault = None
        while found < count and not fault:
            size = min(size, room)
            data = enlarged(data, filled, size + PAD)
            read_into(start + filled, data[filled:size])
            filled, found = size, walk_records(bounds, found, data, size, self.longest)
            if found < count:
                at = int(bounds[found])
                length = int.from_bytes(data[at : at + PREFIX_BYTES], "little") if at + PREFIX_BYTES <= size else 0
                fault = self._length_fault(start + at, length)
                size = max(at + PREFIX_BYTES + length, size + size // 2)
        return RecordRun(data, bounds[: found + 1], fault), start + int(bounds[found])

    def _seeking(self, read_into: ReadInto, index: int, wanted: Sequence[bool]) -> tuple[RecordRun, int]:
        def read(position: int, size: int) -> bytearray:
            buffer = bytearray(min(size, self.end - position))
            read_into(position, buffer)
            return buffer

        position, fault = self.starts[index], None
        records: list[bytes] = []
        while len(records) < self.counts[index]:
            length = int.from_bytes(read(position, PREFIX_BYTES), "little")
            if fault := self._length_fault(position, length):
                break
            start, position = position + PREFIX_BYTES, position + PREFIX_BYTES + length
            parts = _wanted_fields(read, start, position, wanted) if any(wanted) else []
            records.append(b"".join([sum(map(len, parts)).to_bytes(PREFIX_BYTES, "little"), *parts]))
        return RecordRun.joined(records)._replace(fault=fault, partial=True), position

    def _length_fault(self, position: int, length: int) -> str | None:
        if position + PREFIX_BYTES + length > self.end:
            return f"the record at byte {position} runs past the end of its row group"
        if length > self.longest:
            return f"the record at byte {position} has {length:,} bytes, more than max_record_bytes={self.longest}"
        return None


def read_together(
    spans: Sequence[tuple[DataFile, tuple[int, int]]],
    counts: Sequence[int],
    longest: int,
    wanted: Sequence[bool] = (True,),
) -> RecordRun:
    """Several whole runs of local files, each of `counts` records, joined up to the first fault."""
    ends = list(accumulate(end - start for _, (start, end) in spans))
    if all(wanted) or ends[-1] < sum(counts) * SEEK_BYTES_LOCAL:
        data, bounds = allocate(ends[-1] + PAD), np.zeros(sum(counts) + 1, np.int64)
        for (file, (start, end)), at in zip(spans, ends, strict=True):
            data.data[at - (end - start) : at] = file.read(start, end - start)
        walk_records(bounds, 0, data, ends[-1], longest)
        if bounds[np.cumsum(counts)].tolist() == ends:
            return RecordRun(data, bounds)
    records: list[bytes] = []
    for (file, span), count in zip(spans, counts, strict=True):
        found = RunReader(file, span, [count], longest).piece(0, wanted)
        records += [found.data[start:end].tobytes() for start, end in pairwise(found.bounds.tolist())]
        if found.fault:
            break
    return RecordRun.joined(records)._replace(fault=found.fault, partial=not all(wanted))


def _wanted_fields(
    read: Callable[[int, int], bytearray], position: int, end: int, wanted: Sequence[bool]
) -> list[bytearray]:
    """The parts of a blob record whose other fields are empty, or none if its lengths do not add up."""
    parts = []
    for is_wanted in wanted:
        prefix = read(position, PREFIX_BYTES)
        start = position + PREFIX_BYTES
        position = start + int.from_bytes(prefix, "big")
        if position > end:
            return []
        parts += [prefix, read(start, position - start)] if is_wanted else [bytearray(PREFIX_BYTES)]
    return parts if position == end else []
