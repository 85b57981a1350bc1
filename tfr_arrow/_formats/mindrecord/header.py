"""A shard's header: the JSON at its start that names the fields and locates every row. Nothing in it is trusted."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import pairwise
from typing import Any, NamedTuple

from tfr_arrow._core.options import LARGEST_RECORD_LIMIT
from tfr_arrow._formats.mindrecord.fields import FieldSpec, in_stored_order
from tfr_arrow._formats.mindrecord.identify import HEAD_BYTES, is_mindrecord
from tfr_arrow._storage.files import DataFile
from tfr_arrow.errors import CorruptRecordError, SchemaError, TFRecordError, TruncatedFileError

PREFIX_BYTES = 8


class Extent(NamedTuple):
    """A range of bytes in a page."""

    page: int
    start: int
    end: int

    @property
    def size(self) -> int:
        return self.end - self.start


class Group(NamedTuple):
    """Consecutive rows, whose blob records fill one page and whose raw records are one run in another."""

    id: int
    first_row: int
    rows: int
    raw: Extent
    blob: Extent

    @property
    def size(self) -> int:
        return self.raw.size + self.blob.size


@dataclass(frozen=True)
class Header:
    """`addresses` has the names of all the shards of the set, of which this is number `shard`."""

    version: str
    header_size: int
    page_size: int
    desc: str
    fields: tuple[FieldSpec, ...]
    index_fields: tuple[str, ...]
    statistics: Sequence[Any]
    addresses: tuple[str, ...]
    shard: int
    groups: Sequence[Group] = ()

    @property
    def rows(self) -> int:
        return self.groups[-1].first_row + self.groups[-1].rows if self.groups else 0

    @property
    def packs_integers(self) -> bool:
        return self.version != "2.0"

    def span(self, extent: Extent) -> tuple[int, int]:
        """An extent's start and end in the file."""
        page = self.header_size + extent.page * self.page_size
        return page + extent.start, page + extent.end

    def end_of(self, group: Group) -> int:
        return max(self.span(group.raw)[1], self.span(group.blob)[1])

    @cached_property
    def end(self) -> int:
        """Where the last page's used bytes end."""
        return max(map(self.end_of, self.groups), default=0)

    def serialized(self) -> bytes:
        schema = {
            "blob_fields": [field.name for field in self.fields if field.is_blob],
            "desc": self.desc,
            "schema": {field.name: field.entry for field in self.fields},
        }
        header = {
            "compression_size": 0,
            "header_size": self.header_size,
            "index_fields": [{"index_field": name, "schema_id": 0} for name in self.index_fields] or None,
            "page": self._pages() or None,
            "page_size": self.page_size,
            "schema": [schema],
            "shard_addresses": self.addresses,
            "shard_id": self.shard,
            "statistics": self.statistics or None,
            "version": self.version,
        }
        text = json.dumps(header, separators=(",", ":"), ensure_ascii=False, allow_nan=False).encode()
        return len(text).to_bytes(PREFIX_BYTES, "little") + text

    def _pages(self) -> list[dict[str, Any]]:
        pages: dict[int, dict[str, Any]] = {}

        def add(extent: Extent, kind: str, number: int, rows: range, groups: list[Any]) -> None:
            pages[extent.page] = {
                "end_row_id": rows.stop,
                "page_id": extent.page,
                "page_size": extent.end,
                "page_type": kind,
                "page_type_id": number,
                "row_group_ids": groups,
                "shard_id": self.shard,
                "start_row_id": rows.start,
            }

        for group in self.groups:
            rows = range(group.first_row, group.first_row + group.rows)
            add(group.blob, "BLOB_DATA", group.id, rows, [{"id": 0, "offset": 0}])
            if group.raw.page not in pages:
                add(group.raw, "RAW_DATA", len(pages) - group.id - 1, range(0), [])
            pages[group.raw.page]["row_group_ids"].append({"id": group.id, "offset": group.raw.start})
            pages[group.raw.page]["page_size"] = group.raw.end
        return [pages[number] for number in sorted(pages)]


class Shard(NamedTuple):
    file: DataFile
    header: Header

    @classmethod
    def opened(cls, file: DataFile) -> "Shard":
        head = file.read(0, HEAD_BYTES)
        if not is_mindrecord(file, head):
            reason = f"this is not a MindRecord file, as the rest of the source is{file.way_around()}"
            raise CorruptRecordError(reason, file.path)
        length = int.from_bytes(head[:PREFIX_BYTES], "little")
        if PREFIX_BYTES + length > file.size:
            raise TruncatedFileError("the file is cut short, inside its MindRecord header", file.path, None, file.size)
        try:
            return cls(file, _parsed(json.loads(file.read(PREFIX_BYTES, length)), length))
        except TFRecordError as error:
            error.path = file.path
            raise
        except (ValueError, RecursionError) as error:
            raise CorruptRecordError(f"the MindRecord header is damaged: {error}", file.path) from None


