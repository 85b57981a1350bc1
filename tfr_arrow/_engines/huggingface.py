"""The rows of a Hugging Face `Dataset` or `IterableDataset`, as its own users see them.

A dataset's bare Arrow table ignores `select`, `filter` and `shuffle`, and may hold only the paths of its images.
"""

import io
import json
import sys
from collections.abc import Iterator
from itertools import islice
from typing import Any

import datasets
import pyarrow as pa
from datasets.features.features import require_storage_embed
from datasets.table import embed_table_storage, table_cast

from tfr_arrow._core.sizes import CHUNK_BYTES
from tfr_arrow._core.types import storage_of

FIRST_BATCH_ROWS, MOST_BATCH_ROWS = 8, 16_384
# A stream of Arrow tables takes one size of batch, before any row has been seen.
STREAMED_ROWS = 256
MODES_OF_PNG = "1", "L", "LA", "P", "RGB", "RGBA", "I;16"


def rows_of(data: Any) -> pa.RecordBatchReader | Iterator[dict[str, Any]]:
    """Batches if the dataset knows its features, and otherwise a dict for each row."""
    if isinstance(data, dict):
        raise TypeError(f"this {type(data).__name__} holds the splits {list(data)}; write each of them by itself")
    if isinstance(data, datasets.Dataset):
        data = _with_shown_columns(data)
        tables = _tables_of_dataset(data)
    elif data.features is None:
        return map(_with_image_files, data.with_format(None))
    else:
        tables = _tables_of_stream(data)
    schema = pa.schema(_field(field, data.features[field.name]) for field in data.features.arrow_schema)
    batches = (batch for table in tables for batch in table.cast(schema).to_batches())
    return pa.RecordBatchReader.from_batches(schema, batches)


def _with_shown_columns(data: Any) -> Any:
    shown = data.format
    if shown["type"] == "custom":
        raise ValueError("this dataset has a transform; apply it with .map(), or drop it with .with_format(None)")
    return data if shown["output_all_columns"] else data.select_columns(shown["columns"])


def _next_size(table: pa.Table) -> int:
    """How many rows like these make a batch. It grows slowly, because the first rows may be small by chance."""
    return max(min(len(table) * CHUNK_BYTES // max(table.nbytes, 1), 4 * len(table), MOST_BATCH_ROWS), 1)


def _tables_of_dataset(data: Any) -> Iterator[pa.Table]:
    data, start, size = data.with_format("arrow"), 0, FIRST_BATCH_ROWS
    while start < len(data):
        table = _embedded(data[start : start + size], data.features)
        start, size = start + size, _next_size(table)
        yield table


def _tables_of_stream(data: Any) -> Iterator[pa.Table]:
    features, size = data.features, FIRST_BATCH_ROWS
    data = data.decode(False)
    if data._ex_iterable.iter_arrow:
        size = size if require_storage_embed(features) else STREAMED_ROWS
        yield from (_embedded(table, features) for table in data.with_format("arrow").iter(size))
        return
    # The stream's own conversion of dicts to Arrow would drop a key that the first row of a batch lacks.
    rows = iter(data.with_format(None))
    while some := list(islice(rows, size)):
        table = _embedded(datasets.Dataset.from_list(some, features=features).data.table, features)
        size = _next_size(table)
        yield table


def _embedded(table: pa.Table, features: Any) -> pa.Table:
    """The table with the bytes of the files that it knows only by their paths."""
    table = embed_table_storage(table_cast(table, features.arrow_schema)).combine_chunks()
    for index, field in enumerate(table.schema):
        if require_storage_embed(features[field.name]):
            table = table.set_column(index, field, [_with_paths(table[index].combine_chunks(), features[field.name])])
    return table


def _with_paths(array: pa.Array, feature: Any) -> pa.Array:
    """A file without a path gets an empty one, because MindRecord and an Example's lists cannot hold a null."""
    if not require_storage_embed(feature):
        return array
    if isinstance(feature, datasets.List | datasets.LargeList):
        own, items = array.buffers()[: array.type.num_buffers], _with_paths(array.values, feature.feature)
        return pa.Array.from_buffers(array.type, len(array), own, offset=array.offset, children=[items])
    children = dict(zip(array.type.names, array.flatten(), strict=True))
    if isinstance(feature, dict):
        children = {name: _with_paths(child, feature[name]) for name, child in children.items()}
    elif "path" in children:
        children["path"] = children["path"].fill_null("")
    return pa.StructArray.from_arrays(list(children.values()), fields=list(array.type), mask=array.is_null())


def _field(field: pa.Field, feature: Any) -> pa.Field:
    """The field without `datasets`' own array types, which no other program knows, and with its class names."""
    kind = field.type
    if isinstance(feature, datasets.ClassLabel):
        return field.with_metadata({"class_names": json.dumps(list(map(str, feature.names)))})
    if isinstance(feature, dict):
        return field.with_type(pa.struct(_field(child, feature[child.name]) for child in kind))
    if isinstance(feature, datasets.List | datasets.LargeList):
        item = _field(kind.value_field, feature.feature)
        size = getattr(kind, "list_size", -1)
        lists = pa.large_list(item.type) if pa.types.is_large_list(kind) else pa.list_(item.type, size)
        return pa.field(field.name, lists, metadata=item.metadata)
    return field.with_type(storage_of(kind)) if isinstance(kind, pa.ExtensionType) else field


def _with_image_files(value: Any) -> Any:
    """A stream without features gives decoded pictures. They become files again, in a format that loses nothing."""
    if isinstance(value, dict):
        return {key: _with_image_files(item) for key, item in value.items()}
    if isinstance(value, list) and value and not isinstance(value[0], int | float | str):
        return list(map(_with_image_files, value))
    if "PIL.Image" in sys.modules and isinstance(value, sys.modules["PIL.Image"].Image):
        value.save(file := io.BytesIO(), "PNG" if value.mode in MODES_OF_PNG else "TIFF")
        return {"bytes": file.getvalue(), "path": ""}
    return value
