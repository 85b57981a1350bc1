"""Read JSON Lines with Arrow's parser, and with Python's wherever Arrow's fails or may have changed a value."""

import json
import math
from collections.abc import Callable, Iterator, Sequence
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
# Every integer from there on matches this, as some text inside strings does too.
LONG_INTEGER = r"[:,\[\s-][0-9]{16,}[,\]}\s]"
FIRST_ROWS_BYTES = 16 << 10
# The code that handles types is recursive, and Arrow's own files stop at about this depth too.
MOST_LEVELS = 60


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
        table = _parsed_like_first_rows(block)
        if table is None:
            table = _parsed_by_arrow(block)
        if table is None:
            return _parsed_by_python(block)
        return Parsed(batch_of([column.combine_chunks() for column in table.columns], table.schema, len(table)))


def _parsed_like_first_rows(block: Block) -> pa.Table | None:
    """Where the first rows show that Arrow would infer a wrong type, stating the right one saves parsing twice.

    Gives None if they do not, or if the later rows do not fit that type.
    """
    if (end := block.text.find(b"\n", FIRST_ROWS_BYTES)) < 0:
        return None
    sample = block._replace(text=block.text[:end])
    inferred = _read(sample, None)
    if inferred is None or (_with_dates_as_text(inferred) == inferred.schema and not _may_be_rounded(inferred, sample)):
        return None
    right = _parsed_by_python(sample).batch.schema
    if right.names != inferred.schema.names:
        return None
    stated = pa.schema([field for field, guess in zip(right, inferred.schema, strict=True) if field != guess])
    if (table := _parsed_by_arrow(block, stated)) is None:
        return None
    # Arrow puts the stated columns first.
    return table.select(list(dict.fromkeys([*right.names, *table.schema.names])))


def _parsed_by_arrow(block: Block, stated: pa.Schema | None = None) -> pa.Table | None:
    """None if Arrow fails, or may have changed a value."""
    table = _read(block, stated)
    if table is not None and (as_text := _with_dates_as_text(table)) != table.schema:
        table = _read(block, as_text)
    return None if table is None or _may_be_rounded(table, block) else table


def _read(block: Block, stated: pa.Schema | None) -> pa.Table | None:
    reading = arrow_json.ReadOptions(use_threads=False, block_size=len(block.text) + 1)
    try:
        table = arrow_json.read_json(pa.BufferReader(block.text), reading, arrow_json.ParseOptions(stated))
    except pa.ArrowInvalid:
        return None
    return None if _is_too_deep(table.schema.types) else table


def _with_dates_as_text(table: pa.Table) -> pa.Schema:
    """Arrow takes text that looks like a date for a timestamp."""
    as_text = _with_leaves(pa.struct(table.schema), lambda kind: pa.string() if types.is_timestamp(kind) else kind)
    return pa.schema(as_text)


def _with_leaves(kind: pa.DataType, change: Callable[[pa.DataType], pa.DataType]) -> pa.DataType:
    if types.is_struct(kind):
        return pa.struct({field.name: _with_leaves(field.type, change) for field in kind})
    return pa.list_(_with_leaves(kind.value_type, change)) if types.is_list(kind) else change(kind)


def _may_be_rounded(table: pa.Table, block: Block) -> bool:
    """Arrow makes a float of an integer that is too large for int64, or that has floats beside it."""
    largest = max(map(_largest_float, table.columns), default=0)
    if largest < LARGEST_EXACT_INTEGER:
        return False
    return math.isinf(largest) or pc.match_substring_regex(pa.scalar(block.text), LONG_INTEGER).as_py()


def _largest_float(array: pa.Array | pa.ChunkedArray) -> float:
    if types.is_struct(array.type):
        return max(map(_largest_float, array.flatten()), default=0)
    if types.is_list(array.type):
        return _largest_float(pc.list_flatten(array))
    largest = pc.max(pc.abs(array)).as_py() if types.is_floating(array.type) else None
    return 0 if largest is None or math.isnan(largest) else largest


def _parsed_by_python(block: Block) -> Parsed:
    problems: list[DecodeError] = []
    rows = list(_objects(block, problems))
    columns, conflicts = {}, {}
    for name, values in (values_by_key(rows) if rows else {}).items():
        try:
            columns[name] = _column(name, values)
        except SchemaError as error:
            columns[name], conflicts[name] = pa.nulls(len(rows)), conflict(error.reason, block.path, block.line)
    schema = pa.schema({name: column.type for name, column in columns.items()})
    return Parsed(batch_of(list(columns.values()), schema, len(rows)), problems, conflicts)


def _column(name: str, values: Sequence[Any]) -> pa.Array:
    with suppress(RecursionError):
        if not _is_too_deep([(column := column_of(name, values)).type]):
            return column
    raise SchemaError(f"column {name!r} is nested more than {MOST_LEVELS} levels deep; flatten it")


def _is_too_deep(kinds: list[pa.DataType]) -> bool:
    levels = 0
    while kinds := [kind.field(index).type for kind in kinds for index in range(kind.num_fields)]:
        levels += 1
    return levels > MOST_LEVELS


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
    """It describes a column by the Arrow type that holds all its values."""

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
