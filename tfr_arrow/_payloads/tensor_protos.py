"""Serialised TensorProtos, many at a time. Callers must check a shape before they ask for its values."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tfr_arrow._core.arrays import array_of_numbers, bounds_of, numbers_of
from tfr_arrow._payloads.message.descriptors import Field, Types
from tfr_arrow._payloads.message.parser import MessageParser
from tfr_arrow._payloads.message.tables import Unfolding
from tfr_arrow._payloads.misfit import Misfit
from tfr_arrow._payloads.nested import bytes_parts, lengths_of, list_parts, picked

# The field numbers are those of tensorflow/core/framework/tensor.proto and tensor_shape.proto.
_VALUE_FIELDS = {5: "float", 6: "double", 7: "int32", 8: "bytes", 10: "int64", 11: "bool", 16: "uint32", 17: "uint64"}
TENSOR_MESSAGES = {
    "TensorProto": [
        Field(1, "dtype", "int32"),
        Field(2, "shape", "message", "TensorShapeProto"),
        Field(4, "content", "bytes"),
        Field(13, "half", "int32", repeated=True),
        *(Field(number, kind, kind, repeated=True) for number, kind in _VALUE_FIELDS.items()),
    ],
    "TensorShapeProto": [Field(2, "dim", "message", "Dim", repeated=True), Field(3, "unknown_rank", "bool")],
    "Dim": [Field(1, "size", "int64")],
}


class DType(NamedTuple):
    """`field` holds the values of a tensor that has no `content`."""

    name: str
    field: str


STRING, INT64, UINT64 = 7, 9, 23
DTYPES = {
    1: DType("float32", "float"),
    2: DType("float64", "double"),
    3: DType("int32", "int32"),
    4: DType("uint8", "int32"),
    5: DType("int16", "int32"),
    6: DType("int8", "int32"),
    STRING: DType("string", "bytes"),
    INT64: DType("int64", "int64"),
    10: DType("bool", "bool"),
    14: DType("bfloat16", "half"),
    17: DType("uint16", "int32"),
    19: DType("float16", "half"),
    22: DType("uint32", "uint32"),
    UINT64: DType("uint64", "uint64"),
}


def width_of(dtype_name: str) -> int:
    return 2 if dtype_name == "bfloat16" else np.dtype(dtype_name).itemsize


def raw_values(content: np.ndarray, dtype_name: str) -> np.ndarray:
    """Little-endian bytes as numbers or bools. Arrow has no bfloat16, so those come as float32, which holds them."""
    if dtype_name == "bfloat16":
        return (content.view(np.uint16).astype(np.uint32) << 16).view(np.float32)
    if dtype_name == "bool" and content.max(initial=0) > 1:
        raise Misfit(f"should hold bools, found the byte {content.max()}")
    return content.view(dtype_name)


def narrowed_values(values: np.ndarray, dtype: Any) -> np.ndarray:
    """Cast the values, and raise `Misfit` if any changes."""
    if values.dtype == dtype:
        return values
    with np.errstate(all="ignore"):
        result = values.astype(dtype)
        changed = result != values
    if changed.any() and len(misfits := values[changed & (values == values)]):
        raise Misfit(f"should hold {np.dtype(dtype)}, found {misfits[0]}")
    return result


def _distinct(codes: np.ndarray) -> set[int]:
    """Codes come in long runs, so only the changes are sorted."""
    return {*codes[:1].tolist(), *np.unique(codes[1:][codes[1:] != codes[:-1]]).tolist()}


@cache
def _parser() -> MessageParser:
    return MessageParser(Unfolding(Types("TensorProto", TENSOR_MESSAGES)), max_depth=100)


class TensorProtos:
    """Each tensor's `dtypes` (0 if it is malformed), `ranks`, and `sizes`: how many values its shape claims.

    `sizes` are floats, which cannot overflow, and NaN for an unknown shape. `stored` is how many values there are,
    NaN for a dtype that we do not know. A tensor `is_valid` if the two agree, or if its typed field is to be padded.
    """

    def __init__(self, serialised: pa.Array) -> None:
        self._batch = batch = _parser().values(serialised)
        self.dtypes = numbers_of(batch["dtype"])
        self._dim_offsets, dims = list_parts(batch["shape"].field("dim"))
        self._dims = numbers_of(dims.field("size"))
        self.ranks = np.diff(self._dim_offsets)
        self.sizes = np.where(numbers_of(batch["shape"].field("unknown_rank")), np.nan, 1.0)
        if len(self._dims):
            shaped = np.flatnonzero(self.ranks)
            with np.errstate(all="ignore"):
                factors = np.where(self._dims < 0, np.nan, self._dims)
                self.sizes[shaped] *= np.multiply.reduceat(factors, self._dim_offsets[shaped])
        content_sizes = lengths_of(batch["content"])
        self._has_content = content_sizes > 0
        self.stored = np.full(len(batch), np.nan)
        for code in DTYPES.keys() & _distinct(self.dtypes):
            in_content = np.nan if code == STRING else content_sizes / width_of(DTYPES[code].name)
            counts = np.where(self._has_content, in_content, lengths_of(batch[DTYPES[code].field]))
            self.stored = np.where(self.dtypes == code, counts, self.stored)
        self.is_valid = np.where(self._has_content, self.stored == self.sizes, self.stored <= self.sizes)

    def dim(self, axis: int) -> np.ndarray:
        """Each tensor's size along an axis, or -1 if it has no such axis."""
        return np.append(self._dims, -1)[np.where(self.ranks > axis, self._dim_offsets[:-1] + axis, -1)]

    def last_lengths(self, rank: int) -> np.ndarray:
        """A row for each tensor, with the lengths of its last `rank` axes. An axis that it lacks has length 1."""
        places = self._dim_offsets[1:, None] - np.arange(rank, 0, -1)
        return np.append(self._dims, 1)[np.where(places >= self._dim_offsets[:-1, None], places, -1)]

    def shape(self, row: int) -> tuple[int, ...]:
        return tuple(self._dims[self._dim_offsets[row] : self._dim_offsets[row + 1]].tolist())

    def describe(self, row: int) -> str:
        code = int(self.dtypes[row])
        name = DTYPES[code].name if code in DTYPES else f"dtype {code}"
        is_whole = code not in DTYPES or self.stored[row] == self.sizes[row]
        held = "" if is_whole else f" that holds {self.stored[row]:g} values"
        return f"a TensorProto of {name}{list(self.shape(row)[:32])}{held}"

    def numbers(self, rows: np.ndarray, dtype: Any) -> np.ndarray:
        """All the values of some valid tensors of numbers, in order."""
        forms = 2 * self.dtypes[rows] + self._has_content[rows]
        pieces = {form: self._numbers(rows[forms == form], dtype) for form in _distinct(forms)}
        if len(pieces) == 1:
            return pieces.popitem()[1]
        form_of_value = np.repeat(forms, self.sizes[rows].astype(np.int64))
        values = np.empty(len(form_of_value), dtype)
        for form, piece in pieces.items():
            values[form_of_value == form] = piece
        return values

    def exact_in_float64(self, rows: np.ndarray) -> np.ndarray:
        """Those of some valid tensors of numbers that have no value which float64 would round."""
        for code in (INT64, UINT64):
            if len(wide := rows[self.dtypes[rows] == code]):
                values = self.numbers(wide, DTYPES[code].name)
                # NumPy would compare an integer with a float by rounding it too. Python's comparison is exact.
                is_rounded = values.astype(np.float64).astype(object) != values.astype(object)
                rows = np.setdiff1d(rows, np.repeat(wide, self.sizes[wide].astype(np.int64))[is_rounded])
        return rows

    def strings(self, rows: np.ndarray) -> pa.Array:
        """All the values of some valid tensors of strings, in order."""
        return self._padded(rows, "bytes")

    def _numbers(self, rows: np.ndarray, dtype: Any) -> np.ndarray:
        name, field = DTYPES[int(self.dtypes[rows[0]])]
        if self._has_content[rows[0]]:
            content = bytes_parts(picked(self._batch["content"], rows))[1]
            values = raw_values(content, "uint8" if name == "bool" else name)
        else:
            values = numbers_of(self._padded(rows, field))
            if field == "half":
                values = raw_values(values.astype(np.uint16).view(np.uint8), name)
        return narrowed_values(values, dtype)

    def _padded(self, rows: np.ndarray, field: str) -> pa.Array:
        """TensorFlow repeats a typed field's last value to fill the shape, and takes no values for zeros."""
        offsets, values = list_parts(picked(self._batch[field], rows))
        sizes = self.sizes[rows].astype(np.int64)
        if len(values) == sizes.sum():
            return values
        within = np.arange(sizes.sum()) - np.repeat(bounds_of(sizes)[:-1], sizes)
        firsts, lasts = np.repeat(offsets[:-1], sizes), np.repeat(offsets[1:] - 1, sizes)
        sources = np.where(lasts < firsts, len(values), np.minimum(firsts + within, lasts))
        zero = pa.Array.from_buffers(values.type, 1, [None, *[pa.py_buffer(bytes(8))] * (values.type.num_buffers - 1)])
        return pa.concat_arrays([values, zero]).take(array_of_numbers(sources))
