"""SQL's types: which values may meet, in what type they do, and how one is cast to another.

Arrow's own implicit casts differ from SQL's, so every operator first brings its operands to one type.
"""

import re
import struct
from collections.abc import Sequence
from datetime import time, timedelta
from typing import TypeAlias

import pyarrow as pa
import pyarrow.compute as pc

Value: TypeAlias = pa.Array | pa.Scalar

MOST_DIGITS = 75
TIME_UNITS = ["s", "ms", "us", "ns"]
FAMILIES = {
    "number": lambda kind: pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind),
    "text": lambda kind: kind in (pa.string(), pa.large_string(), pa.string_view()),
    "bytes": lambda kind: kind in (pa.binary(), pa.large_binary(), pa.binary_view()) or _is_fixed_bytes(kind),
    "bool": pa.types.is_boolean,
    "timestamp": lambda kind: pa.types.is_timestamp(kind) or pa.types.is_date(kind),
    "time": pa.types.is_time,
    "interval": pa.types.is_duration,
    "list": lambda kind: isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType),
    "struct": pa.types.is_struct,
    "null": pa.types.is_null,
}
CAST_TYPES = {
    name: kind
    for names, kind in {
        "tinyint": pa.int8(),
        "smallint": pa.int16(),
        "int integer": pa.int32(),
        "bigint": pa.int64(),
        "ubigint": pa.uint64(),
        "hugeint": pa.decimal128(38),
        "real float": pa.float32(),
        "double": pa.float64(),
        "text varchar string": pa.string(),
        "bool boolean": pa.bool_(),
        "date": pa.date32(),
        "timestamp datetime": pa.timestamp("us"),
        "timestamp_ns": pa.timestamp("ns"),
        "timestamptz": pa.timestamp("us", "UTC"),
    }.items()
    for name in names.split()
}


def literal(value: object, kind: pa.DataType | None = None) -> pa.Scalar:
    """The value's text, or that text parsed as `kind`. `pa.scalar` would import pandas, which doubles start-up."""
    data = str(value).encode()
    buffers = [None, pa.py_buffer(struct.pack("=ii", 0, len(data))), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.string(), 1, buffers).cast(kind or pa.string())[0]


TRUE, FALSE, NULL = literal(True, pa.bool_()), literal(False, pa.bool_()), pa.nulls(1)[0]
ZERO, ONE = literal(0, pa.int64()), literal(1, pa.int64())


def _is_fixed_bytes(kind: pa.DataType) -> bool:
    return pa.types.is_fixed_size_binary(kind) and not pa.types.is_decimal(kind)


def family(value: Value) -> str:
    return next((name for name, has in FAMILIES.items() if has(value.type)), str(value.type))


def plain(array: pa.Array) -> pa.Array:
    """A column in a type that Arrow's kernels take."""
    kind = array.type
    if isinstance(kind, pa.BaseExtensionType) and kind != pa.uuid():  # Text would never equal a UUID's bytes.
        return plain(array.storage)
    if isinstance(kind, pa.DictionaryType):
        return plain(array.dictionary.take(array.indices))
    wider = {pa.float16(): pa.float32(), pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}
    return array.cast(wider[kind]) if kind in wider else array


def require(value: Value, wanted: str) -> Value:
    """The value, if it is of the wanted family. A bare NULL is of any."""
    if family(value) == "null":
        stand_ins = {"number": pa.int64(), "text": pa.string(), "bool": pa.bool_(), "list": pa.list_(pa.null())}
        return value.cast(stand_ins.get(wanted, pa.timestamp("s")))
    if family(value) != wanted:
        raise ValueError(f"expected {'a Boolean' if wanted == 'bool' else wanted}, but found {value.type}")
    return value


def unified(values: Sequence[Value]) -> list[Value]:
    """The values in the one type in which SQL compares them."""
    kind = _common_type([value for value in values if family(value) != "null"])
    return [converted(value, kind) for value in values]


