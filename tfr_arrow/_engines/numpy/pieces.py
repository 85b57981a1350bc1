"""Shuffle windows, and cut them into pieces that threads turn into slabs.

Records are shuffled before they are decoded, which leaves less to hold and to move. Other rows are shuffled afterwards.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tfr_arrow._core.arrays import allocate, bounds_of
from tfr_arrow._core.records import Records, Rows
from tfr_arrow._core.run import Run
from tfr_arrow._engines.numpy.large_records import LateReader
from tfr_arrow._engines.numpy.lifting import Lifter
from tfr_arrow._engines.numpy.queues import Part
from tfr_arrow._kernels.frame_layout import HEADER
from tfr_arrow._kernels.jit import PAD
from tfr_arrow._kernels.shuffling import gather_from
from tfr_arrow._scan.decoding import Decoding
from tfr_arrow._scan.rows.picking import in_order
from tfr_arrow._storage.files import DataFile
from tfr_arrow.errors import Place, TFRecordError

# A piece is a whole number of batches, so that none has to be joined from two, unless one batch is larger than this.
MOST_PIECE_BYTES = 64 << 20
# Added to record numbers that count from an unknown one, which makes them negative.
UNKNOWN = -(1 << 40)

# Given a number of rows that were used, says where the run then is.
Position = Callable[[int], Any]


class Piece(NamedTuple):
    """Decoded rows in their final order, and the problems that were skipped in making them."""

    batch: pa.RecordBatch
    place: Callable[[int], Place]
    position: Position
    problems: Sequence[TFRecordError] = ()


class EpochEnd(NamedTuple):
    """Follows an epoch's pieces. If an epoch that `was_whole` gave no row, then no later one would."""

    was_whole: bool


class Task(NamedTuple):
    """Work for any thread. The problems that it skips belong to `run`."""

    do: Callable[[], Sequence[Piece] | EpochEnd]
    run: Run | None = None


class Shuffled(NamedTuple):
    """A window, whose rows are to come in this order, but for the first `skip`. `position` counts those too."""

    parts: list[Part]
    order: np.ndarray
    skip: int
    position: Position


