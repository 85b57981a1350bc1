"""Turn an iterable of dicts, batches or frames into a stream of Arrow batches with one schema.

A file's first record states its columns' types, but a new key or a wider type may come in the last row. So the rows
first go to a temporary file as they are, and come back from it in the types that hold them all.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from operator import length_hint
from types import NoneType
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa

from tfr_arrow._core.arrays import batch_of
from tfr_arrow._core.types import has_dictionary
from tfr_arrow._payloads.misfit import Misfit
from tfr_arrow._payloads.nested import spread
from tfr_arrow._payloads.python_values import (
    SIMPLE_TYPES,
    checked_names,
    column_of,
    is_array_like,
    list_method,
    values_by_key,
)
from tfr_arrow._payloads.widening import widened, wider_schema
from tfr_arrow.errors import SchemaError

# Rows wait as Python's objects until they weigh this much. Small batches keep those objects in the processor's cache.
BATCH_WEIGHT, VALUE_WEIGHT = 8 << 20, 48
# A column takes memory even in the rows that lack its key, so rows with many different keys make shorter batches.
MOST_CELLS = 16 << 20
# Rows are sparse if, on average, they have less than this share of all the keys.
SPARSE_SHARE = 0.25
_IMMUTABLE = frozenset({*SIMPLE_TYPES, NoneType, *np.sctypeDict.values()} - {np.void})


def tables_in(items: Iterable[Any], read: Callable[[Any], Iterable[pa.Table]]) -> Iterator[pa.Table]:
    """A dict is one row. `read` gives the tables of any other item."""
    rows: list[dict[str, Any]] = []
    keys: dict[str, Any] = {}
    weight = 0
    for item in items:
        is_row = type(item) is dict or isinstance(item, Mapping)
        if is_row:
            row, row_weight = _snapshot(item)
            rows.append(row)
            keys |= row
            weight += row_weight
        if rows and (weight > BATCH_WEIGHT or len(rows) * len(keys) > MOST_CELLS or not is_row):
            yield _table_of(rows, len(keys))
            rows, keys, weight = [], {}, 0
        if not is_row:
            yield from read(item)
    if rows:
        yield _table_of(rows, len(keys))


def _snapshot(value: Any) -> tuple[Any, int]:
    """A copy of a value, and roughly its bytes. A generator may yield the same dict or array again with new content."""
    if type(value) is dict or type(value) is list:
        items = value.values() if type(value) is dict else value
        weight = VALUE_WEIGHT * (len(value) + 1)
        if _IMMUTABLE.issuperset(map(type, items)):
            return value.copy(), weight + sum(map(length_hint, items))
        value = value.copy()
        for key, item in value.items() if type(value) is dict else enumerate(value):
            if type(item) in _IMMUTABLE:
                weight += length_hint(item)
            else:
                value[key], item_weight = _snapshot(item)
                weight += item_weight
        return value, weight
    if isinstance(value, np.ndarray):
        return _snapshot(value.tolist()) if value.dtype == object else (value.copy(), value.nbytes + VALUE_WEIGHT)
    if isinstance(value, np.void):  # An item of a structured array is a view of it.
        return _snapshot(np.asarray(value))
    if isinstance(value, Mapping | list | tuple | set):
        return _snapshot(dict(value) if isinstance(value, Mapping) else list(value))
    if isinstance(value, str | bytes | bytearray | memoryview):
        return value if isinstance(value, str) else bytes(value), len(value)
    if to_list := list_method(value):
        return _snapshot(to_list(value))
    return _snapshot(np.asarray(value)) if is_array_like(value) else (value, VALUE_WEIGHT)


def _table_of(rows: list[dict[str, Any]], key_count: int) -> pa.Table:
    if sum(map(len, rows)) < SPARSE_SHARE * len(rows) * key_count:
        columns = _sparse_columns(rows)
    else:
        columns = {name: column_of(name, values) for name, values in values_by_key(rows).items()}
    schema = pa.schema({name: column.type for name, column in columns.items()})
    return pa.Table.from_batches([batch_of(list(columns.values()), schema, len(rows))])


def _sparse_columns(rows: list[dict[str, Any]]) -> dict[str, pa.Array]:
    """Python visits only the values that exist, and Arrow puts the nulls between them."""
    rows_with = defaultdict(list)
    for number, row in enumerate(rows):
        for key in row:
            rows_with[key].append(number)
    columns = {}
    for name in checked_names(list(rows_with)):
        values = column_of(name, [rows[number][name] for number in rows_with[name]])
        columns[name] = spread(len(rows), values.type, (np.array(rows_with[name]), values))
    return columns


class Gathered:
    """Tables that wait in `file`. The types in `schema` are wide enough for the values of them all."""

    def __init__(self, file: BinaryIO) -> None:
        self.schema = pa.schema([])
        self.rows = self._streams = 0
        self._file = file
        # Tables of one schema share an IPC stream, because starting one takes longer than writing a small table.
        self._writer: pa.RecordBatchStreamWriter | None = None
        self._stream_schema = self.schema

    def add(self, table: pa.Table) -> None:
        if self._writer is None or not table.schema.equals(self._stream_schema):
            self._widen_to(table.schema)
            self._end_stream()
            self._writer, self._stream_schema = pa.ipc.new_stream(self._file, table.schema), table.schema
            self._streams += 1
        self._writer.write_table(table)
        self.rows += len(table)
        # Arrow omits a dictionary that equals the stream's last one, whose memory a generator may have reused since.
        if any(map(has_dictionary, table.schema.types)):
            self._end_stream()

    def _end_stream(self) -> None:
        if self._writer is not None:
            self._writer.close()
            self._writer = None

    def _widen_to(self, schema: pa.Schema) -> None:
        names = schema.names
        if len(set(names)) < len(names):
            raise SchemaError(f"two columns are named {max(names, key=names.count)!r}; rename one")
        try:
            self.schema = wider_schema(self.schema, schema) if self._streams else schema
        except SchemaError as error:
            raise SchemaError(f"{error.reason} (the second comes in row {self.rows:,} or soon after)") from None

    def batches(self) -> Iterator[pa.RecordBatch]:
        self._end_stream()
        self._file.seek(0)
        for _ in range(self._streams):
            for batch in pa.ipc.open_stream(self._file, options=pa.ipc.IpcReadOptions(use_threads=False)):
                yield batch if batch.schema.equals(self.schema) else self._widened(batch)

    def _widened(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        present = dict(zip(batch.schema.names, batch.columns, strict=True))
        columns = []
        for field in self.schema:
            try:
                columns.append(widened(present.get(field.name, pa.nulls(len(batch))), field.type))
            except Misfit as misfit:
                raise SchemaError(f"column {field.name!r} has values of several types, so it {misfit}") from None
        return batch_of(columns, self.schema, len(batch))
