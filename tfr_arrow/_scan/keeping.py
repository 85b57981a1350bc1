"""Decode a sample's chunks while they are at hand, and keep those that the first query can use as they are."""

import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

import pyarrow as pa

from tfr_arrow._core.decoder import Columns, Decoder, Located
from tfr_arrow._core.formats import Source
from tfr_arrow._core.growth import GrowsTooLarge, limiting_growth
from tfr_arrow._core.kept import KeptChunks
from tfr_arrow._core.records import Chunk, DecodedRows, Rows
from tfr_arrow._core.sizes import BATCH_BYTES
from tfr_arrow._scan.catalog.stamps import stamp_of, stamp_since
from tfr_arrow._storage.files import DataFile
from tfr_arrow.errors import TFRecordError

MOST_KEPT_BYTES = 128 << 20
# Reading around a smaller part of a file costs more than reading it again.
SMALLEST_KEPT_RANGE = 256 << 10
# In a source of more than this many samples, reading one twice is too small a part of a query to be worth the memory.
MOST_SAMPLES_IN_A_SOURCE = 8


def is_worth_keeping(source: Source, sample_bytes: int) -> bool:
    is_small = sum(file.size for file in source.files) <= MOST_SAMPLES_IN_A_SOURCE * sample_bytes
    # Losses that are skipped must be reported by each query's own reading.
    return is_small and source.options.on_error == "raise" and source.decoder.one_row_per_record


class Keeper:
    """Gathers the chunks of one pass. Make it before the pass reads anything."""

    def __init__(self, source: Source, columns: Columns) -> None:
        self._files = {file.number: file for file in source.files}
        self._columns = columns
        self._kept = KeptChunks()
        self._began = time.time()
        self._chunks: defaultdict[int, list[Chunk]] = defaultdict(list)
        self._read_through: set[int] = set()
        self._room = MOST_KEPT_BYTES

    def decoded(self, decoder: Decoder, located: Located) -> DecodedRows | None:
        """For the reading threads to call. Whatever is amiss is left for a query to meet and report."""
        # Rows that grow greatly when decoded are streamed in smaller chunks than the sample's.
        if located.problems or located.batch_bytes >= min(self._room, 3 * BATCH_BYTES):
            return None
        if _is_a_short_start(located.rows):
            return None
        with suppress(TFRecordError, GrowsTooLarge), limiting_growth():
            batch, rows = decoder.learn(located.findings).build(located, self._columns), located.rows
            return DecodedRows(rows.files, rows.file_numbers, rows.numbers, rows.offsets, batch)
        return None

    def add(self, chunk: Chunk, rows: DecodedRows | None) -> None:
        """Note every chunk of the pass, in order, with what `decoded` made of it."""
        copy = replace(chunk, reread=None, on_end=None, guess=None)
        if rows is not None and not chunk.error:
            self._room -= rows.batch.get_total_buffer_size() + rows.offsets.nbytes
            if self._room >= 0:
                copy.rows = rows
        self._chunks[chunk.counts[0][0].number].append(copy)

    def note_files_read_through(self, *, but_the_last: bool) -> None:
        """Say that the pass read its files in order, each to its end."""
        self._read_through = set(list(self._chunks)[: -1 if but_the_last else None])

    def discard(self) -> None:
        self._chunks.clear()

    def kept(self, schema: pa.Schema) -> KeptChunks:
        """`schema` is the settled one. A chunk that was decoded with another is of no use."""
        for number, chunks in self._chunks.items():
            first = chunks[0]
            files = [self._files[file.number] for file, _ in first.counts]
            usable = [chunk for chunk in chunks if _fits(chunk, schema)]
            # Small files share a chunk only if it holds them whole.
            is_whole = len(files) > 1 or (first.is_byte_range and first.start == 0 and first.end == files[0].size)
            if complete := len(usable) == len(chunks) and (is_whole or number in self._read_through):
                first.opens_split = True
            else:
                usable = [chunk for chunk in usable if _is_worth_reading_around(chunk)]
            if usable and all(stamps := [stamp_since(file, self._began) for file in files]):
                self._kept.add(files, usable, complete, partial(_are_unchanged, files, stamps))
        return self._kept


def _is_a_short_start(rows: Rows) -> bool:
    """Whether these are only the first few records of a file, as a sample takes from most of a source's files."""
    if len(rows.files) != 1 or not len(rows) or rows.offsets[0]:
        return False
    [file] = rows.files.values()
    return 2 * rows.offsets[-1] < min(SMALLEST_KEPT_RANGE, file.size)


def _fits(chunk: Chunk, schema: pa.Schema) -> bool:
    return isinstance(chunk.rows, DecodedRows) and chunk.rows.batch.schema.equals(schema, check_metadata=True)


def _is_worth_reading_around(chunk: Chunk) -> bool:
    return chunk.is_byte_range and chunk.end - chunk.start >= SMALLEST_KEPT_RANGE


def _are_unchanged(files: Sequence[DataFile], stamps: Sequence[str | None]) -> bool:
    """A change that any read would notice is the usual error. After a subtler one, the files are read again."""
    for file in files:
        file.confirm()
    return list(map(stamp_of, files)) == stamps