def decoded_pieces(window: Shuffled, piece_bytes: int) -> Iterator[Piece]:
    parts, order = [part._replace(rows=None) for part in window.parts], window.order[window.skip :]
    firsts = list(accumulate((len(part.rows) for part in window.parts), initial=0))
    table = pa.Table.from_batches([part.rows for part in window.parts])
    window.parts.clear()
    if not len(order):
        return
    step, table, first = max(piece_bytes * len(table) // (table.nbytes + 1), 1), in_order(table, order), 0

    def piece_of(batch: pa.RecordBatch, first: int) -> Piece:
        def place(row: int) -> Place:
            index = bisect_right(firsts, order[first + row]) - 1
            return parts[index].place(order[first + row] - firsts[index])

        return Piece(batch, place, lambda rows: position(skip + first + rows))

    position, skip = window.position, window.skip
    for batch in table.to_batches(step):
        yield piece_of(batch, first)
        first += len(batch)


@dataclass(frozen=True)
class Span:
    """Some `rows` of a window of records, which follow each other in its order from place `first` on.

    The lines of `table` have the whole window's addresses in memory, sizes, file numbers, record numbers and offsets.
    """

    table: np.ndarray
    rows: np.ndarray
    first: int
    position: Position
    files: Mapping[int, DataFile]
    buffers: Sequence[np.ndarray]


def record_spans(
    windows: Iterable[Shuffled], piece_bytes: int, most_rows: int, batch_size: int, rows_before: int
) -> Iterator[list[Span]]:
    """The spans of each piece. A piece may run on from one window to the next, to end where a batch does."""
    spans: list[Span] = []
    held_rows = held_bytes = 0
    for parts, order, skip, position in windows:
        table, order = _table_of(parts), order[skip:]
        files = {number: file for part in parts for number, file in part.rows.files.items()}
        buffers = [part.rows.data for part in parts]
        bounds, start = bounds_of(table[1].take(order) + HEADER), 0
        while start < len(order):
            fitting, most = (
                min(int(bounds.searchsorted(bounds[start] + size - held_bytes)), start + most_rows - held_rows)
                for size in (piece_bytes, MOST_PIECE_BYTES)
            )
            batch_end = start + batch_size - rows_before % batch_size
            wanted = max(min(batch_end + max(fitting - batch_end, 0) // batch_size * batch_size, most), start + 1)
            stop = min(wanted, len(order))
            spans.append(Span(table, order[start:stop], skip + start, position, files, buffers))
            held_rows, held_bytes = held_rows + stop - start, held_bytes + int(bounds[stop] - bounds[start])
            rows_before, start = rows_before + stop - start, stop
            if stop == wanted:
                yield spans
                spans, held_rows, held_bytes = [], 0, 0
        del parts, buffers
    if spans:
        yield spans


def _table_of(parts: Sequence[Part]) -> np.ndarray:
    bounds = list(accumulate((len(part.rows) for part in parts), initial=0))
    table = allocate(5 * bounds[-1], np.int64).reshape(5, -1)
    for (records, _, first_record, _), (start, stop) in zip(parts, pairwise(bounds), strict=True):
        addresses, sizes, file_numbers, numbers, offsets = table[:, start:stop]
        np.add(records.starts, records.data.ctypes.data, addresses)
        np.subtract(records.ends, records.starts, sizes)
        np.add(records.numbers, UNKNOWN if first_record is None else first_record, numbers)
        file_numbers[:], offsets[:] = records.file_numbers, records.offsets
    return table


def piece_of_records(
    spans: Sequence[Span], decoding: Decoding, late: LateReader | None, lifter: Lifter | None
) -> list[Piece]:
    """With a `late` reader and its `lifter`, the records are not in memory yet."""
    firsts = list(accumulate((len(span.rows) for span in spans), initial=0))
    addresses, sizes, file_numbers, numbers, offsets = lines = allocate(5 * firsts[-1], np.int64).reshape(5, -1)
    for span, first in zip(spans, firsts, strict=False):
        for line, own in zip(lines, span.table, strict=True):
            own.take(span.rows, 0, line[first : first + len(span.rows)], "wrap")  # The default mode copies once more.
    files = {number: file for span in spans for number, file in span.files.items()}
    # The decoder is given each record's place in the piece as its number, to tell which ones it keeps.
    places = Rows(files, file_numbers, np.arange(len(sizes)), offsets)

    def true_place(row: int) -> Place:
        return Place(files[file_numbers[row]].path, int(numbers[row]) if numbers[row] >= 0 else None, int(offsets[row]))

    def renumbered(error: TFRecordError) -> TFRecordError:
        found = map(true_place, np.flatnonzero(offsets == error.offset).tolist())
        error.record = next((place.record for place in found if place.path == error.path), None)
        return error

    try:
        outcome = lifter.outcome_of(places, sizes) if lifter else None
        if outcome is None:
            outcome = decoding.outcome_of(late.records(places, sizes) if late else _gathered(places, sizes, addresses))
    except TFRecordError as error:
        raise renumbered(error) from None
    decoded = outcome.value
    kept = decoded.rows.numbers if decoded.passing is None else decoded.rows.numbers[decoded.passing]
    origins = [(span.position, span.first) for span in spans]  # A position must not keep the buffers alive.

    def position(rows: int) -> Any:
        last = int(kept[rows - 1])
        index = bisect_right(firsts, last) - 1
        window_position, first = origins[index]
        return window_position(first + last - firsts[index] + 1)

    return [Piece(decoded.batch, lambda row: true_place(kept[row]), position, list(map(renumbered, outcome.problems)))]


def _gathered(places: Rows, sizes: np.ndarray, addresses: np.ndarray) -> Records:
    bounds = HEADER + bounds_of(sizes)  # Kernels may load a few bytes from before a payload.
    data = allocate(int(bounds[-1]) + PAD)
    gather_from(data, bounds[:-1], addresses, sizes)
    return Records(places.files, places.file_numbers, places.numbers, places.offsets, data, bounds[:-1], bounds[1:])
