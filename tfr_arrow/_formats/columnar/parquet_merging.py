"""Merge tables into row groups that are too large to hold in memory.

Every row group repeats each column's metadata and dictionary. With columns that are mostly null, or that have few
distinct values, that can be most of the file. Such tables wait in a temporary file, cut into blocks of columns, and the
row group is then encoded a block at a time.
"""

import math
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice, pairwise
from typing import BinaryIO, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tfr_arrow._formats.columnar.parquet_encodings import dictionary_bytes, encoded_by_pyarrow, settings_for
from tfr_arrow._storage.scratch import scratch_file
from tfr_arrow._threads.write_pool import map_shared

# A row group ends when one of its blocks takes this much memory, or when it is as long as pyarrow's are by default.
MOST_BLOCK_BYTES, MOST_GROUP_ROWS = 48 << 20, 1 << 20
MOST_BLOCKS = 128
# A merged row group's metadata and dictionaries should be at most this share of its data pages.
OVERHEAD = 0.02
# Merging is slow, so it is done only if a row group needs at least this many tables to get down to that overhead.
FEWEST_TABLES = 4
# A table with this many rows gains little, unless it is mostly null or its dictionaries have long values.
ENOUGH_ROWS, LONG_VALUE_BYTES = 1 << 16, 32
# The trial encodes this many of the small columns, and one part in this many of each large one.
TRIAL_COLUMNS, TRIAL_PARTS, LARGE_COLUMN_BYTES = 16, 16, 2 << 20
STRINGS = pa.string(), pa.large_string(), pa.binary(), pa.large_binary()


class _Piece(NamedTuple):
    """One table's part of a block: an IPC stream of `size` bytes, compressed."""

    size: int
    data: bytes


class _Place(NamedTuple):
    """A piece that is in the temporary file."""

    size: int
    offset: int
    stored_size: int


class Block(NamedTuple):
    """Some columns of a row group. Those in `repeating` are held as dictionaries."""

    pieces: list[_Piece]
    repeating: list[int]

    def table(self) -> pa.Table:
        streams = (pa.decompress(data, size, "lz4_raw") for size, data in self.pieces)
        table = pa.concat_tables(pa.ipc.open_stream(stream).read_all() for stream in streams)
        for index in self.repeating:  # pyarrow gives up on a column's dictionary if it changes within a row group.
            table = table.set_column(index, table.field(index), table.column(index).unify_dictionaries())
        return table


