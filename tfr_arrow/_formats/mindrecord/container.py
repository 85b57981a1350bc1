"""Cut MindRecord shards into chunks of rows.

A chunk is a piece of a row group, or several small groups, or several small shards.
Its raw records are read at once, and its blob records only if a decoder asks.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby, pairwise
from typing import Self

import numpy as np

from tfr_arrow._core.arrays import bounds_of
from tfr_arrow._core.decoder import Columns
from tfr_arrow._core.formats import Container
from tfr_arrow._core.options import ReadOptions
from tfr_arrow._core.records import Chunk, Read, Rows, Split, as_read, group_small
from tfr_arrow._formats.mindrecord.header import Group, Header, Shard
from tfr_arrow._formats.mindrecord.runs import RecordRun, RunReader, read_together
from tfr_arrow._storage.files import DataFile
from tfr_arrow.errors import CorruptRecordError, TFRecordError, TruncatedFileError

# A row group's pieces are fetched one after another, so where each request is slow there are fewer of them.
REMOTE_PIECE_FACTOR = 4


@dataclass(slots=True)
class GroupPiece:
    """Some rows of a shard. `read_blobs` takes a flag for each blob field: whether its value is needed."""

    raw: RecordRun
    read_blobs: Callable[[Sequence[bool]], RecordRun]
    packs_integers: bool
    _whole_blobs: RecordRun | None = None

    def blobs(self, wanted: Sequence[bool] = (True,)) -> RecordRun:
        blobs = self._whole_blobs or self.read_blobs(wanted)
        self._whole_blobs = None if blobs.partial else blobs
        return blobs


@dataclass(slots=True)
class PageRows(Rows):
    """`picks` has each row's place in the piece. Its offset is that of its raw record."""

    piece: GroupPiece
    picks: np.ndarray

    def take(self, rows: np.ndarray | slice) -> Self:
        return replace(Rows.take(self, rows), picks=self.picks[rows])


