"""The schema rules: choose each column's name and type from the survey, the hints and the user's declared types."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache, partial, reduce
from typing import NamedTuple

import pyarrow as pa

from tfr_arrow._core.decoder import Columns
from tfr_arrow._core.types import innermost, is_text
from tfr_arrow._kernels.example.fill import DOUBLE, LIST, NULLS, SCALAR
from tfr_arrow._kernels.example.tape import (
    BYTES,
    BYTES_VALUES,
    CONTEXT,
    EMPTY,
    FEATURE_LIST,
    FLOAT,
    HAS_BYTES,
    HAS_FLOAT,
    HAS_INT,
    INEXACT,
    INT,
    MANY,
    MISSING,
    NO_KIND,
    NOT_TEXT,
    NOTED_DOUBLE,
    NOTED_UNSIGNED,
    SEEN,
    STEPS,
    VALUES,
)
from tfr_arrow._payloads.declared import Declared
from tfr_arrow._payloads.example.assemble import assemble
from tfr_arrow._payloads.example.hints import Hint, Hints
from tfr_arrow._payloads.example.leaves import STEPS_SUFFIX, Key, Leaf, as_feature_list, leaves_of, struct_notes
from tfr_arrow._payloads.example.notes import NOTED_TYPES, Notes
from tfr_arrow._payloads.example.survey import Survey
from tfr_arrow.errors import SchemaError

KIND_NAMES = {HAS_BYTES: "bytes", HAS_FLOAT: "float", HAS_INT: "int64"}
ANY_KIND = HAS_BYTES | HAS_FLOAT | HAS_INT
FLAG_NAMES = {
    HAS_BYTES: "bytes",
    HAS_FLOAT: "a float",
    HAS_INT: "an int64",
    MANY: "more than one value",
    NOT_TEXT: "bytes that are not text",
    EMPTY: "an empty list",
    MISSING: "no value",
    VALUES: "a value",
    BYTES_VALUES: "bytes",
    NOTED_DOUBLE: "a float64",
    NOTED_UNSIGNED: "a uint64",
}
CONTRADICTING = (HAS_BYTES, HAS_FLOAT, HAS_INT, MANY, BYTES_VALUES, NOTED_DOUBLE, NOTED_UNSIGNED)


class ArrayPlan(NamedTuple):
    """An array for the fill kernel to make. With a STEPS key, `shape` is that of each step."""

    key: Key
    shape: int
    kind: int
    type: pa.DataType


class ColumnPlan(NamedTuple):
    """How to make a column: fill `inputs`, then call `finish(*arrays, notes=)` if there is one. It may raise `Misfit`.

    An `unproven` column has a hint's type, which its values may yet contradict. One with an `error` has values that
    no one type holds, and fails only the queries that use it. `as_text` names a feature whose integers become text.
    """

    field: pa.Field
    inputs: tuple[ArrayPlan, ...]
    finish: Callable[..., pa.Array] | None = None
    notes: tuple[int, ...] = ()
    unproven: bool = False
    error: SchemaError | None = None
    as_text: Key | None = None


class ColumnNames(NamedTuple):
    """By column name, the hints that fit the survey and the features that no such hint covers.

    A feature list is given by its STEPS key.
    """

    hinted: dict[str, Hint]
    features: dict[str, Key]

    @classmethod
    def of(cls, survey: Survey, feature_lists: bool) -> "ColumnNames":
        seen = [key for key, flags in zip(survey.keys.slots, survey.flags.tolist(), strict=True) if flags & SEEN]
        context = {name for section, name in seen if section == CONTEXT}
        hinted = {
            name: _with_variants_seen(survey, hint)
            for name, hint in survey.hints.columns.items()
            if name not in survey.hints.rejected
            and name not in survey.hints.clashes
            and all(_fits(survey, leaf) and (feature_lists or leaf.key[0] != STEPS) for leaf in hint.leaves)
        }
        taken = {leaf.key for hint in hinted.values() for leaf in hint.features}
        # A feature named like a struct displaces it. Its leaves become columns, which may displace other structs.
        while displaced := [name for name in hinted if name in context and (CONTEXT, name) not in taken]:
            taken -= {leaf.key for name in displaced for leaf in hinted.pop(name).features}
        features = {name: (CONTEXT, name) for name in context if (CONTEXT, name) not in taken}
        lists = sorted(name for section, name in seen if section == FEATURE_LIST and (STEPS, name) not in taken)
        for name in sorted(lists, key=features.__contains__):
            column = name
            while column in features or column in hinted:
                column += STEPS_SUFFIX
            features[column] = (STEPS, name)
        return cls(hinted, features)


def keys_for(names: Iterable[str], hints: Hints, declared: Declared) -> Iterator[Key]:
    """The keys that could turn out to be these columns, or decide their names."""
    for column in names:
        described = [hints.columns.get(column), _declared_hint(declared.fields.get(column))]
        for name in [column, *(leaf.key[1] for hint in described if hint for leaf in hint.features)]:
            while True:
                yield from [(CONTEXT, name), (FEATURE_LIST, name), (STEPS, name)]
                if not name.endswith(STEPS_SUFFIX):
                    break
                name = name.removesuffix(STEPS_SUFFIX)


def plan_columns(
    survey: Survey, naming: ColumnNames, declared: Declared, scalars: bool, wanted: Columns
) -> list[ColumnPlan]:
    hinted, features = naming
    hints = survey.hints
    stored = [name for name in hints.columns if name in hinted or name in features or name in hints.clashes]
    others = sorted((features.keys() | declared.fields.keys()) - set(stored))
    names = list(declared.fields) if declared.complete else stored + others
    if wanted is not None:
        for name in set(wanted) & hints.rejected.keys() - set(names):
            raise hints.rejected[name].counted_from(None)
        names = list(filter(set(wanted).__contains__, names))

    def column(name: str) -> ColumnPlan:
        field = declared.fields.get(name)
        if name in hints.clashes and (field is None or pa.types.is_temporal(innermost(field.type)[0])):
            stored = hints.columns[name].field if name in hints.columns else pa.field(name, pa.null())
            return ColumnPlan(field or stored, (), error=hints.clashes[name])
        if name in hinted and field is not None and hinted[name].has_gaps:
            # The records of another file may come before its schema does.
            return _retyped(_declared_leaves(survey, hints.columns[name].typed_by(field)), field)
        if name in hinted:
            plan = hinted_column(survey, hinted[name])
            return plan if field is None else _retyped(plan, field)
        key = features.get(name, (CONTEXT, name))
        if field is None:
            return inferred_column(survey, key, name, scalars)
        if not (name in features and survey.flags_of(key) & VALUES) and (hint := _declared_hint(field)):
            return _declared_leaves(survey, hint)
        return declared_column(survey, key, field)

    return list(map(column, names))


def hinted_column(survey: Survey, hint: Hint) -> ColumnPlan:
    leaf = hint.leaves[0]
    if not hint.field.nullable and not pa.types.is_struct(hint.field.type):
        # Joined files may lack a column that the schema says is never null.
        flags = _record_flags(survey, leaf.key)
        gaps = MISSING if leaf.sizes else MISSING | EMPTY
        hint = hint._replace(field=hint.field.with_nullable(flags & (SEEN | gaps) != SEEN))
    column = _assembled(survey, hint)
    if column.finish is None:
        return column
    is_simple = leaf.key[1] == hint.field.name and hint.field.nullable and not any(leaf.sizes)
    return column._replace(unproven=not (is_simple and _always_fits(leaf, column.inputs[0])))


def inferred_column(survey: Survey, key: Key, name: str, scalars: bool) -> ColumnPlan:
    flags = survey.flags_of(key)
    # A scalar's null cannot stand for both an empty list and a missing feature.
    single = flags & (VALUES | MANY) == VALUES and flags & (EMPTY | MISSING) != EMPTY | MISSING
    if flags & EMPTY and survey.hints.written.get(key) == pa.null():  # It was written as a list.
        single = False
    plan = plan_array(survey, key, scalar=scalars and single and key[0] == CONTEXT, text=scalars)
    if error := _no_common_type(survey, key, plan):
        return ColumnPlan(pa.field(name, plan.type), (), error=error)
    column = _filled_column(survey, plan, name, _written_type(survey, key))
    if key[0] == STEPS and (name != key[1] or plan.shape == NULLS):  # Nothing else would tell a writer what it was.
        return column._replace(field=as_feature_list(column.field, key[1]))
    return column


def declared_column(survey: Survey, key: Key, field: pa.Field) -> ColumnPlan:
    item, depth = innermost(field.type)
    if is_text(item) and survey.flags_of(key) & (HAS_INT | HAS_FLOAT) == HAS_INT:
        return ColumnPlan(field, (), as_text=key)
    scalar = depth <= (key[0] == STEPS) and not survey.flags_of(key) & MANY
    plan = plan_array(survey, key, scalar=scalar, text=is_text(item), whole=not pa.types.is_floating(item))
    if error := _no_common_type(survey, key, plan):
        return ColumnPlan(field, (), error=error)
    return _retyped(_filled_column(survey, plan, field.name, _written_type(survey, key)), field)


def _declared_leaves(survey: Survey, hint: Hint) -> ColumnPlan:
    if not all(_fits(survey, leaf) for leaf in hint.leaves):
        raise SchemaError(f"the features named '{hint.field.name}/...' do not fit {hint.field.type}")
    return _assembled(survey, _with_variants_seen(survey, hint))


def _written_type(survey: Survey, key: Key) -> pa.DataType | None:
    """Notes come first, since they give the type even where the stored schema is lost or not yet read."""
    noted = (kind for kind, _, _, flag in NOTED_TYPES if survey.flags_of(key) & flag)
    return next(noted, survey.hints.written.get(key))


def _declared_hint(field: pa.Field | None) -> Hint | None:
    """A declared struct or map is read from the features that it would be written to."""
    with suppress(SchemaError):
        if field is not None and (leaves := leaves_of(field))[0].key[1].startswith(f"{field.name}/"):
            return Hint(field, leaves, [None] * len(leaves))
    return None


def _with_variants_seen(survey: Survey, hint: Hint) -> Hint:
    """Keep only the variants that some record has, and that are no other column's own feature."""

    def is_seen(variant: Leaf) -> bool:
        is_free = variant.key in own or variant.key not in survey.hints.written
        return bool(_record_flags(survey, variant.key) & SEEN) and is_free and _fits(survey, variant)

    if not any(leaf.variants for leaf in hint.leaves):
        return hint
    own = [leaf.key for leaf in survey.hints.columns.get(hint.field.name, hint).leaves]
    return hint._replace(leaves=[leaf._replace(variants=tuple(filter(is_seen, leaf.variants))) for leaf in hint.leaves])


