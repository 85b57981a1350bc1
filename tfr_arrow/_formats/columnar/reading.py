"""Read Parquet and Arrow IPC files in bounded memory. Arrow decodes them, so each chunk already holds its batch."""

import io
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tfr_arrow._core.arrays import batch_of
from tfr_arrow._core.decoder import Columns, Decoder, Located, narrowed
from tfr_arrow._core.formats import Container, Format, Source
from tfr_arrow._core.options import ReadOptions
from tfr_arrow._core.partitions import Partitions
from tfr_arrow._core.records import Chunk, Read, Rows, Split, as_read
from tfr_arrow._core.sizes import CHUNK_BYTES, widened
from tfr_arrow._formats.columnar.folder_columns import with_folder_columns
from tfr_arrow._payloads.conform import conform_field
from tfr_arrow._payloads.declared import Declared
from tfr_arrow._payloads.detect import with_declared
from tfr_arrow._payloads.layouts import take_rows
from tfr_arrow._payloads.misfit import checked
from tfr_arrow._payloads.origins import without_raw_mark
from tfr_arrow._storage.files import DataFile
from tfr_arrow._storage.listing import Listing
from tfr_arrow._storage.stores import PositionedInput
from tfr_arrow.errors import CorruptRecordError, Place, SchemaError, TFRecordError

KINDS = {b"PAR1": "parquet", b"ARROW1": "ipc", b"\xff" * 4: "ipc stream"}


def open_columnar(format: Format, listing: Listing, options: ReadOptions) -> Source:
    """The schema joins those of all the files."""
    schemas: list[pa.Schema] = []
    counts, is_all_raw = {}, True
    can_be = cache(Partitions.of(listing.files).can_be)  # Each answer parses the values of all the folders.
    for file in listing.files:
        try:
            with _opened(file) as stored:
                own = with_folder_columns(stored.schema, file, can_be)
        except CorruptRecordError:
            if options.on_error == "raise":
                raise
            continue  # Reading it will report the loss.
        # A count must agree with a read, which may skip rows.
        if stored.rows is not None and options.on_error == "raise":
            counts[file.number] = stored.rows
        is_all_raw &= without_raw_mark(own) is not own
        try:
            schemas = [pa.unify_schemas([*schemas, own])]
        except pa.ArrowException as error:
            reason = f"its columns do not agree with each other or with the files before: {error}"
            raise SchemaError(reason, file.path) from None
    [schema] = schemas or [pa.schema([])]
    decoder = _TableDecoder(schema if is_all_raw else without_raw_mark(schema))
    source = format.source(listing, _Batches(options), with_declared(decoder, Declared.of(options)), options)
    return replace(source, known_counts=counts)


@dataclass(slots=True)
class BatchRows(Rows):
    """`numbers` are places in `batch`. These rows have no byte offsets, so `offsets` has their numbers in the file."""

    batch: pa.RecordBatch

    def place(self, row: int) -> Place:
        return Rows.place(self, row)._replace(offset=None)


@dataclass(frozen=True)
class _Batches(Container):
    options: ReadOptions
    uses_arrow_threads = True

    def with_options(self, options: ReadOptions) -> Container:
        return _Batches(options)

    def streams(self, splits: Iterable[Split], chunk_bytes: int, columns: Columns) -> Iterator[Iterator[Read]]:
        return (
            map(as_read, self._chunks(file, columns)) for file, start, stop in splits if start < stop or not file.size
        )

    def _chunks(self, file: DataFile, columns: Columns) -> Iterator[Chunk]:
        row = done = 0
        batch = pa.record_batch([])

        def chunk_of(batch: pa.RecordBatch, stored_bytes: int) -> Chunk:
            numbers = np.arange(len(batch))
            file_numbers = np.broadcast_to(file.number, len(batch))
            rows = BatchRows({file.number: file}, file_numbers, numbers, numbers + row, batch)
            return Chunk(rows, [(file, len(batch))], row, row + len(batch), stored_bytes, opens_split=not row)

        damage = []
        try:
            with _opened(file, use_threads=self.options.workers > 1) as stored:
                for batch in stored.read([name for name in stored.schema.names if columns is None or name in columns]):
                    reached = file.size * (row + len(batch)) // stored.rows if stored.rows else stored.position()
                    yield chunk_of(batch, reached - done)
                    row, done = row + len(batch), reached
        except CorruptRecordError as error:
            if self.options.on_error == "raise":
                raise
            damage = [CorruptRecordError(f"{error.reason}; the rest of the file is lost", file.path, 0)]
        yield replace(chunk_of(batch.slice(0, 0), file.size - done), skipped=list(damage))


