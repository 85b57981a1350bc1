"""The rows of a Hugging Face `Dataset` or `IterableDataset`, as its own users see them.

A dataset's bare Arrow table ignores `select`, `filter` and `shuffle`, and may hold only the paths of its images.
"""

import io
import json
import sys
from collections.abc import Iterator
from typing import Any

import datasets
import pyarrow as pa
from datasets.table import embed_table_storage

from tfr_arrow._core.sizes import CHUNK_BYTES
from tfr_arrow._core.types import storage_of

FIRST_BATCH_ROWS, MOST_BATCH_ROWS = 8, 16_384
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
        table = embed_table_storage(data[start : start + size]).combine_chunks()
        start, size = start + size, _next_size(table)
        yield table


def _tables_of_stream(data: Any) -> Iterator[pa.Table]:
    """The rows are taken one by one, since a stream's own Arrow format drops a key that a batch's first row lacks."""
    features, size = data.features, FIRST_BATCH_ROWS
    rows: list[dict[str, Any]] = []

    def table() -> pa.Table:
        return embed_table_storage(datasets.Dataset.from_list(rows, features=features).with_format("arrow")[:])

    for row in data.decode(False).with_format(None):
        rows.append(row)
        if len(rows) == size:
            yield (full := table())
            rows, size = [], _next_size(full)
    if rows:
        yield table()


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
        return {"bytes": file.getvalue(), "path": None}
    return value
