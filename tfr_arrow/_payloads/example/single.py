"""One Example as a dict of Python values, without Arrow in between, for columns of numbers, text and bytes."""

import pickle
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import pyarrow as pa

from tfr_arrow._core.arrays import bounds_of
from tfr_arrow._core.decoder import Columns, Decoder
from tfr_arrow._core.framing import masked_crc
from tfr_arrow._core.types import is_text
from tfr_arrow._kernels.example.fill import LIST, SCALAR
from tfr_arrow._kernels.example.tape import BYTES, CONTEXT, EMPTY, FLOAT, INT
from tfr_arrow._kernels.jit import PAD
from tfr_arrow._kernels.single_example import COLUMN_BYTES, GROWTH, pickle_example
from tfr_arrow._payloads.example.columns import ColumnNames, ColumnPlan, plan_columns
from tfr_arrow._payloads.example.decoder import ExampleDecoder

# The types whose Python values are the same as those of each kind of feature, or are bools.
ITEM_TYPES = {
    BYTES: (pa.string(), pa.large_string(), pa.string_view(), pa.binary(), pa.large_binary(), pa.binary_view()),
    FLOAT: (pa.float32(), pa.float64()),
    INT: (pa.bool_(), *(pa.type_for_alias(f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64))),
}


class SingleExamples:
    """Gives what the decoder's batch of that record would give as `to_pylist`."""

    def __init__(self, names: Sequence[str], forms: Sequence[tuple[int, ...]], strict: bool) -> None:
        self._names, self._strict = names, strict
        keys = [name.encode() for name in names]
        bounds = bounds_of(np.array(list(map(len, keys))))
        self._columns = np.ascontiguousarray(np.column_stack([bounds[:-1], bounds[1:], forms]), np.int64)
        self._keys = np.frombuffer(b"".join(keys) + bytes(PAD), np.uint8)
        self._table = np.full(4 << len(keys).bit_length(), -1, np.int64)
        for column, key in enumerate(keys):
            slot = masked_crc(key) % len(self._table)
            while self._table[slot] >= 0:
                slot = (slot + 1) % len(self._table)
            self._table[slot] = column

    @classmethod
    def of(cls, decoder: Decoder, columns: Columns, names: Sequence[str]) -> Self | None:
        """For the columns `names`, which `columns` gave. None if any of them needs the general decoder."""
        if not isinstance(decoder, ExampleDecoder) or not names:
            return None
        naming = ColumnNames.of(decoder.survey, decoder.feature_lists)
        planned = plan_columns(decoder.survey, naming, decoder.declared, decoder.scalars, columns)
        forms = {column.field.name: form for column in planned if (form := _form_of(decoder, column))}
        if not forms.keys() >= set(names):
            return None
        return cls(names, [forms[name] for name in names], columns is None and not decoder.declared.complete)

    def row(self, data: np.ndarray, start: int, end: int) -> dict[str, Any] | None:
        """The row of the record at `data[start:end]`, or None if that needs the general decoder."""
        count = len(self._names)
        out = np.empty(GROWTH * (end - start) + COLUMN_BYTES * count + PAD, np.uint8)
        stop = pickle_example(out, data, start, end, self._table, self._keys, self._columns, self._strict)
        return None if stop < 0 else dict(zip(self._names, pickle.loads(out.data[8 * count : stop]), strict=True))


def _form_of(decoder: ExampleDecoder, column: ColumnPlan) -> tuple[int, ...] | None:
    """The column's row in the kernel's table, from KIND on. None unless its Python values are those that are stored."""
    field, survey = column.field, decoder.survey
    is_converted = column.finish and field.name in survey.hints.columns and field.name in decoder.declared.fields
    if is_converted or len(column.inputs) != 1:
        return None
    key, shape, kind, _ = column.inputs[0]
    is_list = isinstance(field.type, pa.ListType | pa.LargeListType | pa.FixedSizeListType)
    if key != (CONTEXT, field.name) or shape != (LIST if is_list else SCALAR):
        return None
    # A scalar's null stands for an empty list or for a missing feature, and a source that has both gets a list.
    if not is_list and survey.flags_of(key) & EMPTY:
        return None
    item = field.type.value_type if is_list else field.type
    if item not in ITEM_TYPES.get(kind, ()):
        return None
    count = getattr(field.type, "list_size", -1) if is_list else 1
    low, high = 0, 1
    if pa.types.is_integer(item):
        limits = np.iinfo(str(item))
        low, high = limits.min, min(limits.max, 2**63 - 1)
    return kind, is_list, count, field.nullable, is_text(item), item == pa.bool_(), low, high
