"""Arrow data as Polars frames. A tensor becomes an Array of its shape, which Polars alone would make flat."""

import polars as pl
import pyarrow as pa

from tfr_arrow._core.tensors import has_part, is_tensor, without_tensors


def to_frame(data: pa.Table | pa.RecordBatch) -> pl.DataFrame:
    if not data.num_columns:
        return pl.DataFrame(height=len(data))
    names = data.schema.names
    # In a wide table, searching the serialized schema is far quicker than looking at each type in Python.
    has_tensors = b"arrow.fixed_shape_tensor" in data.schema.serialize().to_pybytes()
    for index, kind in enumerate(data.schema.types if has_tensors else ()):
        if has_part(kind, is_tensor):
            data = data.set_column(index, *_shaped(data.schema.field(index), data.column(index)))
    # Polars would rename a column called "", perhaps to another's name.
    stand_in = "_" + max(names, key=len)
    frame = pl.from_arrow(
        data.rename_columns([name or stand_in for name in names]) if "" in names else data, rechunk=False
    )
    assert isinstance(frame, pl.DataFrame)
    return frame.rename({stand_in: ""}) if "" in names else frame


def _shaped(field: pa.Field, column: pa.Array | pa.ChunkedArray) -> tuple[pa.Field, pa.Array | pa.ChunkedArray]:
    if isinstance(column, pa.Array):
        column = without_tensors(column)
    else:
        column = pa.chunked_array(map(without_tensors, column.chunks or [pa.nulls(0, field.type)]))
    return field.with_type(column.type), column
