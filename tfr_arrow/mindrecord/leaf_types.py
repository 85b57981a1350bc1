"""Scalar Arrow types to the six types of MindRecord, and back."""

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from tfr_arrow.mindrecord.fields import TYPES
from tfr_arrow.payloads.conform import Misfit, conform


def stored(array: pa.Array, type_name: str) -> pa.Array:
    """Values with no nulls, as their `stored_type`. Strings and bytes get 64-bit offsets."""
    if types.is_uint64(array.type) or types.is_temporal(array.type):
        return array.view(TYPES[type_name])
    if types.is_decimal(array.type):
        array = array.cast(pa.string())
    return array.cast({"string": pa.large_string(), "bytes": pa.large_binary()}.get(type_name, TYPES[type_name]))


def restored(items: pa.Array, kind: pa.DataType, categories: pa.Array | None) -> pa.Array:
    if types.is_uint64(kind):
        return items.view(kind)
    if not types.is_dictionary(kind):
        return conform(items, kind)
    known = with_categories(categories, items)
    try:
        indices = pc.index_in(items, known).cast(kind.index_type)
    except pa.ArrowInvalid:
        raise Misfit(f"should be {kind}, found too many different values") from None
    return pa.DictionaryArray.from_arrays(indices, restored(known, kind.value_type, None), ordered=kind.ordered)


def with_categories(categories: pa.Array | None, more: pa.Array) -> pa.Array:
    """The categories, followed by those of `more` that are new."""
    return pc.unique(more if categories is None else pa.chunked_array([categories, more.cast(categories.type)]))
