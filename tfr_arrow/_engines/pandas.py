"""Tensors in pandas: each cell is a NumPy array of the tensor's shape. pyarrow alone would make it flat."""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import types

from tfr_arrow._core.arrays import batch_of, bounds_of, numbers_of, validity_of
from tfr_arrow._core.tensors import (
    ANY,
    fixed_lengths,
    has_part,
    is_tensor,
    nested_type,
    tensor_type,
    variable_shape,
    variable_tensors,
    with_tensors,
    without_tensors,
)
from tfr_arrow._core.types import innermost, is_bytes, is_list
from tfr_arrow._payloads.layouts import movable
from tfr_arrow._payloads.nested import lists_of

# A key of a frame's `attrs`. Its value has the path of each column or struct field that was a struct of data and shape.
VARIABLE_SHAPES = "tfr_arrow.variable_shapes"


def frame_of(table: pa.Table) -> Any:
    if any(has_part(kind, _is_view) for kind in table.schema.types):  # pyarrow cannot convert views inside lists.
        empty = batch_of([pa.nulls(0, kind) for kind in table.schema.types], table.schema, 0)
        table = pa.Table.from_batches(map(movable, [empty, *table.to_batches()]))
    in_index = (table.schema.pandas_metadata or {}).get("index_columns", [])
    by_cell = {
        index: table.column(index)
        for index, field in enumerate(table.schema)
        if field.name not in in_index and has_part(field.type, _is_changed_by_pyarrow)
    }
    paths = [path for field in table.schema for path in _variable_paths([field.name], field.type)]
    for index in by_cell:
        table = table.set_column(index, table.field(index).name, pa.nulls(len(table)))
    # By default pyarrow turns integers with nulls into floats, which rounds the large ones.
    frame = table.to_pandas(integer_object_nulls=True)
    for index, column in by_cell.items():
        cells = (cell for chunk in column.chunks for cell in _cells(without_tensors(chunk)))
        position = sum(name not in in_index for name in table.column_names[:index])
        frame.isetitem(position, np.fromiter(cells, object, len(table)))
    if paths:
        frame.attrs[VARIABLE_SHAPES] = paths
    return frame


def with_variable_shapes(cell: Any, path: Sequence[str]) -> Any:
    """For writing a cell again: the arrays at this path of struct fields become structs of data and shape."""
    if isinstance(cell, list):
        return [with_variable_shapes(item, path) for item in cell]
    if isinstance(cell, dict) and path and path[0] in cell:
        return cell | {path[0]: with_variable_shapes(cell[path[0]], path[1:])}
    if path or type(cell) is not np.ndarray or cell.ndim < 2:
        return cell
    from tfr_arrow._payloads.python_values import column_of  # pyarrow.compute is slow to load.

    values = column_of("data", cell.ravel())
    kind = tensor_type(values.type, (ANY,) * cell.ndim)
    return variable_tensors(kind, lists_of(np.array([0, cell.size]), values), np.array([cell.shape]))[0]


def with_fixed_axes(column: pa.Array) -> pa.Array:
    """Give their shape back to tensors that pyarrow or Polars put in pandas as arrays inside arrays.

    Two levels of lists are left alone, since they are stored as a feature list. No format could store more.
    """
    import pyarrow.compute as pc  # It is slow to load.

    if innermost(column.type)[1] < 3:
        return column
    lengths, values = [], column
    while types.is_list(values.type):
        extremes = pc.min_max(pc.list_value_length(values)).as_py()
        lengths.append(extremes["min"] if extremes["min"] and extremes["min"] == extremes["max"] else ANY)
        values = values.flatten()
    return with_tensors(column.cast(nested_type(values.type, lengths))) if len(lengths) > 2 else column


def _counts_nanoseconds(kind: pa.DataType) -> bool:
    return (types.is_timestamp(kind) or types.is_duration(kind)) and kind.unit == "ns"


def _is_view(kind: pa.DataType) -> bool:
    return types.is_string_view(kind) or types.is_binary_view(kind)


def _is_changed_by_pyarrow(kind: pa.DataType) -> bool:
    """Its `to_pandas` flattens tensors, drops zones in lists and categories, and gives structs' nanoseconds as ints."""
    if (is_list(kind) or types.is_dictionary(kind)) and types.is_timestamp(kind.value_type):
        return kind.value_type.tz is not None
    if types.is_struct(kind) and any(_counts_nanoseconds(field.type) for field in kind):
        return True
    is_array = (
        is_list(kind) and is_list(kind.value_type) and any(map(types.is_fixed_size_list, (kind, kind.value_type)))
    )
    return is_array or is_tensor(kind) or bool(variable_shape(kind))


def _variable_paths(path: list[str], kind: pa.DataType) -> Iterator[list[str]]:
    if variable_shape(kind):
        yield path
    elif is_list(kind):
        yield from _variable_paths(path, kind.value_type)
    elif types.is_struct(kind):
        for field in kind:
            yield from _variable_paths([*path, field.name], field.type)


def _cells(array: pa.Array) -> list[Any]:
    if array.null_count:
        present = iter(_cells(array.drop_null()) if array.null_count < len(array) else ())
        return [next(present) if valid else None for valid in validity_of(array)]
    if types.is_struct(array.type) and array.type.num_fields:
        rows = zip(*map(_cells, array.flatten()), strict=True)
        if variable_shape(array.type):
            return [_reshaped(*row) for row in rows]
        return [dict(zip(array.type.names, row, strict=True)) for row in rows]
    if (block := _block(array)) is not None:
        return list(block)
    if not is_list(array.type):
        return array.to_pylist()
    import pyarrow.compute as pc  # It is slow to load.

    block = _block(items := array.flatten())
    cells = _cells(items) if block is None else block
    bounds = bounds_of(numbers_of(pc.list_value_length(array))).tolist()
    lists = [cells[start:stop] for start, stop in pairwise(bounds)]
    return list(map(_stacked, lists)) if block is None and types.is_fixed_size_list(array.type) else lists


def _stacked(items: Any) -> Any:
    """MindRecord's arrays of a shape such as [2, -1] are fixed-size lists of lists, which have one length in a row."""
    are_alike = all(isinstance(item, np.ndarray) and item.shape == items[0].shape for item in items)
    return np.stack(items) if items and are_alike else items


def _reshaped(data: Any, shape: Any) -> Any:
    """A struct that has the two fields need not be a tensor. If it is not, it stays a dict."""
    if isinstance(data, np.ndarray) and isinstance(shape, np.ndarray):
        lengths = shape.tolist()
        if min(lengths, default=0) >= 0 and math.prod(lengths) == len(data):
            return data.reshape(lengths)
    return {"data": data, "shape": shape}


def _block(array: pa.Array) -> np.ndarray | None:
    """All of an array as one NumPy array, if its rows have one shape and NumPy holds its values exactly."""
    kind, shape = fixed_lengths(array.type)
    if not (types.is_integer(kind) or types.is_floating(kind) or types.is_boolean(kind) or is_bytes(kind)):
        return None
    values = array
    for _ in shape:
        if values.null_count:
            return None
        values = values.flatten()
    return None if values.null_count else values.to_numpy(zero_copy_only=False).reshape(len(array), *shape)
