"""Find where a record begins in a plain file, for a reader that starts in the middle of it.

A valid header proves nothing, since a payload may itself hold TFRecords. A header is a true one if headers lead to it
from a known boundary. It is also true if intact records lead from it to the file's end, or for further than any payload
reaches. Whichever proof needs less reading is used.
"""

from collections import deque
from dataclasses import dataclass

from tfr_arrow._core.framing import header_length
from tfr_arrow._core.options import ReadOptions
from tfr_arrow._core.sizes import CHUNK_BYTES
from tfr_arrow._formats.tfrecord.ranges import Range
from tfr_arrow._formats.tfrecord.resync import Window
from tfr_arrow._kernels.frame_layout import HEADER, OVERHEAD
from tfr_arrow._storage.files import DataFile

LARGE_RECORD_BYTES = 16 << 10


@dataclass(frozen=True)
class Boundaries:
    """`known` maps an offset to where the first record from there on begins. A file's readers share it."""

    file: DataFile
    options: ReadOptions
    known: dict[int, int]

    def first_from(self, offset: int) -> int:
        """Where the first record from `offset` on begins, or the file's size.

        If damage hides that, the answer is the damaged place, so that reading from it raises the error.
        """
        if offset in (0, self.file.size):
            return offset
        if offset not in self.known:
            start = self._known_before(offset)
            is_far = offset - start > self.cost_of(offset)
            found = (is_far and self._proven_by_what_follows(offset)) or follow(self.file, start, offset)
            if found < offset and not is_far:
                found = self._proven_by_what_follows(offset) or found
            self.known[offset] = found
        return self.known[offset]

    def cost_of(self, offset: int) -> int:
        """How many bytes the shorter proof for `first_from` reads."""
        return min(offset - self._known_before(offset), self.file.size - offset, self.options.max_record_bytes)

    def _known_before(self, offset: int) -> int:
        return max((found for asked, found in list(self.known.items()) if asked < offset), default=0)

    def _proven_by_what_follows(self, offset: int) -> int | None:
        first = position = first_header(self.file, offset)
        while position < min(self.file.size, first + self.options.max_record_bytes + OVERHEAD):
            chunk = Range(self.file, position, min(position + CHUNK_BYTES, self.file.size), True, self.options).read()
            if chunk.error:
                return None
            position = chunk.end
        return first


def first_header(file: DataFile, offset: int) -> int:
    """The first valid header from `offset` on, which may lie inside a payload, or the file's size."""
    found = Window(file, 256 << 10).find_header(offset, file.size)
    return file.size if found is None else found


def follow(file: DataFile, start: int, stop: int) -> int:
    """Hop from the header at `start` to the first record that begins from `stop` on, or to the first damage."""
    if file.is_local:  # Large records are stepped over unread.
        header = bytearray(HEADER)
        with file.reader() as read_into:
            while start < min(stop, file.size - HEADER):
                read_into(start, header)
                length = header_length(bytes(header)) or 0
                if not LARGE_RECORD_BYTES <= length <= file.size - start - OVERHEAD:
                    break
                start += length + OVERHEAD
    # A request to a bucket is slow however small, so the window is larger there.
    window = Window(file, 256 << 10 if file.is_local else 4 * CHUNK_BYTES)
    [(last, end)] = deque(window.hops(start, stop), maxlen=1) or [(start, start)]
    return end if end <= file.size else last
