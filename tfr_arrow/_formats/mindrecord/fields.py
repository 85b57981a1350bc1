"""The fields of a MindRecord schema: where each is stored, and its Arrow type."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple, Self

import pyarrow as pa

NUMBERS = {"int32": pa.int32(), "int64": pa.int64(), "float32": pa.float32(), "float64": pa.float64()}
TYPES = {**NUMBERS, "string": pa.string(), "bytes": pa.binary()}
MOST_DIMENSIONS = 32


class FieldSpec(NamedTuple):
    """`shape` is empty for a single value. One dimension may be -1, which is whatever each row's length makes it."""

    name: str
    type: str
    shape: tuple[int, ...] = ()

    @classmethod
    def parsed(cls, name: str, entry: Any) -> Self | None:
        """A header's entry for a field, or None if MindRecord has no such field."""
        match entry:
            case {"type": str(kind), "shape": list(shape)}:
                field = cls(name, kind, tuple(shape))
                return field if kind in NUMBERS and is_shape(field.shape) else None
            case {"type": str(kind)} if kind in TYPES and "shape" not in entry:
                return cls(name, kind)
        return None

    def __str__(self) -> str:
        return f"{self.type}{list(self.shape) or ''}"

    @property
    def entry(self) -> dict[str, Any]:
        return {"type": self.type} | ({"shape": list(self.shape)} if self.shape else {})

    @property
    def is_blob(self) -> bool:
        return self.type == "bytes" or bool(self.shape)

    @property
    def item_bytes(self) -> int:
        return NUMBERS[self.type].byte_width if self.type in NUMBERS else 1

    @property
    def unit(self) -> int:
        """The number of items in a row or, if the field `varies`, what that is a multiple of."""
        return abs(math.prod(self.shape))

    @property
    def varies(self) -> bool:
        return -1 in self.shape or self.type not in NUMBERS

    @property
    def arrow_type(self) -> pa.DataType:
        kind = TYPES[self.type]
        if len(self.shape) > 1 and not self.varies:
            return pa.fixed_shape_tensor(kind, self.shape)
        for size in reversed(self.shape):
            kind = pa.list_(kind, size)
        return kind


def is_shape(shape: tuple[Any, ...]) -> bool:
    return (
        0 < len(shape) <= MOST_DIMENSIONS
        and all(type(size) is int and (size > 0 or size == -1) for size in shape)
        and shape.count(-1) <= 1
        and abs(math.prod(shape)) < 2**31
    )


def in_stored_order(fields: Iterable[FieldSpec]) -> tuple[FieldSpec, ...]:
    return tuple(sorted(fields, key=lambda field: field.name.encode()))