def _require(condition: object, otherwise: str) -> None:
    if not condition:
        raise ValueError(otherwise)


def _get(entry: Any, key: str, kind: type) -> Any:
    value = entry.get(key) if isinstance(entry, dict) else None
    if kind is list and value is None and isinstance(entry, dict):
        return []
    _require(type(value) is kind, f"{key!r} is missing, or is not of type {kind.__name__}")
    _require(kind is not int or 0 <= value < 2**48, f"{key!r} is out of range")  # type: ignore[operator]
    return value


def _parsed(header: Any, length: int) -> Header:
    version = _get(header, "version", str)
    if version not in ("2.0", "3.0"):
        raise TFRecordError(f"this is MindRecord version {version!r}; only 2.0 and 3.0 can be read")
    schemas = _get(header, "schema", list)
    _require(len(schemas) == 1, f"it has {len(schemas)} schemas")
    fields = _fields(json.dumps(_get(schemas[0], "schema", dict)))
    _require(fields, "it has no fields")
    addresses = _get(header, "shard_addresses", list)
    _require(set(map(type, addresses)) <= {str}, "a shard's address is not text")
    parsed = Header(
        version,
        _get(header, "header_size", int),
        page_size := _get(header, "page_size", int),
        _get(schemas[0], "desc", str),
        fields,
        tuple(_get(entry, "index_field", str) for entry in _get(header, "index_fields", list)),
        _get(header, "statistics", list),
        _base_names(tuple(addresses)),
        _get(header, "shard_id", int),
        _groups(_get(header, "page", list), page_size),
    )
    _require("page" in header, "it has no list of pages")
    _require(PREFIX_BYTES + length <= parsed.header_size, "it is longer than its own header_size")
    _require(parsed.shard < len(addresses), "its shard_id is not in its list of shards")
    scalars = {field.name for field in fields if not field.is_blob}
    _require(scalars.issuperset(parsed.index_fields), "an index field is not one of its scalar fields")
    return parsed


@lru_cache(maxsize=1)  # Every shard of a set has the same list.
def _base_names(addresses: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(re.split(r"[/\\]", address)[-1] for address in addresses)


@lru_cache(maxsize=1)  # Every shard of a set has the same fields.
def _fields(schema: str) -> tuple[FieldSpec, ...]:
    fields = []
    for name, entry in json.loads(schema).items():
        if (field := FieldSpec.parsed(name, entry)) is None:
            raise SchemaError(f"field {name!r} has a type that MindRecord does not define: {json.dumps(entry)[:80]}")
        fields.append(field)
    return in_stored_order(fields)


def _groups(pages: list[Any], page_size: int) -> list[Group]:
    raw_runs: dict[int, Extent] = {}
    blob_pages = []
    for number, page in enumerate(pages):
        used, kind = _get(page, "page_size", int), _get(page, "page_type", str)
        _require(_get(page, "page_id", int) == number, f"page {number} has another page's number")
        _require(used <= min(page_size, LARGEST_RECORD_LIMIT), f"page {number} holds more than a page can")
        _require(kind in ("BLOB_DATA", "RAW_DATA"), f"page {number} is of an unknown type")
        if kind == "BLOB_DATA":
            blob_pages.append((page, Extent(number, 0, used)))
            continue
        starts = sorted((_get(run, "offset", int), _get(run, "id", int)) for run in _get(page, "row_group_ids", list))
        for (start, group), (end, _) in pairwise([*starts, (used, 0)]):
            _require(start <= end, f"row group {group} starts past the end of page {number}")
            # A run that an append moved to another page leaves an empty one behind.
            if start < end:
                _require(group not in raw_runs, f"row group {group} is in two pages")
                raw_runs[group] = Extent(number, start, end)
    groups, next_row = [], 0
    for page, blob in blob_pages:
        group, rows = _get(page, "page_type_id", int), _get(page, "end_row_id", int) - next_row
        _require(_get(page, "start_row_id", int) == next_row and rows >= 0, f"page {blob.page}'s rows are out of order")
        if rows or blob.size:
            _require(group in raw_runs, f"row group {group} has no raw page")
            raw = raw_runs.pop(group)
            _require(0 < rows * PREFIX_BYTES <= min(raw.size, blob.size), f"row group {group} cannot hold {rows} rows")
            groups.append(Group(group, next_row, rows, raw, blob))
            next_row += rows
    _require(not raw_runs, "a row group has no blob page")
    return groups
