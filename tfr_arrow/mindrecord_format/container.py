"""Splits of MindRecord shards as streams of reads: the container side of a scan.

A chunk is a piece of a row group, or several small groups.
Its raw records are read at once, and its blob records only if a decoder asks.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Self

import numpy as np

from tfr_arrow.errors import CorruptRecordError, TFRecordError, TruncatedFileError
from tfr_arrow.mindrecord_format.header import Group, Shard
from tfr_arrow.mindrecord_format.runs import Run, Stretch, read_together
from tfr_arrow.options import ReadOptions
from tfr_arrow.storage.files import DataFile
from tfr_arrow.tfrecord.records import Chunk, Read, Rows, Split, as_read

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
            for run in self._bundles(split.file, range(first, stop), chunk_bytes):
                rows = range(max(first, run[0].first_row), min(stop, run[-1].first_row + run[-1].rows))
                yield _reads(self._bundled(split.file, run, rows, chunk_bytes), opens_split=rows.start == first)

    def sample(self, file: DataFile, size: int, chunk_bytes: int) -> Iterator[Read]:
        """The header has the schema, so nothing needs sampling."""
        return iter(())

    def chunks(self, file: DataFile, group: Group, rows: range, chunk_bytes: int) -> Iterator[Chunk]:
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
            chunk = self._chunk(file, range(first, stop), start + stretch.bounds[:-1], piece)
            if problem and self.options.on_error == "skip":
                chunk.skipped = [problem]
            else:
                chunk.error = problem
            yield chunk
            if problem:
                return

    def _bundles(self, file: DataFile, rows: range, chunk_bytes: int) -> Iterator[list[Group]]:
        """The groups that hold some rows: singly, or with small pages in runs of about a chunk."""
        header = self.shards[file.number].header
        # Damage in a run loses the rest of it, which is more than a reader that skips damage needs to.
        may_join = file.is_local and self.options.on_error == "raise"
        run: list[Group] = []
        room = 0
        for group in header.groups:
            overlap = min(rows.stop, group.first_row + group.rows) - max(rows.start, group.first_row)
            if overlap <= 0:
                continue
            size = group.raw.size + group.blob.size
            joins = (
                may_join and overlap == group.rows and size <= chunk_bytes // 8 and header.end_of(group) <= file.size
            )
            if run and (not joins or size > room):
                yield run
                run = []
            room = ((room if run else chunk_bytes) - size) * joins
            run.append(group)
        if run:
            yield run

    def _bundled(self, file: DataFile, run: Sequence[Group], rows: range, chunk_bytes: int) -> Iterator[Chunk]:
        if len(run) == 1:
            yield from self.chunks(file, run[0], rows, chunk_bytes)
            return
        header, longest = self.shards[file.number].header, self.options.max_record_bytes
        counts, spans = [group.rows for group in run], [header.span(group.raw) for group in run]
        raw = read_together(file, spans, counts, longest)
        if raw.fault:
            for group in run:
                yield from self.chunks(file, group, range(group.first_row, group.first_row + group.rows), chunk_bytes)
            return
        shifts = np.array(spans)[:, 1] - raw.bounds[np.cumsum(counts)]
        read_blobs = partial(read_together, file, [header.span(group.blob) for group in run], counts, longest)
        piece = Piece(raw, read_blobs, header.packs_integers)
        yield self._chunk(file, rows, raw.bounds[:-1] + np.repeat(shifts, counts), piece)

    def _chunk(self, file: DataFile, rows: range, offsets: np.ndarray, piece: Piece) -> Chunk:
        """`rows` are all that it passes, and `offsets` those of the ones that were found."""
        picks = np.arange(len(offsets))
        found = PageRows({file.number: file}, np.full(len(picks), file.number), picks, offsets, piece, picks)
        _, start, end = self.split_of(file, rows.start, rows.stop)
        return Chunk(found, [(file, len(rows))], start, end, end - start)


def lost_rows(fault: str, count: int) -> str:
    return fault if count == 1 else f"{fault}, so {count:,} rows cannot be found"


def _reads(chunks: Iterable[Chunk], *, opens_split: bool) -> Iterator[Read]:
    for chunk in chunks:
        chunk.opens_split, opens_split = opens_split, False
        yield as_read(chunk)
