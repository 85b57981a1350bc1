"""Whether tables of different schemas, each written to files of its own, will read back as one table."""

from collections.abc import Iterable, Sequence

import pyarrow as pa
from pyarrow import types

from tfr_arrow._payloads.example.encoder import ExampleEncoder
from tfr_arrow._payloads.example.hints import NO_HINTS, Hint, Hints
from tfr_arrow._payloads.example.leaves import Leaf
from tfr_arrow.errors import SchemaError


def check_agreement(schemas: Iterable[pa.Schema], feature_lists: Sequence[str], plain: bool) -> None:
    """Raise a `SchemaError` for the first column on which the schemas disagree."""
    known = NO_HINTS
    for schema in schemas:
        hints = ExampleEncoder.of(schema, None, feature_lists, plain).hints
        merged = known.merged(hints)
        names = [name for name in hints.columns if name in merged.clashes]
        for name in names:
            ours, theirs = known.columns.get(name), hints.columns[name]
            if not (plain and ours and _plain_features(ours) == _plain_features(theirs)):
                other = ours.field.type if ours else "part of another column"
                raise SchemaError(
                    f"the dataset's blocks disagree about a column, so cast it first: {name!r} is {other} in one "
                    f"and {theirs.field.type} in another"
                )
        known = Hints(merged.columns)


def _plain_features(hint: Hint) -> list[tuple]:
    """What a column is without the annex. Times in different units would look alike, so they keep their type."""

    def feature(leaf: Leaf) -> tuple:
        return leaf.key, bool(leaf.sizes), leaf.type if types.is_temporal(leaf.type) else leaf.kind

    return list(map(feature, hint.leaves))
