"""Answer one query from a catalog, as a container and a decoder that the usual scan reads through.

Where the catalog holds all of the query's columns, chunks come from its Parquet files. Where it holds only the
filter's, chunks have just the records that match. Other files are read as ever, and so is all that follows damage.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import chain, groupby
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa

from tfr_arrow._core.arrays import batch_of
from tfr_arrow._core.decoder import Columns, Decoder, Located, RowFilter
from tfr_arrow._core.formats import Container, ParquetSpan, Source
from tfr_arrow._core.records import Chunk, Read, Rows, Split
from tfr_arrow._payloads.layouts import take_rows
from tfr_arrow._payloads.retyped import Converted, Converting
from tfr_arrow._scan.catalog.parts import Alarm, DamagedCatalog, Entry, Part
from tfr_arrow._scan.catalog.validation import COLUMNS
from tfr_arrow._scan.dividing.selections import NumberRange, only
from tfr_arrow._scan.extras import Extras
from tfr_arrow._storage.files import DataFile
from tfr_arrow._storage.stores import LocalStore
from tfr_arrow.errors import TFRecordError

# When more of a file than this is wanted, reading all of it is quicker than picking.
MOST_SHARE_PICKED = 0.5
# An engine reads a span at once, so a span ends at about this many cells.
SPAN_CELLS = 4 << 20


@dataclass(slots=True)
class CopiedRows(Rows):
    """Rows that are already decoded. `places` says where each is in `batch`, unless they are all of it."""

    batch: pa.RecordBatch
    places: np.ndarray | None = None

    def take(self, rows: np.ndarray | slice) -> Self:
        places = np.arange(len(self.batch)) if self.places is None else self.places
        return replace(Rows.take(self, rows), places=places[rows])


@dataclass(frozen=True, eq=False)
class CopyDecoder(Converting):
    """Passes copied rows on, and leaves records to the inner decoder."""

    def output(self, inner_schema: pa.Schema, columns: Columns) -> Converted:
        return inner_schema, {}

    def locate(self, rows: Rows, columns: Columns) -> Located:
        return Located(rows) if isinstance(rows, CopiedRows) else self.inner.locate(rows, columns)

    def learn(self, findings: Any, first_record: int | None = None) -> Decoder:
        return self if findings is None else super().learn(findings, first_record)

    def build(self, located: Located, columns: Columns) -> pa.RecordBatch:
        if not isinstance(rows := located.rows, CopiedRows):
            return self.inner.build(located, columns)
        schema = self.schema(columns)
        batch = batch_of([rows.batch.column(name) for name in schema.names], schema, len(rows.batch))
        return batch if rows.places is None else take_rows(batch, rows.places)


class Piece(NamedTuple):
    """Rows `start` to `stop` of a row group. They are of one split, and begin at record `number` of its file."""

    group: int
    start: int
    stop: int
    split: Split
    number: int
    is_last: bool


@dataclass(frozen=True)
class Query(Container):
    """`source` is the one that is queried. Without `needs_offsets`, copied rows all have the offset 0."""

    source: Source
    entries: Mapping[int, Entry]
    alarm: Alarm
    row_filter: RowFilter | None
    needs_offsets: bool
    # Neighbouring small files share a row group, and a large file's bounds serve many groups. So the last are kept.
    _recent: dict[str, tuple[Any, Any]] = field(default_factory=dict, init=False)

    def explained(self, problem: TFRecordError, files: Sequence[DataFile]) -> TFRecordError:
        return self.source.container.explained(problem, files)

    def streams(self, splits: Iterable[Split], chunk_bytes: int, columns: Columns) -> Iterator[Iterator[Read]]:
        plain = partial(self.source.container.streams, chunk_bytes=chunk_bytes, columns=columns)
        schema = self.source.decoder.schema(columns)
        for part, run in groupby(splits, self._part_of):
            if part and part.holds(schema):
                yield self._copied(part, list(run), schema, plain)
            elif part and self.row_filter and part.holds(self.source.decoder.schema(self.row_filter.columns)):
                yield from (self._matching(split, self.row_filter, chunk_bytes, plain) for split in run)
            else:
                yield from plain(list(run))

    def parquet_spans(self, splits: Sequence[Split], columns: Columns) -> list[ParquetSpan] | None:
        schema, spans = self.source.decoder.schema(columns), list[ParquetSpan]()
        for part, run in groupby(splits, self._part_of):
            if part is None or not schema.names or not part.positions.keys() >= set(schema.names):
                return None
            origin = part.files[COLUMNS].origin
            if not (part.holds(schema) and isinstance(origin, tuple) and isinstance(origin[0], LocalStore)):
                return None
            path, names = origin[0].absolute(origin[1].path), {name: str(part.positions[name]) for name in schema.names}
            try:
                pieces = [piece for split in run for piece in self._pieces(split)]
                part.check_columns({piece.group for piece in pieces}, schema.names)
            except DamagedCatalog as damage:
                self.alarm.ring(damage)
                return None
            for piece in pieces:
                start, stop = (part.group_rows[piece.group] + row for row in (piece.start, piece.stop))
                follows = spans and (spans[-1].path, spans[-1].stop) == (path, start)
                if follows and (piece.start or (start - spans[-1].start) * len(names) < SPAN_CELLS):
                    start = spans.pop().start
                spans.append(ParquetSpan(path, start, stop, names))
        return spans

    def _part_of(self, split: Split) -> Part | None:
        entry = self.entries.get(split.file.number)
        return entry.part if entry else None

    @cached_property
    def _whole_parts(self) -> set[Part]:
        """The parts whose files are all in the source. A filter could fail on the rows of others."""
        places = Counter(part for part, _ in {(entry.part, entry.place) for entry in self.entries.values()})
        return {part for part, count in places.items() if count == len(part.index["counts"])}

    def _remembered(self, kind: str, key: Any, make: Callable[[], Any]) -> Any:
        """The result of `make`, which is called only if the last value of this kind had another key."""
        known, value = self._recent.get(kind, (None, None))
        if known != key:
            self._recent[kind] = key, (value := make())
        return value

    def _bounds(self, file: DataFile) -> np.ndarray:
        return self._remembered("bounds", file.number, self.entries[file.number].bounds)

    def _pieces(self, split: Split) -> Iterator[Piece]:
        entry = self.entries[split.file.number]
        number, end = (0, entry.rows) if split.is_whole else self._bounds(split.file).searchsorted(split[1:]).tolist()
        for group, start, stop in entry.part.slices(entry.first_row + number, entry.first_row + end):
            yield Piece(group, start, stop, split, number, number + stop - start == end)
            number += stop - start

    def _copied(
        self, part: Part, splits: list[Split], schema: pa.Schema, plain: Callable[..., Iterator[Iterator[Read]]]
    ) -> Iterator[Read]:
        """A read for each row group, however many files it covers.

        If the copy proves damaged, the records take over at split number `place`, after its first `rows_given` rows.
        """
        place = rows_given = 0
        try:
            pieces = ((at, piece) for at, split in enumerate(splits) for piece in self._pieces(split))
            for run in _adjoining(pieces):
                together = [piece for _, piece in run]
                decode = part.decoder_of(together[0].group, schema)
                yield partial(_copied_chunk, together, decode, schema, self._offsets(together, self.needs_offsets))
                at, last = run[-1]
                rows_given = (rows_given if at == place else 0) + last.stop - last.start
                place, rows_given = (at + 1, 0) if last.is_last else (at, rows_given)
        except DamagedCatalog as damage:
            self.alarm.ring(damage)
            if rows_given:
                yield from only(plain([splits[place]]), NumberRange(rows_given))
            yield from chain.from_iterable(plain(splits[place + bool(rows_given) :]))

    def _offsets(self, pieces: list[Piece], are_needed: bool) -> np.ndarray:
        if not are_needed:
            return np.broadcast_to(np.int64(0), pieces[-1].stop - pieces[0].start)
        return np.concatenate(
            [self._bounds(each.split.file)[each.number :][: each.stop - each.start] for each in pieces]
        )

    def _matching(
        self, split: Split, row_filter: RowFilter, chunk_bytes: int, plain: Callable[..., Iterator[Iterator[Read]]]
    ) -> Iterator[Read]:
        """Reads of the records that pass. The scan applies the filter to them again, so others may come too."""
        file, container = split.file, self.source.container
        try:
            found = [self._passing(piece, row_filter) for piece in self._pieces(split)]
            if not sum(map(len, found)):
                return
            numbers, bounds = np.concatenate(found), self._bounds(file)
        except DamagedCatalog as damage:
            self.alarm.ring(damage)
            yield from chain.from_iterable(plain([split]))
            return
        sizes = bounds[numbers + 1] - bounds[numbers]
        # Only a reader of the whole split can pass over damage.
        can_pick = container.reads_at_offsets(file) and self.source.options.on_error == "raise"
        if not can_pick or sizes.sum() > MOST_SHARE_PICKED * (split.stop - split.start):
            yield from chain.from_iterable(plain([split]))
            return

        def read(rows: np.ndarray) -> Chunk:
            places = Rows({file.number: file}, np.full(len(rows), file.number), numbers[rows], bounds[numbers[rows]])
            share = (split.stop - split.start) * len(rows) // len(numbers)
            return Chunk(container.records_at(places, sizes[rows]), [(file, len(rows))], 0, 0, share, opens_split=True)

        cuts = np.flatnonzero(np.diff(np.cumsum(sizes) // chunk_bytes)) + 1
        yield from (partial(read, rows) for rows in np.split(np.arange(len(numbers)), cuts))

    def _passing(self, piece: Piece, row_filter: RowFilter) -> np.ndarray:
        """The numbers, in their file, of the piece's records that pass."""
        part, schema = self.entries[piece.split.file.number].part, self.source.decoder.schema(row_filter.columns)
        stored = set(schema.names).difference(self.source.partitions.types)
        if stored and stored.issuperset(row_filter.columns) and part in self._whole_parts:
            passing = self._remembered(
                "passing", (part, piece.group), partial(_passing_in, part, piece.group, schema, row_filter)
            )
            return passing[slice(*passing.searchsorted([piece.start, piece.stop]))] + (piece.number - piece.start)
        arrays = self._remembered("group", (part, piece.group), lambda: part.decoder_of(piece.group, schema)())
        rows = _copied_chunk([piece], lambda: arrays, schema, self._offsets([piece], self.needs_offsets)).rows
        assert isinstance(rows, CopiedRows)
        batch = Extras.of(self.source, schema, row_filter.columns).added_to(rows.batch, rows)
        return row_filter.passing(batch).astype(np.int64) + piece.number


