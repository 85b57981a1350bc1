"""Convert scalar Arrow types to the six types of MindRecord, and back."""

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from tfr_arrow._formats.mindrecord.fields import TYPES
from tfr_arrow._payloads.conform import conform, with_categories


def stored(array: pa.Array, type_name: str) -> pa.Array:
    """Values with no nulls, as their `stored_type`. Strings and bytes get 64-bit offsets."""
    if types.is_uint64(array.type) or types.is_temporal(array.type):
        return array.view(TYPES[type_name])
    if types.is_decimal(array.type):
        array = array.cast(pa.string())
    target = {"string": pa.large_string(), "bytes": pa.large_binary()}.get(type_name, TYPES[type_name])
    return array if array.type == target else array.cast(target)


def restored(items: pa.Array, kind: pa.DataType, categories: pa.Array | None) -> pa.Array:
    if types.is_uint64(kind):
        return items.view(kind)
    if not types.is_dictionary(kind):
        return conform(items, kind)
    # Another program's append may have brought values that are not among the categories.
    categories = restored(united(categories, items), kind.value_type, None)
    return with_categories(restored(items, kind.value_type, None), kind, categories)


def united(categories: pa.Array | None, more: pa.Array) -> pa.Array:
    """The categories, followed by those of `more` that are new."""
    return pc.unique(more if categories is None else pa.chunked_array([categories, more.cast(categories.type)]))
