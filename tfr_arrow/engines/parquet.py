"""Open a Parquet writer with encodings chosen from the first rows."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tfr_arrow.errors import SchemaError

SAMPLE_VALUES = 4096
SAMPLE_BYTES = 128 << 10
# Longer values make useless statistics and are seldom repeated.
SHORT_VALUE_BYTES = 128


class Encodings(NamedTuple):
    """Keywords of pyarrow's ParquetWriter."""

    use_dictionary: list[str]
    write_statistics: list[str]
    compression: dict[str, str]


def open_parquet(file: Any, first: pa.Table, compression: str | None, level: int | None) -> pq.ParquetWriter:
    """A writer that suits data like `first`. Without `compression`, columns that would not shrink are left plain."""
    if not first.num_columns and len(first):
        raise SchemaError("Parquet cannot hold rows that have no columns; convert with payload='raw', or to Arrow IPC")
    encodings = Encodings([], [], {})
    for field, column in zip(first.schema, first.columns, strict=True):
        sample = column.chunk(0) if column.num_chunks else pa.nulls(0, field.type)
        for path, values, repeated in _leaves(field.name, sample, repeated=False):
            short = values.nbytes <= SHORT_VALUE_BYTES * len(values)
            if short and _repeats(values):
                encodings.use_dictionary.append(path)
            if short and not repeated:
                encodings.write_statistics.append(path)
            encodings.compression[path] = (
                "snappy" if path in encodings.use_dictionary[-1:] or _shrinks(values) else "none"
            )
    return pq.ParquetWriter(
        file,
        first.schema,
        use_dictionary=encodings.use_dictionary,
        write_statistics=encodings.write_statistics,
        compression=compression or encodings.compression or "none",
        compression_level=level,
        # A page is cut only between write batches, and must stay under 2 GiB.
        write_batch_size=max(1, min(8192, (16 << 20) * len(first) // max(first.get_total_buffer_size(), 1) * 64)),
    )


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