def _passing_in(part: Part, group: int, schema: pa.Schema, row_filter: RowFilter) -> np.ndarray:
    """Filter a whole row group at once, which may have the rows of many files."""
    batch = pa.RecordBatch.from_arrays(part.decoder_of(group, schema)(), schema=schema)
    return row_filter.passing(batch.select(row_filter.columns)).astype(np.int64)


def _adjoining(pieces: Iterable[tuple[int, Piece]]) -> Iterator[list[tuple[int, Piece]]]:
    """Runs of pieces that follow each other in one row group."""
    run: list[tuple[int, Piece]] = []
    for item in pieces:
        if run and (run[-1][1].group, run[-1][1].stop) != (item[1].group, item[1].start):
            yield run
            run = []
        run.append(item)
    if run:
        yield run


def _copied_chunk(
    pieces: list[Piece], decode: Callable[[], list[pa.Array]], schema: pa.Schema, offsets: np.ndarray
) -> Chunk:
    """Each chunk opens a split at byte 0, which tells the pass that its records' numbers are those in their files."""
    start, rows = pieces[0].start, pieces[-1].stop - pieces[0].start
    batch = batch_of([array.slice(start, rows) for array in decode()], schema, rows)
    counts = [(piece.split.file, piece.stop - piece.start) for piece in pieces]
    if len(pieces) == 1:
        file_numbers = np.broadcast_to(counts[0][0].number, rows)
        numbers = np.arange(pieces[0].number, pieces[0].number + rows)
    else:
        sizes = [count for _, count in counts]
        file_numbers = np.repeat([file.number for file, _ in counts], sizes)
        numbers = np.arange(start, start + rows) + np.repeat([piece.number - piece.start for piece in pieces], sizes)
    copied = CopiedRows({file.number: file for file, _ in counts}, file_numbers, numbers, offsets, batch)
    stored_bytes = sum(piece.split.stop - piece.split.start for piece in pieces if piece.is_last)
    return Chunk(copied, counts, 0, 0, stored_bytes, opens_split=True)
