"""The `tensors` option: arrays that are held in bytes, either raw or as a serialised TensorProto."""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from tfr_arrow._core.arrays import array_of_numbers, bounds_of, validity_of
from tfr_arrow._core.decoder import Columns
from tfr_arrow._core.types import is_bytes, is_list
from tfr_arrow._payloads.conform import conform
from tfr_arrow._payloads.misfit import Misfit
from tfr_arrow._payloads.nested import bytes_parts, list_parts, lists_of, picked, spread, tensors_of
from tfr_arrow._payloads.retyped import Conversion, Converted, Converting
from tfr_arrow._payloads.tensor_protos import DTYPES, STRING, TensorProtos, raw_values
from tfr_arrow.errors import SchemaError, unknown_column

CODES = {pa.type_for_alias(dtype.name): code for code, dtype in DTYPES.items() if dtype.name != "bfloat16"}
CODES[pa.binary()] = STRING
# A serialised TensorProto begins with its dtype and its shape.
DTYPE_TAG, SHAPE_TAG = 0x08, 0x12
Path = tuple[str, ...]


class TensorType(NamedTuple):
    """What a bytes value becomes. A `shape` of None is one dimension of any length."""

    type: pa.DataType
    value_type: pa.DataType
    shape: tuple[int, ...] | None

    @classmethod
    def of(cls, name: str, kind: pa.DataType) -> Self:
        if isinstance(kind, pa.FixedShapeTensorType):
            target = cls(kind, kind.value_type, tuple(kind.shape))
        elif pa.types.is_fixed_size_list(kind):
            target = cls(kind, kind.value_type, (kind.list_size,))
        elif is_list(kind):
            target = cls(pa.list_(kind.value_type), kind.value_type, None)
        else:
            target = cls(kind, kind, ())
        if target.value_type not in CODES:
            raise ValueError(
                f"tensors[{name!r}] must be the type of one tensor, such as "
                f"pa.fixed_shape_tensor(pa.uint8(), (28, 28)) or pa.list_(pa.float32()), not {kind}"
            )
        return target

    @property
    def dtype(self) -> str:
        return DTYPES[CODES[self.value_type]].name

    def __str__(self) -> str:
        return self.dtype + ("[any]" if self.shape is None else str(list(self.shape)))

    def holding(self, values: pa.Array, sizes: np.ndarray) -> pa.Array:
        if self.shape is None:
            return lists_of(bounds_of(sizes), values)
        return values if self.type == self.value_type else tensors_of(values, len(sizes), self.type)


