"""Bytes columns that hold something with a type of its own, such as a tensor or a protobuf message."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial

import pyarrow as pa

from tfr_arrow._core.arrays import array_of_numbers
from tfr_arrow._core.decoder import Columns
from tfr_arrow._core.tensors import valid_or_none
from tfr_arrow._core.types import is_list
from tfr_arrow._payloads.conform import conform
from tfr_arrow._payloads.nested import list_parts, lists_of
from tfr_arrow._payloads.retyped import Conversion, Converted, Converting
from tfr_arrow.errors import unknown_column

# A column's name, and then the names of struct fields in it.
Path = tuple[str, ...]


class Embedded(ABC):
    """What each bytes value of a column holds. It must pickle."""

    type: pa.DataType

    @abstractmethod
    def decoded(self, name: str, array: pa.Array) -> pa.Array:
        """An array of `type`, from values that are in no list. It may raise `Misfit`."""

    def decoded_column(self, name: str, field: pa.Field, array: pa.Array) -> pa.Array:
        """Decode a whole column or struct field. Its lists stay as they are."""
        return each_value(array, partial(self.decoded, name))

    def stored_type(self, declared: pa.DataType) -> pa.DataType:
        """The type before decoding of a column that is declared so after it. If that is unknown, `declared`."""
        if declared == self.type:
            return pa.binary()
        return pa.list_(self.stored_type(declared.value_type)) if pa.types.is_list(declared) else declared


def each_value(array: pa.Array, convert: Callable[[pa.Array], pa.Array]) -> pa.Array:
    """Convert the values that lie inside any number of lists and maps."""
    if not is_list(array.type) and not pa.types.is_map(array.type):
        return convert(array)
    if is_list(array.type):
        offsets, items = list_parts(conform(array, pa.list_(array.type.value_type)))
        return lists_of(offsets, each_value(items, convert), valid_or_none(array))
    offsets, entries = list_parts(array)
    keys, items = entries.flatten()
    nulls = array.is_null() if array.null_count else None
    return pa.MapArray.from_arrays(array_of_numbers(offsets), keys, each_value(items, convert), mask=nulls)


def within_lists(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_map(kind):
        return within_lists(kind.item_type)
    return within_lists(kind.value_type) if is_list(kind) else kind


def possible_columns(name: str) -> Iterable[str]:
    """The columns that a name may be, or be a field of, longest first. Their names may have `/` or `.` in them."""
    return [name, *(name[: match.start()] for match in reversed(list(re.finditer(r"[./]", name))))]


def path_in(name: str, schema: pa.Schema) -> Path | None:
    """Find a column by its name, or a struct's field by the names that lead to it, which `/` or `.` join."""
    column = next((each for each in possible_columns(name) if each in schema.names), None)
    if column is None:
        return None
    path, kind, done = [column], within_lists(schema.field(column).type), len(column) + 1
    while done <= len(name):
        names = kind.names if pa.types.is_struct(kind) else []
        part = next((each for each in possible_columns(name[done:]) if each in names), None)
        if part is None and not names:
            return None  # The name may yet be that of a column further on.
        if part is None:
            raise unknown_column(name, [name[:done] + other for other in names])
        path.append(part)
        kind, done = within_lists(kind.field(part).type), done + len(part) + 1
    return tuple(path)


@dataclass(frozen=True, eq=False)
class WithEmbedded(Converting):
    targets: Mapping[Path, Embedded]

    def output(self, inner_schema: pa.Schema, columns: Columns) -> Converted:
        schema, conversions = inner_schema, {}
        for name in {path[0] for path in self.targets} & set(schema.names):
            field = schema.field(name)
            convert = partial(self._converted, field)
            conversions[name] = Conversion((name,), convert)
            schema = schema.set(schema.get_field_index(name), field.with_type(convert(pa.nulls(0, field.type)).type))
        return schema, conversions

    def _converted(self, field: pa.Field, array: pa.Array) -> pa.Array:
        for path, target in self.targets.items():
            if path[0] == field.name:
                array = _along(path[1:], partial(target.decoded_column, "/".join(path)), field, array)
        return array


def _along(path: Path, convert: Callable[[pa.Field, pa.Array], pa.Array], field: pa.Field, array: pa.Array) -> pa.Array:
    """Convert the struct field that the path leads to."""

    def in_struct(structs: pa.Array) -> pa.Array:
        fields, children, index = list(structs.type), structs.flatten(), structs.type.get_field_index(path[0])
        children[index] = _along(path[1:], convert, fields[index], children[index])
        fields[index] = fields[index].with_type(children[index].type)
        return pa.StructArray.from_arrays(children, fields=fields, mask=structs.is_null())

    return each_value(array, in_struct) if path else convert(field, array)
