"""Cut a split of a plain file into ranges that threads read side by side. A range that guessed wrong is read again."""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial

from tfr_arrow._core.framing import header_length
from tfr_arrow._core.options import ReadOptions
from tfr_arrow._core.records import Chunk, Read
from tfr_arrow._formats.tfrecord.boundaries import follow
from tfr_arrow._formats.tfrecord.frames import Frames
from tfr_arrow._formats.tfrecord.identify import HEAD_BYTES, framing_fault
from tfr_arrow._formats.tfrecord.ranges import Range
from tfr_arrow._formats.tfrecord.resync import Resync
from tfr_arrow._storage.files import DataFile


@dataclass
class SplitReader:
    """Reads the records that begin before `stop`. `on_end` is told where the last one ends, once that is certain."""

    file: DataFile
    stop: int
    options: ReadOptions
    on_end: Callable[[int], object] | None = None
    _long_record = 0, 0

    def reads(
        self, start: int, length: int | None, chunk_bytes: int, kept: deque[Chunk] | None = None
    ) -> Iterator[Read]:
        """`length` is that of the first record, if it is known. `kept` has chunks that need no reading, in order."""
        exact, kept = True, kept or deque()
        while True:
            while kept and kept[0].start < start:
                kept.popleft()
            is_kept = bool(kept) and kept[0].start == start
            end = kept[0].end if is_kept else min(start + chunk_bytes, kept[0].start if kept else self.stop)
            is_large, length = length is not None and length >= chunk_bytes // 16, None
            # Searching a large record for headers costs more than hopping over it.
            if is_large and self.file.is_local and (found := follow(self.file, start, end)) >= end:
                end, length = found, header_length(self.file.read(found, HEAD_BYTES))
            if is_kept and end == kept[0].end:
                yield partial(self._reused, kept.popleft())
            else:
                yield partial(self._read, start, min(end, self.stop), exact)
            if end >= self.stop:
                return
            start, exact = end, length is not None

    def _read(self, start: int, stop: int, exact: bool) -> Chunk:
        long_start, long_end = self._long_record
        if not exact and long_start < start and stop <= long_end:
            chunk = Frames.none(long_end).chunk(self.file, stop - start)
        elif start < stop:
            chunk = Range(self.file, start, stop, exact, self.options).read(self._note_long_record)
        else:
            chunk = Frames.none(start).chunk(self.file, 0)
        chunk.reread = partial(self._reread, stop, chunk.stored_bytes)
        chunk.to_salvage = chunk.error is not None and self.options.on_error == "skip"
        return self._checked(chunk, stop)

    def _reused(self, chunk: Chunk) -> Chunk:
        """A chunk that was kept from a sample. Its start was a guess too, and is confirmed like any other."""
        self.file.confirm()
        chunk.stored_bytes = chunk.end - chunk.start
        chunk.reread = partial(self._reread, chunk.end, chunk.stored_bytes)
        return self._checked(chunk, chunk.end)

    def _reread(self, stop: int, stored_bytes: int, start: int) -> Chunk:
        rest = Range(self.file, start, stop, True, self.options)
        if start >= stop:
            chunk = Frames.none(start).chunk(self.file, 0)
        else:
            chunk = rest.salvage(self._resync.end_of_loss) if self.options.on_error == "skip" else rest.read()
        chunk.stored_bytes = stored_bytes
        return self._checked(chunk, stop)

    def _checked(self, chunk: Chunk, stop: int) -> Chunk:
        if stop == self.stop and not chunk.error:
            chunk.on_end = self.on_end
            # The next split's reader searches for a valid header, so it would pass over a damaged one unawares.
            if left := self.file.size - chunk.end:
                head = self.file.read(chunk.end, HEAD_BYTES)
                chunk.error = framing_fault(head, chunk.end, left, "none", self.options.max_record_bytes)
            if error := chunk.error:
                error.path, error.record, error.offset = self.file.path, chunk.counts[0][1], chunk.end
        return chunk

    def _note_long_record(self, start: int, end: int) -> None:
        """Ranges that lie inside this record need no reading. Like any guess, that is confirmed later."""
        self._long_record = start, end

    @cached_property
    def _resync(self) -> Resync:
        return Resync(self.file, self.options.max_record_bytes)
