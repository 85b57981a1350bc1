"""Turn a user's table into a stream of Arrow batches. Polars and pandas are imported only for their own frames."""

import re
import secrets
import sys
import weakref
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

from tfr_arrow._core.decoder import TFDS_LAYOUT_MARK
from tfr_arrow._payloads.categories import with_shared_categories
from tfr_arrow._payloads.origins import tfds_layouts
from tfr_arrow._scan.plan import ScanPlan
from tfr_arrow._storage.files import DataFile
from tfr_arrow.errors import SchemaError

# Polars copies text on its way to Arrow, so a frame goes in slices. Wide frames get larger ones, to make fewer calls.
SLICE_BYTES, SLICE_BYTES_PER_COLUMN, LARGEST_SLICE_BYTES = 16 << 20, 64 << 10, 256 << 20
_plans: weakref.WeakValueDictionary[str, ScanPlan] = weakref.WeakValueDictionary()


def scan_label(plan: ScanPlan) -> str:
    """Name a scan in Polars' query plans. That name is the only way to find the scan again from a LazyFrame."""
    label = f"tfr_arrow {secrets.token_hex(4)}"
    _plans[label] = plan
    return label


def scanned_files(data: Any) -> list[DataFile]:
    return [file for plan in scanned_plans(data) for file in plan.source.files]


def scanned_plans(data: Any) -> list[ScanPlan]:
    """Our scans that `data` will read. A table in memory has none."""
    if _plans and isinstance(data, sys.modules["polars"].LazyFrame):
        labels = dict.fromkeys(re.findall(r"PYTHON\[(tfr_arrow \w+)\]", data.explain(optimized=False)))
        return [plan for label in labels if (plan := _plans.get(label))]
    # Our Dataset and its scanner both keep the plan's parts. Importing their classes here would slow every write.
    if type(data).__module__.startswith("tfr_arrow.") and hasattr(data, "_parts"):
        return [data._parts.plan]
    return []


def as_reader(data: Any) -> pa.RecordBatchReader:
    """Stream a pyarrow Table, RecordBatch, reader, Dataset or Scanner, a Polars or pandas frame, or a C stream."""
    if isinstance(data, pa.RecordBatchReader):
        return data
    if isinstance(data, pa.RecordBatch):
        return pa.RecordBatchReader.from_batches(data.schema, [data])
    if isinstance(data, pa.Table):
        return with_shared_categories(data).to_reader()
    if _is(data, "polars", "DataFrame"):
        return _from_polars(data.schema, [data])
    if _is(data, "polars", "LazyFrame"):
        return _from_polars(data.collect_schema(), _collected(data), scanned_plans(data))
    if _is(data, "pandas", "DataFrame"):
        # An unnamed index of integers only numbers the rows; any other is data.
        is_data = data.index.names != [None] or data.index.dtype.kind not in "iu"
        # pyarrow's own thread pool refuses work once the main thread has ended.
        return as_reader(with_nan_in_lists(pa.Table.from_pandas(data, preserve_index=is_data, nthreads=1), data))
    if _is(data, "pyarrow.dataset", "Dataset"):
        return data.scanner(batch_readahead=1, fragment_readahead=1).to_reader()
    if _is(data, "pyarrow.dataset", "Scanner"):
        return data.to_reader()
    if hasattr(data, "__arrow_c_stream__"):
        return pa.RecordBatchReader.from_stream(data)
    raise TypeError(f"expected an Arrow, Polars or pandas table or an Arrow stream, not {type(data).__name__}")


def with_nan_in_lists(table: pa.Table, frame: Any) -> pa.Table:
    """Mend a table that was made from a pandas frame. Arrow takes every NaN for a null, but in a list it is a value."""
    import pandas as pd

    def with_none(cell: Any) -> Any:
        if isinstance(cell, dict):
            return {name: with_none(value) for name, value in cell.items()}
        return None if pd.api.types.is_scalar(cell) and pd.isna(cell) else cell

    for index, (_, cells) in enumerate(frame.items()):
        if cells.dtype == object and any(map(_has_null_item, table.column(index).chunks)):
            # NaN among text, say, can only mean a null, and the writer will name the column for that.
            with suppress(pa.ArrowInvalid, pa.ArrowTypeError):
                column = pa.array(list(map(with_none, cells)), from_pandas=False)
                table = table.set_column(index, table.field(index).with_type(column.type), column)
    return table


def _has_null_item(array: pa.Array, in_list: bool = False) -> bool:
    if in_list and array.null_count:
        return True
    if pa.types.is_struct(array.type):
        return any(_has_null_item(child, in_list) for child in array.flatten())
    return pa.types.is_list(array.type) and _has_null_item(array.values, in_list=True)


def known_rows(data: Any) -> int | None:
    """The number of rows of a table that is in memory."""
    is_frame = _is(data, "polars", "DataFrame") or _is(data, "pandas", "DataFrame")
    return len(data) if is_frame or isinstance(data, pa.Table | pa.RecordBatch) else None


def _is(data: Any, module: str, name: str) -> bool:
    return module in sys.modules and isinstance(data, getattr(sys.modules[module], name))


def _collected(frame: Any) -> Iterator[Any]:
    yield from frame.collect_batches(lazy=True)


def _from_polars(types: Any, frames: Iterable[Any], scans: Iterable[ScanPlan] = ()) -> pa.RecordBatchReader:
    import polars as pl

    for name, kind in types.items():
        if kind in (pl.Object, pl.Int128, pl.UInt128):
            raise SchemaError(f"column {name!r} cannot be stored: Arrow has no type for {kind}; cast it first")
    schema = pl.DataFrame(schema=types).to_arrow().schema
    for scan in scans:
        schema = _with_tfds_marks(schema, types, scan.schema)
    size = min(max(SLICE_BYTES, SLICE_BYTES_PER_COLUMN * len(types)), LARGEST_SLICE_BYTES)
    listed_text = [index for index, kind in enumerate(schema.types) if re.search("list<.*(string|binary)", str(kind))]

    def batches() -> Iterator[pa.RecordBatch]:
        for frame in frames:
            for part in frame.iter_slices(max(1, len(frame) * size // max(int(frame.estimated_size()), 1))):
                # A slice of lists keeps all of the frame's items, whose text Polars would copy again for each slice.
                for index in listed_text:
                    part.replace_column(index, part.to_series(index).gather(np.arange(len(part))))
                yield from part.to_arrow().to_batches()

    return pa.RecordBatchReader.from_batches(schema, batches())


def _with_tfds_marks(schema: pa.Schema, types: Any, scanned: pa.Schema) -> pa.Schema:
    """Polars drops field metadata, so mark again the columns that a query leaves with their name and type."""
    from tfr_arrow._core.polars_frames import to_frame

    for field in scanned:
        layout = next(tfds_layouts(field), None)
        if layout and types.get(field.name) == to_frame(pa.Table.from_batches([], pa.schema([field]))).dtypes[0]:
            index = schema.get_field_index(field.name)
            schema = schema.set(index, schema.field(index).with_metadata({TFDS_LAYOUT_MARK: layout}))
    return schema
