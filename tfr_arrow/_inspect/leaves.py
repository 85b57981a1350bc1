"""Reach the values that each row of a batch has of a feature, through any structs and lists."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfr_arrow._core.arrays import bounds_of, numbers_of, validity_of
from tfr_arrow._core.types import LISTS
from tfr_arrow._inspect.tallies import Leaf


class LeafValues:
    """One batch's columns. A feature is flattened only when it is first asked for."""

    def __init__(self, columns: Mapping[str, pa.Array], rows: int) -> None:
        self._columns, self._rows = columns, rows
        self._flat: dict[tuple[str, tuple[int, ...]], tuple[pa.Array, np.ndarray]] = {}

    def flat(self, leaf: Leaf) -> tuple[pa.Array, np.ndarray]:
        """The values end to end, and the bounds of each row's among them."""
        key = leaf.column, leaf.fields
        if key not in self._flat:
            column = self._columns[leaf.column] if leaf.column in self._columns else pa.nulls(self._rows)
            self._flat[key] = _flattened(column, leaf.fields)
        return self._flat[key]

    def of_row(self, leaf: Leaf, row: int) -> pa.Array:
        values, bounds = self.flat(leaf)
        return values.slice(bounds[row], bounds[row + 1] - bounds[row])


def lengths_or_zero(lengths: pa.Array) -> np.ndarray:
    if not lengths.null_count:
        return numbers_of(lengths)
    filled = np.zeros(len(lengths), np.int64)
    filled[validity_of(lengths)] = numbers_of(lengths.drop_null())
    return filled


def _flattened(values: pa.Array, fields: tuple[int, ...]) -> tuple[pa.Array, np.ndarray]:
    bounds = np.arange(len(values) + 1)
    while not isinstance(kind := values.type, pa.FixedShapeTensorType):
        if isinstance(kind, pa.BaseExtensionType):
            values = values.storage
        elif pa.types.is_dictionary(kind):
            values = values.dictionary_decode()
        elif pa.types.is_map(kind):
            values = values.cast(pa.list_(kind.field(0)))
        elif isinstance(kind, LISTS):
            bounds = bounds_of(lengths_or_zero(pc.list_value_length(values)))[bounds]
            values = values.flatten()
        elif fields and pa.types.is_struct(kind):
            values, fields = values.flatten()[fields[0]], fields[1:]
        else:
            break
    return values, bounds
