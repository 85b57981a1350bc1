"""Write a Parquet file on all cores, with encodings chosen from the first rows."""

from base64 import b64encode
from collections.abc import Iterator
from functools import partial
from itertools import chain
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tfr_arrow._formats.columnar.parquet_joining import ParquetJoiner
from tfr_arrow._payloads.layouts import movable
from tfr_arrow._threads.write_pool import map_shared
from tfr_arrow.errors import SchemaError

PAGE_BYTES = 1 << 20
SAMPLE_VALUES = 4096
SAMPLE_BYTES = 128 << 10
# Longer values make useless statistics and are seldom repeated.
SHORT_VALUE_BYTES = 128


def write_parquet(
    file: BinaryIO, groups: Iterator[pa.Table], compression: str | None, level: int | None, threads: int
) -> None:
    """Write each table as a row group. By default, what would not shrink stays plain."""
    first = next(groups)
    if not first.num_columns and len(first):
        raise SchemaError("Parquet cannot hold rows that have no columns; convert with payload='raw', or to Arrow IPC")
    encode = partial(_encoded, _settings_for(first, compression) | {"compression_level": level})
    groups = chain(iter([first]), groups)
    del first
    joiner = ParquetJoiner(file)
    for parquet in map_shared(encode, groups, threads, spare=1):
        joiner.append(parquet)
    joiner.finish()


def _encoded(settings: dict[str, Any], group: pa.Table) -> pa.Buffer:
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


def _settings_for(first: pa.Table, compression: str | None) -> dict[str, Any]:
    dictionaries, statistics, codecs = [], [], {}
    longest = 1
    for field, column in zip(first.schema, first.columns, strict=True):
        sample = column.chunk(0) if column.num_chunks else pa.nulls(0, field.type)
        for path, values, repeated in _leaves(field.name, sample, repeated=False):
            short = values.nbytes <= SHORT_VALUE_BYTES * len(values)
            longest = max(longest, values.nbytes // max(len(values), 1))
            repeats = short and _repeats(values)
            if repeats:
                dictionaries.append(path)
            if short and not repeated:
                statistics.append(path)
            codecs[path] = "snappy" if repeats or _shrinks(values) else "none"
    return {
        # A page ends only between batches, and one page of a whole row group's images is held several times over.
        "write_batch_size": min(max(PAGE_BYTES // longest, 1), 1024),
        "use_dictionary": dictionaries,
        "write_statistics": statistics,
        "compression": compression or codecs or "none",
    }


def _leaves(path: str, array: pa.Array, *, repeated: bool) -> Iterator[tuple[str, pa.Array, bool]]:
    """Parquet's name for each leaf of a column, some of its values, and whether it is in a list."""
    kind = array.type
    if isinstance(kind, pa.BaseExtensionType):
        yield from _leaves(path, array.storage, repeated=repeated)
    elif pa.types.is_map(kind):
        yield from _leaves(f"{path}.key_value.key", array.keys, repeated=True)
        yield from _leaves(f"{path}.key_value.value", array.items, repeated=True)
    elif pa.types.is_struct(kind):
        for index, field in enumerate(kind):
            yield from _leaves(f"{path}.{field.name}", array.field(index), repeated=repeated)
    elif hasattr(array, "values"):
        yield from _leaves(f"{path}.list.element", array.values, repeated=True)
    else:
        yield path, array.slice(0, SAMPLE_VALUES), repeated


def _repeats(values: pa.Array) -> bool:
    try:
        return len(pc.unique(values)) * 3 <= 2 * (len(values) - values.null_count)
    except pa.ArrowNotImplementedError:
        return False


def _shrinks(values: pa.Array) -> bool:
    data = values.buffers()[-1]
    if data is None or not data.size:
        return True
    sample = data.slice(0, min(data.size, SAMPLE_BYTES))
    return pa.compress(sample, "snappy").size < 0.9 * sample.size
