"""Read JSON Lines with Arrow's parser, and with Python's wherever Arrow's fails or may have changed a value."""

import json
import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import json as arrow_json
from pyarrow import types

from tfr_arrow._core.arrays import batch_of
from tfr_arrow._core.formats import Format, Source
from tfr_arrow._core.options import ReadOptions
from tfr_arrow._core.types import innermost
from tfr_arrow._formats.text.blocks import Block, Parsed, Parser, TextContainer
from tfr_arrow._formats.text.decoder import TextDecoder, conflict, parsed_type, text_source
from tfr_arrow._payloads.python_values import column_of, values_by_key
from tfr_arrow._payloads.widening import wider_type
from tfr_arrow._storage.listing import Listing
from tfr_arrow.errors import DecodeError, SchemaError, TFRecordError

LARGEST_EXACT_INTEGER = 2.0**53


def open_json_lines(format: Format, listing: Listing, options: ReadOptions) -> Source:
    return text_source(format, listing, _JsonContainer(options), _JsonDecoder)


class _JsonContainer(TextContainer):
    def parser(self, head: Block, *, is_whole: bool) -> Parser:
        start = head.text.lstrip()
        if start.startswith(b"[") or start.partition(b"\n")[0].rstrip() == b"{":
            reason = "this is one JSON document, not JSON Lines, which has an object on each line"
            raise TFRecordError(f"{reason}; pass its rows to write_tfrecord, as json.load gives them", head.path)
        return _JsonParser()


class _JsonParser(Parser):
    def last_row_end(self, block: Block, *, is_last: bool) -> int:
        return max(block.text.rfind(b"\n"), 0)

    def parse(self, block: Block) -> Parsed:
        with suppress(pa.ArrowInvalid):
            table = _read(block, None)
            if (as_text := pa.schema(_with_leaves(pa.struct(table.schema), _no_timestamp))) != table.schema:
                table = _read(block, as_text)
            if not any(map(_may_be_rounded, table.columns)):
                return Parsed(batch_of([column.combine_chunks() for column in table.columns], table.schema, len(table)))
        return _parsed_by_python(block)


def _read(block: Block, schema: pa.Schema | None) -> pa.Table:
    reading = arrow_json.ReadOptions(use_threads=False, block_size=len(block.text) + 1)
    return arrow_json.read_json(pa.BufferReader(block.text), reading, arrow_json.ParseOptions(explicit_schema=schema))


def _no_timestamp(kind: pa.DataType) -> pa.DataType:
    """Arrow takes text that looks like a date for a timestamp."""
    return pa.string() if types.is_timestamp(kind) else kind


def _with_leaves(kind: pa.DataType, change: Callable[[pa.DataType], pa.DataType]) -> pa.DataType:
    if types.is_struct(kind):
        return pa.struct({field.name: _with_leaves(field.type, change) for field in kind})
    return pa.list_(_with_leaves(kind.value_type, change)) if types.is_list(kind) else change(kind)


def _may_be_rounded(array: pa.Array | pa.ChunkedArray) -> bool:
    """Arrow makes a float of an integer that is too large for int64, or that has floats beside it."""
    if types.is_struct(array.type):
        return any(map(_may_be_rounded, array.flatten()))
    if types.is_list(array.type):
        return _may_be_rounded(pc.list_flatten(array))
    return types.is_floating(array.type) and (pc.max(pc.abs(array)).as_py() or 0) >= LARGEST_EXACT_INTEGER


def _parsed_by_python(block: Block) -> Parsed:
    problems: list[DecodeError] = []
    rows = list(_objects(block, problems))
    columns, conflicts = {}, {}
    for name, values in (values_by_key(rows) if rows else {}).items():
        try:
            columns[name] = column_of(name, values)
        except SchemaError as error:
            conflicts[name] = conflict(error.reason, block.path, block.line)
        columns.setdefault(name, pa.nulls(len(rows)))
    schema = pa.schema({name: column.type for name, column in columns.items()})
    return Parsed(batch_of(list(columns.values()), schema, len(rows)), problems, conflicts)


def _objects(block: Block, problems: list[DecodeError]) -> Iterator[dict[str, Any]]:
    """As with Arrow's parser, objects may follow each other on one line."""
    decoder = json.JSONDecoder(object_pairs_hook=_without_repeats, parse_float=_finite)
    for number, line in enumerate(block.text.decode().split("\n"), block.line):
        try:
            while line := line.lstrip():
                row, end = decoder.raw_decode(line)
                if not isinstance(row, dict):
                    raise ValueError(f"it starts with {line[:40]!r}")
                "".join(row).encode()  # A name must be valid Unicode.
                yield row
                line = line[end:]
        except (ValueError, RecursionError) as error:
            why = f"{error.msg} at character {error.colno}" if isinstance(error, json.JSONDecodeError) else error
            reason = f"line {number:,} is not a JSON object ({why}); mend it, or pass over it with on_error='skip'"
            problems.append(DecodeError(reason, block.path))


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(fields := dict(pairs)) < len(pairs):
        keys = [key for key, _ in pairs]
        raise ValueError(f"it has the key {max(keys, key=keys.count)!r} twice")
    return fields


def _finite(text: str) -> float:
    if math.isinf(number := float(text)):
        raise ValueError(f"{text[:40]} is too large for float64")
    return number


class _JsonDecoder(TextDecoder):
    """What a column has held is an Arrow type."""

    def held_in(self, array: pa.Array) -> pa.DataType:
        return array.type

    def joined(self, first: pa.DataType, later: pa.DataType) -> pa.DataType:
        return wider_type(first, later)

    def type_of(self, held: pa.DataType, declared: pa.DataType | None) -> pa.DataType:
        if (wanted := parsed_type(declared)) is None:
            return held
        if types.is_floating(wanted) and innermost(held)[0] == pa.float64():
            return _with_leaves(held, lambda _: wanted)
        return wanted if types.is_string(held) else held
