"""Join column chunks that were encoded apart into one Parquet file, without decoding them.

pyarrow encodes a file on one thread, and needs all of a row group in memory. So some columns of one row group are
encoded as a file of their own, and the pages of such files are then written end to end under one footer. In each
chunk's metadata, only the file offsets change. The field numbers are from parquet.thrift in the Parquet format.
"""

import struct
from collections.abc import Iterable, Sequence
from typing import BinaryIO, NamedTuple, Self

import pyarrow as pa
import pyarrow.parquet as pq

from tfr_arrow._formats.columnar.thrift import I64, LIST, STRUCT, Cursor, integer, list_of, struct_of
from tfr_arrow.errors import TFRecordError

MAGIC = b"PAR1"
FILE_ROWS, FILE_ROW_GROUPS = 3, 4
# The fields of a row group.
COLUMNS, TOTAL_BYTE_SIZE, NUM_ROWS, FILE_OFFSET, TOTAL_COMPRESSED_SIZE = 1, 2, 3, 5, 6
# A column chunk's own offset, and those of its data, index and dictionary pages.
OFFSETS_IN_CHUNK = {2: True, 3: {9: True, 10: True, 11: True}}


class Chunks(NamedTuple):
    """Some columns of a row group. `group` starts with a `RowGroup` that puts `pages` first in a file."""

    pages: Sequence[pa.Buffer | bytes]
    group: bytes

    @classmethod
    def of_file(cls, parquet: pa.Buffer) -> Self:
        """From a file of one row group."""
        pages, footer = _pages_and_footer(parquet)
        footer.find_field(FILE_ROW_GROUPS)
        footer.list_header()
        return cls([pages], footer.data[footer.at :])


class ParquetJoiner:
    def __init__(self, file: BinaryIO, schema: pa.Schema) -> None:
        self.file = file
        self.size = file.write(MAGIC)
        self.rows = 0
        self.row_groups: list[bytes] = []
        self.extents: list[tuple[int, int]] = []
        # The footer is copied from a file with no rows. Only its row count and its row groups are replaced.
        pq.ParquetWriter(empty := pa.BufferOutputStream(), schema).close()
        footer = _pages_and_footer(empty.getvalue())[1]
        footer.find_field(FILE_ROWS)
        self.before_rows = footer.data[: footer.at]
        footer.skip(I64)
        if footer.next_field(FILE_ROWS) != (FILE_ROW_GROUPS, LIST):
            raise _unjoinable("its row groups do not follow its row count")
        footer.skip(LIST)
        self.after_row_groups = footer.data[footer.at :]

    def add_row_group(self, rows: int, columns: Iterable[Chunks]) -> None:
        start, uncompressed_bytes = self.size, 0
        chunks: list[bytes] = []
        for pages, metadata in columns:
            group = Cursor(metadata)
            group.find_field(COLUMNS)
            chunks += [_moved_chunk(group, self.size - len(MAGIC)) for _ in range(group.list_header()[0])]
            group.find_field(TOTAL_BYTE_SIZE, COLUMNS)
            uncompressed_bytes += group.varint() >> 1
            for page in pages:
                self.file.write(page)
                self.size += len(page)
        row_group = struct_of(
            (COLUMNS, LIST, list_of(STRUCT, chunks)),
            (TOTAL_BYTE_SIZE, I64, uncompressed_bytes),
            (NUM_ROWS, I64, rows),
            (FILE_OFFSET, I64, start),
            (TOTAL_COMPRESSED_SIZE, I64, self.size - start),
        )
        self.row_groups.append(row_group)
        self.extents.append((start, self.size))
        self.rows += rows

    def finish(self) -> None:
        next_field = bytes([1 << 4 | LIST])
        row_groups = list_of(STRUCT, self.row_groups)
        footer = b"".join([self.before_rows, integer(self.rows), next_field, row_groups, self.after_row_groups])
        ending = footer + struct.pack("<I", len(footer)) + MAGIC
        self._check(ending)
        self.file.write(ending)

    def _check(self, ending: bytes) -> None:
        """Have pyarrow read the footer back, so that a mistake in joining never reaches a finished file."""
        try:
            metadata = pq.read_metadata(pa.BufferReader(MAGIC + ending))
        except (OSError, pa.ArrowException) as error:
            raise _unjoinable(f"the joined footer cannot be read ({error})") from None
        groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
        if not self.rows == metadata.num_rows == sum(group.num_rows for group in groups):
            raise _unjoinable("the joined footer has the wrong number of rows")
        for group, extent in zip(groups, self.extents, strict=True):
            if group.num_columns != metadata.num_columns:
                raise _unjoinable("the joined footer has the wrong number of columns")
            if (_start(group.column(0)), _end(group.column(group.num_columns - 1))) != extent:
                raise _unjoinable("the joined footer puts a row group in the wrong place")


def _pages_and_footer(parquet: pa.Buffer) -> tuple[pa.Buffer, Cursor]:
    (footer_size,) = struct.unpack("<I", parquet[-8:-4])
    return parquet[len(MAGIC) : -8 - footer_size], Cursor(parquet[-8 - footer_size : -8].to_pybytes())


def _moved_chunk(cursor: Cursor, shift: int) -> bytes:
    """The next chunk's metadata, for pages that are `shift` bytes further into the file."""
    copied, parts = cursor.at, []
    cursor.found.clear()
    cursor.skip(STRUCT, OFFSETS_IN_CHUNK)
    for start, end, offset in cursor.found:
        parts += [cursor.data[copied:start], integer(offset + shift)]
        copied = end
    return b"".join([*parts, cursor.data[copied : cursor.at]])


def _start(column: pq.ColumnChunkMetaData) -> int:
    return column.dictionary_page_offset or column.data_page_offset


def _end(column: pq.ColumnChunkMetaData) -> int:
    return _start(column) + column.total_compressed_size


def _unjoinable(reason: str) -> TFRecordError:
    problem = f"cannot join the Parquet that pyarrow {pa.__version__} writes"
    return TFRecordError(f"{problem}: {reason}; convert to Arrow IPC")
