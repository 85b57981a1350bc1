"""The write plan for MindRecord: batches are encoded on all cores, and written to their shards in order."""

from bisect import bisect_right
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from itertools import chain, groupby
from typing import Any, NamedTuple

import pyarrow as pa

from tfr_arrow.errors import Place
from tfr_arrow._formats.mindrecord.encoder import Encoded, encoded
from tfr_arrow._formats.mindrecord.flattening import Flattened
from tfr_arrow._formats.mindrecord.header import Header, Shard
from tfr_arrow._formats.mindrecord.index import IndexWriter
from tfr_arrow._formats.mindrecord.layout import Layout
from tfr_arrow._formats.mindrecord.leaf_types import united
from tfr_arrow._formats.mindrecord.patched_file import patched_file
from tfr_arrow._formats.mindrecord.shard_writer import ShardWriter, stored_rows
from tfr_arrow._payloads.conform import conform
from tfr_arrow._payloads.misfit import checked
from tfr_arrow._core.types import has_dictionary
from tfr_arrow._threads.write_pool import map_shared
from tfr_arrow._formats.record_writer import sized_runs
from tfr_arrow._storage.outputs import OutputSet
from tfr_arrow._storage.scratch import scratch_file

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
class MindRecordWrite:
    """With a `description` the layout is noted after it; without, the header's `desc` stays as it is.

    `files` has the temporary path of each name written, and `rows` counts the new rows.
    """

    outputs: OutputSet
    header: Header
    layout: Layout
    description: str | None
    fills: Mapping[str, Any]
    threads: int

    def __post_init__(self) -> None:
        self.files: dict[str, str] = {}
        self.rows = 0

    def write_set(self, batches: Iterable[pa.RecordBatch], rows: int | None) -> None:
        """Write every shard, each with its share of consecutive rows."""
        shards = len(self.header.addresses)
        with _counted(batches, rows, needed=shards > 1) as (counted, total):
            cuts = [total * number // shards for number in range(1, shards)]
            with closing(self._encoded(counted, cuts)) as results:
                done = next(results, None)
                for number, name in enumerate(self.header.addresses):
                    with self._writer(name, replace(self.header, shard=number)) as writer:
                        while done and (number == len(cuts) or done.first_row < cuts[number]):
                            self._add(writer, done)
                            done = next(results, None)

    def write_extended(self, shard: Shard, name: str, batches: Iterable[pa.RecordBatch]) -> None:
        """Write a shard's rows, and then more."""
        with closing(self._encoded(batches, [])) as results:
            done = next(results, None)
            if done is None:
                return
            with self._writer(name, shard.header) as writer:
                for rows, _ in stored_rows(shard):
                    writer.add(rows, 0)
                self._add(writer, done)
                for done in results:
                    self._add(writer, done)

    @contextmanager
    def _writer(self, name: str, header: Header) -> Iterator[ShardWriter]:
        paths = {name: self.outputs.temporary(), f"{name}.db": self.outputs.temporary()}
        store = self.outputs.store
        with patched_file(store, paths[name]) as file, patched_file(store, paths[f"{name}.db"]) as index:
            writer = ShardWriter(file, IndexWriter(index, name, header), header)
            yield writer
            writer.finish(header.desc if self.description is None else self.layout.desc(self.description))
        self.files |= paths

    def _add(self, writer: ShardWriter, done: _Done) -> None:
        writer.add(done.rows, done.first_row)
        self.rows += done.rows.raw.records
        known = self.layout.categories
        if grown := {name: united(known.get(name), values) for name, values in done.categories.items()}:
            self.layout = replace(self.layout, categories={**known, **grown})

    def _encoded(self, batches: Iterable[pa.RecordBatch], cuts: Sequence[int]) -> Generator[_Done, None, None]:
        return map_shared(self._encode, _jobs(batches, cuts), self.threads)

    def _encode(self, job: _Job) -> _Done:
        batch = job.batches[0] if len(job.batches) == 1 else pa.concat_batches(job.batches)
        flattened = Flattened(len(batch), job.first_row, self.fills)
        for column in self.layout.columns:
            flattened.add(column, _as_type(batch.column(column.arrow.name), column.arrow, job.first_row))
        rows = encoded(self.header, flattened.values, len(batch), job.first_row)
        return _Done(job.first_row, rows, flattened.categories)


def _as_type(array: pa.Array, field: pa.Field, first_row: int) -> pa.Array:
    """Rows that are appended may have any type whose values fit the set's."""
    return checked(
        field.name, lambda values: conform(values, field.type), [array], lambda row: Place(record=first_row + row)
    )


def _jobs(batches: Iterable[pa.RecordBatch], cuts: Sequence[int]) -> Iterator[_Job]:
    """About a chunk of rows each, whatever the batches' sizes, and never from both sides of a cut."""
    row = 0
    for _, pairs in groupby(_by_shard(batches, cuts), key=lambda pair: pair[0]):
        parts = (batch for _, batch in pairs)
        first = next(parts)
        with_dictionaries = [field.name for field in first.schema if has_dictionary(field.type)]
        columns = first.num_columns
        for run in sized_runs(chain([first], parts), BYTES_A_CELL * columns, with_dictionaries, columns):
            yield _Job(row, run)
            row += sum(map(len, run))


def _by_shard(batches: Iterable[pa.RecordBatch], cuts: Sequence[int]) -> Iterator[tuple[int, pa.RecordBatch]]:
    row = 0
    for batch in batches:
        while len(batch):
            shard = bisect_right(cuts, row)
            part = batch.slice(0, cuts[shard] - row) if shard < len(cuts) else batch
            yield shard, part
            batch, row = batch.slice(len(part)), row + len(part)


@contextmanager
def _counted(
    batches: Iterable[pa.RecordBatch], rows: int | None, *, needed: bool
) -> Iterator[tuple[Iterable[pa.RecordBatch], int]]:
    """The batches and their number of rows. If that is `needed` and not known, they wait on disk to be counted."""
    rest = iter(batches)
    if rows is not None or not needed or (first := next(rest, None)) is None:
        yield rest, rows or 0
        return
    with scratch_file() as spool:
        with pa.ipc.new_stream(spool, first.schema) as writer:
            rows = 0
            for batch in chain([first], rest):
                writer.write_batch(batch)
                rows += len(batch)
        spool.seek(0)
        yield pa.ipc.open_stream(spool), rows