def _record_flags(survey: Survey, key: Key) -> int:
    """For a feature list, these are the flags of the list itself and not of its steps."""
    return survey.flags_of((FEATURE_LIST if key[0] == STEPS else CONTEXT, key[1]))


def _kinds(flags: int) -> int:
    """The kinds that a feature has. Empty bytes lists do not count beside numbers: untyped lists are written so."""
    return flags & ANY_KIND if flags & BYTES_VALUES else flags & (HAS_FLOAT | HAS_INT) or flags & HAS_BYTES


def _fits(survey: Survey, leaf: Leaf) -> bool:
    """Whether the kinds and counts of values that the survey found agree with a leaf of a stored schema."""
    flags = survey.flags_of(leaf.key)
    if flags & (NOTED_DOUBLE | NOTED_UNSIGNED) and _written_type(survey, leaf.key) != leaf.type:
        return False
    if flags & ANY_KIND == 1 << leaf.kind != HAS_BYTES and not flags & MANY:  # The usual case, and quick to see.
        return True
    allowed = 1 << leaf.kind | (HAS_INT if pa.types.is_float64(leaf.type) and not flags & INEXACT else 0)
    if pa.types.is_null(leaf.type) and flags & VALUES:
        return False
    allowed |= 0 if flags & BYTES_VALUES else HAS_BYTES
    return not flags & ANY_KIND & ~allowed and (bool(leaf.cell_sizes) or not flags & MANY)


