"""What a user may choose about a new set of shards, checked against what MindSpore accepts."""

import json
import operator
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa

from tfr_arrow._core.options import WriteOptions
from tfr_arrow._formats.mindrecord.columns import leaves
from tfr_arrow._formats.mindrecord.fields import Field
from tfr_arrow._formats.mindrecord.header import Header
from tfr_arrow._formats.mindrecord.identify import LARGEST_HEADER, SMALLEST_HEADER
from tfr_arrow._formats.mindrecord.index import why_not_indexable
from tfr_arrow._formats.mindrecord.layout import Layout, description_in
from tfr_arrow._formats.mindrecord.shard_sets import shard_names
from tfr_arrow._payloads.categories import category_bytes
from tfr_arrow.errors import SchemaError, unknown_column

MOST_SHARDS = 1000
# The least, the default and the most.
SIZES = {"header_size": (SMALLEST_HEADER, 16 << 20, LARGEST_HEADER), "page_size": (32 << 10, 32 << 20, 256 << 20)}
UNUSABLE_NAME = re.compile(r"""[\\:*?"<>|`&;'\ud800-\udfff]|^ | $""")


@dataclass(frozen=True)
class Settings:
    """None is the default for a new set, and whatever the set has for an append."""

    options: WriteOptions

    def shard_names(self, name: str) -> tuple[str, ...]:
        if not 1 <= (shards := 1 if self.options.shards is None else self.options.shards) <= MOST_SHARDS:
            raise ValueError(f"shards must be from 1 to {MOST_SHARDS}, not {shards}")
        if unusable := UNUSABLE_NAME.search(name):
            raise ValueError(f"MindSpore cannot open a file named {name!r}, because of the {unusable[0]!r}")
        return shard_names(name, shards)

    def new_header(self, name: str, layout: Layout) -> Header:
        """The first shard's header, with no rows. Its `desc` is only the description."""
        if not layout.columns:
            raise SchemaError("MindRecord cannot hold a table with no columns")
        return Header(
            "3.0",
            self._size("header_size"),
            self._size("page_size"),
            self.options.description or "",
            layout.fields,
            self._index_fields(layout),
            self._statistics(),
            self.shard_names(name),
            0,
        )

    def with_room_for_categories(self, header: Header, batch: pa.RecordBatch) -> Header:
        """Unless its size was chosen, the header grows by whole mebibytes to hold the batch's categories."""
        if self.options.header_size is not None:
            return header
        room = 2 * sum(map(category_bytes, batch.columns))  # They take more room in base64 than in Arrow.
        return replace(header, header_size=min(header.header_size + (room >> 20 << 20), LARGEST_HEADER))

    def check_append(self, header: Header, layout: Layout) -> None:
        given_and_kept = {
            "shards": (self.options.shards, len(header.addresses)),
            "index_fields": (
                self.options.index_fields and sorted(self._index_fields(layout)),
                sorted(header.index_fields),
            ),
            "page_size": (self.options.page_size, header.page_size),
            "header_size": (self.options.header_size, header.header_size),
            "description": (self.options.description, description_in(header.desc)),
            "statistics": (self.options.statistics and self._statistics(), header.statistics),
        }
        for option, (given, kept) in given_and_kept.items():
            if given is not None and given != kept and (given or kept):
                raise ValueError(f"an append keeps the set's {option}, which is {kept!r}; leave {option} out")

    def _size(self, option: str) -> int:
        least, default, most = SIZES[option]
        size = default if getattr(self.options, option) is None else operator.index(getattr(self.options, option))
        if not least <= size <= most or size % 4:
            raise ValueError(f"{option} must be a multiple of 4 from {least} to {most}, not {size}")
        return size

    def _index_fields(self, layout: Layout) -> tuple[str, ...]:
        """By default the integers: MindSpore's index changes some floats, and doubles the size of text."""
        chosen: list[str] = []
        if self.options.index_fields is None:
            for field in layout.fields:
                if field.type.startswith("int") and not why_not_indexable(field, chosen):
                    chosen.append(field.name)
            return tuple(chosen)
        known = fields_by_leaf(layout)
        for name in (
            [self.options.index_fields]
            if isinstance(self.options.index_fields, str)
            else dict.fromkeys(self.options.index_fields)
        ):
            if name not in known:
                raise unknown_column(name, known)
            if reason := why_not_indexable(known[name], chosen):
                raise SchemaError(f"column {name!r} cannot be indexed: {reason}")
            chosen.append(known[name].name)
        return tuple(chosen)

    def _statistics(self) -> list[Any]:
        given = (
            [self.options.statistics]
            if isinstance(self.options.statistics, Mapping)
            else list(self.options.statistics or ())
        )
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


def fields_by_leaf(layout: Layout) -> dict[str, Field]:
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
