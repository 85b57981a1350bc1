"""The annex's schema: its stored form (see docs/annex.md), and what the schemas met in a source say together."""

import struct
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

import pyarrow as pa
from pyarrow import types

from tfr_arrow.errors import Place, SchemaError
from tfr_arrow.kernels.example.tape import ANNEX_SCHEMA_FIELD
from tfr_arrow.kernels.wire import DELIMITED
from tfr_arrow.payloads.arrays import batch_of
from tfr_arrow.payloads.example.leaves import Key, Leaf, leaves_of
from tfr_arrow.payloads.types import LISTS, item_type
from tfr_arrow.storage.varints import varint

MAGIC = b"tfa"
VERSION = 1
_SAME_VALUES = {"large_string": "string", "string_view": "string", "large_binary": "binary", "binary_view": "binary"}


class Hint(NamedTuple):
    """One column. `categories` has, for each leaf, its dictionary's values if they were kept."""

    field: pa.Field
    leaves: list[Leaf]
    categories: list[pa.Array | None]
    place: Place = Place()

    def agrees_with(self, other: "Hint") -> bool:
        """Whether both give the features one meaning. Tools differ in layout: string or large_string, say."""
        return _meaning(self.field.type) == _meaning(other.field.type) and all(
            leaf.key == other_leaf.key and (not _is_ordered(leaf) or _listed(own) == _listed(others))
            for leaf, other_leaf, own, others in zip(
                self.leaves, other.leaves, self.categories, other.categories, strict=True
            )
        )

    @property
    def is_untyped(self) -> bool:
        return all(types.is_null(leaf.type) for leaf in self.leaves)


@dataclass(frozen=True, eq=False)
class Hints:
    """`clashes` has an error for each column on which schemas disagree, and `refuted` for each that a record belies."""

    columns: Mapping[str, Hint] = field(default_factory=dict)
    metadata: Mapping[bytes, bytes] | None = None
    clashes: Mapping[str, SchemaError] = field(default_factory=dict)
    refuted: Mapping[str, SchemaError] = field(default_factory=dict)

    @classmethod
    def parse(cls, stored: bytes, place: Place) -> "Hints":
        """What is not ours, or is damaged, says nothing."""
        if not stored.startswith(MAGIC) or stored == MAGIC:
            return NO_HINTS
        if stored[len(MAGIC)] > VERSION:
            reason = (
                f"its annex has version {stored[len(MAGIC)]}; upgrade tfr_arrow, or pass scalars=False to ignore it"
            )
            raise SchemaError(reason, *place)
        hints, metadata = _parsed(stored)
        place = place._replace(record=None)
        return cls({hint.field.name: hint._replace(place=place) for hint in hints}, metadata)

    def stored(self) -> bytes:
        schema = pa.schema([hint.field for hint in self.columns.values()], self.metadata)
        parts = [schema.serialize()] + [
            b"" if values is None else batch_of([values], pa.schema({"": leaf.type}), len(values)).serialize()
            for hint in self.columns.values()
            for leaf, values in zip(hint.leaves, hint.categories, strict=True)
            if leaf.dictionary is not None
        ]
        return MAGIC + bytes([VERSION]) + b"".join(struct.pack("<I", len(part)) + bytes(part) for part in parts)

    def merged(self, later: "Hints", first_record: int | None = 0) -> "Hints":
        """This very one, if `later` adds nothing."""
        if later is NO_HINTS or later is self:
            return self
        columns, clashes = dict(self.columns), {**later.clashes, **self.clashes}
        owners: dict[Key, Hint] = {}
        changed = False
        for name, hint in later.columns.items():
            known = columns.get(name)
            if known and (known.leaves is hint.leaves or hint.is_untyped or known.agrees_with(hint)):
                continue
            owners = owners or {leaf.key: owner for owner in self.columns.values() for leaf in owner.leaves}
            rivals = [owners[leaf.key] for leaf in hint.leaves if leaf.key in owners and owners[leaf.key] is not known]
            for rival in rivals + ([known] if known and not known.is_untyped else []):
                clashes = dict.fromkeys([name, rival.field.name], _clash(rival, hint)) | clashes
            if not known or known.is_untyped:
                columns[name], changed = hint, True
        refuted = {name: error.counted_from(first_record) for name, error in later.refuted.items()} | dict(self.refuted)
        if not changed and len(clashes) == len(self.clashes) and len(refuted) == len(self.refuted):
            return self
        return Hints(columns, self.metadata if self.columns else later.metadata, clashes, refuted)


NO_HINTS = Hints()


def schema_field(stored: bytes) -> bytes:
    """The protobuf field that carries a stored schema at the end of a record."""
    return varint(ANNEX_SCHEMA_FIELD << 3 | DELIMITED) + varint(len(stored)) + stored


@lru_cache(maxsize=4)
def _parsed(stored: bytes) -> tuple[list[Hint], Mapping[bytes, bytes] | None]:
    def parts() -> Iterator[pa.Buffer]:
        position = len(MAGIC) + 1
        while True:
            (size,) = struct.unpack_from("<I", stored, position)
            position += 4 + size
            yield pa.py_buffer(stored[position - size : position])

    def categories(leaf: Leaf) -> pa.Array | None:
        if leaf.dictionary is None or not (part := next(rest)):
            return None
        values = pa.ipc.read_record_batch(part, pa.schema({"": leaf.type})).column(0)
        values.validate(full=True)
        return values

    rest = parts()
    try:
        schema = pa.ipc.read_schema(next(rest))
        hints = [Hint(column, leaves := leaves_of(column), list(map(categories, leaves))) for column in schema]
        str(schema.types)  # Time zones and the names of items are text that nothing has checked yet.
    except (pa.ArrowException, OSError, EOFError, ValueError, struct.error, SchemaError):
        return [], None
    return hints, schema.metadata


def _is_ordered(leaf: Leaf) -> bool:
    return leaf.dictionary is not None and leaf.dictionary.ordered


def _listed(values: pa.Array | None) -> list | None:
    return None if values is None else values.to_pylist()


def _meaning(kind: pa.DataType) -> object:
    if isinstance(kind, pa.StructType):
        return [(child.name, _meaning(child.type)) for child in kind]
    if isinstance(kind, LISTS):
        return getattr(kind, "list_size", None), _meaning(item_type(kind))
    if isinstance(kind, pa.DictionaryType):
        return ("ordered", _meaning(kind.value_type)) if kind.ordered else _meaning(kind.value_type)
    return _SAME_VALUES.get(str(kind), str(kind))


def _clash(first: Hint, later: Hint) -> SchemaError:
    now, was = later.field.type, first.field.type
    where = first.place.path if first.place.path != later.place.path else f"the record at byte {first.place.offset}"
    said = f"{first.field.name!r} is {was}" if was != now else "its categories or its features are others"
    reason = f"column {later.field.name!r} was written as {now}, but in {where} {said}"
    return SchemaError(f"{reason}; read them apart, or pass scalars=False for the values on the wire", *later.place)
