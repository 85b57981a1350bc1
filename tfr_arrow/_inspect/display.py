"""Turn Arrow values into plain Python, short text and JSON.

pyarrow's own conversion of times loads pandas, and fails beyond the year 9999, so they go through NumPy.
"""

import base64
import json
import math
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa

from tfr_arrow._core.types import LISTS, is_time
from tfr_arrow._core.wording import size_text
from tfr_arrow._inspect.media_types import file_format

# A brief form stops growing at about this many characters, however large the value.
BRIEF_CHARACTERS = 200
LEAST_ROOM = 16
FLOATS = {pa.float16(): np.float16, pa.float32(): np.float32, pa.float64(): np.float64}


def time_text(ticks: int, kind: pa.DataType) -> str:
    """ISO 8601, in UTC if the type has a zone; a duration as a number and its unit."""
    if pa.types.is_duration(kind):
        return f"{ticks} {kind.unit}"
    if pa.types.is_date(kind):
        return str(np.datetime64(ticks if kind == pa.date32() else ticks // 86_400_000, "D"))
    text = str(np.datetime64(ticks, kind.unit))
    return text.partition("T")[2] if pa.types.is_time(kind) else text + "Z" * bool(kind.tz)


def unwrapped(scalar: pa.Scalar) -> pa.Scalar:
    while scalar.is_valid and isinstance(scalar, pa.ExtensionScalar | pa.DictionaryScalar | pa.UnionScalar):
        scalar = scalar.value
    return scalar


def plain_values(array: pa.Array | pa.ChunkedArray) -> list[Any]:
    return array.to_pylist() if _is_plain(array.type) else [plain(scalar) for scalar in array]


def plain(scalar: pa.Scalar) -> Any:
    """Times as text, a map as a list of keys and values, and a tensor as nested lists."""
    if scalar.is_valid and isinstance(scalar.type, pa.FixedShapeTensorType):
        values = np.empty(len(scalar.value), object)
        values[:] = plain(scalar.value)
        stored, axes = values.reshape(scalar.type.shape), scalar.type.permutation
        return (stored.transpose(axes) if axes else stored).tolist()
    scalar = unwrapped(scalar)
    if not scalar.is_valid:
        return None
    if isinstance(scalar.type, LISTS):
        return plain_values(scalar.values)
    if pa.types.is_struct(scalar.type):
        return {field.name: plain(scalar[number]) for number, field in enumerate(scalar.type)}
    return time_text(scalar.value, scalar.type) if is_time(scalar.type) else scalar.as_py()


def _is_plain(kind: pa.DataType) -> bool:
    if pa.types.is_list(kind):
        return _is_plain(kind.value_type)
    is_wrapped = isinstance(kind, pa.BaseExtensionType) or pa.types.is_dictionary(kind)
    return not (is_wrapped or pa.types.is_nested(kind) or is_time(kind))


def brief(scalar: pa.Scalar, room: int = BRIEF_CHARACTERS, *, quoted: bool = False) -> str:
    """A value in about `room` characters at most. What is too long to show begins with its size."""
    shape = scalar.type.shape if isinstance(scalar.type, pa.FixedShapeTensorType) else None
    scalar = unwrapped(scalar)
    kind = scalar.type
    if not scalar.is_valid:
        return "null"
    if pa.types.is_nested(kind):
        return _brief_nested(scalar, room, shape)
    if isinstance(scalar, pa.StringScalar):
        content = scalar.as_buffer()
        text = content[: 4 * room].to_pybytes().decode(errors="ignore")[:room]
        ending = "…" * (len(text.encode()) < len(content))
        # Quotes keep these from passing for a null, or for nothing.
        return (f'"{text}"' if quoted or text in ("", "null") or text != text.strip() else text) + ending
    if isinstance(scalar, pa.BinaryScalar):
        return brief_bytes(memoryview(scalar.as_buffer()).cast("B"), room)
    if pa.types.is_floating(kind):  # NumPy gives the fewest digits that tell a float from the others of its type.
        return str(FLOATS[kind](plain(scalar)))
    return str(plain(scalar)).lower() if pa.types.is_boolean(kind) else str(plain(scalar))


def brief_bytes(content: memoryview, room: int) -> str:
    if named := file_format(content):
        return f"<{' '.join(filter(None, named))}, {size_text(len(content))}>"
    text = repr(bytes(content[:room]))
    return text if len(text) <= room and len(content) <= room else f"({size_text(len(content))}) {text[:room]}…"


def _brief_nested(scalar: pa.Scalar, room: int, shape: list[int] | None) -> str:
    is_struct = pa.types.is_struct(scalar.type)
    items: list[str] = []
    for number in range(len(scalar)):
        if room <= 2 and items:
            break
        label = f"{scalar.type.field(number).name}: " if is_struct else ""
        item = scalar[number] if is_struct else scalar.values[number]
        items.append(label + brief(item, max(room - 2, LEAST_ROOM), quoted=True))
        room -= len(items[-1]) + 2
    text = ", ".join([*items, "…"] if len(items) < len(scalar) else items)
    if is_struct:
        return f"{{{text}}}"
    size = "x".join(map(str, shape)) if shape else f"{len(scalar):,}"
    return f"({size}) [{text}]" if shape or len(items) < len(scalar) else f"[{text}]"


def jsonable(value: Any) -> Any:
    """Bytes become base64; NaN, the infinities and decimals with a point become strings."""
    if isinstance(value, dict):
        return {key: jsonable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [jsonable(item) for item in value]
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if isinstance(value, float) and not math.isfinite(value):
        return json.dumps(value)
    if isinstance(value, Decimal) and value.as_tuple().exponent == 0:
        return int(value)
    return value if value is None or isinstance(value, str | int | float) else str(value)
