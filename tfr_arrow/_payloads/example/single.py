"""One Example as a dict of Python values, without Arrow in between, for columns that hold features as they are."""

import pickle
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from tfr_arrow._core.arrays import bounds_of
from tfr_arrow._core.decoder import Columns, Decoder
from tfr_arrow._core.framing import masked_crc
from tfr_arrow._core.types import innermost, is_text
from tfr_arrow._kernels.example.fill import LIST, SCALAR
from tfr_arrow._kernels.example.tape import BYTES, CONTEXT, EMPTY, FLOAT, INT
from tfr_arrow._kernels.jit import PAD
from tfr_arrow._kernels.single_example import COLUMN_BYTES, GROWTH, pickle_example
from tfr_arrow._payloads.example.columns import ArrayPlan, ColumnNames, ColumnPlan, plan_columns
from tfr_arrow._payloads.example.decoder import ExampleDecoder


class SingleExamples:
    """Gives what the decoder's batch of that record would give as `to_pylist`."""

    def __init__(self, names: Sequence[str], plans: Sequence[ArrayPlan], strict: bool) -> None:
        self._names, self._strict = names, strict
        keys = [plan.key[1].encode() for plan in plans]
        bounds = bounds_of(np.array(list(map(len, keys))))
        forms = [(plan.kind, plan.shape == LIST, is_text(innermost(plan.type)[0])) for plan in plans]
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
        plans = {column.field.name: column.inputs[0] for column in planned if _is_as_stored(decoder, column)}
        if not plans.keys() >= set(names):
            return None
        return cls(names, [plans[name] for name in names], columns is None and not decoder.declared.complete)

    def row(self, data: np.ndarray, start: int, end: int) -> dict[str, Any] | None:
        """The row of the record at `data[start:end]`, or None if that needs the general decoder."""
        count = len(self._names)
        out = np.empty(GROWTH * (end - start) + COLUMN_BYTES * count + PAD, np.uint8)
        stop = pickle_example(out, data, start, end, self._table, self._keys, self._columns, self._strict)
        return None if stop < 0 else dict(zip(self._names, pickle.loads(out.data[8 * count : stop]), strict=True))


def _is_as_stored(decoder: ExampleDecoder, column: ColumnPlan) -> bool:
    if column.finish or len(column.inputs) != 1:
        return False
    key, shape, kind, _ = column.inputs[0]
    # A scalar's null stands for an empty list or for a missing feature, and a source that has both gets a list.
    is_plain = shape == LIST or (shape == SCALAR and not decoder.survey.flags_of(key) & EMPTY)
    return is_plain and key[0] == CONTEXT and kind in (BYTES, FLOAT, INT) and column.field.nullable