def _common_type(values: Sequence[Value]) -> pa.DataType:
    kinds, families = {value.type for value in values}, set(map(family, values))
    if families <= {"bool"}:
        return pa.bool_()
    if families <= {"number", "bool"}:
        for kind in (pa.float64(), pa.float32()):
            if kind in kinds:
                return kind
        if not any(kind == pa.uint64() or pa.types.is_decimal(kind) for kind in kinds):
            return pa.int64()
        return pa.decimal256(MOST_DIGITS, max(map(scale_of, kinds)))
    if families == {"text"}:
        return pa.string() if kinds == {pa.string()} else pa.large_string()
    if families <= {"text", "bytes"}:
        texts = [value.as_py() or "" for value in values if isinstance(value, pa.Scalar) and family(value) == "text"]
        if any("\\" in text for text in texts):
            raise ValueError("text that is compared with bytes has no escapes; write the bytes in hex, as x'ff00'")
        return pa.large_binary()
    unit = max((getattr(kind, "unit", "s") for kind in kinds), key=TIME_UNITS.index)
    if families == {"timestamp"}:
        zoned = {kind.tz is not None for kind in kinds if pa.types.is_timestamp(kind)}
        if len(zoned) > 1:
            example = "timestamptz '2024-01-31 12:00:00+00'"
            raise ValueError(f"cannot compare a timestamp that has a time zone with one that has none; write {example}")
        return pa.timestamp(unit, "UTC" if True in zoned else None) if zoned else pa.date32()
    if families == {"interval"}:
        return pa.duration(unit)
    if families == {"time"}:
        return pa.time64("ns")
    raise ValueError(f"cannot compare {' with '.join(sorted(map(str, kinds)))}")


def scale_of(kind: pa.DataType) -> int:
    return max(kind.scale, 0) if pa.types.is_decimal(kind) else 0


def converted(value: Value, kind: pa.DataType) -> Value:
    """A float takes the nearest value. Any other type must hold the value exactly."""
    if value.type == kind:
        return value
    if value.type == pa.bool_() and pa.types.is_decimal(kind):
        value = value.cast(pa.int8())
    if pa.types.is_floating(kind):
        # Arrow's cast from a decimal can miss the nearest float, but its parser does not.
        return pc.cast(value.cast(pa.string()) if pa.types.is_decimal(value.type) else value, kind, safe=False)
    if pa.types.is_decimal(kind) and not pa.types.is_decimal(value.type):
        value = value.cast(pa.decimal256(MOST_DIGITS))
    return pc.cast(value, kind)


def cast(value: Value, type_name: pa.Scalar) -> Value:
    kind = CAST_TYPES.get(type_name.as_py())
    refusal = f"the conversion of {value.type} to {type_name}"
    if kind is None or not _casts_as_sql_does(value, kind):
        raise ValueError(f"{refusal} is not supported")
    if family(value) == "number" and (pa.types.is_integer(kind) or pa.types.is_decimal(kind)):
        is_float = pa.types.is_floating(value.type)
        value = pc.round(unified([value])[0], 0, "half_to_even" if is_float else "half_towards_infinity")
    elif family(value) == "number" and kind == pa.bool_():
        return pc.not_equal(*unified([value, ZERO]))
    try:
        return converted(value, kind)
    except pa.ArrowInvalid as error:
        raise ValueError(f"{refusal} failed: {error}") from None


def _casts_as_sql_does(value: Value, kind: pa.DataType) -> bool:
    """Programs do not agree on how to print a float or a time, nor on the day of a moment that has a time zone."""
    source, target = family(value), family(pa.nulls(0, kind))
    if source == "timestamp":
        return target == source and not getattr(value.type, "tz", None) and not getattr(kind, "tz", None)
    if target == "text":
        return source in ("text", "bool", "null") or pa.types.is_integer(value.type)
    return source in ("text", "null") or (source in ("number", "bool") and target in ("number", "bool"))


def typed_literal(type_name: str, text: str) -> pa.Scalar:
    """The value of a literal such as `date '2024-01-31'`."""
    if type_name == "x":
        return pa.scalar(bytes.fromhex(text))
    if type_name == "time" and re.fullmatch(r"\d\d:\d\d(:\d\d(\.\d{1,6})?)?", text):
        return pa.scalar(time.fromisoformat(text))
    if type_name == "interval":
        match = re.fullmatch(r"(-?\d{1,8}) ((?:micro|milli)?second|minute|hour|day|week)s?", text.lower())
        if not match:
            raise ValueError(f"the interval {text!r} is not a whole number of seconds, hours, days or the like")
        return pa.scalar(timedelta(**{f"{match[2]}s": int(match[1])}))
    if type_name in ("timestamp", "datetime") and re.search(r"\.\d{7}", text):
        raise ValueError(f"a timestamp holds no nanoseconds; write timestamp_ns '{text}'")
    return cast(literal(text), literal(type_name))
