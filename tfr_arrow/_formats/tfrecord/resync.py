"""Find the next true record after damage in a plain file.

A payload may hold TFRecords, which pass both CRCs, so a valid header proves nothing. What is left of the damaged record
usually does: its length, its length's CRC or its payload's CRC tells where it ends. Failing that, the answer is the
first run of records that shows no sign of being nested. Looking ahead draws on budgets, which keep the time linear.
"""

from collections import deque
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
from crc32c import crc32c

from tfr_arrow._core.arrays import allocate
from tfr_arrow._core.framing import header_length, masked
from tfr_arrow._formats.tfrecord.identify import OTHER_FORMATS
from tfr_arrow._kernels.crc import ALL_ONES, POLYNOMIAL
from tfr_arrow._kernels.frame_layout import FOOTER, HEADER, MASK_DELTA, OVERHEAD
from tfr_arrow._kernels.framing import find_header, follow_headers
from tfr_arrow._kernels.jit import PAD
from tfr_arrow._storage.files import DataFile
from tfr_arrow._storage.varints import varint, varint_at

EXAMPLE_TAGS = b"\x0a\x12"
MOST_FIELDS_FOLLOWED = 256
RUNS_ALWAYS_WEIGHED = 4
BYTES_ALWAYS_CHECKED = 64 << 10
LONGEST_TRIED_AT_ONCE = 16 << 20


