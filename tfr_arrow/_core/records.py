"""Rows as they travel from a container to a decoder: still as they were stored, in any format."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self, TypeVar

import numpy as np
import pyarrow as pa

from tfr_arrow._kernels.frame_layout import OVERHEAD
from tfr_arrow._storage.files import DataFile
from tfr_arrow.errors import Place, TFRecordError

Item = TypeVar("Item")

# An item is small if this many fit in a chunk.
SMALL_SHARE = 8
MOST_IN_A_GROUP = 512


class Split(NamedTuple):
    """The records of a file that begin from byte `start` up to `stop`. Not every file can be read in part."""

    file: DataFile
    start: int
    stop: int

    @classmethod
    def whole(cls, file: DataFile) -> Self:
        return cls(file, 0, file.size)

    @property
    def is_whole(self) -> bool:
        return self.stop - self.start == self.file.size


@dataclass(slots=True)
class Rows:
    """Where some records come from. Each has its file's number, its number within its chunk, and its byte offset."""

    files: Mapping[int, DataFile]
    file_numbers: np.ndarray
    numbers: np.ndarray
    offsets: np.ndarray

    def __len__(self) -> int:
        return len(self.numbers)

    def place(self, row: int) -> Place:
        return Place(self.files[int(self.file_numbers[row])].path, int(self.numbers[row]), int(self.offsets[row]))

    def take(self, rows: np.ndarray | slice) -> Self:
        return replace(
            self, file_numbers=self.file_numbers[rows], numbers=self.numbers[rows], offsets=self.offsets[rows]
        )


@dataclass(slots=True)
class Records(Rows):
    """Serialized records, each at `data[starts[i]:ends[i]]`. `data` ends with PAD spare bytes, and never changes."""

    data: np.ndarray
    starts: np.ndarray
    ends: np.ndarray

    def take(self, rows: np.ndarray | slice) -> Self:
        return replace(Rows.take(self, rows), starts=self.starts[rows], ends=self.ends[rows])

    def payload(self, row: int) -> bytes:
        return self.data[self.starts[row] : self.ends[row]].tobytes()

    def size(self, row: int) -> int:
        """How many bytes of the stream a record takes."""
        return int(self.ends[row] - self.starts[row]) + OVERHEAD


@dataclass(slots=True)
class DecodedRows(Rows):
    """Records that were decoded when they were sampled. `batch` has a row for each, and the settled schema."""

    batch: pa.RecordBatch

    def take(self, rows: np.ndarray | slice) -> Self:
        """Only a slice can be taken."""
        return replace(Rows.take(self, rows), batch=self.batch[rows])


class Guess(NamedTuple):
    """`is_right` checks that a chunk starts at a true record. `cost` is how many bytes that check would read now."""

    is_right: Callable[[], bool]
    cost: Callable[[], int]


@dataclass(slots=True)
class Chunk:
    """What one read gave: intact records, and perhaps the error that ended it."""

    rows: Rows
    # How many records it covers in each file, damaged ones included. Only small files share a chunk.
    counts: Sequence[tuple[DataFile, int]]
    # Where it begins and ends in the uncompressed stream, and how many stored bytes it stands for.
    start: int
    end: int
    stored_bytes: int
    error: TFRecordError | None = None
    skipped: list[TFRecordError] = field(default_factory=list)
    opens_split: bool = False
    # `reread` reads the chunk again from its true start. That is needed after a wrong guess, and whenever the chunk
    # has damage to skip, which `to_salvage` says. `on_end` is told where the chunk ends, once that is certain.
    reread: Callable[[int], "Chunk"] | None = None
    to_salvage: bool = False
    on_end: Callable[[int], object] | None = None
    # Whether `start` and `end` are offsets in the file itself, from which a reader can go on.
    is_byte_range: bool = False
    # A chunk of a sample has no neighbour to confirm its guessed start.
    guess: Guess | None = None

    def confirmed(self, end: int) -> "Chunk":
        """This chunk, or the one that really follows a chunk that ended at `end`.

        Damage is skipped only here, from a start that is certain, since a wrong guess looks just like it.
        """
        start = self.start if self.opens_split else end
        chunk = self
        if self.reread and (self.start != start or self.to_salvage):
            chunk = replace(self.reread(start), opens_split=self.opens_split)
        if chunk.on_end:
            chunk.on_end(chunk.end)
        return chunk


Read = Callable[[], Chunk]


def as_read(chunk: Chunk) -> Read:
    """A read that gives a chunk that is already in memory."""
    return lambda: chunk


def group_small(items: Iterable[Item], size_of: Callable[[Item], int | None], chunk_bytes: int) -> Iterator[list[Item]]:
    """Group small neighbours, up to about a chunk. An item that is large, or whose size is None, stands alone."""
    run: list[Item] = []
    room = chunk_bytes
    for item in items:
        size = size_of(item)
        is_small = size is not None and size <= chunk_bytes // SMALL_SHARE
        if run and (not is_small or room <= 0 or len(run) == MOST_IN_A_GROUP):
            yield run
            run, room = [], chunk_bytes
        run.append(item)
        room = room - (size or 0) if is_small else 0
    if run:
        yield run
