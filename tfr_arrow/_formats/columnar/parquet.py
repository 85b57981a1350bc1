"""Write a Parquet file on all cores."""

from base64 import b64encode
from collections.abc import Iterator
from itertools import count
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from tfr_arrow._formats.columnar.parquet_encodings import settings_for
from tfr_arrow._formats.columnar.parquet_joining import ParquetJoiner
from tfr_arrow._payloads.layouts import movable
from tfr_arrow._threads.write_pool import map_shared
from tfr_arrow.errors import SchemaError

# Data drifts, so the encodings are chosen again after this many row groups.
GROUPS_A_CHOICE = 8


def write_parquet(
    file: BinaryIO, groups: Iterator[pa.Table], compression: str | None, level: int | None, threads: int
) -> None:
    """Write each table as a row group."""
    settings: dict[str, Any] = {}

    def with_settings(index: int, group: pa.Table) -> tuple[pa.Table, dict[str, Any]]:
        nonlocal settings
        if not group.num_columns and len(group):
            fix = "convert with payload='raw', or to Arrow IPC"
            raise SchemaError(f"Parquet cannot hold rows that have no columns; {fix}")
        if index % GROUPS_A_CHOICE == 0:
            settings = settings_for(group, compression, level)
        return group, settings

    joiner = ParquetJoiner(file)
    for parquet in map_shared(lambda job: _encoded(*job), map(with_settings, count(), groups), threads, spare=1):
        joiner.append(parquet)
    joiner.finish()


def _encoded(group: pa.Table, settings: dict[str, Any]) -> pa.Buffer:
    sink = pa.BufferOutputStream()
    schema, plain = group.schema, _without_nested_views(group)
    with pq.ParquetWriter(sink, plain.schema, store_schema=plain is group, write_page_index=False, **settings) as out:
        out.write_table(plain, row_group_size=max(len(group), 1))
        if plain is not group:
            out.add_key_value_metadata({**(schema.metadata or {}), b"ARROW:schema": b64encode(schema.serialize())})
    return sink.getvalue()


def _without_nested_views(group: pa.Table) -> pa.Table:
    """pyarrow fails on a slice of views in a struct. Parquet stores them as it does any other strings."""
    for index, field in enumerate(group.schema):
        if field.type.num_fields and "_view" in str(field.type) and len(group):
            column = pa.Table.from_batches(map(movable, group.select([index]).to_batches()))
            group = group.set_column(index, column.field(0), column.column(0))
    return group
