"""Views and dictionaries as the plain arrays that Arrow's kernels take."""

import pyarrow as pa
from pyarrow import types


def plain_layout(array: pa.Array) -> pa.Array:
    """Most of Arrow's kernels refuse view types."""
    if types.is_string_view(array.type) or types.is_binary_view(array.type):
        return array.cast(pa.large_string() if types.is_string_view(array.type) else pa.large_binary())
    return array


def decoded(array: pa.Array) -> pa.Array:
    """A dictionary array's values."""
    return plain_layout(array.dictionary).take(array.indices)
