"""Make Arrow arrays of Python's and NumPy's values, each of which is kept exactly or refused.

Given a mix of types, `pa.array` turns True into 1.0, text into bytes and a datetime into a date. So it is only ever
given values of one type here, and `wider_type` decides what a mix becomes.
"""

import datetime
import sys
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import reduce
from itertools import chain
from operator import attrgetter, itemgetter
from types import NoneType
from typing import Any

import numpy as np
import pyarrow as pa

from tfr_arrow._payloads.misfit import Misfit
from tfr_arrow._payloads.widening import in_lists, lists_of, widened, wider_type
from tfr_arrow.errors import SchemaError

SIMPLE_TYPES = {bool: pa.bool_(), int: pa.int64(), float: pa.float64(), str: pa.string(), bytes: pa.binary()}
SEQUENCES = list, tuple, range, set, frozenset


def column_of(name: str, values: Sequence[Any] | np.ndarray) -> pa.Array:
    """A value for each row. The first axis of an array is its rows, and None is a null."""
    try:
        return _of_ndarray(values) if isinstance(values, np.ndarray) else _of_values(values)
    except Misfit as misfit:
        raise SchemaError(f"column {name!r} {misfit}") from None
    except (pa.ArrowInvalid, pa.ArrowTypeError, pa.ArrowNotImplementedError, OverflowError, UnicodeError) as error:
        raise SchemaError(f"column {name!r} cannot be stored: {error}") from None


def values_by_key(rows: Sequence[Mapping[Any, Any]]) -> dict[str, Sequence[Any]]:
    """Each key's value in each row, or None where a row lacks it. Keys are in the order of their first appearance."""
    keys = list(rows[0])
    if len(keys) > 1 and set(map(type, rows)) == {dict} and set(map(len, rows)) == {len(keys)}:
        try:
            return dict(zip(checked_names(keys), zip(*map(itemgetter(*keys), rows), strict=True), strict=True))
        except KeyError:
            pass  # The rows have equally many keys, but not the same ones.
    keys = checked_names(list(dict.fromkeys(chain.from_iterable(rows))))
    return {key: [row.get(key) for row in rows] for key in keys}


def checked_names(keys: list[Any]) -> list[str]:
    if wrong := [key for key in keys if not isinstance(key, str)]:
        raise SchemaError(f"the key {wrong[0]!r} cannot name a column or a field: keys must be text")
    return keys


def is_array_like(value: Any) -> bool:
    """Whether NumPy can read it as an array, as it can the tensors of PyTorch, TensorFlow and JAX."""
    is_frame = hasattr(value, "columns")  # NumPy would give all its columns one type.
    return hasattr(value, "__array__") and not isinstance(value, np.generic) and not is_frame


def list_method(value: Any) -> Callable[[Any], list[Any]] | None:
    """How to list the items of a series. NumPy would turn its nulls into NaN, and its integers into floats."""
    kind = type(value)
    from_pandas = getattr(kind, "tolist", None) if hasattr(kind, "isna") else None
    return getattr(kind, "to_pylist", None) or getattr(kind, "to_list", None) or from_pandas


def _of_values(values: Sequence[Any]) -> pa.Array:
    kinds = set(map(type, values))
    if not kinds - {NoneType}:
        return pa.nulls(len(values))
    if len(kinds - {NoneType}) == 1 and (simple := kinds & SIMPLE_TYPES.keys()):
        return _of_simple(values, simple.pop())
    return _of_one_class(values) if len(kinds) == 1 else _in_groups(values, type, _of_values)


def _in_groups(values: Sequence[Any], key: Callable[[Any], Hashable], convert: Callable[[Any], pa.Array]) -> pa.Array:
    """Convert the values that share a key together, and then join the results in the values' order."""
    keys = list(map(key, values))
    if len(set(keys)) == 1:
        return convert(values)
    groups = defaultdict(list)
    for index, each in enumerate(keys):
        groups[each].append(index)
    arrays = [convert([values[index] for index in group]) for group in groups.values()]
    kind = reduce(wider_type, (array.type for array in arrays))
    order = np.argsort(np.concatenate(list(groups.values())))
    return pa.concat_arrays([widened(array, kind) for array in arrays]).take(order)


