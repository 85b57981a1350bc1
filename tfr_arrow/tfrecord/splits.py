"""Cut a split of a plain file into ranges, and settle where a split that is part of a file begins and ends.

Two tasks that share a border work it out alike, from the file alone. The one before it reads up to there and must
arrive exactly, so a wrong border is an error, never rows that are lost or doubled.
"""

from collections.abc import Iterator
from functools import cached_property, partial

from tfr_arrow.kernels.frame_layout import HEADER, OVERHEAD
from tfr_arrow.options import ReadOptions
from tfr_arrow.storage.files import DataFile
from tfr_arrow.tfrecord.frames import Frames
from tfr_arrow.tfrecord.identify import header_length
from tfr_arrow.tfrecord.ranges import Range
from tfr_arrow.tfrecord.records import CHUNK_BYTES, Chunk, Read, Split, UnconfirmedStart
from tfr_arrow.tfrecord.resync import Resync, holds_nested_records
from tfr_arrow.tfrecord.window import Window


def split_reads(split: Split, head: bytes, options: ReadOptions, chunk_bytes: int) -> Iterator[Read]:
    """`head` is the split's first bytes, if it starts the file."""
    start, stop = (border(split.file, offset, options) for offset in (split.start, split.stop))
    return (
        Stretch(split.file, stop, options).reads(start, header_length(head), chunk_bytes) if start != stop else iter(())
    )


def border(file: DataFile, offset: int, options: ReadOptions) -> int:
    """Where the first record from `offset` on begins, or the file's size."""
    if offset in (0, file.size):
        return offset
    if (hopped := _hopped_border(file, offset)) is not None:
        return hopped
    for start in range(offset, file.size, CHUNK_BYTES):
        guess = Range(file, start, min(start + CHUNK_BYTES, file.size), False, options).guess()
        if guess is not None:
            return guess
    return file.size


def _hopped_border(file: DataFile, offset: int) -> int | None:
    """Hopping to a border cannot be misled by a payload. It is worth its reads if they are few, or if records nest."""
    window = Window(file, 64 << 10)
    if not holds_nested_records(window):
        for reads, (_, end) in enumerate(window.hops(0, offset) if file.is_local else ()):
            if end >= offset or reads > 8 + (end >> 20):
                return end if offset <= end <= file.size else None
        return None
    window = window if file.is_local else Window(file, CHUNK_BYTES)
    end = max((end for _, end in window.hops(0, offset)), default=0)
    return end if offset <= end <= file.size else None


class Stretch:
    """The reads of a plain file from the start of one record up to `stop`, the start of another or the file's size."""

    def __init__(self, file: DataFile, stop: int, options: ReadOptions) -> None:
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
        if stop == self.stop != chunk.end and not chunk.error:
            reason = "this file cannot be read in separate parts: it is damaged here, or a payload holds TFRecords"
            chunk.error = UnconfirmedStart(reason, self.file.path, offset=chunk.end)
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