@dataclass(frozen=True)
class Merger:
    """Puts up to `count` tables in a row group. Columns are numbered as they are once their structs are split."""

    count: int
    blocks: list[range]
    repeating: list[int]

    @classmethod
    def for_tables_like(cls, table: pa.Table, compression: str | None, level: int | None) -> Self | None:
        """None if merging would gain little."""
        if not 0 < FEWEST_TABLES * len(table) <= MOST_GROUP_ROWS:
            return None
        is_sparse = 2 * sum(column.null_count for column in table.columns) > len(table) * table.num_columns
        table = _with_structs_split(table)
        repeating = [index for index, column in enumerate(table.columns) if _has_long_repeats(column)]
        if len(table) >= ENOUGH_ROWS and not is_sparse and not repeating:
            return None
        table = _with_dictionaries(table, repeating)
        sizes = np.array([column.nbytes for column in table.columns])
        if FEWEST_TABLES * sizes.max() > MOST_BLOCK_BYTES:
            return None
        count = math.ceil(_overhead(table, sizes, repeating, compression, level) / OVERHEAD)
        cuts = np.flatnonzero(np.diff(np.cumsum(sizes) * MOST_BLOCKS // (sizes.sum() + 1))) + 1
        blocks = [range(start, stop) for start, stop in pairwise([0, *cuts.tolist(), len(sizes)])]
        return cls(count, blocks, repeating) if count >= FEWEST_TABLES else None

    def row_groups(
        self, tables: Iterator[pa.Table], folder: str | None, threads: int
    ) -> Generator[tuple[int, Iterator[Block]], None, None]:
        """Each row group's number of rows, and its blocks, which must be taken before the next row group."""
        with scratch_file(folder) as file, closing(map_shared(self._pieces, tables, threads, spare=0)) as cut_tables:
            for first in cut_tables:
                file.seek(0)
                rows, sizes, places = 0, np.zeros(len(self.blocks), np.int64), []
                for table_rows, pieces in chain([first], islice(cut_tables, self.count - 1)):
                    places.append([_Place(size, file.tell(), file.write(data)) for size, data in pieces])
                    rows += table_rows
                    sizes += [piece.size for piece in pieces]
                    if rows >= MOST_GROUP_ROWS or sizes.max() >= MOST_BLOCK_BYTES:
                        break
                yield rows, map(partial(self._block, file), self.blocks, zip(*places, strict=True))

    def _pieces(self, table: pa.Table) -> tuple[int, list[_Piece]]:
        pieces = []
        for block in map(_with_dictionaries(_with_structs_split(table), self.repeating).select, self.blocks):
            with pa.ipc.new_stream(stream := pa.BufferOutputStream(), block.schema) as writer:
                writer.write_table(block)
            data = stream.getvalue()
            pieces.append(_Piece(len(data), pa.compress(data, "lz4_raw", asbytes=True)))
        return len(table), pieces

    def _block(self, file: BinaryIO, columns: range, places: Sequence[_Place]) -> Block:
        pieces = []
        for place in places:
            file.seek(place.offset)
            pieces.append(_Piece(place.size, file.read(place.stored_size)))
        return Block(pieces, [index - columns.start for index in self.repeating if index in columns])


def _overhead(
    table: pa.Table, sizes: np.ndarray, repeating: list[int], compression: str | None, level: int | None
) -> float:
    """About how many bytes of metadata and dictionaries the table would have for each byte of its data pages."""

    def encoded(part: pa.Table) -> pa.Buffer:
        return encoded_by_pyarrow(part, settings_for(part, compression, level))

    order = np.argsort(sizes, kind="stable")
    is_large = (sizes[order] > LARGE_COLUMN_BYTES) & ~np.isin(order, repeating)
    small, large = order[~is_large].tolist(), order[is_large].tolist()
    if not small:
        return 0
    step = math.ceil(len(small) / TRIAL_COLUMNS)
    parquet = encoded(sample := table.select(small[step // 2 :: step]))
    group = pq.read_metadata(pa.BufferReader(parquet)).row_group(0)
    chunks = map(group.column, range(group.num_columns))
    data_bytes = sum(chunk.total_compressed_size - dictionary_bytes(chunk) for chunk in chunks)
    scale, rows = len(small) / sample.num_columns, math.ceil(len(table) / TRIAL_PARTS)
    large_bytes = len(encoded(table.select(large).slice(0, rows))) * len(table) / rows if large else 0
    return scale * (len(parquet) - data_bytes) / (scale * data_bytes + large_bytes)


def _has_long_repeats(column: pa.ChunkedArray) -> bool:
    if column.type not in STRINGS or column.nbytes < LONG_VALUE_BYTES * len(column):
        return False
    return bool(settings_for(pa.Table.from_arrays([column], ["values"]), None, None)["use_dictionary"])


def _with_dictionaries(table: pa.Table, indices: list[int]) -> pa.Table:
    """Parquet stores such a column as it would the values themselves."""
    if not indices:
        return table
    fields, columns = list(table.schema), table.columns
    for index in indices:
        columns[index] = columns[index].dictionary_encode()
        fields[index] = fields[index].with_type(columns[index].type)
    return pa.Table.from_arrays(columns, schema=pa.schema(fields))


def _with_structs_split(table: pa.Table) -> pa.Table:
    """Each field of a struct becomes a struct of its own. The column chunks are the same, but can be in any block."""
    if not any(map(pa.types.is_struct, table.schema.types)):
        return table
    parts = [part for field, column in zip(table.schema, table.columns, strict=True) for part in _split(field, column)]
    return pa.Table.from_arrays([column for _, column in parts], schema=pa.schema([field for field, _ in parts]))


def _split(field: pa.Field, column: pa.ChunkedArray) -> Iterator[tuple[pa.Field, pa.ChunkedArray]]:
    if not isinstance(field.type, pa.StructType):
        yield field, column
        return
    chunks = column.chunks
    masks = [chunk.is_null() if chunk.null_count else None for chunk in chunks]
    for index, child in enumerate(field.type):
        for own, values in _split(child, pa.chunked_array([chunk.field(index) for chunk in chunks], child.type)):
            pairs = zip(values.chunks, masks, strict=True)
            structs = [pa.StructArray.from_arrays([array], fields=[own], mask=mask) for array, mask in pairs]
            yield field.with_type(pa.struct([own])), pa.chunked_array(structs, pa.struct([own]))