@dataclass(frozen=True, eq=False)
class _TableDecoder(Decoder):
    """Gives each file's batches the source's schema. A column that a file lacks is null there."""

    whole_schema: pa.Schema
    payload = "table"

    def schema(self, columns: Columns = None) -> pa.Schema:
        return narrowed(self.whole_schema, columns)

    def build(self, located: Located, columns: Columns) -> pa.RecordBatch:
        rows, schema = located.rows, self.schema(columns)
        stored = set(rows.batch.schema.names)
        batch = take_rows(rows.batch.select([name for name in schema.names if name in stored]), rows.numbers)
        if batch.schema == schema:
            return batch.replace_schema_metadata(schema.metadata)
        [file] = rows.files.values()

        def column(field: pa.Field) -> pa.Array:
            if field.name not in stored and field.name in file.partition:  # The scan fills it in from the folder.
                return pa.nulls(len(rows), field.type)
            array = batch.column(field.name) if field.name in stored else pa.nulls(len(rows))
            return checked(field.name, partial(conform_field, field=field), [array], rows.place)

        return batch_of(list(map(column, schema)), schema, len(rows))


class _OpenTable(NamedTuple):
    """An open file: its schema, its rows if it says, a function from names to batches, and how far it is read."""

    schema: pa.Schema
    rows: int | None
    read: Callable[[list[str]], Iterator[pa.RecordBatch]]
    position: Callable[[], int]


@contextmanager
def _opened(file: DataFile, *, use_threads: bool = False) -> Iterator[_OpenTable]:
    """A caller that runs on one of Arrow's threads must not `use_threads`, or it could wait for itself."""
    head = file.read(0, 8)
    kind = next((kind for magic, kind in KINDS.items() if head.startswith(magic)), None)
    if kind is None:
        reason = f"this is not Parquet or Arrow IPC, as the source's first file is{file.way_around()}"
        raise TFRecordError(reason, file.path)
    with file.reader() as read_into:
        raw = PositionedInput(read_into, file.size)
        stream = io.BufferedReader(raw, io.DEFAULT_BUFFER_SIZE if file.is_local else 1 << 20)
        try:
            yield _parquet(stream, use_threads) if kind == "parquet" else _ipc(stream, kind, use_threads)
        except (pa.ArrowException, OSError) as error:
            if raw.failure or isinstance(error, MemoryError):
                raise raw.failure or error from None
            raise CorruptRecordError(f"cannot read it as {kind}: {error}{file.way_around()}", file.path) from None


def _parquet(stream: Any, use_threads: bool) -> _OpenTable:
    """`ParquetFile.reader` is private, but nothing public picks columns by number or changes the size of batches."""
    import pyarrow.parquet as pq

    # With a buffer, a row group of any size is read a page at a time.
    file = pq.ParquetFile(stream, buffer_size=256 << 10, pre_buffer=False, page_checksum_verification=True)

    def read(names: list[str]) -> Iterator[pa.RecordBatch]:
        # By name, pyarrow would take "a.b" for a field of the struct "a" too.
        wanted, reader = set(names), file.reader
        indices = [index for index, path in enumerate(reader.column_paths) if path[0] in wanted]
        most = widened(2 * CHUNK_BYTES, len(indices))
        for number in range(file.num_row_groups):
            group = file.metadata.row_group(number)
            chunks = map(group.column, indices)
            size = sum(max(chunk.total_uncompressed_size, 12 * chunk.num_values) for chunk in chunks)
            rows = max(most * group.num_rows // max(size, 1), 1)
            # Encoded sizes say little of what a dictionary of long values comes to, so look at a few rows first.
            reader.set_batch_size(count := min(rows, 256))
            for batch in reader.iter_batches(count, [number], indices, use_threads=use_threads):
                reader.set_batch_size(min(rows, max(most * len(batch) // max(batch.nbytes, 1), 1), 1 << 20))
                yield batch

    return _OpenTable(file.schema_arrow, file.metadata.num_rows, read, stream.tell)


def _ipc(stream: Any, kind: str, use_threads: bool) -> _OpenTable:
    open_reader = pa.ipc.open_file if kind == "ipc" else pa.ipc.open_stream
    reader = open_reader(stream, options=pa.ipc.IpcReadOptions(use_threads=use_threads))

    def read(names: list[str]) -> Iterator[pa.RecordBatch]:
        for stored in map(reader.get_batch, range(reader.num_record_batches)) if kind == "ipc" else reader:
            batch = stored.select(names)
            batch.validate(full=True)  # Arrow takes a file's offsets on trust, and so would the kernels.
            yield batch

    return _OpenTable(reader.schema, None, read, stream.tell)
