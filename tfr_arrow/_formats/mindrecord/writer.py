"""Write MindRecord shards: batches are encoded on all cores, and go to their shards in order."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import pyarrow as pa

from tfr_arrow._core.outputs import Files, Part, Sink, Writer, map_files
from tfr_arrow._core.types import has_dictionary
from tfr_arrow._formats.mindrecord.encoder import Encoded, encoded
from tfr_arrow._formats.mindrecord.flattening import Flattened
from tfr_arrow._formats.mindrecord.header import Header, Shard
from tfr_arrow._formats.mindrecord.index import IndexWriter
from tfr_arrow._formats.mindrecord.layout import ColumnMap
from tfr_arrow._formats.mindrecord.leaf_types import united
from tfr_arrow._formats.mindrecord.patched_file import patched_file
from tfr_arrow._formats.mindrecord.shard_sets import name_of
from tfr_arrow._formats.mindrecord.shard_writer import ShardWriter, stored_rows
from tfr_arrow._payloads.conform import conform
from tfr_arrow._payloads.misfit import checked
from tfr_arrow._payloads.pieces import sized_pieces
from tfr_arrow.errors import Place

# About what a value costs beyond its own bytes: its name, and its place in the index.
BYTES_A_CELL = 32


class _Job(NamedTuple):
    first_row: int
    batches: Sequence[pa.RecordBatch]


class _Done(NamedTuple):
    first_row: int
    rows: Encoded
    categories: Mapping[str, pa.Array]


@dataclass
class MindRecordWriter(Writer):
    """The header's `desc` becomes `description` and the note of the columns, or is kept if that is None.

    In an append, `extended` is the shard whose rows come first.
    """

    sink: Sink
    header: Header
    layout: ColumnMap
    description: str | None
    fills: Mapping[str, Any]
    extended: Shard | None = None
    _rows_seen: int = 0

    def write(self, files: Files[pa.RecordBatch]) -> None:
        jobs = ((part, self._jobs(batches)) for part, batches in files)
        with closing(map_files(self._encode, jobs, self.sink.threads)) as shards:
            for part, results in shards:
                if not self.extended:
                    header = replace(self.header, shard=part.number)
                    self._write(part, header.addresses[part.number], header, results)
                elif first := next(results, None):
                    self._write(part, name_of(self.extended.file), self.header, chain([first], results))

    def _write(self, part: Part, name: str, header: Header, results: Iterator[_Done]) -> None:
        store, part.sidecars[".db"] = self.sink.store, self.sink.temporary()
        with patched_file(store, part.path) as file, patched_file(store, part.sidecars[".db"]) as index:
            writer = ShardWriter(file, IndexWriter(index, name, header), header)
            for rows, _ in stored_rows(self.extended) if self.extended else ():
                writer.add(rows, 0)
            for done in results:
                writer.add(done.rows, done.first_row)
                known = self.layout.categories
                if grown := {name: united(known.get(name), values) for name, values in done.categories.items()}:
                    self.layout = replace(self.layout, categories={**known, **grown})
            writer.finish(header.desc if self.description is None else self.layout.desc(self.description))

    def _jobs(self, batches: Iterator[pa.RecordBatch]) -> Iterator[_Job]:
        """About a chunk of rows each, whatever the batches' sizes."""
        if (first := next(batches, None)) is None:
            return
        columns = first.num_columns
        with_dictionaries = [each.name for each in first.schema if has_dictionary(each.type)]
        for piece in sized_pieces(chain([first], batches), BYTES_A_CELL * columns, with_dictionaries, columns):
            yield _Job(self._rows_seen, piece)
            self._rows_seen += sum(map(len, piece))

    def _encode(self, job: _Job) -> _Done:
        batch = job.batches[0] if len(job.batches) == 1 else pa.concat_batches(job.batches)
        flattened = Flattened(len(batch), job.first_row, self.fills)
        for column in self.layout.columns:
            # Rows that are appended may have any type whose values fit the set's.
            name, convert = column.arrow.name, partial(conform, target=column.arrow.type)
            array = checked(name, convert, [batch.column(name)], lambda row: Place(record=job.first_row + row))
            flattened.add(column, array)
        rows = encoded(self.header, flattened.values, len(batch), job.first_row)
        return _Done(job.first_row, rows, flattened.categories)
