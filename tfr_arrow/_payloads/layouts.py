"""Views, runs and dictionaries as the plain arrays that Arrow's kernels take."""

import numpy as np
import pyarrow as pa
from pyarrow import types

from tfr_arrow._core.arrays import array_of_numbers, batch_of


def plain_layout(array: pa.Array) -> pa.Array:
    """Most of Arrow's kernels refuse view types."""
    is_view = types.is_string_view(array.type) or types.is_binary_view(array.type)
    return array.cast(_without_views(array.type)) if is_view else array


def decoded(array: pa.Array) -> pa.Array:
    """A dictionary array's values."""
    return plain_layout(array.dictionary).take(array.indices)


def take_rows(batch: pa.RecordBatch, rows: np.ndarray) -> pa.RecordBatch:
    """Some of a batch's rows, whatever its types. `rows` must be sorted."""
    if len(rows) == len(batch) or not batch.num_columns or not len(rows) or rows[-1] - rows[0] == len(rows) - 1:
        return batch.slice(int(rows[0]) if len(rows) and batch.num_columns else 0, len(rows))
    return restored(movable(batch).take(array_of_numbers(rows)), batch.schema)


def movable(batch: pa.RecordBatch) -> pa.RecordBatch:
    """A batch whose rows Arrow can reorder, which it cannot do for views of bytes or for runs. See `restored`."""
    for index, field in enumerate(batch.schema):
        if (kind := _without_views(field.type)) != field.type:
            batch = batch.set_column(index, field.with_type(kind), _cast(batch.column(index), kind))
    return batch


def restored(batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    if batch.schema == schema:
        return batch
    return batch_of(list(map(_cast, batch.columns, schema.types)), schema, len(batch))


def _cast(array: pa.Array, kind: pa.DataType) -> pa.Array:
    """Arrow has no cast to or from runs, at any depth."""
    import pyarrow.compute as pc

    if array.type == kind:
        return array
    if "run_end_encoded<" not in f"{array.type}{kind}":
        return array.cast(kind)
    if types.is_run_end_encoded(array.type):
        return _cast(pc.run_end_decode(array), kind)
    if types.is_run_end_encoded(kind):
        return pc.run_end_encode(_cast(array, kind.value_type), kind.run_end_type)
    if types.is_struct(kind):
        children = [_cast(array.field(index), child.type) for index, child in enumerate(kind)]
        return pa.StructArray.from_arrays(children, fields=list(kind), mask=array.is_null())
    own, values = array.buffers()[: kind.num_buffers], _cast(array.values, kind.field(0).type)
    return pa.Array.from_buffers(kind, len(array), own, offset=array.offset, children=[values])


def _without_views(kind: pa.DataType) -> pa.DataType:
    def child(field: pa.Field) -> pa.Field:
        return field.with_type(_without_views(field.type))

    if isinstance(kind, pa.BaseExtensionType):
        return kind if (plain := _without_views(kind.storage_type)) == kind.storage_type else plain
    if types.is_run_end_encoded(kind):
        return _without_views(kind.value_type)
    if types.is_struct(kind):
        return pa.struct(map(child, kind))
    if types.is_map(kind):
        return pa.map_(child(kind.key_field), child(kind.item_field), kind.keys_sorted)
    if types.is_list(kind) or types.is_fixed_size_list(kind):
        return pa.list_(child(kind.value_field), getattr(kind, "list_size", -1))
    if types.is_large_list(kind):
        return pa.large_list(child(kind.value_field))
    return (
        pa.large_string() if types.is_string_view(kind) else pa.large_binary() if types.is_binary_view(kind) else kind
    )