@dataclass(frozen=True)
class MindRecordContainer(Container):
    """`shards` has each shard by its file's number.

    A row has no one place in its file, so a split's range of bytes stands for the same fraction of the file's rows.
    """

    shards: Mapping[int, Shard]
    options: ReadOptions

    def can_split(self, file: DataFile) -> bool:
        return True

    def narrowed(self, files: Sequence[DataFile]) -> Self:
        return replace(self, shards={file.number: self.shards[file.number] for file in files})

    def split_of(self, file: DataFile, first_row: int, stop_row: int | None = None) -> Split:
        rows = max(self._header(file).rows, 1)
        stop = rows if stop_row is None else min(stop_row, rows)
        return Split(file, min(first_row, rows) * file.size // rows, stop * file.size // rows)

    def streams(self, splits: Iterable[Split], chunk_bytes: int, columns: Columns) -> Iterator[Iterator[Read]]:
        # Shards of different versions lay their integers out differently.
        for _, alike in groupby(splits, lambda split: self._header(split.file).packs_integers):
            for run in group_small(alike, self._whole_size, chunk_bytes):
                yield from [self._whole_files(run, chunk_bytes)] if len(run) > 1 else self._streams(run[0], chunk_bytes)

    def chunks(self, file: DataFile, group: Group, rows: range, chunk_bytes: int) -> Iterator[Chunk]:
        """Some consecutive rows of a group. Damage to its raw records' lengths loses the rest of them."""
        header = self._header(file)
        piece_bytes = chunk_bytes * (1 if file.is_local else REMOTE_PIECE_FACTOR)
        pieces = min(-(-group.size // piece_bytes), group.rows)
        even_cuts = (group.first_row + group.rows * index // pieces for index in range(pieces + 1))
        cuts = sorted({*even_cuts, rows.start, rows.stop})
        counts = [stop - first for first, stop in pairwise(cuts)]
        raw = RunReader(file, header.span(group.raw), counts, self.options.max_record_bytes)
        blobs = RunReader(file, header.span(group.blob), counts, self.options.max_record_bytes)
        for index in range(cuts.index(rows.start), cuts.index(rows.stop)):
            first = cuts[index]
            problem: TFRecordError | None = None
            if header.end_of(group) > file.size:
                reason = f"the file is cut short: its next {len(rows):,} rows reach to byte {header.end_of(group)}"
                found, start = RecordRun.joined([]), 0
                problem = TruncatedFileError(reason, file.path, 0, file.size)
            else:
                found, start = raw.piece(index), raw.starts[: index + 1][-1]
            if found.fault:
                reason = lost_rows(found.fault, rows.stop - first - found.records)
                problem = CorruptRecordError(reason, file.path, found.records, start + int(found.bounds[-1]))
            piece = GroupPiece(found, partial(blobs.piece, index), header.packs_integers)
            stop = rows.stop if problem else cuts[index + 1]
            chunk = self._chunk(file, range(first, stop), start + found.bounds[:-1], piece)
            if problem and self.options.on_error == "skip":
                chunk.skipped = [problem]
            else:
                chunk.error = problem
            yield chunk
            if problem:
                return

    def _header(self, file: DataFile) -> Header:
        return self.shards[file.number].header

    def _may_join(self, file: DataFile) -> bool:
        # Damage in a run of groups loses the rest of it, so with on_error='skip' each is read alone.
        return file.is_local and self.options.on_error == "raise" and self._header(file).end <= file.size

    def _whole_size(self, split: Split) -> int | None:
        groups = self._header(split.file).groups
        return sum(group.size for group in groups) if groups and split.is_whole and self._may_join(split.file) else None

    def _streams(self, split: Split, chunk_bytes: int) -> Iterator[Iterator[Read]]:
        file, header, may_join = split.file, self._header(split.file), self._may_join(split.file)
        first, stop = (-(-position * header.rows // file.size) for position in (split.start, split.stop))

        def within(run: Sequence[Group]) -> range:
            return range(max(first, run[0].first_row), min(stop, run[-1].first_row + run[-1].rows))

        def size_of(group: Group) -> int | None:
            return group.size if may_join and len(within([group])) == group.rows else None

        for run in group_small((group for group in header.groups if within([group])), size_of, chunk_bytes):
            rows = within(run)
            yield _reads(self._read_together(file, run, rows, chunk_bytes), opens_split=rows.start == first)

    def _whole_files(self, splits: Sequence[Split], chunk_bytes: int) -> Iterator[Read]:
        files = [split.file for split in splits]
        joined = self._joined([(file, group) for file in files for group in self._header(file).groups])
        if joined is None:
            yield from (read for split in splits for stream in self._streams(split, chunk_bytes) for read in stream)
            return
        (offsets, piece), counts = joined, [self._header(file).rows for file in files]
        picks, size = np.arange(len(offsets)), sum(file.size for file in files)
        file_numbers, firsts = np.repeat([[file.number for file in files], bounds_of(np.array(counts))[:-1]], counts, 1)
        rows = PageRows({file.number: file for file in files}, file_numbers, picks - firsts, offsets, piece, picks)
        yield as_read(Chunk(rows, list(zip(files, counts, strict=True)), 0, size, size, opens_split=True))

    def _read_together(self, file: DataFile, run: Sequence[Group], rows: range, chunk_bytes: int) -> Iterator[Chunk]:
        if len(run) == 1:
            yield from self.chunks(file, run[0], rows, chunk_bytes)
        elif joined := self._joined([(file, group) for group in run]):
            yield self._chunk(file, rows, *joined)
        else:
            for group in run:
                yield from self.chunks(file, group, range(group.first_row, group.first_row + group.rows), chunk_bytes)

    def _joined(self, groups: Sequence[tuple[DataFile, Group]]) -> tuple[np.ndarray, GroupPiece] | None:
        """Read whole groups as one piece, with each row's offset. If one is damaged, the result is None."""
        counts, longest = [group.rows for _, group in groups], self.options.max_record_bytes
        raw_spans = [(file, self._header(file).span(group.raw)) for file, group in groups]
        blob_spans = [(file, self._header(file).span(group.blob)) for file, group in groups]
        raw = read_together(raw_spans, counts, longest)
        if raw.fault:
            return None
        shifts = np.array([end for _, (_, end) in raw_spans]) - raw.bounds[np.cumsum(counts)]
        read_blobs = partial(read_together, blob_spans, counts, longest)
        packs = self._header(groups[0][0]).packs_integers
        return raw.bounds[:-1] + np.repeat(shifts, counts), GroupPiece(raw, read_blobs, packs)

    def _chunk(self, file: DataFile, rows: range, offsets: np.ndarray, piece: GroupPiece) -> Chunk:
        """The chunk covers `rows`. Those of them that damage has not hidden are at `offsets`."""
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