def decode_tensors(array: pa.Array, target: TensorType) -> pa.Array:
    """A value is a TensorProto if its size rules out raw bytes, or if it is a valid one with values or dimensions."""
    if array.null_count == len(array):
        return pa.nulls(len(array), target.type)
    offsets, content = bytes_parts(array)
    valid, lengths = validity_of(array), np.diff(offsets)
    width = 0 if CODES[target.value_type] == STRING else np.dtype(target.dtype).itemsize
    is_raw = valid & (width > 0)
    is_raw &= lengths % max(width, 1) == 0 if target.shape is None else lengths == width * math.prod(target.shape)
    maybe_proto = valid & ~is_raw
    long = np.flatnonzero(lengths > 4)
    maybe_proto[long] |= (content[offsets[long]] == DTYPE_TAG) & (content[offsets[long] + 2] == SHAPE_TAG)
    parts = []
    if len(rows := np.flatnonzero(maybe_proto)):
        protos = TensorProtos(picked(array, rows))
        is_raw[rows] &= ~(protos.is_valid & ((protos.stored > 0) | (protos.ranks > 0)))
        chosen = np.flatnonzero(~is_raw[rows])
        parts.append((rows[chosen], _from_protos(protos, chosen, lengths[rows], target)))
    if len(rows := np.flatnonzero(is_raw)):
        content = bytes_parts(picked(array, rows))[1] if parts else content
        values = array_of_numbers(raw_values(content, target.dtype))
        parts.append((rows, target.holding(values, lengths[rows] // width)))
    return spread(len(array), target.type, *parts)


def _from_protos(protos: TensorProtos, rows: np.ndarray, lengths: np.ndarray, target: TensorType) -> pa.Array:
    fits = protos.is_valid & (protos.dtypes == CODES[target.value_type])
    if target.shape is None:  # Without a declared shape, padding could be of any size.
        fits &= (protos.ranks == 1) & (protos.stored == protos.sizes)
    else:
        fits &= protos.ranks == len(target.shape)
        for axis, size in enumerate(target.shape):
            fits &= protos.dim(axis) == size
    if len(wrong := rows[~fits[rows]]):
        row = wrong[0]
        found = protos.describe(row) if protos.dtypes[row] else f"{lengths[row]:,} bytes"
        raise Misfit(f"should be {target}, found {found}")
    if CODES[target.value_type] == STRING:
        values = conform(protos.strings(rows), target.value_type)
    else:
        values = array_of_numbers(protos.numbers(rows, target.dtype))
    return target.holding(values, protos.sizes[rows].astype(np.int64))


def _within(array: pa.Array, path: Path, convert: Callable[[pa.Array], pa.Array]) -> pa.Array:
    """Convert the values that lie inside any lists, and inside structs along the path."""
    valid = validity_of(array) if array.null_count else None
    if pa.types.is_list(array.type):
        offsets, items = list_parts(array)
        return lists_of(offsets, _within(items, path, convert), valid)
    if not path:
        return convert(array)
    fields, children, index = list(array.type), array.flatten(), array.type.get_field_index(path[0])
    children[index] = _within(children[index], path[1:], convert)
    fields[index] = fields[index].with_type(children[index].type)
    return pa.StructArray.from_arrays(children, fields=fields, mask=None if valid is None else array_of_numbers(~valid))


def within_lists(kind: pa.DataType) -> pa.DataType:
    return within_lists(kind.value_type) if pa.types.is_list(kind) else kind


def path_in(name: str, schema: pa.Schema) -> Path | None:
    """A column's name, or the names of a column and of struct fields in it, which `/` or `.` join."""
    if name in schema.names:
        return (name,)
    path, kind = tuple(re.split(r"[./]", name)), pa.struct(schema)
    for depth, part in enumerate(path):
        names = kind.names if pa.types.is_struct(kind) else []
        if part not in names and not depth:
            return None
        if part not in names:
            prefix = name[: len("/".join(path[:depth])) + 1]
            raise unknown_column(name, [prefix + other for other in names] or schema.names)
        kind = within_lists(kind.field(part).type)
    return path


@dataclass(frozen=True, eq=False)
class WithTensors(Converting):
    targets: Mapping[Path, TensorType]

    def output(self, inner_schema: pa.Schema, columns: Columns) -> Converted:
        schema, conversions = inner_schema, {}
        for name in {path[0] for path in self.targets} & set(schema.names):
            convert = partial(self._converted, name)
            conversions[name] = Conversion((name,), convert)
            field = schema.field(name)
            schema = schema.set(schema.get_field_index(name), field.with_type(convert(pa.nulls(0, field.type)).type))
        return schema, conversions

    def _converted(self, name: str, array: pa.Array) -> pa.Array:
        for path, target in self.targets.items():
            if path[0] == name:
                array = _within(array, path[1:], partial(_decoded, "/".join(path), target))
        return array


def _decoded(name: str, target: TensorType, array: pa.Array) -> pa.Array:
    if array.type == target.type:
        return array
    if not is_bytes(array.type) and not pa.types.is_null(array.type):
        raise SchemaError(
            f"`tensors` names {name!r}, which holds {array.type}, not bytes; schema_overrides shapes numbers"
        )
    return decode_tensors(array if pa.types.is_string(array.type) else conform(array, pa.binary()), target)
