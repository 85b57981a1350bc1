"""Write batches as Parquet or Arrow IPC files."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import BinaryIO, ClassVar, Self

import pyarrow as pa

from tfr_arrow._core.options import compression_named
from tfr_arrow._core.outputs import Files, Output, Sink, Writer
from tfr_arrow._formats.columnar.folder_columns import without_folder_columns
from tfr_arrow._payloads.categories import with_one_dictionary
from tfr_arrow._storage.destinations import Destination

# Several row groups are in memory at once, each beside its encoded form. But each also repeats the columns'
# dictionaries and metadata, so small ones make a larger file.
ROW_GROUP_BYTES = 24 << 20
# Short rows gain most from dictionaries, so their groups are larger. Long rows, such as images, hardly shrink when
# encoded and so take twice the memory. Their groups are smaller.
SHORT_ROW_BYTES, LONG_ROW_BYTES = 1 << 10, 16 << 10


class _ColumnarOutput(Output):
    compressions: ClassVar[tuple[str, ...]]

    def checked(self, dest: Destination) -> Self:
        name, level = self.options.compression, self.options.compression_level
        codec = "zstd" if name is None else compression_named(name, self.compressions)
        if level is not None and (codec == "none" or not pa.Codec.supports_compression_level(codec)):
            raise ValueError(f"compression={codec!r} takes no compression_level")
        return super().checked(dest)

    def writer(self, schema: pa.Schema, first: pa.RecordBatch | None, sink: Sink) -> Writer:
        return _ColumnarWriter(self, sink, without_folder_columns(schema, self.options.partition_by))

    @abstractmethod
    def write_file(self, file: BinaryIO, schema: pa.Schema, batches: Iterator[pa.RecordBatch], sink: Sink) -> None: ...


class ParquetOutput(_ColumnarOutput):
    suffix = ".parquet"
    compressions = "zstd", "snappy", "gzip", "brotli", "lz4", "none"

    def write_file(self, file: BinaryIO, schema: pa.Schema, batches: Iterator[pa.RecordBatch], sink: Sink) -> None:
        from tfr_arrow._formats.columnar.parquet import write_parquet  # pyarrow.parquet is slow to import.

        name, level = self.options.compression, self.options.compression_level
        write_parquet(file, _row_groups(batches, schema), name, level, sink.threads, lambda: sink.scratch_folder)


class IpcOutput(_ColumnarOutput):
    suffix = ".arrow"
    compressions = "zstd", "lz4", "none"

    def write_file(self, file: BinaryIO, schema: pa.Schema, batches: Iterator[pa.RecordBatch], sink: Sink) -> None:
        name, level = self.options.compression, self.options.compression_level
        options = pa.ipc.IpcWriteOptions(compression=None if name in (None, "none") else pa.Codec(name, level))
        with pa.ipc.new_file(file, schema, options=options) as writer:
            for batch in with_one_dictionary(schema, batches, sink.scratch_folder):
                writer.write_batch(batch)


@dataclass
class _ColumnarWriter(Writer):
    """`schema` lacks the columns that folders give."""

    output: _ColumnarOutput
    sink: Sink
    schema: pa.Schema

    def encode(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        return batch.select(self.schema.names) if self.output.options.partition_by else batch

    def write(self, files: Files[pa.RecordBatch]) -> None:
        for part, batches in files:
            with self.sink.store.create(part.path) as file:
                self.output.write_file(file, self.schema, batches, self.sink)


def _row_groups(batches: Iterable[pa.RecordBatch], schema: pa.Schema) -> Iterator[pa.Table]:
    """Tables of a good size for a row group, and at least one."""
    held: list[pa.RecordBatch] = []
    size = 0
    for batch in batches:
        batch_bytes = batch.nbytes
        if held and size + batch_bytes > _row_group_bytes(batch_bytes // max(len(batch), 1)):
            groups, held, size = [pa.Table.from_batches(held, schema)], [], 0
            yield groups.pop()  # So that only the consumer holds it.
        held.append(batch)
        size += batch_bytes
    yield pa.Table.from_batches(held, schema)


def _row_group_bytes(row_bytes: int) -> int:
    if row_bytes <= SHORT_ROW_BYTES:
        return 4 * ROW_GROUP_BYTES // 3
    return ROW_GROUP_BYTES // 2 if row_bytes > LONG_ROW_BYTES else ROW_GROUP_BYTES
