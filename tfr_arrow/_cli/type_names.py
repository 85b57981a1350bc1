"""Arrow types as they are typed in a shell: `int32`, `list<string>`, `timestamp[ms]`, `uint8[28,28]`."""

import re

import pyarrow as pa


def parse_type(text: str) -> pa.DataType:
    text = text.strip()
    if match := re.fullmatch(r"list<(?:item: )?(.+)>", text):
        return pa.list_(parse_type(match[1]))
    if match := re.fullmatch(r"(.+)\[([0-9]+(?:, *[0-9]+)*)\]", text):
        return pa.fixed_shape_tensor(parse_type(match[1]), [int(size) for size in match[2].split(",")])
    if match := re.fullmatch(r"timestamp\[(\w+), *(.+)\]", text):
        return pa.timestamp(match[1], match[2])
    if match := re.fullmatch(r"dictionary<(.+)>", text):
        return pa.dictionary(pa.int32(), parse_type(match[1]))
    try:
        return pa.type_for_alias(text)
    except ValueError:
        raise ValueError(
            f"unknown type {text!r}; try int32, string, list<float32>, timestamp[ms] or uint8[28,28]"
        ) from None
