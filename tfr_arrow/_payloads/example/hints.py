"""Store, parse and merge the Arrow schemas that our files carry in their annex (see docs/reference/annex.md).

A hint is one column of such a schema. It is only a hint because files may since have been joined or edited:
if any record contradicts it, the column's type is inferred instead.
"""

import struct
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import NamedTuple

import pyarrow as pa
from pyarrow import types

from tfr_arrow._core.arrays import batch_of
from tfr_arrow._kernels.example.tape import ANNEX_SCHEMA_FIELD
from tfr_arrow._kernels.wire import DELIMITED
from tfr_arrow._payloads.example.common_types import common_field, with_gaps_filled
from tfr_arrow._payloads.example.leaves import VERSION, Key, Leaf, leaves_of
from tfr_arrow._storage.varints import varint
from tfr_arrow.errors import Place, SchemaError

MAGIC = b"tfa"


class Hint(NamedTuple):
    """`categories` has, for each leaf, its dictionary's values if they were kept."""

    field: pa.Field
    leaves: list[Leaf]
    categories: list[pa.Array | None]
    place: Place = Place()

    @property
    def version(self) -> int:
        return max(leaf.version for leaf in self.leaves)

    @property
    def features(self) -> list[Leaf]:
        """Each leaf, followed by its variants."""
        return [each for leaf in self.leaves for each in (leaf, *leaf.variants)]

    @property
    def has_gaps(self) -> bool:
        """Whether some part has no type, which another file may yet give it."""
        return any(types.is_null(leaf.type) for leaf in self.leaves)

    def typed_by(self, declared: pa.Field) -> "Hint":
        """This hint, with the declared types for the parts that have none."""
        column = with_gaps_filled(self.field, declared)
        with suppress(SchemaError):
            leaves = leaves_of(column)
            return self.united(Hint(column, leaves, [None] * len(leaves), self.place)) or self
        return self

    def united(self, later: "Hint") -> "Hint | None":
        """Return a hint that reads the files of both (`self` if that will do), or None if they disagree."""
        column = common_field(self.field, later.field)
        if column is None:
            return None
        try:
            leaves = leaves_of(column, max(self.version, later.version))
        except SchemaError:
            return None
        keys = {each.key for leaf in leaves for each in (leaf, *leaf.variants)}
        categories: dict[str, pa.Array | None] = {}
        for leaf, own in zip([*self.leaves, *later.leaves], [*self.categories, *later.categories], strict=True):
            is_typed = not types.is_null(leaf.type)
            if leaf.key not in keys and (is_typed or leaf.sizes):
                return None
            if is_typed:
                first = categories.setdefault(leaf.key[1], own)
                is_ordered = leaf.dictionary is not None and leaf.dictionary.ordered
                if is_ordered and own is not None and first is not own and _differ(first, own):
                    return None
        if column.type == self.field.type and leaves == self.leaves:
            return self
        return Hint(column, leaves, [categories.get(leaf.key[1]) for leaf in leaves], later.place)


@dataclass(frozen=True, eq=False)
class Hints:
    """`clashes` has an error for each column on which schemas disagree, `rejected` for each that a record breaks."""

    columns: Mapping[str, Hint] = field(default_factory=dict)
    metadata: Mapping[bytes, bytes] | None = None
    clashes: Mapping[str, SchemaError] = field(default_factory=dict)
    rejected: Mapping[str, SchemaError] = field(default_factory=dict)

    @classmethod
    def parse(cls, stored: bytes, place: Place) -> "Hints":
        """Foreign or damaged bytes give no hints."""
        if not stored.startswith(MAGIC) or stored == MAGIC:
            return NO_HINTS
        if stored[len(MAGIC)] > VERSION:
            fix = "upgrade tfr_arrow, or pass scalars=False to ignore it"
            raise SchemaError(f"its annex has version {stored[len(MAGIC)]}; {fix}", *place)
        hints, metadata = _parsed(stored)
        place = place._replace(record=None)
        return cls({hint.field.name: hint._replace(place=place) for hint in hints}, metadata)

    @cached_property
    def written(self) -> dict[Key, pa.DataType]:
        """The type of the values in each feature that the schemas describe."""
        return {leaf.key: leaf.type for hint in self.columns.values() for leaf in hint.leaves}

    def stored(self) -> bytes:
        schema = pa.schema([hint.field for hint in self.columns.values()], self.metadata)
        parts = [schema.serialize()] + [
            b"" if values is None else batch_of([values], pa.schema({"": leaf.type}), len(values)).serialize()
            for hint in self.columns.values()
            for leaf, values in zip(hint.leaves, hint.categories, strict=True)
            if leaf.dictionary is not None
        ]
        # The lowest version that will do, so that earlier releases read all that they can.
        version = max((hint.version for hint in self.columns.values()), default=1)
        return MAGIC + bytes([version]) + b"".join(struct.pack("<I", len(part)) + bytes(part) for part in parts)

    def merged(self, later: "Hints", first_record: int | None = 0) -> "Hints":
        """Return `self` if `later` has nothing new."""
        if later is NO_HINTS or later is self:
            return self
        columns, clashes = dict(self.columns), {**later.clashes, **self.clashes}
        owners: dict[Key, Hint] = {}
        changed = False
        for name, hint in later.columns.items():
            known = columns.get(name)
            united = known if known and known.leaves is hint.leaves else known.united(hint) if known else hint
            if united is known:
                continue
            owners = owners or {leaf.key: owner for owner in self.columns.values() for leaf in owner.leaves}
            rivals = [owners[leaf.key] for leaf in hint.leaves if leaf.key in owners and owners[leaf.key] is not known]
            for rival in rivals + ([known] if known and united is None else []):
                clashes = dict.fromkeys([name, rival.field.name], _clash(rival, hint)) | clashes
            if united is not None:
                columns[name], changed = united, True
        rejected = {name: error.counted_from(first_record) for name, error in later.rejected.items()} | dict(
            self.rejected
        )
        if not changed and len(clashes) == len(self.clashes) and len(rejected) == len(self.rejected):
            return self
        return Hints(columns, self.metadata if self.columns else later.metadata, clashes, rejected)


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
        version = stored[len(MAGIC)]
        hints = [Hint(each, leaves := leaves_of(each, version), list(map(categories, leaves))) for each in schema]
        str(schema.types)  # Time zones and the names of items are text that nothing has checked yet.
    except (pa.ArrowException, OSError, EOFError, ValueError, struct.error, SchemaError):
        return [], None
    return hints, schema.metadata


def _differ(first: pa.Array | None, later: pa.Array) -> bool:
    return first is None or first.to_pylist() != later.to_pylist()


def _clash(first: Hint, later: Hint) -> SchemaError:
    now, was = later.field.type, first.field.type
    where = first.place.path if first.place.path != later.place.path else f"the record at byte {first.place.offset}"
    said = f"{first.field.name!r} is {was}" if was != now else "its categories or its features are others"
    reason = f"column {later.field.name!r} was written as {now}, but in {where} {said}"
    return SchemaError(f"{reason}; read them apart, or pass scalars=False for the values on the wire", *later.place)
