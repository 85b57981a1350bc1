"""What a file format gives the rest of the library: a way to recognise, open, cut, describe and write its files."""

import sys
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pyarrow as pa

from tfr_arrow._core.decoder import Columns, Decoder, RowFilter
from tfr_arrow._core.offsets import Offsets
from tfr_arrow._core.options import ReadOptions, RowKeywords
from tfr_arrow._core.outputs import Output
from tfr_arrow._core.partitions import Partitions
from tfr_arrow._core.records import Chunk, Read, Records, Rows, Split
from tfr_arrow._core.run import Run
from tfr_arrow._core.sizes import CHUNK_BYTES
from tfr_arrow._storage.files import DataFile
from tfr_arrow._storage.listing import CountClaim, Listing
from tfr_arrow._storage.outputs import WriteResult
from tfr_arrow.errors import TFRecordError


class ParquetSpan(NamedTuple):
    """Some rows of a catalog's Parquet file, already checked for damage. `names` maps each column to its name there."""

    path: str
    start: int
    stop: int
    names: Mapping[str, str]


class Container(ABC):
    """Cuts a source's files into chunks of rows that are not yet decoded. It can be pickled.

    Only `streams` is required. The other methods let a format be sampled, and its files be read in parts.
    """

    uses_arrow_threads = False

    def with_options(self, options: ReadOptions) -> "Container":
        return self

    @abstractmethod
    def streams(self, splits: Iterable[Split], chunk_bytes: int, columns: Columns) -> Iterator[Iterator[Read]]:
        """The reads of the splits, in order, in streams that threads may draw from side by side.

        Nothing may be read until a stream is drawn from. Only `columns` will be decoded, so others may be left out.
        """

    def samples(self, files: Sequence[DataFile], size: int, *, spread: bool) -> Iterator[Iterator[Read]]:
        """Reads of about `size` bytes of each file: from its start or, with `spread`, from several places if it can."""
        chunk_bytes = min(size, CHUNK_BYTES)
        for file in files:
            reads = (read for stream in self.streams([Split.whole(file)], chunk_bytes, None) for read in stream)
            yield (read for _, read in zip(range(-(-size // chunk_bytes)), reads, strict=False))

    def reads_around(self, file: DataFile, kept: deque[Chunk], chunk_bytes: int) -> Iterator[Read]:
        """The reads of a whole file. The `kept` chunks, which are in order, stand in for reading their bytes."""
        raise NotImplementedError

    def can_split(self, file: DataFile) -> bool:
        """Whether a `Split` may cover only a part of this file."""
        return False

    def split_of(self, file: DataFile, first_row: int, stop_row: int | None = None) -> Split | None:
        """The split of exactly these rows, if the format knows where each row is."""
        return None

    def index_of(self, file: DataFile) -> Offsets | None:
        """Where the file's records lie, for `records_at`, if an index says so."""
        return None

    def reads_at_offsets(self, file: DataFile) -> bool:
        """Whether `records_at` can read this file's records."""
        return False

    def records_at(self, places: Rows, sizes: np.ndarray) -> Records:
        """The records at these places, which are sorted by file and offset. `sizes` are their stored sizes.

        Near records are read with one request. One that is not intact at its place is a `CorruptRecordError`.
        """
        raise NotImplementedError

    def payload_at(self, file: DataFile, offset: int, size: int) -> tuple[np.ndarray, int, int] | None:
        """A quicker way to one record: a padded buffer, and where the payload starts and ends in it.

        Gives None for a record that is not intact, and leaves it to `records_at` to say why.
        """
        return None

    def known_compression(self, file: DataFile) -> str | None:
        """The compression around a file, if a catalog says."""
        return None

    def bounds(self, file: DataFile) -> np.ndarray | None:
        """If a catalog has them: each record's offset in the uncompressed stream, and then the stream's size."""
        return None

    def holds(self, file: DataFile, schema: pa.Schema) -> bool:
        """Whether a catalog has a copy of these columns of the file."""
        return False

    def copied_rows(self, file: DataFile, numbers: np.ndarray, schema: pa.Schema) -> pa.RecordBatch | None:
        """The rows with these sorted numbers, from a catalog's copy of the columns. None if the copy is damaged."""
        return None

    def unsurveyed(self, source: "Source") -> "Source | None":
        """If the decoder has learnt what a catalog knows, the source of the files that are left. Otherwise None."""
        return None

    def agrees_with(self, decoder: Decoder) -> bool:
        """Whether the catalog is still valid for a decoder that has also learnt from the `unsurveyed` files."""
        return True

    def for_query(
        self, source: "Source", row_filter: RowFilter | None, *, exact: bool, places: bool = False
    ) -> "Source":
        """The source for one query that only decodes. It may leave out rows that fail the filter.

        `exact` says that the schema fits every record, and `places` that rows must have their true offsets.
        """
        return source

    def parquet_spans(self, splits: Sequence[Split], columns: Columns) -> "list[ParquetSpan] | None":
        """For an engine with a Parquet reader of its own: where a query's rows are, if all are in local copies."""
        return None

    def for_reading_whole(self, source: "Source", columns: Columns, *, may_stop_early: bool) -> tuple["Source", bool]:
        """The source for an eager read, whose schema must fit only the rows read, and whether a catalog gave that."""
        return source, False

    def trace(self, split: Split) -> Any:
        """Look for a split's boundaries without waiting for its neighbours. The result must suit JSON."""
        return None

    def confirm(self, split: Split, traced: Any) -> None:  # noqa: B027
        """Keep the boundaries that `trace` found, if they are right. A file's splits are confirmed in order."""

    def note_boundary(self, file: DataFile, start: int) -> None:  # noqa: B027
        """Remember a place at which an earlier read proved that a chunk begins."""

    def narrowed(self, files: Sequence[DataFile]) -> "Container":
        """A container that holds nothing about other files, and so is smaller to pickle."""
        return self

    def explained(self, problem: TFRecordError, files: Sequence[DataFile]) -> TFRecordError:
        """A problem that is being skipped, with any note on what else is lost with it."""
        return problem


@dataclass(frozen=True)
class Source:
    """Opened files, the container that reads them, and the decoder for their rows.

    `known_counts` has the records in a file, by its number, where that is known without reading it. `passed_over` has
    the files that were found beside them and are not data. Without a `run`, each pass over the source has its own.
    """

    format: "Format"
    files: Sequence[DataFile]
    container: Container
    decoder: Decoder
    options: ReadOptions
    partitions: Partitions
    claims: Sequence[CountClaim] = ()
    known_counts: Mapping[int, int] = field(default_factory=dict)
    passed_over: Sequence[str] = ()
    most_chunk_bytes: int = sys.maxsize
    run: Run | None = None

    @cached_property
    def splits(self) -> list[Split]:
        return [Split.whole(file) for file in self.files]

    @cached_property
    def largest_chunk(self) -> int:
        """Larger chunks spend less time in Python, but they must fit the cache, and each thread needs several."""
        local_bytes = sum(file.size for file in self.files if file.is_local)
        return min(max(local_bytes // (8 * self.options.workers), CHUNK_BYTES), 2 * CHUNK_BYTES)

    def within(self, run: Run | None) -> "Source":
        return replace(self, run=run)

    def quietly(self) -> "Source":
        """The source for a pass whose problems and progress another pass will report."""
        return self.within((self.run or Run(self.options)).rehearsal())


class Format(ABC):
    """One file format. `name` is what `to=` takes, and `extension` is a pattern for the destinations that imply it.

    A format that `holds_records` stores serialized messages. It opens them raw, and the scan then finds their payload.
    One that `is_sequential` has only records, end to end, so the start of a file or its intact parts are a file too.
    """

    name: ClassVar[str]
    title: ClassVar[str]
    extension: ClassVar[str]
    read_keywords: ClassVar[type] = RowKeywords
    write_keywords: ClassVar[type]
    holds_records: ClassVar[bool] = False
    is_sequential: ClassVar[bool] = False
    allows_empty_files: ClassVar[bool] = False

    @abstractmethod
    def opens(self, file: DataFile, head: bytes, options: ReadOptions) -> bool:
        """Whether a source whose first file begins with these few bytes is of this format."""

    @abstractmethod
    def resembles(self, file: DataFile, head: bytes) -> bool:
        """Whether a file in a folder is of this format, whole or damaged. `head` is its first 64 KiB."""

    @abstractmethod
    def open(self, listing: Listing, options: ReadOptions) -> Source: ...

    @abstractmethod
    def output_class(self) -> type[Output]:
        """The class that names and writes this format's files. It is imported only when there is something to write."""

    def compression_of(self, file: DataFile, options: ReadOptions) -> str:
        """The compression around the whole of a file."""
        return "none"

    def describe(self, source: Source) -> dict[str, Any]:
        """Further fields of the report that `inspect` gives."""
        return {}

    def report_lines(self, fields: Mapping[str, Any]) -> list[tuple[str, str]]:
        """Labels and texts that take the place of a printed report's "format" line. `fields` are the report's."""
        return []

    def write_indexes(self, source: Source, dest: Any, overwrite: bool) -> WriteResult:
        raise TFRecordError(f"{self.title} files hold their own index", source.files[0].path)

    def source(self, listing: Listing, container: Container, decoder: Decoder, options: ReadOptions) -> Source:
        """Put a source together. Each format's `open` ends by calling this."""
        files, passed_over = listing.files, listing.paths_passed_over
        return Source(self, files, container, decoder, options, Partitions.of(files), listing.claims, {}, passed_over)
