"""Splits of MindRecord shards as streams of reads: the container side of a scan.

A chunk is a piece of a row group. Its raw records are read at once, and its blob records only if a decoder asks.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Self

import numpy as np

from tfr_arrow.errors import CorruptRecordError, TFRecordError, TruncatedFileError
from tfr_arrow.mindrecord.header import Group, Shard
from tfr_arrow.mindrecord.runs import Run, Stretch
from tfr_arrow.options import ReadOptions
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
    """`picks` has each row's place in the piece. Its offset is that of its raw record."""

    piece: Piece
    picks: np.ndarray

    @classmethod
    def of(cls, file: DataFile, start: int, piece: Piece) -> Self:
        """All rows of a piece whose raw records begin at `start` in the file."""
        picks = np.arange(piece.raw.records)
        offsets = start + piece.raw.bounds[:-1]
        return cls({file.number: file}, np.full(len(picks), file.number), picks, offsets, piece, picks)

    def take(self, rows: np.ndarray | slice) -> Self:
        return replace(Rows.take(self, rows), picks=self.picks[rows])


@dataclass(frozen=True)
class MindRecordContainer:
    """`shards` goes by each file's number.

    Where a row is stored says little, as it has two parts and pages have holes. So a split's range stands for the same
    fraction of its file's rows.
    """

    shards: Mapping[int, Shard]
    options: ReadOptions

    def can_split(self, file: DataFile) -> bool:
        return True

    def narrowed(self, files: Sequence[DataFile]) -> Self:
        """The container of just some files, which is smaller to pickle."""
        return replace(self, shards={file.number: self.shards[file.number] for file in files})

    def split_of(self, file: DataFile, first_row: int, stop_row: int | None = None) -> Split:
        """The split of just these rows; by default, to the last."""
        rows = max(self.shards[file.number].header.rows, 1)
        start, stop = (
            min(row, rows) * file.size // rows for row in (first_row, rows if stop_row is None else stop_row)
        )
        return Split(file, start, stop)

    def streams(self, splits: Iterable[Split], chunk_bytes: int) -> Iterator[Iterator[Read]]:
        for split in splits:
            header = self.shards[split.file.number].header
            first, stop = (-(-position * header.rows // split.file.size) for position in (split.start, split.stop))
            for group in header.groups:
                rows = range(max(first, group.first_row), min(stop, group.first_row + group.rows))
                if rows:
                    chunks = self.chunks(split.file, group, rows, chunk_bytes, opens_split=rows.start == first)
                    yield (partial(_itself, chunk) for chunk in chunks)

    def sample(self, file: DataFile, size: int, chunk_bytes: int) -> Iterator[Read]:
        """The header has the schema, so nothing needs sampling."""
        return iter(())

    def chunks(
        self, file: DataFile, group: Group, rows: range, chunk_bytes: int, *, opens_split: bool = False
    ) -> Iterator[Chunk]:
        """Some consecutive rows of a group. Damage to its raw records' lengths loses the rest of them."""
        header = self.shards[file.number].header
        piece_bytes = chunk_bytes * (1 if file.is_local else REMOTE_PIECE_FACTOR)
        pieces = min(-(-(group.raw.size + group.blob.size) // piece_bytes), group.rows)
        even_cuts = (group.first_row + group.rows * index // pieces for index in range(pieces + 1))
        cuts = sorted({*even_cuts, rows.start, rows.stop})
        counts = [stop - first for first, stop in pairwise(cuts)]
        raw = Run(file, header.span(group.raw), counts, self.options.max_record_bytes)
        blobs = Run(file, header.span(group.blob), counts, self.options.max_record_bytes)
        for index in range(cuts.index(rows.start), cuts.index(rows.stop)):
            first = cuts[index]
            problem: TFRecordError | None = None
            if header.end_of(group) > file.size:
                reason = f"the file is cut short: its next {len(rows):,} rows reach to byte {header.end_of(group)}"
                stretch, start = Stretch.joined([]), 0
                problem = TruncatedFileError(reason, file.path, 0, file.size)
            else:
                stretch, start = raw.piece(index), raw.starts[: index + 1][-1]
            if stretch.fault:
                reason = lost_rows(stretch.fault, rows.stop - first - stretch.records)
                problem = CorruptRecordError(reason, file.path, stretch.records, start + int(stretch.bounds[-1]))
            piece = Piece(stretch, partial(blobs.piece, index), header.packs_integers)
            stop = rows.stop if problem else cuts[index + 1]
            _, low, high = self.split_of(file, first, stop)
            chunk = Chunk(PageRows.of(file, start, piece), [(file, stop - first)], low, high, high - low)
            chunk.opens_split = opens_split and first == rows.start
            if problem and self.options.on_error == "skip":
                chunk.skipped = [problem]
            else:
                chunk.error = problem
            yield chunk
            if problem:
                return


def lost_rows(fault: str, count: int) -> str:
    return fault if count == 1 else f"{fault}, so {count:,} rows cannot be found"


def _itself(chunk: Chunk) -> Chunk:
    return chunk
