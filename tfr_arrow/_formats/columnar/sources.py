"""Parquet and Arrow IPC files as the source of a conversion, streamed in bounded memory."""

import io
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields
from functools import cache
from typing import Any

import pyarrow as pa

from tfr_arrow._formats.columnar.folder_columns import with_folder_columns
from tfr_arrow.errors import Place, SchemaError, TFRecordError, unknown_column
from tfr_arrow._core.options import ReadOptions
from tfr_arrow._core.arrays import array_of_numbers, batch_of
from tfr_arrow._payloads.declared import Declared
from tfr_arrow._core.decoder import Columns
from tfr_arrow._core.types import unwrapped
from tfr_arrow._scan.opening.sources import list_files, open_listed
from tfr_arrow._core.partitions import Partitions, parsed
from tfr_arrow._core.run import reporting
from tfr_arrow._scan.filters.arrow import bound_filter
from tfr_arrow._core.source import Source
from tfr_arrow._payloads.origins import without_raw_mark
from tfr_arrow._storage.files import Borrowed, DataFile
from tfr_arrow._storage.stores import ReadInto
from tfr_arrow._formats.tfrecord.identify import header_length

BATCH_BYTES = 8 << 20
FORMATS = {b"PAR1": "parquet", b"ARROW1": "ipc", b"\xff\xff\xff\xff": "ipc stream"}
USABLE_OPTIONS = ("schema", "schema_overrides", "payload", "filesystem", "threads", "progress")


def columnar_format(file: DataFile) -> str | None:
    head = b"" if isinstance(file.origin, Borrowed) else file.read(0, 12)
    return next(
        (name for magic, name in FORMATS.items() if head.startswith(magic) and header_length(head) is None), None
    )


