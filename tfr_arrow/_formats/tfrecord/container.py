"""Cut TFRecord files into chunks of records. A large file makes many chunks, and small files share one."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from threading import Lock
from typing import Any

import numpy as np

from tfr_arrow._core.decoder import Columns
from tfr_arrow._core.formats import Container
from tfr_arrow._core.framing import header_length
from tfr_arrow._core.offsets import Offsets
from tfr_arrow._core.options import ReadOptions
from tfr_arrow._core.passes import REMOTE_THREADS
from tfr_arrow._core.records import SMALL_SHARE, Chunk, Guess, Read, Records, Rows, Split, as_read, group_small
from tfr_arrow._core.sizes import CHUNK_BYTES
from tfr_arrow._formats.tfrecord.boundaries import Boundaries, first_header, follow
from tfr_arrow._formats.tfrecord.chosen import read_chosen, read_one
from tfr_arrow._formats.tfrecord.frames import Frames
from tfr_arrow._formats.tfrecord.identify import HEAD_BYTES, compression_of
from tfr_arrow._formats.tfrecord.lost_types import with_lost_types
from tfr_arrow._formats.tfrecord.ranges import Range
from tfr_arrow._formats.tfrecord.split_reader import SplitReader
from tfr_arrow._formats.tfrecord.streams import stream_reads
from tfr_arrow._kernels.frame_layout import HEADER
from tfr_arrow._kernels.jit import PAD
from tfr_arrow._storage.decompress import Inflater
from tfr_arrow._storage.files import DataFile
from tfr_arrow.errors import CorruptRecordError, TFRecordError

SLOW_READ_SECONDS = 0.015
MOST_REMOTE_FILES_IN_A_GROUP = 8
_turn = Lock()
Reader = Callable[[Split], Iterator[Read]]


@dataclass(frozen=True)
class TFRecordContainer(Container):
    """`found` has, by file number, the record boundaries that are known so far."""

    options: ReadOptions
    found: dict[int, dict[int, int]] = field(default_factory=dict, kw_only=True, compare=False)

    def boundaries(self, file: DataFile) -> Boundaries:
        return Boundaries(file, self.options, self.found.setdefault(file.number, {}))

    def can_split(self, file: DataFile) -> bool:
        return compression_of(file.read(0, HEAD_BYTES), self.options.compression) == "none"

    def index_of(self, file: DataFile) -> Offsets | None:
        from tfr_arrow._formats.tfrecord.index import index_beside  # It loads pyarrow.csv, which few reads need.

        return index_beside(file, self.options)

    def reads_at_offsets(self, file: DataFile) -> bool:
        return self.can_split(file)

    def records_at(self, places: Rows, sizes: np.ndarray) -> Records:
        return read_chosen(places, sizes, self.options.max_record_bytes)

    def payload_at(self, file: DataFile, offset: int, size: int) -> tuple[np.ndarray, int, int] | None:
        return read_one(file, offset, size, self.options.max_record_bytes)

    def narrowed(self, files: Sequence[DataFile]) -> "TFRecordContainer":
        return replace(self, found={file.number: self.boundaries(file).known for file in files})

    def streams(self, splits: Iterable[Split], chunk_bytes: int, columns: Columns) -> Iterator[Iterator[Read]]:
        return self._grouped(splits, chunk_bytes, lambda split: self._reads(split, chunk_bytes))

    def samples(self, files: Sequence[DataFile], size: int, *, spread: bool) -> Iterator[Iterator[Read]]:
        read = self._spread if spread else self._start
        # Only files within `size` are small enough to be read together.
        chunk_bytes = min(CHUNK_BYTES, SMALL_SHARE * size)
        return self._grouped(map(Split.whole, files), chunk_bytes, lambda split: read(split.file, size))

    def reads_around(self, file: DataFile, kept: deque[Chunk], chunk_bytes: int) -> Iterator[Read]:
        return self._reads(Split.whole(file), chunk_bytes, kept=kept)

    def trace(self, split: Split) -> tuple[int, int]:
        """Follow the headers across the split from the first that is found, which is only a guess."""
        guess = first_header(split.file, split.start) if split.start else 0
        return guess, follow(split.file, guess, split.stop)

    def confirm(self, split: Split, traced: Any) -> None:
        boundaries, (guess, end) = self.boundaries(split.file), traced
        if boundaries.first_from(split.start) == guess and end >= split.stop:
            boundaries.known[split.stop] = end
        boundaries.first_from(split.stop)

    def note_boundary(self, file: DataFile, start: int) -> None:
        self.boundaries(file).known[start] = start

    def explained(self, problem: TFRecordError, files: Sequence[DataFile]) -> TFRecordError:
        return with_lost_types(problem, files, self.options.compression) if self.options.on_error == "skip" else problem

    def _grouped(self, splits: Iterable[Split], chunk_bytes: int, alone: Reader) -> Iterator[Iterator[Read]]:
        splits = list(splits)
        # One thread fetches a group's remote files in turn, so there must be enough groups to keep the threads busy.
        most_remote = min(len(splits) // REMOTE_THREADS, MOST_REMOTE_FILES_IN_A_GROUP) or 1
        for run in group_small(splits, _size_in_a_group, chunk_bytes):
            step = len(run) if all(split.file.is_local for split in run) else most_remote
            for group in (run[start : start + step] for start in range(0, len(run), step)):
                files = [split.file for split in group]
                yield self._read_together(files, chunk_bytes, alone) if len(group) > 1 else alone(group[0])

    def _spread(self, file: DataFile, size: int) -> Iterator[Read]:
        count = max(min(size >> 18, 4), size // CHUNK_BYTES, 2)
        # A guess can only be trusted in a range that is much longer than a record.
        longest = size // count // 4
        if file.size > size and self.can_split(file) and (header_length(file.read(0, HEAD_BYTES)) or 0) < longest:
            for index in range(count):
                start = (file.size - size // count) * index // (count - 1)
                sample = Range(file, start, start + max(size // count, 1), start == 0, self.options)
                yield partial(self._guessed, sample) if start else sample.read
        else:
            yield from self._start(file, size)

    def _start(self, file: DataFile, size: int) -> Iterator[Read]:
        chunk_bytes = min(size, CHUNK_BYTES)
        return islice(self._reads(Split.whole(file), chunk_bytes, overlap=False), -(-size // chunk_bytes))

    def _guessed(self, sample: Range) -> Chunk:
        chunk, boundaries = sample.read(), self.boundaries(sample.file)
        start = chunk.start
        # Records inside a payload cannot run to the very end of the file, since their host's CRC follows them.
        if chunk.error or chunk.end < sample.file.size:
            cost = partial(boundaries.cost_of, sample.start)
            chunk.guess = Guess(lambda: boundaries.first_from(sample.start) == start, cost)
        return chunk

    def _reads(
        self, split: Split, chunk_bytes: int, *, overlap: bool = True, kept: deque[Chunk] | None = None
    ) -> Iterator[Read]:
        if split.start == split.stop and not split.is_whole:
            return
        split = split._replace(file=split.file.fetched(max(chunk_bytes, 1 << 20)))
        head = split.file.read(0, HEAD_BYTES) if split.start == 0 else b""
        compression = compression_of(head, self.options.compression)
        if compression == "none":
            reads = self._plain_reads(split, header_length(head), chunk_bytes, kept)
        else:
            reads = stream_reads(split.file, compression, self.options, chunk_bytes, overlap=overlap)
        for index, read in enumerate(reads):
            yield read if index else partial(_opening, read)

    def _plain_reads(
        self, split: Split, first_length: int | None, chunk_bytes: int, kept: deque[Chunk] | None
    ) -> Iterator[Read]:
        if split.is_whole:
            start, on_end = 0, None
        else:
            boundaries = self.boundaries(split.file)
            start, on_end = boundaries.first_from(split.start), partial(boundaries.known.setdefault, split.stop)
        reader = SplitReader(split.file, split.stop, self.options, on_end)
        return reader.reads(start, first_length, chunk_bytes, kept) if start < split.stop else iter(())

    def _read_together(self, files: list[DataFile], chunk_bytes: int, alone: Reader) -> Iterator[Read]:
        files = [file.fetched(chunk_bytes) for file in files]
        while files:
            contents = _plain_contents(files, self.options.compression, chunk_bytes) if len(files) > 1 else []
            taken, files = files[: len(contents) or 1], files[len(contents) or 1 :]
            if contents and (chunk := _one_chunk(taken, contents, self.options)):
                yield partial(_opening, as_read(chunk))
            else:
                for file in taken:
                    yield from alone(Split.whole(file))


def _size_in_a_group(split: Split) -> int | None:
    """None for a split that is read alone. The first remote file is, so that its rows wait for no other request."""
    return split.stop if split.is_whole and (split.file.is_local or split.file.number) else None


def _opening(read: Read) -> Chunk:
    chunk = read()
    chunk.opens_split = True
    return chunk


def _plain_contents(files: Sequence[DataFile], compression: str, chunk_bytes: int) -> list[bytes]:
    """The uncompressed bytes of the first files, until they fill a chunk or one must be read alone."""
    # Threads that open small files side by side spend their time handing the GIL over, unless the disk is slow.
    has_turn = _turn.acquire(timeout=SLOW_READ_SECONDS)
    try:
        contents, room = [], chunk_bytes
        for file in files:
            if room <= 0 or (content := _plain_content(file, compression, chunk_bytes)) is None:
                break
            contents.append(content)
            room -= len(content)
        return contents
    finally:
        if has_turn:
            _turn.release()


def _plain_content(file: DataFile, named_compression: str, most_bytes: int) -> bytes | None:
    """A small file's uncompressed bytes, or None if they are too many or the compression is damaged."""
    stored = file.read(0, file.size)
    compression = compression_of(stored, named_compression)
    if compression == "none":
        return stored
    inflater = Inflater(compression, 64 << 10)
    content = bytearray()
    try:
        for piece in inflater.feed(stored):
            content += piece
            if len(content) > most_bytes:
                return None
    except CorruptRecordError:
        return None
    return None if inflater.unfinished() else bytes(content)


def _one_chunk(files: Sequence[DataFile], contents: Sequence[bytes], options: ReadOptions) -> Chunk | None:
    """All the files' records, or None if any file has a fault, which reading it alone will then name."""
    data = np.frombuffer(b"".join([*contents, bytes(PAD)]), np.uint8)
    bounds = np.cumsum([0, *map(len, contents)])
    size = len(data) - PAD
    frames = Frames.walk(data, size, 0, 0, size, options.max_record_bytes)
    if frames.position < size:
        return None
    chunk = frames.chunk(files[0], sum(file.size for file in files))
    headers = np.append(frames.starts - HEADER, frames.position)
    first_records = np.searchsorted(headers, bounds)
    if (headers[first_records] != bounds).any():
        return None
    counts = np.diff(first_records)
    chunk.rows = Records(
        {file.number: file for file in files},
        np.repeat([file.number for file in files], counts),
        chunk.rows.numbers - np.repeat(first_records[:-1], counts),
        chunk.rows.offsets - np.repeat(bounds[:-1], counts),
        data,
        frames.starts,
        frames.ends,
    )
    chunk.counts = list(zip(files, counts.tolist(), strict=True))
    return chunk
