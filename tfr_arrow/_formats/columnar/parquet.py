"""Write a Parquet file on all cores."""

from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from itertools import chain, count, groupby, islice
from typing import BinaryIO

import pyarrow as pa

from tfr_arrow._formats.columnar.parquet_encodings import encoded_by_pyarrow, packing_for, settings_for
from tfr_arrow._formats.columnar.parquet_joining import Chunks, ParquetJoiner
from tfr_arrow._formats.columnar.parquet_merging import Block, Merger
from tfr_arrow._formats.columnar.parquet_tokens import tokens_of
from tfr_arrow._threads.write_pool import map_shared
from tfr_arrow.errors import SchemaError

# Data drifts, so the encodings are chosen again after this many row groups.
GROUPS_A_CHOICE = 8


def write_parquet(
    file: BinaryIO,
    tables: Iterator[pa.Table],
    compression: str | None,
    level: int | None,
    threads: int,
    scratch_folder: Callable[[], str | None] | None = None,
) -> None:
    """Write each table as a row group. There is at least one table, though it may have no rows.

    If there is a way to get a `scratch_folder`, tables may be merged to make the file smaller.
    """
    head = list(islice(tables, 2))
    if len(head[0]) and not head[0].num_columns:
        fix = "convert with payload='raw', or to Arrow IPC"
        raise SchemaError(f"Parquet cannot hold rows that have no columns; {fix}")
    joiner, new_encoder = ParquetJoiner(file, head[0].schema), partial(_Encoder, compression, level)
    merger = Merger.for_tables_like(max(head, key=len), compression, level) if scratch_folder and head[1:] else None
    # A table leaves `head` as it is drawn, so that it does not stay in memory.
    tables = filter(len, chain((head.pop(0) for _ in range(len(head))), tables))
    if merger and scratch_folder:
        with closing(merger.row_groups(tables, scratch_folder(), threads)) as groups:
            _write_blocks(joiner, groups, new_encoder, threads)
    else:
        _write_tables(joiner, tables, new_encoder, threads)
    joiner.finish()


class _Encoder:
    """Encodes tables in the ways that suit the one that it was made from."""

    def __init__(self, compression: str | None, level: int | None, table: pa.Table) -> None:
        self.settings = settings_for(table, compression, level)
        self.packings = {
            index: packing
            for index, (field, column) in enumerate(zip(table.schema, table.columns, strict=True))
            if (tokens := tokens_of(field, column)) and (packing := packing_for(tokens, column, compression, level))
        }

    def encode(self, table: pa.Table) -> list[Chunks]:
        packed = {
            index: tokens.encode(packing)
            for index, packing in self.packings.items()
            if (tokens := tokens_of(table.field(index), table.column(index)))
        }
        chunks = []
        for is_packed, indices in groupby(range(table.num_columns), packed.__contains__):
            if is_packed:
                chunks += [packed[index] for index in indices]
            else:
                chunks.append(Chunks.of_file(encoded_by_pyarrow(table.select(list(indices)), self.settings)))
        return chunks


_NewEncoder = Callable[[pa.Table], _Encoder]


def _write_tables(joiner: ParquetJoiner, tables: Iterator[pa.Table], new_encoder: _NewEncoder, threads: int) -> None:
    """Each thread encodes a whole row group."""
    encoder = None

    def with_encoder(index: int, table: pa.Table) -> tuple[_Encoder, pa.Table]:
        nonlocal encoder
        if encoder is None or index % GROUPS_A_CHOICE == 0:
            encoder = new_encoder(table)
        return encoder, table

    def encode(job: tuple[_Encoder, pa.Table]) -> tuple[int, list[Chunks]]:
        encoder, table = job
        return len(table), encoder.encode(table)

    for rows, chunks in map_shared(encode, map(with_encoder, count(), tables), threads, spare=1):
        joiner.add_row_group(rows, chunks)


def _write_blocks(
    joiner: ParquetJoiner, groups: Iterator[tuple[int, Iterator[Block]]], new_encoder: _NewEncoder, threads: int
) -> None:
    """The threads share the blocks of one row group."""

    def encode(block: Block) -> list[Chunks]:
        table = block.table()
        return new_encoder(table).encode(table)

    for rows, blocks in groups:
        joiner.add_row_group(rows, chain.from_iterable(map_shared(encode, blocks, threads, spare=1)))