class Window:
    """Reads a file through a buffer of `capacity` bytes that moves to wherever it is needed."""

    def __init__(self, file: DataFile, capacity: int) -> None:
        self.file, self.capacity = file, capacity
        self._data = allocate(0)
        self._start = self._end = 0

    def read(self, offset: int, size: int) -> bytes:
        """A few bytes, or fewer where the file ends."""
        end = min(offset + size, self.file.size)
        return self._view(offset, end - offset)[: end - offset].tobytes() if end > offset else b""

    def length_at(self, offset: int) -> int | None:
        return header_length(self.read(offset, HEADER))

    def crc(self, start: int, end: int, so_far: int = 0) -> int:
        """The unmasked CRC of these bytes, carried on from that of the bytes before them."""
        while start < end:
            piece = self._view(start, 1)[: end - start]
            so_far, start = crc32c(piece.data, so_far), start + len(piece)
        return so_far

    def find_header(self, start: int, stop: int) -> int | None:
        """The first valid header from `start` up to `stop`."""
        stop = min(stop, self.file.size - HEADER + 1)
        while start < stop:
            self._view(start, HEADER)
            last = min(stop, self._end - HEADER + 1)
            start = self._start + find_header(self._data, start - self._start, last - self._start)
            if start < last:
                return start
        return None

    def hops(self, offset: int, stop: int) -> Iterator[tuple[int, int]]:
        """Follow the headers that begin before `stop`. Each read yields the start and end of its last record."""
        while offset < stop and offset + HEADER <= self.file.size:
            self._view(offset, HEADER)
            size = min(self._end, stop + HEADER - 1) - self._start
            last, end = follow_headers(self._data, offset - self._start, size)
            if last < 0:
                return
            offset = self._start + end
            yield self._start + last, offset

    def _view(self, offset: int, least: int) -> np.ndarray:
        """At least `least` bytes from `offset` on, good until the next call."""
        if not self._start <= offset <= self._end - least:
            # Searches often step back a little.
            self._start = max(offset - self.capacity // 8, 0)
            self._end = min(self._start + self.capacity, self.file.size)
            self._data = allocate(self._end - self._start + PAD)
            with self.file.reader() as read_into:
                read_into(self._start, self._data[:-PAD])
        return self._data[offset - self._start : -PAD]


class HeaderRun(NamedTuple):
    """Valid headers chain from `start`. The last intact record ends at `end`, and a search goes on at `resume`."""

    start: int
    end: int
    resume: int


class Resync:
    """Finds where each damaged part of one file ends. It must be asked about them in order."""

    def __init__(self, file: DataFile, longest: int) -> None:
        self.size, self.longest = file.size, longest
        self.window = Window(file, 256 << 10 if file.is_local else 4 << 20)
        self._runs: deque[HeaderRun] = deque()
        self._spare_runs = 1 << 14
        self._spare_bytes = 8 * file.size + (1 << 20)

    def end_of_loss(self, offset: int) -> int:
        """Where to go on, given that a record should begin at `offset` and no intact one does."""
        length = self.window.length_at(offset)
        if length is not None:
            return self._after_bad_payload(offset, offset + length + OVERHEAD)
        if offset == 0 and self.window.read(0, 32).startswith(tuple(OTHER_FORMATS)):
            return self.size
        header = self.window.read(offset, HEADER)
        lengths = int.from_bytes(header[:8], "little"), _length_with_crc(int.from_bytes(header[8:], "little"))
        ends = [offset + length + OVERHEAD for length in lengths]
        # A garbled length can point anywhere, so only short ones are tried now. The search will meet a long one.
        near = (end for end in ends if end - offset <= LONGEST_TRIED_AT_ONCE and self._payload_holds(offset, end))
        return next(near, 0) or self._search(offset, ends)

    def _after_bad_payload(self, offset: int, end: int) -> int:
        """If bytes went missing, true records begin before `end`. Nested ones could not reach it."""
        position = offset + HEADER
        while end <= self.size and (start := self.window.find_header(position, end)) is not None:
            run = self._run(start, end)
            if run.end >= end:
                return start
            position = run.resume
        return min(end, self.size)

    def _search(self, offset: int, likely_ends: list[int]) -> int:
        payload = checked = offset + HEADER
        crc, first, weighed = 0, None, 0
        most_weighed = RUNS_ALWAYS_WEIGHED + self._spare_runs // 2
        for run in self._runs_after(offset):
            if run.start < payload:
                return run.start
            if run.start - offset - OVERHEAD > self.longest:
                return first or run.start
            if run.start >= payload + FOOTER:
                crc, checked = self.window.crc(checked, run.start - FOOTER, crc), run.start - FOOTER
                if masked(crc) == self._stored_crc(run.start):
                    return run.start
            if run.start in likely_ends and run.start > payload + FOOTER and not self._is_enclosed(run):
                return run.start
            if first is None and not self._is_enclosed(run) and not self._may_be_nested(offset, run):
                first = run.start
            if first is not None:
                weighed += 1
                self._spare_runs -= weighed > RUNS_ALWAYS_WEIGHED
                if run.end == self.size or weighed >= most_weighed:
                    return first
        return first or self.size

    def _runs_after(self, offset: int) -> Iterator[HeaderRun]:
        """Each run in turn, and last an empty one at the end of the file. They are kept for the next loss."""
        runs = self._runs
        while runs and runs[0].start <= offset:
            runs.popleft()
        # Runs that are known from an earlier search stand, unless this loss comes before their reach.
        start = self.window.find_header(offset + 1, self.size)
        if runs and runs[0].start != start:
            runs.clear()
        yield from runs
        position = runs[-1].resume if runs else start or self.size
        while (start := self.window.find_header(position, self.size)) is not None:
            runs.append(self._run(start, start + self.longest + 1))
            yield runs[-1]
            position = runs[-1].resume
        yield HeaderRun(self.size, self.size, self.size)

    def _run(self, start: int, stop: int) -> HeaderRun:
        [(last, end)] = deque(self.window.hops(start, stop), maxlen=1)
        return HeaderRun(start, end, end) if self._payload_holds(last, end) else HeaderRun(start, last, last + HEADER)

    def _is_enclosed(self, run: HeaderRun) -> bool:
        """Whether the bytes around a run belong to a payload."""
        if run.end in (run.start, self.size):
            return False
        # What follows is too short for a record, but not for the CRC of one that holds the run.
        after = self.window.read(run.end, OVERHEAD)
        if self.window.find_header(run.end + FOOTER, run.end + OVERHEAD) is not None:
            return True
        if FOOTER <= len(after) < OVERHEAD and any(after[3:8]):  # Nor is it the start of a length.
            return True
        # Protobuf puts a tag and a length before a bytes field.
        length = varint(run.end - run.start)
        before = self.window.read(max(run.start - len(length) - 1, 0), len(length) + 1)
        return (before[1:] == length and before[0] & 7 == 2) or self._ends_an_example(run.end)

    def _ends_an_example(self, position: int) -> bool:
        """Whether an Example's fields lead from here to a CRC, and then to a header or the end of the file."""
        for _ in range(MOST_FIELDS_FOLLOWED):
            field = self.window.read(position, 6)
            if not field or field[0] not in EXAMPLE_TAGS or min(field[1:], default=128) > 127:
                break
            position += sum(varint_at(field, 1))
            if position + FOOTER == self.size or self.window.length_at(position + FOOTER) is not None:
                return True
        return False

    def _may_be_nested(self, offset: int, run: HeaderRun) -> bool:
        """In a file whose payloads hold TFRecords, a true run has to end at a header, or what is left of one."""
        # A length's top bytes are zero, as is all of a block that was wiped.
        return any(self.window.read(run.end + 4, 4)) and run.end - offset <= self.longest and self._nests

    @cached_property
    def _nests(self) -> bool:
        """Whether one of the file's first records has a valid header in its payload."""
        window, offset = self.window, 0
        for _ in range(64):
            length = window.length_at(offset)
            if length is None or offset > window.capacity // 2:
                break
            end = offset + HEADER + length
            if window.find_header(offset + HEADER, min(end - HEADER + 1, window.capacity)) is not None:
                return True
            offset = end + FOOTER
        return False

    def _payload_holds(self, offset: int, end: int) -> bool:
        """Whether a record from `offset` to `end` passes its payload's CRC."""
        if end > self.size or end - offset - OVERHEAD > self.longest:
            return False
        if end - offset > max(self._spare_bytes, BYTES_ALWAYS_CHECKED):
            return False
        holds = masked(self.window.crc(offset + HEADER, end - FOOTER)) == self._stored_crc(end)
        self._spare_bytes -= 0 if holds else end - offset
        return holds

    def _stored_crc(self, end: int) -> int:
        return int.from_bytes(self.window.read(end - FOOTER, FOOTER), "little")


def _length_with_crc(stored: int) -> int:
    """The one length under 4 GiB that has this masked CRC, found by running the CRC backwards."""
    rotated = (stored - MASK_DELTA) & ALL_ONES
    state = (rotated << 15 | rotated >> 17) & ALL_ONES ^ ALL_ONES
    for _ in range(64):
        state = (state ^ POLYNOMIAL) << 1 | 1 if state >> 31 else state << 1
    return state ^ ALL_ONES
