"""Which columns a shard's fields hold, and the note in its header that says so.

The note is the last line of the schema's `desc`, the one place that survives an append by MindSpore. It is a stored
format, described in docs/reference/mindrecord.md: any change to it, or to what `columns.leaves` gives, needs a new
VERSION.
"""

import base64
import json
import re
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import pyarrow as pa

from tfr_arrow._core.arrays import batch_of
from tfr_arrow._formats.mindrecord.columns import ColumnSpec, leaves
from tfr_arrow._formats.mindrecord.fields import TYPES, FieldSpec, in_stored_order
from tfr_arrow._formats.mindrecord.header import Shard
from tfr_arrow.errors import CorruptRecordError, SchemaError

VERSION = 1
NOTE = re.compile(r"\ntfr_arrow:(?P<version>[0-9]{1,9}):(?P<checked>[^\n]*)\Z")
WAY_OUT = "pass scalars=False for the fields as they are stored"
FORBIDDEN = re.compile(r"[^A-Za-z0-9_]|^$")
MALFORMED = ValueError, TypeError, LookupError, AttributeError, StopIteration, RecursionError, EOFError, OSError


@dataclass(frozen=True)
class ColumnMap:
    """`categories` has the values of each dictionary, as stored, by its field's name."""

    columns: tuple[ColumnSpec, ...]
    metadata: Mapping[bytes, bytes] | None = None
    categories: Mapping[str, pa.Array] = field(default_factory=dict)

    @classmethod
    def as_stored(cls, fields: Sequence[FieldSpec]) -> Self:
        return cls(tuple(map(ColumnSpec.as_stored, fields)))

    @classmethod
    def of(cls, schema: pa.Schema, names: Sequence[str] | None = None) -> Self:
        """`names` has a field's name for each leaf. By default they are the nearest that MindRecord allows."""
        if len(set(schema.names)) < len(schema):
            raise SchemaError(f"two columns are named {max(schema.names, key=schema.names.count)!r}")
        found = [list(leaves(column.name, column.type)) for column in schema]
        rest = iter(_allowed([leaf.name for each in found for leaf in each]) if names is None else names)
        columns = [
            ColumnSpec(column, tuple([leaf._replace(name=next(rest)) for leaf in each]))
            for column, each in zip(schema, found, strict=True)
        ]
        return cls(tuple(columns), schema.metadata)

    @classmethod
    def noted(cls, shard: Shard) -> Self | None:
        """The columns in a shard's note. A note that does not match the shard's fields is ignored."""
        found = NOTE.search(shard.header.desc)
        if not found:
            return None
        if int(found["version"]) > VERSION:
            raise SchemaError(f"a newer tfr_arrow wrote this file; upgrade, or {WAY_OUT}", shard.file.path)
        try:
            text = found["checked"].partition(":")[2]
            if _with_check(text) != found["checked"]:
                raise ValueError("the check fails")
            note = json.loads(text)
            layout = cls.of(pa.ipc.read_schema(pa.py_buffer(base64.b64decode(note["schema"]))), note["fields"])
            fields = {field.name: field for field in layout.fields}
            categories = {name: _categories(fields[name], text) for name, text in note["categories"].items()}
        except (SchemaError, pa.ArrowException, *MALFORMED):
            raise CorruptRecordError(f"the Arrow schema in the header is damaged; {WAY_OUT}", shard.file.path) from None
        return replace(layout, categories=categories) if layout.fields == shard.header.fields else None

    @cached_property
    def schema(self) -> pa.Schema:
        return pa.schema([column.arrow for column in self.columns], self.metadata)

    @cached_property
    def fields(self) -> tuple[FieldSpec, ...]:
        return in_stored_order(field for column in self.columns for field in column.fields)

    def desc(self, description: str) -> str:
        """The user's description, followed by the note."""
        note: dict[str, Any] = {
            "schema": base64.b64encode(self.schema.serialize()).decode(),
            "fields": [field.name for column in self.columns for field in column.fields],
            "categories": {
                name: base64.b64encode(batch_of([values], pa.schema({"": values.type}), 0).serialize()).decode()
                for name, values in self.categories.items()
            },
        }
        return f"{description}\ntfr_arrow:{VERSION}:" + _with_check(json.dumps(note, separators=(",", ":")))


def description_in(desc: str) -> str:
    """The user's part of a `desc`."""
    return NOTE.sub("", desc)


def _with_check(text: str) -> str:
    """One changed bit could turn milliseconds into seconds, and the header has no checksum of its own."""
    return f"{zlib.crc32(text.encode()):08x}:{text}"


def _categories(field: FieldSpec, text: str) -> pa.Array:
    batch = pa.ipc.read_record_batch(pa.py_buffer(base64.b64decode(text)), pa.schema({"": TYPES[field.type]}))
    batch.validate(full=True)
    if batch.column(0).null_count:
        raise ValueError("a category is null")
    return batch.column(0)


def _allowed(names: Sequence[str]) -> list[str]:
    """Distinct names of letters, digits and underscores. A name that is already valid is never displaced."""
    chosen: dict[int, str] = {}
    taken = set()
    for index in sorted(range(len(names)), key=lambda index: FORBIDDEN.search(names[index]) is not None):
        name = stem = FORBIDDEN.sub("_", names[index])
        suffix = 1
        while name in taken:
            suffix += 1
            name = f"{stem}_{suffix}"
        taken.add(name)
        chosen[index] = name
    return [chosen[index] for index in range(len(names))]
