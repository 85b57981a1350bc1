"""Turn a user's table into a stream of Arrow batches. Polars and pandas are imported only for their own frames."""

import re
import secrets
import sys
import weakref
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tfr_arrow._core.decoder import TFDS_LAYOUT_MARK
from tfr_arrow._core.options import ReadOptions
from tfr_arrow._core.outputs import Sink
from tfr_arrow._core.run import Run
from tfr_arrow._core.tensors import has_part, is_grid, with_tensors
from tfr_arrow._engines.pandas import VARIABLE_SHAPES, with_fixed_axes, with_variable_shapes
from tfr_arrow._payloads.categories import with_shared_categories
from tfr_arrow._payloads.origins import tfds_layouts
from tfr_arrow._scan.plan import ScanPlan
from tfr_arrow._storage.files import DataFile
from tfr_arrow._storage.scratch import scratch_file
from tfr_arrow.errors import SchemaError

# Polars copies text on its way to Arrow, so a frame goes in slices. Wide frames get larger ones, to make fewer calls.
SLICE_BYTES, SLICE_BYTES_PER_COLUMN, LARGEST_SLICE_BYTES = 16 << 20, 64 << 10, 256 << 20
# pandas' names for the columns of objects that Arrow converts exactly.
PLAIN_OBJECTS = "string", "bytes", "boolean", "decimal", "period", "interval", "empty"
HUGGING_FACE_CLASSES = "Dataset", "IterableDataset", "DatasetDict", "IterableDatasetDict"
Progress = bool | Callable[[int, int], object]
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


class Stream(NamedTuple):
    """`rows` is how many the batches hold, if that is known."""

    schema: pa.Schema
    batches: Iterable[pa.RecordBatch]
    rows: int | None


@contextmanager
def streamed(data: Any, sink: Sink, progress: Progress, feature_lists: Sequence[str] = ()) -> Iterator[Stream]:
    """The rows of anything that the writing functions take. Progress counts their bytes in Arrow's form."""
    run, given = Run(ReadOptions(progress=progress)), data
    if any(_is(data, "datasets", name) for name in HUGGING_FACE_CLASSES):
        from tfr_arrow._engines.huggingface import rows_of

        data = rows_of(data)
    with ExitStack() as stack:
        if (reader := as_reader(data)) is not None:
            if _is(data, "polars", "DataFrame") or _is(data, "polars", "LazyFrame"):
                reader = _arrays_as_tensors(reader, feature_lists)
            stream = Stream(reader.schema, reader, known_rows(given))
        else:
            stream = stack.enter_context(_gathered(data, sink, run))
        yield stream._replace(batches=stack.enter_context(closing(_with_progress(stream, run)))) if progress else stream


def _arrays_as_tensors(reader: pa.RecordBatchReader, feature_lists: Sequence[str]) -> pa.RecordBatchReader:
    """A Polars Array of several axes is a tensor, unless its first axis is to be the steps of a feature list."""
    schema = reader.schema
    shaped = [n for n, field in enumerate(schema) if has_part(field.type, is_grid) and field.name not in feature_lists]
    for index in shaped:
        field = schema.field(index)
        schema = schema.set(index, field.with_type(with_tensors(pa.nulls(0, field.type)).type))

    def converted(batch: pa.RecordBatch) -> pa.RecordBatch:
        for index in shaped:
            batch = batch.set_column(index, schema.field(index), with_tensors(batch.column(index)))
        return batch

    return pa.RecordBatchReader.from_batches(schema, map(converted, reader)) if shaped else reader


@contextmanager
def _gathered(items: Any, sink: Sink, run: Run) -> Iterator[Stream]:
    from tfr_arrow._engines.iterables import Gathered, tables_in  # pyarrow.compute is slow to load.

    def tables_of(item: Any) -> Iterator[pa.Table]:
        if (reader := as_reader(item)) is None:
            raise TypeError(f"each item should be a dict, an Arrow batch or a frame, not {type(item).__name__}")
        yield from (pa.Table.from_batches([batch]) for batch in reader)
        if not known_rows(item):  # Its columns count even if it has no rows.
            yield pa.Table.from_batches([], reader.schema)

    if not (isinstance(items, Iterable) or hasattr(items, "__getitem__")) or isinstance(items, str | bytes):
        raise TypeError(
            "expected an Arrow, Polars or pandas table, an Arrow stream, a dict of columns or an iterable of dicts, "
            f"not {type(items).__name__}"
        )
    if isinstance(items, np.ndarray) and items.dtype != object:
        raise TypeError("an array needs a column's name: pass a dict, such as {'x': array}")
    with scratch_file(sink.scratch_folder) as file:
        gathered = Gathered(file)
        with run.showing_progress(0):
            for table in tables_in(items, tables_of):
                gathered.add(table)
                if run.options.progress:  # Measuring a small table takes as long as writing it.
                    run.advance(table.nbytes)
        yield Stream(gathered.schema, gathered.batches(), gathered.rows)


