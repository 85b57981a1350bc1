"""Take a batch's columns apart into the values of their fields, and refuse or fill what MindRecord cannot hold."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from tfr_arrow._core.arrays import numbers_of
from tfr_arrow._formats.mindrecord.columns import VARIABLE_LISTS, ColumnSpec, Items
from tfr_arrow._formats.mindrecord.fields import TYPES, FieldSpec
from tfr_arrow._formats.mindrecord.leaf_types import stored
from tfr_arrow._payloads.categories import categories_of, has_fixed_codes
from tfr_arrow._payloads.layouts import decoded, plain_layout
from tfr_arrow.errors import SchemaError


def parsed_fill(value: Any) -> Any:
    """The command gives every value as text."""
    try:
        return json.loads(value) if isinstance(value, str) else value
    except ValueError:
        return value


@dataclass
class Flattened:
    """`values` and `categories` are by field name. `fills` has what replaces nulls, by `parent/child` name."""

    rows: int
    first_row: int
    fills: Mapping[str, Any]
    values: dict[str, Items] = field(default_factory=dict)
    categories: dict[str, pa.Array] = field(default_factory=dict)

    def add(self, column: ColumnSpec, array: pa.Array) -> None:
        self._column = column.arrow
        self._descend(column.arrow.name, array, np.ones(self.rows, np.int64), iter(column.fields))

    def _descend(self, name: str, array: pa.Array, counts: np.ndarray, fields: Iterator[FieldSpec]) -> None:
        """`counts` has the number of the array's elements in each row."""
        kind = array.type
        if isinstance(kind, pa.BaseExtensionType):
            self._descend(name, array.storage, counts, fields)
        elif types.is_struct(kind):
            for child, values in zip(kind, array.flatten(), strict=True):
                self._descend(f"{name}/{child.name}", values, counts, fields)
        elif types.is_fixed_size_list(kind):
            self._descend(name, self._filled(name, array, counts).flatten(), counts * kind.list_size, fields)
        elif isinstance(kind, VARIABLE_LISTS):
            array = self._filled(name, array, counts)
            lengths = numbers_of(pc.list_value_length(array)).astype(np.int64).reshape(self.rows, -1)
            if len(uneven := np.flatnonzero((lengths != lengths[:, :1]).any(axis=1))):
                reason = f"column {name!r} has lists of different lengths in row {self.first_row + uneven[0]}"
                raise SchemaError(f"{reason}, and MindRecord's arrays are rectangular")
            self._descend(name, array.flatten(), lengths.sum(axis=1), fields)
        else:
            leaf = next(fields)
            if types.is_time(kind) or types.is_date64(kind):
                array.validate(full=True)  # A value out of range could not be read back.
            if types.is_dictionary(kind):
                # A stream's unordered dictionaries may differ without end, and the header has only so much room.
                if kind.ordered or (self.first_row == 0 and has_fixed_codes(self._column, kind)):
                    self.categories[leaf.name] = stored(categories_of(array), leaf.type).cast(TYPES[leaf.type])
                array = decoded(array)
            self.values[leaf.name] = Items(stored(self._filled(name, plain_layout(array), counts), leaf.type), counts)

    def _filled(self, name: str, array: pa.Array, counts: np.ndarray) -> pa.Array:
        if not array.null_count:
            return array
        kind, given = array.type, self.fills.get(name)
        is_text = kind in (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())
        value = given if is_text else parsed_fill(given)
        if value is None or (types.is_nested(kind) and not isinstance(value, list | tuple | np.ndarray)):
            row = self.first_row + np.searchsorted(counts.cumsum(), pc.index(array.is_null(), True).as_py(), "right")
            example = "[...]" if types.is_nested(kind) else '""' if is_text else "0"
            raise SchemaError(
                f"column {name!r} has a null in row {row}, and MindRecord has no nulls; fill them with"
                f" fill_null={{{name!r}: {example}}} (--fill-null NAME=VALUE), or leave the column out"
            )
        if types.is_fixed_size_list(kind) and not types.is_nested(kind.value_type):
            value = np.array(value, object).ravel().tolist()  # A tensor is stored flat, and may be given in its shape.
        try:
            needs_parsing = isinstance(given, str) and (types.is_decimal(kind) or isinstance(value, str))
            scalar = pa.scalar(given).cast(kind) if needs_parsing else pa.scalar(value).cast(kind)
            return array.fill_null(scalar)
        except (pa.ArrowException, OverflowError):
            raise SchemaError(f"fill_null has {given!r} for column {name!r}, which is no {kind}") from None