def _always_fits(leaf: Leaf, plan: ArrayPlan) -> bool:
    """Whether the leaf's type holds every value that the filled array could have."""
    if leaf.dictionary is not None:
        return False
    if is_text(leaf.type):
        return "string" in str(plan.type)
    is_wide = pa.types.is_timestamp(leaf.type) or pa.types.is_duration(leaf.type)
    return is_wide or leaf.type in (pa.int64(), pa.uint64(), pa.float32(), pa.float64(), pa.large_binary())


def _assembled(survey: Survey, hint: Hint) -> ColumnPlan:
    inputs = []
    for leaf in hint.features:
        flags, depth = survey.flags_of(leaf.key), bool(leaf.cell_sizes) + (leaf.key[0] == STEPS)
        kind = DOUBLE if leaf.kind == FLOAT and flags & HAS_INT else leaf.kind
        text = kind == BYTES and not flags & NOT_TEXT and is_text(leaf.type)
        inputs.append(ArrayPlan(leaf.key, LIST if leaf.cell_sizes else SCALAR, kind, filled_type(kind, text, depth)))
    notes = [leaf.note for leaf in hint.features if leaf.note is not None]
    if len(inputs) == 1 and inputs[0].type == hint.field.type and not notes:
        return ColumnPlan(hint.field, (inputs[0],))
    notes += struct_notes(hint.field.name, hint.field.type)
    return ColumnPlan(hint.field, tuple(inputs), partial(assemble, hint), tuple(notes))


