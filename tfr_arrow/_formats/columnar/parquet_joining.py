"""Join Parquet files of one schema into one file, without decoding them.

pyarrow encodes a file on one thread. So each row group is encoded as a file of its own, in parallel, and their pages
are then written end to end under one footer, in which only the file offsets differ from what pyarrow wrote. The footer
is Thrift's compact protocol; the field numbers are from parquet.thrift in the Parquet format.

On two cores this converts the tokens benchmark 1.6 times as fast as a plain `ParquetWriter` with the same settings, and
clicks 1.1 times. That writer does 82% and 51% of the work on one thread, so more cores would widen the gap.
"""

import struct
from collections.abc import Mapping
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from tfr_arrow._storage.varints import varint, varint_at
from tfr_arrow.errors import TFRecordError

MAGIC = b"PAR1"
TRUE, FALSE, BYTE, I16, I32, I64, DOUBLE, BINARY, LIST, STRUCT = *range(1, 10), 12
FILE_ROWS, FILE_ROW_GROUPS = 3, 4
OFFSET = "offset"
# A row group's offset, and in each column chunk its own and those of its data, index and dictionary pages.
OFFSETS_IN_ROW_GROUP = {5: OFFSET, 1: {2: OFFSET, 3: {9: OFFSET, 10: OFFSET, 11: OFFSET}}}


class _Thrift:
    """A cursor that notes the place and value of each offset that it passes."""

    def __init__(self, data: bytes) -> None:
        self.data = data
        self.at = 0
        self.offsets: list[tuple[int, int, int]] = []

    def varint(self) -> int:
        value, self.at = varint_at(self.data, self.at)
        return value

    def next_field(self, previous: int) -> tuple[int, int]:
        """Its number and type, or type 0 at the end of a struct."""
        step, kind = divmod(self.data[self.at], 16)
        self.at += 1
        return (previous + step if step or not kind else self.varint() >> 1), kind

    def list_header(self) -> tuple[int, int]:
        count, kind = divmod(self.data[self.at], 16)
        self.at += 1
        return (self.varint() if count == 15 else count), kind

    def skip(self, kind: int, wanted: Mapping[int, Any] | str | None = None) -> None:
        if I16 <= kind <= I64:
            start, value = self.at, self.varint()
            if wanted and value:
                self.offsets.append((start, self.at, value >> 1))
        elif kind == STRUCT:
            number, kind = self.next_field(0)
            while kind:
                if kind > FALSE:  # A boolean field is all in its header.
                    self.skip(kind, wanted.get(number) if isinstance(wanted, dict) else None)
                number, kind = self.next_field(number)
        elif kind == LIST:
            count, kind = self.list_header()
            for _ in range(count):
                self.skip(kind, wanted)
        else:
            size = self.varint() if kind == BINARY else {TRUE: 1, FALSE: 1, BYTE: 1, DOUBLE: 8}[kind]
            self.at += size


class ParquetJoiner:
    def __init__(self, file: BinaryIO) -> None:
        self.file = file
        self.size = file.write(MAGIC)
        self.rows = 0
        self.row_groups: list[bytes] = []
        self.extents: list[tuple[int, int]] = []
        self.before_rows = self.after_row_groups = b""

    def append(self, parquet: pa.Buffer) -> None:
        (footer_size,) = struct.unpack("<I", parquet[-8:-4])
        self._take_footer(_Thrift(parquet[-8 - footer_size : -8].to_pybytes()), self.size - len(MAGIC))
        pages = parquet[len(MAGIC) : -8 - footer_size]
        self.file.write(pages)
        # The file has one row group, or none if it has no rows.
        self.extents += [(self.size, self.size + len(pages))] * (len(self.row_groups) - len(self.extents))
        self.size += len(pages)

    def finish(self) -> None:
        count = len(self.row_groups)
        list_header = bytes([count << 4 | STRUCT]) if count < 15 else bytes([15 << 4 | STRUCT]) + varint(count)
        next_field = bytes([1 << 4 | LIST])
        start = self.before_rows + varint(self.rows << 1) + next_field + list_header
        footer = b"".join([start, *self.row_groups, self.after_row_groups])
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
        for group, (start, end) in zip(groups, self.extents, strict=True):
            if group.num_rows and (_start(group.column(0)), _end(group.column(group.num_columns - 1))) != (start, end):
                raise _unjoinable("the joined footer puts a row group in the wrong place")

    def _take_footer(self, footer: _Thrift, shift: int) -> None:
        if self.before_rows:
            footer.at = len(self.before_rows)  # The schema is the same.
        else:
            number, kind = footer.next_field(0)
            while number != FILE_ROWS:
                footer.skip(kind)
                number, kind = footer.next_field(number)
            self.before_rows = footer.data[: footer.at]
        self.rows += footer.varint() >> 1
        if footer.next_field(FILE_ROWS) != (FILE_ROW_GROUPS, LIST):
            raise _unjoinable("its row groups do not follow its row count")
        for _ in range(footer.list_header()[0]):
            copied, parts = footer.at, []
            footer.offsets.clear()
            footer.skip(STRUCT, OFFSETS_IN_ROW_GROUP if shift else None)
            for start, end, offset in footer.offsets:
                parts += [footer.data[copied:start], varint((offset + shift) << 1)]
                copied = end
            self.row_groups.append(b"".join([*parts, footer.data[copied : footer.at]]))
        self.after_row_groups = footer.data[footer.at :]


def _start(column: pq.ColumnChunkMetaData) -> int:
    return column.dictionary_page_offset or column.data_page_offset


def _end(column: pq.ColumnChunkMetaData) -> int:
    return _start(column) + column.total_compressed_size


def _unjoinable(reason: str) -> TFRecordError:
    problem = f"cannot join the Parquet that pyarrow {pa.__version__} writes"
    return TFRecordError(f"{problem}: {reason}; convert to Arrow IPC")
