"""Choose each Parquet column's encoding and codec, by trying them on a sample of a row group.

The choice is among plain, dictionary and delta encoding, which pyarrow, Polars, DuckDB and Spark all read.
BYTE_STREAM_SPLIT is often smaller still, but most releases of Spark cannot read it.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tfr_arrow._core.arrays import numbers_of
from tfr_arrow._core.types import has_dictionary
from tfr_arrow._formats.columnar.parquet_tokens import CODECS, Packing, Tokens
from tfr_arrow._payloads.layouts import movable

PLAIN, DICTIONARY, DELTA = "PLAIN", "RLE_DICTIONARY", "DELTA_BINARY_PACKED"
PAGE_BYTES = 1 << 20
# The second version of data pages leaves levels uncompressed, and they are most of a column that is mostly null.
PAGE_VERSION = "1.0"
# A column's sample is this many runs of rows, from all over the row group, since its first rows may be unlike the rest.
SAMPLE_RUNS, RUN_OF_ROWS_BYTES = 4, 16 << 10
MOST_SAMPLED_VALUES, MOST_SAMPLED_BYTES = 16384, 128 << 10
# With fewer values than this in a row group, trying the encodings takes longer than writing the column.
FEWEST_VALUES_TO_TRY = 4096
# A dictionary of so few values is always small and quick.
FEW_DISTINCT = 256
# Delta encoding takes half the time of the others, so it is chosen even where it is this much larger.
DELTA_ALLOWANCE = 1.12
# Packing tokens ourselves takes a fraction of the time, so it is chosen even where it is this much larger.
PACKING_ALLOWANCE = 1.05
# In lists that are shorter than this, the levels are enough of a column to be worth compressing.
SHORT_LIST = 8
# A column whose values are longer than this gets no statistics, since nobody filters by them.
SHORT_VALUE_BYTES = 128


class _Leaf(NamedTuple):
    """A column as Parquet names it, and a sample of its values."""

    path: str
    values: pa.Array
    in_list: bool


def settings_for(group: pa.Table, compression: str | None, level: int | None) -> dict[str, Any]:
    """The keywords for `ParquetWriter`. Without a `compression`, each column gets zstd if that shrinks it."""
    encodings: dict[str, str] = {}
    statistics, codecs, levels = [], {}, {}
    longest = 1
    for name, column in zip(group.schema.names, group.columns, strict=True):
        sample = _sample(column)
        for path, values, in_list in _leaves(name, sample, in_list=False):
            count = (len(values) - values.null_count) * len(column) // max(len(sample), 1)
            values = values.slice(0, MOST_SAMPLED_VALUES)
            stored = values.dictionary if isinstance(values, pa.DictionaryArray) else values
            width = stored.nbytes // max(len(stored), 1)
            longest = max(longest, width)
            if width <= SHORT_VALUE_BYTES and not in_list:
                statistics.append(path)
            # A column "a.b" has the same path as field "b" of a struct "a", and so gets the same settings.
            encodings[path] = DICTIONARY if path in encodings else _encoding(values, count, compression or "zstd")
            levels_matter = in_list and count < SHORT_LIST * len(column)
            codecs[path] = "zstd" if levels_matter or _shrinks(values, encodings[path]) else "none"
            if codecs[path] == "zstd":
                # A higher level finds nothing more in packed integers, but does in the levels of many nulls.
                gains = encodings[path] == PLAIN or 2 * values.null_count > len(values)
                levels[path] = level if level is not None else 3 if gains else 1
    return {
        "data_page_version": PAGE_VERSION,
        # A page ends only between batches, and one page of a whole row group's images is held several times over.
        "write_batch_size": min(max(PAGE_BYTES // longest, 1), 1024),
        "max_rows_per_page": PAGE_BYTES,
        "dictionary_pagesize_limit": 8 * PAGE_BYTES,
        "use_dictionary": [path for path, encoding in encodings.items() if encoding == DICTIONARY],
        "column_encoding": {path: encoding for path, encoding in encodings.items() if encoding == DELTA},
        "write_statistics": statistics,
        "compression": compression or codecs or "none",
        "compression_level": level if compression else levels,
    }


def packing_for(tokens: Tokens, column: pa.ChunkedArray, compression: str | None, level: int | None) -> Packing | None:
    """How to write the tokens ourselves, or None if pyarrow would make them smaller."""
    codec, lists = compression or "zstd", _sample(column)
    [(_, values, _)] = _leaves("", lists, in_list=False)
    if codec not in CODECS or not len(values):
        return None
    plain, delta = (_trial(lists, encoding, codec).total_compressed_size for encoding in (PLAIN, DELTA))
    levels = max(delta - _trial(values, DELTA, codec).total_compressed_size, 0)
    _, dictionary = _dictionary_size(values, codec, tokens.total, *_distinct(values, tokens.total))
    if tokens.size_of(lists, codec, level) > PACKING_ALLOWANCE * min(plain, delta, dictionary + levels):
        return None
    return tokens.best_packing(codec, level)


def encoded_by_pyarrow(table: pa.Table, settings: dict[str, Any]) -> pa.Buffer:
    """A file of one row group."""
    sink, table = pa.BufferOutputStream(), _without_nested_views(table)
    pq.write_table(table, sink, row_group_size=len(table), store_schema=False, write_page_index=False, **settings)
    return sink.getvalue()


def dictionary_bytes(chunk: pq.ColumnChunkMetaData) -> int:
    return chunk.data_page_offset - (chunk.dictionary_page_offset or chunk.data_page_offset)


def _without_nested_views(group: pa.Table) -> pa.Table:
    """pyarrow fails on a slice of views in a struct. Parquet stores them as it does any other strings."""
    for index, field in enumerate(group.schema):
        if field.type.num_fields and "_view" in str(field.type):
            column = pa.Table.from_batches(map(movable, group.select([index]).to_batches()))
            group = group.set_column(index, column.field(0), column.column(0))
    return group


def _sample(column: pa.ChunkedArray) -> pa.Array:
    rows = max(RUN_OF_ROWS_BYTES * len(column) // max(column.get_total_buffer_size(), 1), 1)
    if SAMPLE_RUNS * rows < len(column):
        starts = [(len(column) - rows) * run // (SAMPLE_RUNS - 1) for run in range(SAMPLE_RUNS)]
        chunks = [chunk for start in starts for chunk in column.slice(start, rows).chunks]
    else:
        chunks = column.chunks or [pa.nulls(0, column.type)]
    # Joined dictionaries may outgrow their index type.
    return chunks[0] if len(chunks) == 1 or has_dictionary(column.type) else pa.concat_arrays(chunks)


def _leaves(path: str, array: pa.Array, *, in_list: bool) -> Iterator[_Leaf]:
    kind = array.type
    if isinstance(kind, pa.BaseExtensionType):
        yield from _leaves(path, array.storage, in_list=in_list)
    elif pa.types.is_map(kind):
        yield from _leaves(f"{path}.key_value.key", array.keys, in_list=True)
        yield from _leaves(f"{path}.key_value.value", array.items, in_list=True)
    elif pa.types.is_struct(kind):
        for index, field in enumerate(kind):
            yield from _leaves(f"{path}.{field.name}", array.field(index), in_list=in_list)
    elif hasattr(array, "flatten"):
        yield from _leaves(f"{path}.list.element", array.flatten(), in_list=True)
    else:
        yield _Leaf(path, array, in_list)


def _encoding(values: pa.Array, count: int, codec: str) -> str:
    """The encoding for `count` values like these."""
    kind = values.type
    if pa.types.is_dictionary(kind) or values.null_count == len(values):
        return DICTIONARY
    if pa.types.is_string_view(kind) or pa.types.is_binary_view(kind):
        values = values.cast(pa.large_binary())
    try:
        values = values.drop_null() if values.null_count else values
        seen, distinct = _distinct(values, count)
    except pa.ArrowNotImplementedError:
        return PLAIN
    repeats = 3 * distinct <= 2 * count
    is_integer = pa.types.is_integer(kind) or (pa.types.is_temporal(kind) and not pa.types.is_interval(kind))
    is_number = is_integer or pa.types.is_floating(kind)
    if repeats and (distinct <= FEW_DISTINCT or (not is_number and 4 * distinct <= count)):
        return DICTIONARY
    if count < FEWEST_VALUES_TO_TRY or not (repeats or is_integer):
        return DICTIONARY if repeats else PLAIN
    plain = _trial(values, PLAIN, codec).total_compressed_size
    low, high = _dictionary_size(values, codec, count, seen, distinct) if repeats else (math.inf, math.inf)
    if is_integer and _trial(values, DELTA, codec).total_compressed_size <= DELTA_ALLOWANCE * min(plain, high):
        return DELTA
    return DICTIONARY if low < plain else PLAIN


def _dictionary_size(values: pa.Array, codec: str, count: int, seen: int, distinct: float) -> tuple[float, float]:
    """A low and a high estimate of what the sample would take as a part of a row group that has a dictionary."""
    chunk = _trial(values, DICTIONARY, codec)
    page = dictionary_bytes(chunk)
    # The whole row group has a larger dictionary and wider indices than the sample, but more values share it.
    entries = page * distinct / seen * len(values) / count
    indices = (chunk.total_compressed_size - page) * math.log2(distinct + 1) / math.log2(seen + 1)
    # Each new value takes the next index, and such a run compresses as later indices will not. The estimate of
    # distinct values also tends to be low.
    new_indices = seen * math.ceil(math.log2(1.5 * distinct)) / 8
    return entries + indices, entries + new_indices + indices * (1 - seen / len(values))


def _distinct(values: pa.Array, count: int) -> tuple[int, float]:
    """How many distinct values the sample has, and about how many all `count` have.

    This is Chao's estimate: the more values were seen once rather than twice, the more were not seen at all.
    """
    if len(values) < 2:
        return len(values), count
    times = numbers_of(pc.value_counts(values).field("counts"))
    once, twice = int(np.count_nonzero(times == 1)), int(np.count_nonzero(times == 2))
    if once == len(values):
        return once, count
    unseen = once * (once - 1) / (2 * twice + 2)
    return len(times), len(times) + min(unseen, once * max(count / len(values) - 1, 0))


def _trial(values: pa.Array, encoding: str, codec: str) -> pq.ColumnChunkMetaData:
    files: list[pq.FileMetaData] = []
    pq.write_table(
        pa.Table.from_arrays([values], ["values"]),
        pa.MockOutputStream(),
        compression=codec,
        data_page_version=PAGE_VERSION,
        use_dictionary=encoding == DICTIONARY,
        column_encoding=None if encoding == DICTIONARY else encoding,
        write_statistics=False,
        store_schema=False,
        metadata_collector=files,
    )
    return files[0].row_group(0).column(0)


def _shrinks(values: pa.Array, encoding: str) -> bool:
    """Whether zstd is worth its time."""
    data = values.buffers()[-1]
    if encoding == DICTIONARY or data is None or not data.size or values.null_count:
        return True
    if encoding == DELTA:
        chunk = _trial(values, DELTA, "zstd")
        return chunk.total_compressed_size < 0.99 * chunk.total_uncompressed_size
    sample = data.slice(0, min(data.size, MOST_SAMPLED_BYTES))
    return pa.compress(sample, "zstd").size < 0.9 * sample.size
