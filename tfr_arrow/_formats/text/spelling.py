"""Which columns text can hold, and the form in which Polars spells their values without changing them."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from tfr_arrow._core.arrays import numbers_of
from tfr_arrow._core.tensors import tensors_as_lists
from tfr_arrow._core.types import LISTS, is_binary, is_text, is_time, item_type, type_name, unwrapped
from tfr_arrow._payloads.layouts import decoded
from tfr_arrow._payloads.widening import lists_of
from tfr_arrow.errors import SchemaError

SPELLED = types.is_null, types.is_boolean, types.is_integer, types.is_floating, types.is_decimal, is_text, is_time
# The first moment of the year 1 and the last of 9999, in seconds since 1970.
FIRST_SECOND, LAST_SECOND = -62135596800, 253402300799
TICKS_A_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


def cannot_hold(column: str, what: str, way_out: str, *, is_json: bool) -> SchemaError:
    format = "JSON Lines" if is_json else "CSV"
    return SchemaError(f"column {column!r} cannot be stored: {format} cannot hold {what}; {way_out}")


def check_type(column: str, kind: pa.DataType, *, is_json: bool) -> None:
    inner = unwrapped(kind)
    if is_json and isinstance(inner, LISTS):
        check_type(column, item_type(inner), is_json=True)
    elif is_json and types.is_struct(inner) and inner.num_fields:
        for field in inner:
            check_type(column, field.type, is_json=True)
    elif not any(test(inner) for test in SPELLED):
        way_out = "leave it out with exclude= (--exclude)"
        if is_binary(inner):
            way_out += ", or if it is text declare that in schema_overrides="
        elif not is_json:
            way_out += ", or write JSON Lines"
        raise cannot_hold(column, type_name(kind), way_out, is_json=is_json)


def spellable(column: str, array: pa.Array, *, is_json: bool) -> pa.Array:
    """The same values in a type that Polars writes exactly. Raises for a value that the format cannot hold."""
    kind = array.type
    if types.is_integer(kind) or types.is_string(kind):
        return array
    if isinstance(kind, pa.BaseExtensionType):
        plain = tensors_as_lists(array) if isinstance(kind, pa.FixedShapeTensorType) else array.storage
        return spellable(column, plain, is_json=is_json)
    if types.is_dictionary(kind):
        return spellable(column, decoded(array), is_json=is_json)
    if types.is_struct(kind):
        children = [spellable(column, child, is_json=is_json) for child in array.flatten()]
        return pa.StructArray.from_arrays(children, kind.names, mask=array.is_null())
    if isinstance(kind, LISTS):
        lists = array.cast(pa.list_(item_type(kind))) if types.is_map(kind) else array
        items = spellable(column, lists.flatten(), is_json=is_json)
        return lists_of(items, numbers_of(pc.list_value_length(lists).fill_null(0)), array.is_null())
    if types.is_floating(kind):
        array = array.cast(pa.float32()) if types.is_float16(kind) else array
        if is_json and pc.is_finite(array).false_count:  # Polars would write a null.
            raise cannot_hold(column, "NaN or infinity", "filter such rows out, or write CSV", is_json=True)
    elif types.is_timestamp(kind) or types.is_date(kind):
        _check_years(column, array, is_json=is_json)
    elif types.is_duration(kind):
        return array.view(pa.int64())
    return array.cast(pa.string()) if types.is_decimal(kind) else array


def _check_years(column: str, array: pa.Array, *, is_json: bool) -> None:
    """Polars wraps around or fails on dates that are far enough away."""
    ticks = numbers_of(array.view(pa.int32() if types.is_date32(array.type) else pa.int64()).drop_null())
    unit = getattr(array.type, "unit", "ms")
    seconds = ticks.astype(np.int64) * 86400 if types.is_date32(array.type) else ticks // TICKS_A_SECOND[unit]
    if ((seconds < FIRST_SECOND) | (seconds > LAST_SECOND)).any():
        way_out = "declare it as int64 in schema_overrides="
        raise cannot_hold(column, "a date outside the years 1 to 9999", way_out, is_json=is_json)