def _of_simple(values: Sequence[Any], kind: type) -> pa.Array:
    try:
        array = pa.array(values, SIMPLE_TYPES[kind])
    except OverflowError:
        low, high = min(filter(None, values)), max(filter(None, values))
        if low < 0 or high >= 2**64:
            raise Misfit(f"has integers from {low} to {high}, which 64 bits cannot hold; write them as text") from None
        return pa.array(values, pa.uint64())
    if isinstance(array, pa.ChunkedArray):  # There is more than 2 GiB of it.
        return pa.array(values, pa.large_string() if kind is str else pa.large_binary())
    return array


def _of_one_class(values: Sequence[Any]) -> pa.Array:
    first = values[0]
    if isinstance(first, SEQUENCES):
        return lists_of(_of_values(list(chain.from_iterable(values))), _lengths(values))
    if isinstance(first, Mapping):
        fields = {key: _of_values(own) for key, own in values_by_key(values).items()}
        return pa.StructArray.from_arrays(fields.values(), fields) if fields else pa.array([{}] * len(values))
    if isinstance(first, np.ma.MaskedArray):
        return _of_values([cell.tolist() if np.ma.is_masked(cell) else cell.data for cell in values])
    if isinstance(first, np.ndarray):
        return _in_groups(values, lambda cell: (cell.dtype, cell.ndim == 1 or cell.shape), _of_like_arrays)
    if isinstance(first, np.generic) and not isinstance(first, str | bytes):
        return _in_groups(values, attrgetter("dtype"), lambda alike: _of_ndarray(np.array(alike)))
    if isinstance(first, pa.Scalar):
        return _in_groups(values, attrgetter("type"), pa.array)
    if to_list := list_method(first):
        return _of_values(list(map(to_list, values)))
    if is_array_like(first):
        return _of_values(list(map(np.asarray, values)))
    if (pandas := sys.modules.get("pandas")) and (first is pandas.NA or first is pandas.NaT):
        return pa.nulls(len(values))
    if isinstance(first, datetime.datetime | datetime.time | datetime.timedelta):
        return _in_groups(values, lambda value: str(getattr(value, "tzinfo", None)), _of_times)
    return pa.array(values)


def _of_times(values: Sequence[Any]) -> pa.Array:
    """Arrow would drop the zone of a time of day, and the nanoseconds of pandas' values."""
    if isinstance(values[0], datetime.time) and values[0].tzinfo:
        raise Misfit("has a time of day with a time zone, which Arrow cannot hold; write it as text")
    array = pa.array(values)
    if any(getattr(value, "nanosecond", 0) or getattr(value, "nanoseconds", 0) for value in values):
        return pa.array(values, pa.timestamp("ns", array.type.tz) if hasattr(array.type, "tz") else pa.duration("ns"))
    return array


def _of_like_arrays(cells: Sequence[np.ndarray]) -> pa.Array:
    """Cells of one dtype, which are all vectors or all of one shape."""
    if cells[0].ndim == 1:
        return lists_of(_of_ndarray(np.concatenate(cells)), _lengths(cells))
    return _of_ndarray(np.stack(cells))


def _of_ndarray(array: np.ndarray) -> pa.Array:
    flat, shape = (array if np.ma.isMaskedArray(array) else np.asarray(array)).reshape(-1), array.shape[1:]
    if array.dtype.names:
        fields = [_of_ndarray(flat[name]) for name in array.dtype.names]
        items = pa.StructArray.from_arrays(fields, array.dtype.names)
    elif array.dtype.kind in "OSUTV":  # Arrow would cut NumPy's text and bytes at the first zero.
        items = _of_values(flat.tolist())
    else:
        items = pa.array(flat.astype(flat.dtype.newbyteorder("="), copy=False))
    if len(shape) > 1 and all(shape) and array.dtype.kind in "biuf":
        storage = pa.FixedSizeListArray.from_arrays(items, int(np.prod(shape)))
        return pa.ExtensionArray.from_storage(pa.fixed_shape_tensor(items.type, shape), storage)
    return in_lists(items, len(array), shape)


def _lengths(values: Sequence[Any]) -> np.ndarray:
    return np.fromiter(map(len, values), np.int64, len(values))
