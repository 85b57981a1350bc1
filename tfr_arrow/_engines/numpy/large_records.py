"""Shuffle large records by their places alone, and read each only when its batch is made.

That saves holding them in a window and copying them out of it. The order of the rows is the same either way.
"""

import os
from collections.abc import Iterator, Sequence
from contextlib import closing

import numpy as np

from tfr_arrow._core.formats import Source
from tfr_arrow._core.framing import header_length
from tfr_arrow._core.passes import Outcome, Pass
from tfr_arrow._core.records import Records, Split
from tfr_arrow._kernels.frame_layout import HEADER, OVERHEAD
from tfr_arrow._kernels.jit import PAD
from tfr_arrow._kernels.reading import c_function, hop_headers
from tfr_arrow._scan.dividing.selections import Selection
from tfr_arrow._storage.stores import LocalStore
from tfr_arrow.errors import TFRecordError

LARGE_RECORD_BYTES_READ_LATE = 16 << 10
# The records that are found at a time.
HOP_BYTES, MOST_HOPS = 32 << 20, 1 << 16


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
    assert isinstance(file.origin, tuple) and source.run
    position = _first_offset(source, split) if split.start else 0
    functions, longest = (c_function("pread"), c_function("posix_fadvise")), source.options.max_record_bytes
    while position < split.stop:
        bounds, stop = np.empty(MOST_HOPS + 1, np.int64), min(position + HOP_BYTES, split.stop)
        bounds[0] = position
        with file.origin[0].open(file.origin[1]) as opened:
            count = hop_headers(*functions, opened.fileno(), stop, file.size, longest, np.empty(PAD, np.uint8), bounds)
        if not count:
            raise _damage_at(source, Split(file, position, split.stop), None if split.start else number)
        places = np.full(count, file.number), np.arange(number, number + count), bounds[:count].copy()
        sizes = np.diff(bounds[: count + 1]) - OVERHEAD
        source.run.advance(int(bounds[count]) - position)
        yield Records({file.number: file}, *places, np.empty(0, np.uint8), np.zeros(count, np.int64), sizes)
        position, number = int(bounds[count]), number + count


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
