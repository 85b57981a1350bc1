"""Shuffle large records by their places alone, and read each only when its batch is made.

That saves holding them in a window and copying them out of it. The order of the rows is the same either way.
"""

import os
import weakref
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from typing import BinaryIO

import numpy as np

from tfr_arrow._core.arrays import allocate, bounds_of
from tfr_arrow._core.formats import Source
from tfr_arrow._core.framing import header_length
from tfr_arrow._core.offsets import OffsetArray
from tfr_arrow._core.passes import Outcome, Pass
from tfr_arrow._core.records import Records, Rows, Split
from tfr_arrow._kernels.frame_layout import FOOTER, HEADER, OVERHEAD
from tfr_arrow._kernels.jit import PAD
from tfr_arrow._kernels.reading import c_function, fetch_ahead, hop_headers, read_intact
from tfr_arrow._scan.dividing.selections import Selection
from tfr_arrow._storage.files import DataFile
from tfr_arrow._storage.stores import LocalStore
from tfr_arrow.errors import TFRecordError

LARGE_RECORD_BYTES_READ_LATE = 16 << 10
# The records that are found at a time.
HOP_BYTES, MOST_HOPS = 32 << 20, 1 << 16
PROBES = 3


def are_read_late(source: Source, selections: Sequence[Selection]) -> bool:
    """Whether these are plain TFRecord files on a disk, and the first of them begins with a large record."""
    files = [selection.split.file for selection in selections]
    return (
        hasattr(os, "posix_fadvise")
        and source.options.on_error == "raise"
        and not any(selection.subset for selection in selections)
        and all(isinstance(file.origin, tuple) and isinstance(file.origin[0], LocalStore) for file in files)
        and any((header_length(file.read(0, HEADER)) or 0) >= LARGE_RECORD_BYTES_READ_LATE for file in files[:1])
        and all(map(source.container.reads_at_offsets, files))
    )


def unread_records(source: Source, split: Split) -> Iterator[Records]:
    """The split's records, with their places and sizes but no bytes. They are numbered from the split's start."""
    file, number = split.file, 0
    assert source.run
    position = _first_offset(source, split) if split.start else 0
    pread, longest = c_function("pread"), source.options.max_record_bytes
    while position < split.stop:
        bounds, stop = np.empty(MOST_HOPS + 1, np.int64), min(position + HOP_BYTES, split.stop)
        bounds[0] = position
        with opened(file) as stream:
            if not _seems_cached(stream, position, stop):  # A disk should see one long read, and not many short ones.
                fetch_ahead(c_function("posix_fadvise"), stream.fileno(), position, stop)
            count = hop_headers(pread, stream.fileno(), stop, file.size, longest, np.empty(PAD, np.uint8), bounds)
        if not count:
            raise _damage_at(source, Split(file, position, split.stop), None if split.start else number)
        places = np.full(count, file.number), np.arange(number, number + count), bounds[:count].copy()
        sizes = np.diff(bounds[: count + 1]) - OVERHEAD
        source.run.advance(int(bounds[count]) - position)
        yield Records({file.number: file}, *places, np.empty(0, np.uint8), np.zeros(count, np.int64), sizes)
        position, number = int(bounds[count]), number + count


def hopped_index(source: Source, file: DataFile) -> OffsetArray:
    """A file's offsets, from its headers alone."""
    found = unread_records(source.quietly(), Split.whole(file))
    return OffsetArray(np.concatenate([*(records.offsets for records in found), [file.size]]))


class LateReader:
    """Reads records for one run's threads. It uses its buffers again, since the system must clear each new one."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._spare: deque[np.ndarray] = deque(maxlen=2 * source.options.workers + 2)

    def records(self, places: Rows, sizes: np.ndarray) -> Records:
        """The records at these places, whose payloads have these sizes."""
        edges, order = bounds_of(sizes + OVERHEAD), np.lexsort((places.offsets, places.file_numbers))
        data, longest = self.buffer(int(edges[-1]) + PAD), self._source.options.max_record_bytes
        for rows in np.split(order, np.flatnonzero(np.diff(places.file_numbers[order])) + 1):
            file = places.files[places.file_numbers.item(rows[0])]
            with opened(file) as stream:
                is_read = read_intact(c_function("pread"), stream.fileno(), rows, places.offsets, edges, longest, data)
            if not is_read:  # The usual reader says what is wrong.
                found = self._source.container.records_at(places.take(order), sizes[order] + OVERHEAD)
                return found.take(np.argsort(order))
            file.read(0, 0)  # This checks that the file has not changed meanwhile.
        starts, ends = edges[:-1] + HEADER, edges[1:] - FOOTER
        return Records(places.files, places.file_numbers, places.numbers, places.offsets, data, starts, ends)

    def buffer(self, size: int) -> np.ndarray:
        """It becomes spare only when nothing refers to it any more."""
        whole = np.empty(0, np.uint8)
        with suppress(IndexError):
            whole = self._spare.pop()
        whole = whole if len(whole) >= size else allocate(size + size // 4)
        # A view of a view refers to the whole, so this one is made through a memoryview, where that chain ends.
        data = np.frombuffer(whole.data[:size], np.uint8)
        weakref.finalize(data, self._spare.append, whole)
        return data


def opened(file: DataFile) -> BinaryIO:
    assert isinstance(file.origin, tuple)
    store, entry = file.origin
    return store.open(entry)


def _seems_cached(file: BinaryIO, start: int, stop: int) -> bool:
    """Whether a few bytes across this range can be read without waiting. Asking costs far less than the advice."""
    if not hasattr(os, "RWF_NOWAIT"):
        return False
    places = (start + (stop - start - 1) * step // PROBES for step in range(1, PROBES + 1))
    try:
        return all(os.preadv(file.fileno(), [bytearray(1)], place, os.RWF_NOWAIT) for place in places)
    except OSError:  # They are not cached, or the file system cannot tell.
        return False


def _first_offset(source: Source, split: Split) -> int:
    """Where the split's first record begins, or the split's end if it has none."""
    scan_pass = Pass(source.quietly(), [split], limit=1, chunk_bytes=64 << 10, threads=1)
    with closing(scan_pass.run(lambda rows: Outcome(len(rows), rows.offsets))) as outcomes:
        return next((int(outcome.value[0]) for outcome in outcomes if outcome.rows), split.stop)


def _damage_at(source: Source, split: Split, record: int | None) -> TFRecordError:
    """The usual reader says what is wrong where a split begins."""
    source.container.note_boundary(split.file, split.start)
    try:
        _first_offset(source, split)
    except TFRecordError as error:
        error.record = record
        return error
    return TFRecordError("a record's header could not be read", split.file.path, record, split.start)
