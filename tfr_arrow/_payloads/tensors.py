"""The `tensors` option: arrays that are held in bytes, either raw or as a serialised TensorProto."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
import pyarrow as pa

from tfr_arrow._core.arrays import array_of_numbers, bounds_of, validity_of
from tfr_arrow._core.options import ReadOptions
from tfr_arrow._core.tensors import (
    ANY,
    Shape,
    fixed_lengths,
    in_fixed_lists,
    nested_type,
    tensor_type,
    variable_shape,
    variable_tensors,
)
from tfr_arrow._core.type_names import MOST_VALUES, tensor_named, type_named
from tfr_arrow._core.types import is_bytes, is_list, type_name
from tfr_arrow._payloads.conform import conform
from tfr_arrow._payloads.declared import Declared
from tfr_arrow._payloads.embedded import Embedded, each_value, within_lists
from tfr_arrow._payloads.example.leaves import FEATURE_LIST_NAME
from tfr_arrow._payloads.misfit import Misfit
from tfr_arrow._payloads.nested import bytes_parts, lists_of, picked, spread, tensors_of
from tfr_arrow._payloads.tensor_protos import DTYPES, STRING, TensorProtos, raw_values
from tfr_arrow.errors import SchemaError

CODES = {pa.type_for_alias(dtype.name): code for code, dtype in DTYPES.items() if dtype.name != "bfloat16"}
CODES |= dict.fromkeys([pa.binary(), pa.large_binary(), pa.large_string()], STRING)
DTYPE_TAG, SHAPE_TAG, DIM_TAG = 0x08, 0x12, 0x12


def tensor_targets(given: Mapping[str, Any]) -> dict[str, Embedded]:
    """What the `tensors` option says of each name."""
    targets: dict[str, Embedded] = {}
    for name, field in Declared.of(ReadOptions(schema=given)).fields.items():
        text = given[name] if isinstance(given, Mapping) else None
        targets[name] = target = TensorType.named(text) if isinstance(text, str) else TensorType.of(field.type)
        if target.value_type not in CODES:
            raise ValueError(
                f"tensors[{name!r}] must be the type of a tensor of numbers, bools or strings, such as "
                f"uint8[28,28] or float32[-1,80], not {type_name(field.type)}"
            )
    return targets


@dataclass(frozen=True)
class TensorType(Embedded):
    """Each bytes value is a tensor of this `shape`, and becomes a `type`.

    `lists` is how many lists the user wrote round that type. They stand for the feature's steps, or for its values.
    With `may_be_one_item`, a TensorProto may lack the first axis, whose length is then 1.
    """

    type: pa.DataType
    value_type: pa.DataType
    shape: Shape
    lists: int = 0
    may_be_one_item: bool = False

    @classmethod
    def named(cls, text: str) -> Self:
        """A name says which lengths are a tensor's own and which are lists of tensors. An Arrow type cannot."""
        if tensor := tensor_named(text):
            return cls(tensor_type(*tensor), *tensor)
        if text.strip().startswith("list<") and (item := cls.named(text.strip()[5:-1].removeprefix("item: "))).shape:
            return replace(item, lists=item.lists + 1)
        return cls.of(type_named(text))

    @classmethod
    def of(cls, kind: pa.DataType) -> Self:
        if isinstance(kind, pa.FixedShapeTensorType):
            return cls(kind, kind.value_type, tuple(kind.shape))
        if shape := variable_shape(kind):
            value_type = kind.field("data").type.value_type
            return cls(tensor_type(value_type, shape), value_type, shape)
        if not is_list(kind) or pa.types.is_fixed_size_list(kind):
            return cls(kind, *fixed_lengths(kind))
        item = cls.of(kind.value_type)
        return replace(item, lists=item.lists + 1) if item.shape else item._in_a_list()

    @property
    def dtype(self) -> str:
        return DTYPES[CODES[self.value_type]].name

    def __str__(self) -> str:
        return f"{self.dtype}{list(self.shape)}"

    def decoded_column(self, name: str, field: pa.Field, array: pa.Array) -> pa.Array:
        if not is_bytes(stored := within_lists(array.type)) and not pa.types.is_null(stored):
            if self._is_decoded(array.type):
                return array
            raise SchemaError(
                f"`tensors` names {name!r}, which holds {stored}, not bytes; schema_overrides shapes numbers"
            )
        depth, target = _depth(array.type), self
        is_feature_list = depth > 1 or (depth > 0 and FEATURE_LIST_NAME in (field.metadata or {}))
        if is_feature_list and self._starts_with_steps:
            target = self._of_one_step()
        elif self.lists == depth + 1 and ANY not in self.shape:  # Each value holds a whole list of them.
            target = replace(self._in_a_list(), lists=depth, may_be_one_item=True)
        if not target.lists and not self.lists:
            return each_value(array, partial(target.decoded, name))
        try:
            array = conform(array, nested_type(stored, [ANY] * target.lists))
        except Misfit:
            fix = f"give the type list<list<{target}>> to keep them all"
            raise Misfit(f"should have one {target} in each step, found several values; {fix}") from None
        return each_value(array, partial(target.decoded, name))

    def stored_type(self, declared: pa.DataType) -> pa.DataType:
        return declared if self.lists or self._starts_with_steps else super().stored_type(declared)

    def decoded(self, name: str, array: pa.Array) -> pa.Array:
        """A value is a TensorProto if its size rules out raw bytes, or if it parses as one with axes or values."""
        if array.null_count == len(array):
            return pa.nulls(len(array), self.type)
        array = array if pa.types.is_string(array.type) else conform(array, pa.binary())
        offsets, content = bytes_parts(array)
        valid, lengths = validity_of(array), np.diff(offsets)
        is_raw = valid & self._may_be_raw(lengths)
        maybe_proto = valid & ~is_raw
        maybe_proto[_begin_like_protos(content, offsets)] = True
        parts = []
        if len(rows := np.flatnonzero(maybe_proto & valid)):
            protos = TensorProtos(picked(array, rows))
            is_raw[rows] &= ~((protos.ranks > 0) | (protos.is_valid & (protos.stored > 0)))
            chosen = np.flatnonzero(~is_raw[rows])
            parts.append((rows[chosen], self._from_protos(protos, chosen, lengths[rows])))
        if len(rows := np.flatnonzero(is_raw)):
            content = content if lengths.sum(where=is_raw) == len(content) else bytes_parts(picked(array, rows))[1]
            shapes = np.broadcast_to(np.array(self.shape, np.int64), (len(rows), len(self.shape)))
            if ANY in self.shape:
                shapes = np.where(shapes == ANY, lengths[rows, None] // np.int64(self._unit_bytes), shapes)
            parts.append((rows, self._holding(array_of_numbers(raw_values(content, self.dtype)), shapes)))
        return spread(len(array), self.type, *parts)

    @property
    def _starts_with_steps(self) -> bool:
        """Whether, in a feature list, the first axis is the steps."""
        return not self.lists and len(self.shape) > 1 and self.shape[0] == ANY

    def _of_one_step(self) -> Self:
        shape = self.shape[1:]
        kind = tensor_type(self.value_type, shape) if ANY in shape else nested_type(self.value_type, shape)
        return replace(self, type=kind, shape=shape, lists=1)

    def _in_a_list(self) -> Self:
        return replace(self, type=pa.list_(self.type), shape=(ANY, *self.shape))

    def _is_decoded(self, kind: pa.DataType) -> bool:
        """A file that was converted with this option reads with it too."""
        if kind == self.type or (self._starts_with_steps and kind == self._of_one_step().type):
            return True
        return is_list(kind) and self._is_decoded(kind.value_type)

    @property
    def _unit_bytes(self) -> int:
        """The raw size of a tensor, when each length that varies is 1."""
        return np.dtype(self.dtype).itemsize * abs(math.prod(self.shape))

    def _may_be_raw(self, lengths: np.ndarray) -> np.ndarray:
        if CODES[self.value_type] == STRING or self.shape.count(ANY) > 1:
            return np.zeros(len(lengths), bool)
        return lengths % np.int64(self._unit_bytes) == 0 if ANY in self.shape else lengths == self._unit_bytes

    def _from_protos(self, protos: TensorProtos, rows: np.ndarray, lengths: np.ndarray) -> pa.Array:
        rank, declared = len(self.shape), np.array(self.shape, np.int64)
        shapes = protos.last_lengths(rank)
        fits = protos.is_valid & (protos.dtypes == CODES[self.value_type])
        fits &= (protos.ranks == rank) | (self.may_be_one_item & (protos.ranks == rank - 1))
        fits &= np.where(declared == ANY, shapes <= MOST_VALUES, shapes == declared).all(axis=1)
        if ANY in self.shape:  # Without a declared size, a few bytes could ask for any amount of padding.
            fits &= protos.stored == protos.sizes
        if len(wrong := rows[~fits[rows]]):
            raise self._misfit(protos, wrong[0], int(lengths[wrong[0]]))
        if CODES[self.value_type] == STRING:
            values = conform(protos.strings(rows), self.value_type)
        else:
            values = array_of_numbers(protos.numbers(rows, self.dtype))
        return self._holding(values, shapes[rows])

    def _misfit(self, protos: TensorProtos, row: int, size: int) -> Misfit:
        is_proto = protos.dtypes[row] in DTYPES or (protos.dtypes[row] and protos.ranks[row])
        found = protos.describe(row) if is_proto else f"{size:,} bytes"
        if self.shape.count(ANY) > 1 and not is_proto:
            fix = "; raw bytes do not say their shape, so only one length can be -1"
        elif self.lists and ANY not in self.shape:
            fix = f"; if each value or step holds a list of those, give the type list<{self._in_a_list()}>"
        elif len(self.shape) > 1 and ANY not in self.shape and self._is_one_item(protos, row, size):
            fix = f"; for one tensor a step, give the type list<{self._of_one_step()}>"
        else:
            fix = ""
        return Misfit(f"should be {self}, found {found}{fix}")

    def _is_one_item(self, protos: TensorProtos, row: int, size: int) -> bool:
        """Whether a value has this shape without its first axis."""
        if protos.is_valid[row]:
            return protos.shape(row) == self.shape[1:]
        return bool(self._of_one_step()._may_be_raw(np.array([size]))[0])

    def _holding(self, values: pa.Array, shapes: np.ndarray) -> pa.Array:
        """An array of `type`, from all its values and each tensor's shape."""
        if ANY not in self.shape:
            return _of_fixed_type(values, len(shapes), self.type)
        if ANY in self.shape[1:]:
            return variable_tensors(self.type, lists_of(bounds_of(shapes.prod(axis=1)), values), shapes)
        offsets = bounds_of(shapes[:, 0])
        return lists_of(offsets, _of_fixed_type(values, int(offsets[-1]), self.type.value_type))


def _begin_like_protos(content: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """The values that begin with a dtype and then a shape, which is empty or begins with a dimension."""
    rows = np.flatnonzero(np.diff(offsets) > 4)
    rows = rows[content.take(offsets[rows]) == DTYPE_TAG]
    starts = offsets[rows]
    return rows[(content[starts + 2] == SHAPE_TAG) & ((content[starts + 3] == 0) | (content[starts + 4] == DIM_TAG))]


def _of_fixed_type(values: pa.Array, count: int, kind: pa.DataType) -> pa.Array:
    if isinstance(kind, pa.FixedShapeTensorType):
        return tensors_of(values, count, kind)
    return in_fixed_lists(values, count, fixed_lengths(kind)[1])


def _depth(kind: pa.DataType) -> int:
    return 1 + _depth(kind.value_type) if is_list(kind) else 0
