"""Splits of MindRecord shards as streams of reads: the container side of a scan.

A chunk is a piece of a row group. Its raw records are read at once, and its blob records only if a decoder asks.
"""

import bisect
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from tfr_arrow.errors import CorruptRecordError, TFRecordError, TruncatedFileError
from tfr_arrow.mindrecord.header import Group, Shard
from tfr_arrow.mindrecord.runs import Run, Stretch
from tfr_arrow.storage.files import DataFile
from tfr_arrow.tfrecord.records import Chunk, Read, Rows, Split

# A row group's pieces are fetched one after another, so where each request is slow there are fewer of them.
REMOTE_PIECE_FACTOR = 4


@dataclass(slots=True)
class Piece:
    """Some rows of a shard. `read_blobs` takes a flag for each blob field: whether its value is needed."""

    raw: Stretch
    read_blobs: Callable[[Sequence[bool]], Stretch]
    packs_integers: bool
    _whole_blobs: Stretch | None = None

    def blobs(self, wanted: Sequence[bool] = (True,)) -> Stretch:
        stretch = self._whole_blobs or self.read_blobs(wanted)
        self._whole_blobs = None if stretch.partial else stretch
        return stretch


@dataclass(slots=True)
class PageRows(Rows):
    """`picks` has each row's place in the piece. Its number is that in the shard, and its offset its raw record's."""

    piece: Piece
    picks: np.ndarray

    @classmethod
    def of(cls, file: DataFile, numbers: np.ndarray, offsets: np.ndarray, piece: Piece) -> Self:
        count = len(numbers)
        return cls({file.number: file}, np.full(count, file.number), numbers, offsets, piece, np.arange(count))

    def take(self, rows: np.ndarray | slice) -> Self:
        return replace(Rows.take(self, rows), picks=self.picks[rows])


@dataclass(frozen=True)
class MindRecordContainer:
    """`shards` goes by each file's number. A split is the row groups whose blob pages begin in its range."""

    shards: Mapping[int, Shard]
    max_record_bytes: int

    def can_split(self, file: DataFile) -> bool:
        return len(self.shards[file.number].header.groups) > 1

    def split_at(self, file: DataFile, row: int) -> tuple[Split, int]:
        """The split from the row group that holds a row to the file's end, and how many of its rows come sooner."""
        shard = self.shards[file.number]
        index = bisect.bisect_right(shard.header.groups, row, key=lambda group: group.first_row) - 1
        if index < 0:
            return Split.whole(file), row
        group = shard.header.groups[index]
        return Split(file, _beginning(shard, group), file.size), row - group.first_row

    def streams(self, splits: Iterable[Split], chunk_bytes: int) -> Iterator[Iterator[Read]]:
        for file, start, stop in splits:
            shard = self.shards[file.number]
            groups = [group for group in shard.header.groups if start <= _beginning(shard, group) < stop]
            for index, group in enumerate(groups):
                share = (stop - start) * (index + 1) // len(groups) - (stop - start) * index // len(groups)
                yield (partial(_itself, chunk) for chunk in self.chunks(shard, group, chunk_bytes, share))

    def sample(self, file: DataFile, size: int, chunk_bytes: int) -> Iterator[Read]:
        """The header has the schema, so nothing needs sampling."""
        return iter(())

    def chunks(self, shard: Shard, group: Group, chunk_bytes: int, stored_bytes: int = 0) -> Iterator[Chunk]:
        """Each claims to open a split at 0, since its rows already have the numbers that they have in the file."""
        file, header = shard
        size = group.raw.size + group.blob.size
        pieces = min(-(-size // (chunk_bytes * (1 if file.is_local else REMOTE_PIECE_FACTOR))), group.rows)
        counts = [(group.rows + index) // pieces for index in range(pieces)]
        first, stop = group.first_row, group.first_row + group.rows
        raw = Run(file, header.span(group.raw), counts, self.max_record_bytes)
        blobs = Run(file, header.span(group.blob), counts, self.max_record_bytes)
        is_cut = header.end_of(group) > file.size
        for index, count in enumerate(counts):
            stretch = Stretch.joined([]) if is_cut else raw.piece(index)
            offsets = stretch.bounds[:-1] + (0 if is_cut else raw.starts[index])
            piece = Piece(stretch, partial(blobs.piece, index), header.packs_integers)
            rows = PageRows.of(file, np.arange(first, first + stretch.records), offsets, piece)
            problems: list[TFRecordError] = []
            if is_cut:
                reason = f"the file is cut short: rows {first} to {stop - 1} reach to byte {header.end_of(group)}"
                problems.append(TruncatedFileError(reason, file.path, first, file.size))
            elif stretch.fault:
                lost, offset = first + stretch.records, raw.starts[index] + int(stretch.bounds[-1])
                problems.append(CorruptRecordError(lost_rows(stretch.fault, lost, stop - 1), file.path, lost, offset))
            count = stop - first if problems else count
            share = (stored_bytes + index) // pieces
            yield Chunk(rows, [(file, count)], 0, size // pieces, share, skipped=problems, opens_split=True)
            if problems:
                return
            first += count


def lost_rows(fault: str, first: int, last: int) -> str:
    return fault if first == last else f"{fault}, so rows {first} to {last} cannot be found"


def _beginning(shard: Shard, group: Group) -> int:
    """A group past the end of a cut file belongs to the last split, which reports it."""
    return min(shard.header.span(group.blob)[0], shard.file.size - 1)


def _itself(chunk: Chunk) -> Chunk:
    return chunk