@dataclass(frozen=True)
class ColumnarSource:
    """`schema` joins the files' own, their `key=value` folders and what was declared. `rows` is None if unknown."""

    files: list[DataFile]
    schema: pa.Schema
    rows: int | None
    options: ReadOptions

    @classmethod
    def open(cls, files: list[DataFile], options: ReadOptions) -> "ColumnarSource":
        for field in fields(options):
            if field.name not in USABLE_OPTIONS and getattr(options, field.name) != field.default:
                raise ValueError(f"{field.name} does not apply to reading Parquet or Arrow IPC")
        schema, counts, partitions, is_all_raw = None, [], Partitions.of(files), True
        can_be = cache(partitions.can_be)  # Each answer parses the values of all the folders.
        for file in files:
            with _opened(file) as (stored, rows, _):
                counts.append(rows)
            own = with_folder_columns(stored, file, can_be)
            is_all_raw &= without_raw_mark(own) is not own
            try:
                schema = pa.unify_schemas([own] if schema is None else [schema, own])
            except pa.ArrowException as error:
                raise SchemaError(
                    f"its columns do not agree with each other or with the files before: {error}", file.path
                ) from None
        assert schema is not None
        schema = schema if is_all_raw else without_raw_mark(schema)
        columns = {field.name: field for field in schema}
        columns |= {key: pa.field(key, kind) for key, kind in partitions.types.items() if key not in columns}
        declared = Declared.of(options)
        for name in declared.fields.keys() - columns.keys() if not declared.complete else ():
            raise unknown_column(name, columns)
        columns = dict(declared.fields) if declared.complete else columns | dict(declared.fields)
        return cls(
            files, pa.schema(columns.values(), schema.metadata), None if None in counts else sum(counts), options
        )

    def schema_of(self, columns: Columns) -> pa.Schema:
        for name in set(columns or ()) - set(self.schema.names):
            raise unknown_column(name, self.schema.names)
        return self.schema if columns is None else pa.schema(map(self.schema.field, columns), self.schema.metadata)

    def batches(self, columns: Columns, expression: Any) -> Generator[pa.RecordBatch, None, None]:
        row_filter = None if expression is None else bound_filter(expression, self.schema)
        wanted = self.schema_of(columns).names
        needed = self.schema_of(tuple(dict.fromkeys([*wanted, *(row_filter.columns if row_filter else ())])))
        done, total = 0, sum(file.size for file in self.files)
        with reporting(self.options.progress) as report:
            for file in self.files:
                row = 0
                with _opened(file) as (own, rows, read):
                    for stored in read([name for name in needed.names if name in own.names]):
                        batch = _fitted(stored, needed, file, row)
                        row += len(batch)
                        if row_filter:
                            passing = row_filter.passing(batch.select(row_filter.columns))
                            batch = batch.select(wanted).take(array_of_numbers(passing))
                        yield batch
                        report(done + (file.size * row // rows if rows else 0), total)
                done += file.size
                report(done, total)


def open_convertible(source: Any, options: ReadOptions) -> Source | ColumnarSource:
    listing = list_files(source, options).without_gaps()
    if columnar_format(listing.files[0]):
        return ColumnarSource.open(listing.files, options)
    return open_listed(listing, options)


def _fitted(batch: pa.RecordBatch, schema: pa.Schema, file: DataFile, first_row: int) -> pa.RecordBatch:
    if batch.schema == schema:
        return batch
    from tfr_arrow._payloads.conform import conform_field
    from tfr_arrow._payloads.misfit import checked

    present = dict(zip(batch.schema.names, batch.columns, strict=True))

    def column(field: pa.Field) -> pa.Array:
        if field.name not in present and field.name in file.partition:
            value = parsed([file.partition[field.name]], unwrapped(field.type))[0]
            present[field.name] = pa.repeat(value, len(batch))
        arrays = [present.get(field.name, pa.nulls(len(batch)))]
        return checked(
            field.name, lambda array: conform_field(array, field), arrays, lambda row: Place(file.path, first_row + row)
        )

    return batch_of(list(map(column, schema)), schema, len(batch))


@contextmanager
def _opened(file: DataFile) -> Iterator[tuple[pa.Schema, Any, Any]]:
    """A file's schema, its rows if it says, and a function from column names to batches."""
    kind = columnar_format(file)
    if kind is None:
        reason = f"this is not Parquet or Arrow IPC, as the source's first file is{file.way_around()}"
        raise TFRecordError(reason, file.path)
    with file.reader() as read_into:
        raw = _CheckedInput(read_into, file.size)
        stream = io.BufferedReader(raw, io.DEFAULT_BUFFER_SIZE if file.is_local else 1 << 20)

        @contextmanager
        def parsing() -> Iterator[None]:
            try:
                yield
            except (pa.ArrowException, OSError) as error:
                if raw.failure or isinstance(error, MemoryError):
                    raise raw.failure or error from None
                raise TFRecordError(f"cannot read it as {kind}: {error}{file.way_around()}", file.path) from None

        def batches(names: list[str]) -> Iterator[pa.RecordBatch]:
            with parsing():
                yield from read(names)

        with parsing():
            schema, rows, read = _parquet(stream) if kind == "parquet" else _ipc(stream, kind)
        yield schema, rows, batches


class _CheckedInput(io.RawIOBase):
    """A file whose every read notices a change to it. `failure` keeps a read's error, which Arrow may reword."""

    def __init__(self, read_into: ReadInto, size: int) -> None:
        self._read_into, self._size, self._position = read_into, size, 0
        self.failure: Exception | None = None

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        target = memoryview(buffer)[: max(self._size - self._position, 0)]
        try:
            self._read_into(self._position, target)
        except Exception as error:
            self.failure = error
            raise
        self._position += len(target)
        return len(target)


def _parquet(stream: Any) -> tuple[pa.Schema, int, Any]:
    import pyarrow.parquet as pq

    # With a buffer, a row group of any size is read a page at a time.
    file = pq.ParquetFile(stream, buffer_size=256 << 10, pre_buffer=False, page_checksum_verification=True)

    def read(names: list[str]) -> Iterator[pa.RecordBatch]:
        # By name, pyarrow would take "a.b" for a field of the struct "a" too.
        wanted = set(names)
        indices = [index for index, path in enumerate(file.reader.column_paths) if path[0] in wanted]
        for number in range(file.num_row_groups):
            group = file.metadata.row_group(number)
            chunks = map(group.column, indices)
            size = sum(max(chunk.total_uncompressed_size, 12 * chunk.num_values) for chunk in chunks)
            rows = max(BATCH_BYTES * group.num_rows // max(size, 1), 1)
            # Encoded sizes say little of what a dictionary of long values comes to, so look at a few rows first.
            file.reader.set_batch_size(count := min(rows, 256))
            for batch in file.reader.iter_batches(count, [number], indices):
                file.reader.set_batch_size(min(rows, max(BATCH_BYTES * len(batch) // max(batch.nbytes, 1), 1), 1 << 20))
                yield batch

    return file.schema_arrow, file.metadata.num_rows, read


def _ipc(stream: Any, kind: str) -> tuple[pa.Schema, None, Any]:
    reader = pa.ipc.open_file(stream) if kind == "ipc" else pa.ipc.open_stream(stream)

    def read(names: list[str]) -> Iterator[pa.RecordBatch]:
        for stored in map(reader.get_batch, range(reader.num_record_batches)) if kind == "ipc" else reader:
            batch = stored.select(names)
            batch.validate(full=True)  # Arrow takes a file's offsets on trust, and so would the kernels.
            yield batch

    return reader.schema, None, read
