"""Make the header of a new set of shards from the options, refusing whatever MindSpore would not accept."""

import json
import operator
import re
from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from tfr_arrow._core.options import WriteOptions
from tfr_arrow._formats.mindrecord.columns import leaves
from tfr_arrow._formats.mindrecord.fields import FieldSpec
from tfr_arrow._formats.mindrecord.header import Header
from tfr_arrow._formats.mindrecord.identify import LARGEST_HEADER, SMALLEST_HEADER
from tfr_arrow._formats.mindrecord.index import why_not_indexable
from tfr_arrow._formats.mindrecord.layout import ColumnMap, description_in
from tfr_arrow._formats.mindrecord.shard_sets import shard_names
from tfr_arrow._payloads.categories import category_bytes
from tfr_arrow.errors import SchemaError, unknown_column

MOST_SHARDS = 1000
# The least, the default and the most.
SIZES = {"header_size": (SMALLEST_HEADER, 16 << 20, LARGEST_HEADER), "page_size": (32 << 10, 32 << 20, 256 << 20)}
UNUSABLE_NAME = re.compile(r"""[\\:*?"<>|`&;'\ud800-\udfff]|^ | $""")


def new_names(options: WriteOptions, name: str) -> tuple[str, ...]:
    if not 1 <= (shards := 1 if options.shards is None else options.shards) <= MOST_SHARDS:
        raise ValueError(f"shards must be from 1 to {MOST_SHARDS}, not {shards}")
    if unusable := UNUSABLE_NAME.search(name):
        raise ValueError(f"MindSpore cannot open a file named {name!r}, because of the {unusable[0]!r}")
    return shard_names(name, shards)


def new_header(options: WriteOptions, name: str, layout: ColumnMap, first: pa.RecordBatch | None) -> Header:
    """The first shard's header, with no rows. Its `desc` is only the description."""
    if not layout.columns:
        raise SchemaError("MindRecord cannot hold a table with no columns")
    size, page_size = _size(options, "header_size"), _size(options, "page_size")
    if options.header_size is None and first is not None:
        # It grows by whole mebibytes to hold the categories, which take more room in base64 than in Arrow.
        size = min(size + (2 * sum(map(category_bytes, first.columns)) >> 20 << 20), LARGEST_HEADER)
    desc, index_fields, statistics = options.description or "", _index_fields(options, layout), _statistics(options)
    return Header("3.0", size, page_size, desc, layout.fields, index_fields, statistics, new_names(options, name), 0)


def check_append(options: WriteOptions, header: Header, layout: ColumnMap) -> None:
    """An append keeps the settings of its set, so any that are given must agree with those."""
    given_and_kept = {
        "shards": (options.shards, len(header.addresses)),
        "index_fields": (options.index_fields and sorted(_index_fields(options, layout)), sorted(header.index_fields)),
        "page_size": (options.page_size, header.page_size),
        "header_size": (options.header_size, header.header_size),
        "description": (options.description, description_in(header.desc)),
        "statistics": (options.statistics and _statistics(options), header.statistics),
    }
    for option, (given, kept) in given_and_kept.items():
        if given is not None and given != kept and (given or kept):
            raise ValueError(f"an append keeps the set's {option}, which is {kept!r}; leave {option} out")


def _size(options: WriteOptions, option: str) -> int:
    least, default, most = SIZES[option]
    size = default if getattr(options, option) is None else operator.index(getattr(options, option))
    if not least <= size <= most or size % 4:
        raise ValueError(f"{option} must be a multiple of 4 from {least} to {most}, not {size}")
    return size


def _index_fields(options: WriteOptions, layout: ColumnMap) -> tuple[str, ...]:
    """By default only integers are indexed: MindSpore's index changes some floats, and doubles the size of text."""
    chosen: list[str] = []
    if options.index_fields is None:
        for field in layout.fields:
            if field.type.startswith("int") and not why_not_indexable(field, chosen):
                chosen.append(field.name)
        return tuple(chosen)
    known = fields_by_leaf(layout)
    given = options.index_fields
    for name in [given] if isinstance(given, str) else dict.fromkeys(given):
        if name not in known:
            raise unknown_column(name, known)
        if reason := why_not_indexable(known[name], chosen):
            raise SchemaError(f"column {name!r} cannot be indexed: {reason}")
        chosen.append(known[name].name)
    return tuple(chosen)


def _statistics(options: WriteOptions) -> list[Any]:
    given = [options.statistics] if isinstance(options.statistics, Mapping) else list(options.statistics or ())
    entries = json.loads(json.dumps(given, allow_nan=False))
    for entry in entries:
        match entry:
            case {"desc": str(), "statistics": {"level": level, **unknown}, **others} if (
                _is_level(level) and not unknown and not others
            ):
                continue
        raise ValueError(
            'MindSpore only opens a file whose statistics are each {"desc": "...", "statistics": {"level":'
            f' [{{"key": ..., "count": ...}}, ...]}}}}, not {json.dumps(entry)[:120]}'
        )
    return entries


def fields_by_leaf(layout: ColumnMap) -> dict[str, FieldSpec]:
    """The fields by the names that a user knows: a column's, or `parent/child`."""
    return {
        leaf.name: field
        for column in layout.columns
        for leaf, field in zip(leaves(column.arrow.name, column.arrow.type), column.fields, strict=True)
    }


def _is_level(level: Any) -> bool:
    return isinstance(level, list) and all(
        isinstance(node, dict) and node.keys() - {"level"} == {"key", "count"} and _is_level(node.get("level", []))
        for node in level
    )