def _filled_column(survey: Survey, plan: ArrayPlan, name: str, written: pa.DataType | None) -> ColumnPlan:
    """Use the filled array as it is, unless the values were written as float64 or uint64."""
    if written is None or written != {FLOAT: pa.float64(), DOUBLE: pa.float64(), INT: pa.uint64()}.get(plan.kind):
        return ColumnPlan(pa.field(name, plan.type), (plan,))
    sizes = (None,) * innermost(plan.type)[1]
    leaf = Leaf(plan.key, written, INT if plan.kind == INT else FLOAT, sizes)
    field = pa.field(name, reduce(lambda kind, _: pa.list_(kind), sizes, written))
    assert leaf.note is not None
    return ColumnPlan(field, (plan,), partial(assemble, Hint(field, [leaf], [None])), (leaf.note,))


def _retyped(column: ColumnPlan, field: pa.Field) -> ColumnPlan:
    if column.field.type == field.type and field.nullable and not field.metadata:
        return column._replace(field=field)
    from tfr_arrow._payloads.conform import conform_field

    def finish(*arrays: pa.Array, notes: Notes | None) -> pa.Array:
        return conform_field(column.finish(*arrays, notes=notes) if column.finish else arrays[0], field)

    return column._replace(field=field, finish=finish)


def plan_array(survey: Survey, key: Key, *, scalar: bool, text: bool, whole: bool = False) -> ArrayPlan:
    """How to fill a feature. With `whole`, floats among integers too large for float64 become integers."""
    flags = survey.flags_of(key)
    kinds = _kinds(flags) & HAS_BYTES or _kinds(flags)
    kind = {0: NO_KIND, HAS_BYTES: BYTES, HAS_FLOAT: FLOAT, HAS_INT: INT}.get(kinds, DOUBLE)
    if kind == DOUBLE and flags & INEXACT and whole:
        kind = INT
    shape = NULLS if kind == NO_KIND else SCALAR if scalar else LIST
    return ArrayPlan(
        key, shape, kind, filled_type(kind, text and not flags & NOT_TEXT, (shape == LIST) + (key[0] == STEPS))
    )


@cache
def filled_type(kind: int, text: bool, depth: int) -> pa.DataType:
    if depth:
        return pa.list_(filled_type(kind, text, depth - 1))
    bytes_type = pa.string() if text else pa.binary()
    return {NO_KIND: pa.null(), BYTES: bytes_type, FLOAT: pa.float32(), INT: pa.int64(), DOUBLE: pa.float64()}[kind]


def _no_common_type(survey: Survey, key: Key, plan: ArrayPlan) -> SchemaError | None:
    """The error, if the array cannot hold all of the feature's values."""
    if survey.flags_of(key) & BYTES_VALUES and survey.flags_of(key) & ANY_KIND != HAS_BYTES:
        (first, first_place), *others = survey.places(key, ANY_KIND)
        other, place = next((kind, place) for kind, place in others if HAS_BYTES in (first, kind))
        reason = f"feature {key[1]!r} should be {KIND_NAMES[first]}, found {KIND_NAMES[other]}"
        fix = "read those files apart" if survey.flags_of(key) & HAS_FLOAT else "make it string in schema_overrides"
        return SchemaError(f"{reason} (it is {KIND_NAMES[first]} in {first_place}); leave it out, or {fix}", *place)
    if plan.kind == DOUBLE and survey.flags_of(key) & INEXACT:
        [(_, place)], [(_, float_place)] = survey.places(key, INEXACT), survey.places(key, HAS_FLOAT)
        reason = f"feature {key[1]!r} has an int64 that float64 cannot hold exactly, and is float in {float_place}"
        return SchemaError(reason, *place)
    return None