def _with_progress(stream: Stream, run: Run) -> Generator[pa.RecordBatch, None, None]:
    """Each row counts for as many bytes as those of the first batch have on average."""
    batches = filter(len, stream.batches)
    if (first := next(batches, None)) is None:
        return
    row_bytes = max(first.nbytes // len(first), 1)
    step = max(SLICE_BYTES // row_bytes, 1)
    with run.showing_progress(row_bytes * (stream.rows or 0)):
        for batch in chain([first], batches):
            for start in range(0, len(batch), step):
                yield (part := batch.slice(start, step))
                run.advance(row_bytes * len(part))


def as_reader(data: Any) -> pa.RecordBatchReader | None:
    """Stream anything whose schema is known beforehand. For other data, the result is None."""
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
        return as_reader(from_pandas(data, partial(_arrow_of_pandas, preserve_index=is_data)))
    if isinstance(data, Mapping):
        from tfr_arrow._engines.columns import from_columns

        return from_columns({name: _without_series(values) for name, values in data.items()})
    if _is(data, "pyarrow.dataset", "Dataset"):
        return data.scanner(batch_readahead=1, fragment_readahead=1).to_reader()
    if _is(data, "pyarrow.dataset", "Scanner"):
        return data.to_reader()
    if hasattr(data, "__arrow_c_stream__"):
        return pa.RecordBatchReader.from_stream(data)
    return None


def _without_series(values: Any) -> Any:
    """A Series becomes the column that it would be in a frame."""
    if (
        _is(values, "pandas", "Series")
        or _is(values, "pandas", "Index")
        or _is(values, "pandas.api.extensions", "ExtensionArray")
    ):
        frame = sys.modules["pandas"].DataFrame({"values": values})
        return from_pandas(frame, partial(_arrow_of_pandas, preserve_index=False)).column(0)
    if _is(values, "polars", "Series"):
        return _from_polars(values.to_frame().schema, [values.to_frame()]).read_all().column(0)
    return values


def _arrow_of_pandas(frame: Any, *, preserve_index: bool) -> pa.Table:
    # pyarrow's own thread pool refuses work once the main thread has ended.
    return pa.Table.from_pandas(frame, preserve_index=preserve_index, nthreads=1)


def from_pandas(frame: Any, convert: Callable[[Any], pa.Table]) -> pa.Table:
    """`convert(frame)`, except that columns of lists, dicts, arrays or mixed objects go the way of a dict's columns.

    Arrow refuses an array of several dimensions, and takes every NaN for a null, though in a list it is a value.
    """
    import pandas as pd

    from tfr_arrow._payloads.python_values import column_of  # pyarrow.compute is slow to load.

    def with_none(cell: Any) -> Any:
        if type(cell) is list or type(cell) is np.ndarray:
            return cell
        if isinstance(cell, dict):
            return {name: with_none(value) for name, value in cell.items()}
        return None if pd.api.types.is_scalar(cell) and pd.isna(cell) else cell

    simple, columns = frame.copy(deep=False), {}
    for index, (name, cells) in enumerate(frame.items()):
        if cells.dtype == object and pd.api.types.infer_dtype(cells) not in PLAIN_OBJECTS:
            values = list(map(with_none, cells))
            for column_name, *path in frame.attrs.get(VARIABLE_SHAPES, ()):
                values = with_variable_shapes(values, path) if column_name == name else values
            columns[index] = with_fixed_axes(column_of(str(name), values))
            simple.isetitem(index, np.zeros(len(frame), bool))
    table = convert(simple)
    for index, column in columns.items():
        table = table.set_column(index, table.field(index).with_type(column.type), column)
    return table


def known_rows(data: Any) -> int | None:
    """The number of rows of a table that is in memory."""
    if isinstance(data, Mapping):
        return len(next(iter(data.values()), ()))
    is_frame = _is(data, "polars", "DataFrame") or _is(data, "pandas", "DataFrame") or _is(data, "datasets", "Dataset")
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
