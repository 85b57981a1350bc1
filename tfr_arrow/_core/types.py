"""Questions about Arrow types, and their short names."""

import pyarrow as pa
from pyarrow import types

# Every type that has items.
LISTS = pa.MapType | pa.ListType | pa.LargeListType | pa.FixedSizeListType | pa.ListViewType | pa.LargeListViewType
# Metadata of the `shape` field of a tensor that is a struct: the lengths that were asked for, such as "80,-1".
DECLARED_SHAPE = b"tfr_arrow.shape"
DIGITS_BY_BITS = {32: 9, 64: 18, 128: 38, 256: 76}


def is_list(kind: pa.DataType) -> bool:
    """Whether it is a list, a large list or a fixed-size list. Maps and list views do not count."""
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType) and not types.is_map(kind)


def is_text(kind: pa.DataType) -> bool:
    return types.is_string(kind) or types.is_large_string(kind) or types.is_string_view(kind)


def is_binary(kind: pa.DataType) -> bool:
    varies = types.is_binary(kind) or types.is_large_binary(kind) or types.is_binary_view(kind)
    return varies or types.is_fixed_size_binary(kind)


def is_bytes(kind: pa.DataType) -> bool:
    return is_binary(kind) or is_text(kind)


def is_time(kind: pa.DataType) -> bool:
    return types.is_temporal(kind) and not types.is_interval(kind)


def ticks_type(kind: pa.DataType) -> pa.DataType:
    """The integers that a date, a time or a duration is stored as."""
    return pa.int32() if kind.bit_width == 32 else pa.int64()


def storage_of(kind: pa.DataType) -> pa.DataType:
    while isinstance(kind, pa.BaseExtensionType):
        kind = kind.storage_type
    return kind


def unwrapped(kind: pa.DataType) -> pa.DataType:
    """The type that holds an extension's or a dictionary's values."""
    while isinstance(kind, pa.BaseExtensionType | pa.DictionaryType):
        kind = kind.value_type if types.is_dictionary(kind) else kind.storage_type
    return kind


def item_type(kind: pa.DataType) -> pa.DataType:
    """What a list or a map holds."""
    return pa.struct([kind.key_field, kind.item_field]) if types.is_map(kind) else kind.value_type


def innermost(kind: pa.DataType) -> tuple[pa.DataType, int]:
    """The type inside all the levels of lists, and the number of those levels."""
    kind, depth = unwrapped(kind), 0
    while is_list(kind):
        kind, depth = unwrapped(kind.value_type), depth + 1
    return kind, depth


def has_dictionary(kind: pa.DataType) -> bool:
    kind = storage_of(kind)
    return types.is_dictionary(kind) or any(has_dictionary(kind.field(n).type) for n in range(kind.num_fields))


def null_bytes(kind: pa.DataType) -> int:
    """How much memory a row takes in a column of this type, even when it has no value."""
    kind = storage_of(kind)
    if types.is_struct(kind):
        return sum(null_bytes(field.type) for field in kind)
    if types.is_fixed_size_list(kind):
        return kind.list_size * null_bytes(kind.value_type)
    return kind.bit_width // 8 if types.is_primitive(kind) and not types.is_null(kind) else 4


def has_wild_scale(kind: pa.DataType) -> bool:
    """Arrow's casts crash on a decimal whose scale is beyond the digits that it has room for."""
    return types.is_decimal(kind) and abs(kind.scale) > DIGITS_BY_BITS[kind.bit_width]


def type_name(kind: pa.DataType) -> str:
    """A short name for any type. Where `--schema` can name the type, this is that name."""
    if isinstance(kind, pa.FixedShapeTensorType):
        return f"{type_name(kind.value_type)}[{','.join(map(str, kind.shape))}]"
    if types.is_fixed_size_list(kind):
        return f"fixed_size_list<{type_name(kind.value_type)}, {kind.list_size}>"
    if types.is_map(kind):
        return f"map<{type_name(kind.key_type)}, {type_name(kind.item_type)}>"
    if types.is_struct(kind) and kind.names == ["data", "shape"] and DECLARED_SHAPE in (kind[1].metadata or {}):
        return f"{type_name(innermost(kind[0].type)[0])}[{kind[1].metadata[DECLARED_SHAPE].decode()}]"
    if types.is_struct(kind):
        return f"struct<{', '.join(f'{field.name}: {type_name(field.type)}' for field in kind)}>"
    if isinstance(kind, LISTS) or types.is_dictionary(kind):
        return f"{str(kind).partition('<')[0]}<{type_name(kind.value_type)}>"
    return f"float{kind.bit_width}" if types.is_floating(kind) else str(kind).replace(", tz=", ", ")
