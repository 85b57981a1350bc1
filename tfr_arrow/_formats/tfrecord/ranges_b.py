"""Cut a split of a plain file into ranges, which threads read side by side."""

from collections.abc import Callable, Iterator
from functools import cached_property, partial

from tfr_arrow._kernels.frame_layout import HEADER, OVERHEAD
from tfr_arrow._core.options import ReadOptions
from tfr_arrow._storage.files import DataFile
from tfr_arrow._formats.tfrecord.faults import framing_fault
from tfr_arrow._formats.tfrecord.frames import Frames
from tfr_arrow._formats.tfrecord.identify import HEAD_BYTES, header_length
from tfr_arrow._formats.tfrecord.ranges import Range
from tfr_arrow._core.records import Chunk, Read
from tfr_arrow._formats.tfrecord.resync import Resync


class Stretch:
    """The reads of a plain file's records, from the start of one to the last that begins before `stop`.

    `on_end` is told where that last record ends, once that is certain.
    """

    def __init__(
        self, file: DataFile, stop: int, options: ReadOptions, on_end: Callable[[int], object] | None = None
    ) -> None:
        self.on_end = on_end
        self.file = file
        self.stop = stop
        self.options = options
        self._long_record = 0, 0

    def reads(self, start: int, length: int | None, chunk_bytes: int) -> Iterator[Read]:
        """`length` is that of the first record, if it is known."""
        exact = True
        while True:
            # Searching a large record for headers costs more than hopping over it.
            hop = self.file.is_local and length is not None and length >= chunk_bytes // 16
            end, length = self._hop(start, start + chunk_bytes) if hop else (start + chunk_bytes, None)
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
        """Ranges that lie inside it need no reading. Like any guess, that is confirmed later."""
        self._long_record = start, end

    @cached_property
    def _resync(self) -> Resync:
        return Resync(self.file, self.options.max_record_bytes)

    def _hop(self, position: int, stop: int) -> tuple[int, int | None]:
        """The first record boundary from `stop` on, and the length found there. Damage ends the hopping early."""
        header = bytearray(HEADER)
        with self.file.reader() as read_into:
            while position + HEADER <= self.file.size:
                read_into(position, header)
                length = header_length(bytes(header))
                if position >= stop or length is None:
                    return max(position, stop), length
                position += length + OVERHEAD
        return max(position, stop), None
