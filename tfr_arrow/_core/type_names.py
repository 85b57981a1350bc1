"""Read the names of types, as users write them in the command and in Python. `types.type_name` prints them."""

import math
import re

import pyarrow as pa

from tfr_arrow._core.tensors import ANY, Shape, tensor_type

EXAMPLES = "int32, string, list<float32>, timestamp[ms], uint8[28,28] or float32[-1,80]"
# Arrow counts the values of a fixed-size list in 32 bits.
MOST_VALUES = 2**31 - 1
# Names are parsed by recursion, and no format stores types that are nested anywhere near this deeply.
MOST_BRACKETS = 64


def type_named(text: str) -> pa.DataType:
    text = text.strip()
    if text.count("<") + text.count("[") > MOST_BRACKETS:
        raise ValueError(f"the type {text[:40]!r}... is nested too deeply")
    if match := re.fullmatch(r"(large_)?list<(?:item: )?(.+)>", text):
        return (pa.large_list if match[1] else pa.list_)(type_named(match[2]))
    if match := re.fullmatch(r"fixed_size_list<(.+), *([0-9]{1,9})>", text):
        return pa.list_(type_named(match[1]), int(match[2]))
    if tensor := tensor_named(text):
        return tensor_type(*tensor)
    if match := re.fullmatch(r"timestamp\[(s|ms|us|ns), *(?:tz=)?(.+)\]", text):
        return pa.timestamp(match[1], match[2])
    if match := re.fullmatch(r"dictionary<(.+)>", text):
        return pa.dictionary(pa.int32(), type_named(match[1]))
    try:
        return pa.type_for_alias(text)
    except ValueError:
        raise ValueError(f"unknown type {text!r}; try {EXAMPLES}") from None


def tensor_named(text: str) -> tuple[pa.DataType, Shape] | None:
    """The type of the values and the shape, if the name is of the form `float32[-1,80]`."""
    if not (match := re.fullmatch(r"(.+)\[ *((?:-1|[0-9]+)(?: *, *(?:-1|[0-9]+))*)? *\]", text.strip())):
        return None
    shape = tuple(map(int, match[2].split(","))) if match[2] else ()
    if abs(math.prod(size or 1 for size in shape)) > MOST_VALUES:
        raise ValueError(f"{text!r} is too large: a tensor can have at most {MOST_VALUES:,} values")
    if ANY in shape and 0 in shape:
        raise ValueError(f"{text!r} has no values, so nothing would tell its length; write -1 in place of 0")
    return type_named(match[1]), shape
