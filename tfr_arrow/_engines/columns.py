"""Turn a dict of columns into a stream of Arrow batches."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from tfr_arrow._payloads.categories import with_shared_categories
from tfr_arrow._payloads.python_values import checked_names, column_of, is_array_like
from tfr_arrow.errors import SchemaError

SLICE_BYTES = 16 << 20


def from_columns(data: Mapping[str, Any]) -> pa.RecordBatchReader:
    """NumPy's arrays of numbers are converted a slice at a time, since they may be mapped from a large file."""
    columns = {name: _column(name, data[name]) for name in checked_names(list(data))}
    first = next(iter(columns), "")
    rows = len(columns.get(first, ()))
    for name, column in columns.items():
        if len(column) != rows:
            raise SchemaError(f"column {name!r} has {len(column):,} rows, but column {first!r} has {rows:,}")
    step = max(rows * SLICE_BYTES // max(sum(column.nbytes for column in columns.values()), 1), 1)

    def table_of(part: slice) -> pa.Table:
        return pa.table({
            name: column_of(name, column[part]) if isinstance(column, np.ndarray) else column[part]
            for name, column in columns.items()
        })  # fmt: skip

    def batches() -> Iterator[pa.RecordBatch]:
        for start in range(0, rows, step):
            yield from table_of(slice(start, start + step)).to_batches()

    return pa.RecordBatchReader.from_batches(table_of(slice(0)).schema, batches())


def _column(name: str, values: Any) -> np.ndarray | pa.Array | pa.ChunkedArray:
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return with_shared_categories(pa.table({name: values})).column(0)
    if is_array_like(values):
        values = np.asanyarray(values)
        if values.ndim:
            return values if values.dtype.kind in "biufmM" else column_of(name, values)
    elif isinstance(values, Sequence) and not isinstance(values, str | bytes | bytearray):
        return column_of(name, values)
    raise TypeError(
        f"column {name!r} should be a list or an array with a value for each row, not {type(values).__name__}; "
        "to write a dict as one row, put it in a list"
    )
