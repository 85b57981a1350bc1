"""The schema rules: from what a survey says of the features, and what was declared, to columns."""

from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from typing import NamedTuple

import pyarrow as pa

from tfr_arrow.errors import SchemaError
from tfr_arrow.kernels.example_fill import DOUBLE, LIST, NULLS, SCALAR
from tfr_arrow.kernels.example_tape import (
    BYTES,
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
    SEEN,
    STEPS,
    VALUES,
)
from tfr_arrow.payloads.declared import Declared
from tfr_arrow.payloads.decoder import Columns
from tfr_arrow.payloads.example.survey import Key, Survey

STEPS_SUFFIX = "_steps"
KIND_NAMES = {HAS_BYTES: "bytes", HAS_FLOAT: "float", HAS_INT: "int64"}
ANY_KIND = HAS_BYTES | HAS_FLOAT | HAS_INT


class Wire(NamedTuple):
    """An array for the fill kernel to make. With a STEPS key, `shape` is that of each step."""

    key: Key
    shape: int
    kind: int
    type: pa.DataType


class Column(NamedTuple):
    """`finish` makes the column of its wires' arrays, and may raise `Misfit`. Without it the one wire is the column."""

    field: pa.Field
    wires: tuple[Wire, ...]
    finish: Callable[..., pa.Array] | None = None


def keys_for(names: Iterable[str]) -> Iterator[Key]:
    """The keys that could turn out to be these columns, or decide their names."""
    for name in names:
        while True:
            yield from [(CONTEXT, name), (FEATURE_LIST, name), (STEPS, name)]
            if not name.endswith(STEPS_SUFFIX):
                break
            name = name.removesuffix(STEPS_SUFFIX)


def named_features(survey: Survey) -> dict[str, Key]:
    """Each seen feature by its column's name. A feature list is given by its STEPS key."""
    seen = [key for key, flags in zip(survey.keys.slots, survey.flags.tolist(), strict=True) if flags & SEEN]
    features = {name: (section, name) for section, name in seen if section == CONTEXT}
    lists = sorted(name for section, name in seen if section == FEATURE_LIST)
    for name in sorted(lists, key=features.__contains__):
        column = name
        while column in features:
            column += STEPS_SUFFIX
        features[column] = (STEPS, name)
    return features


def plan_columns(survey: Survey, declared: Declared, scalars: bool, wanted: Columns) -> list[Column]:
    features = named_features(survey)
    names = list(declared.fields) if declared.complete else sorted(features.keys() | declared.fields.keys())
    if wanted is not None:
        names = list(filter(set(wanted).__contains__, names))
    return [
        declared_column(survey, features.get(name, (CONTEXT, name)), declared.fields[name])
        if name in declared.fields
        else inferred_column(survey, features[name], name, scalars)
        for name in names
    ]


def inferred_column(survey: Survey, key: Key, name: str, scalars: bool) -> Column:
    flags = survey.flags_of(key)
    # A scalar's null cannot stand for both an empty list and a missing feature.
    single = flags & (VALUES | MANY) == VALUES and flags & (EMPTY | MISSING) != EMPTY | MISSING
    wire = plan_wire(survey, key, scalar=scalars and single and key[0] == CONTEXT, text=scalars)
    return Column(pa.field(name, wire.type), (wire,))


def declared_column(survey: Survey, key: Key, field: pa.Field) -> Column:
    from tfr_arrow.payloads.conform import (
        conform_field,
        is_list,
        is_text,
        unwrapped,
    )  # pyarrow.compute is slow to load.

    levels = [unwrapped(field.type)]
    while is_list(levels[-1]):
        levels.append(unwrapped(levels[-1].value_type))
    scalar = len(levels) <= (2 if key[0] == STEPS else 1) and not survey.flags_of(key) & MANY
    whole = not pa.types.is_floating(levels[-1])
    wire = plan_wire(survey, key, scalar=scalar, text=is_text(levels[-1]), whole=whole)
    as_it_is = wire.type == field.type and field.nullable
    return Column(field, (wire,), None if as_it_is else partial(conform_field, field=field))


def plan_wire(survey: Survey, key: Key, *, scalar: bool, text: bool, whole: bool = False) -> Wire:
    """How to fill a feature. With `whole`, floats among integers too large for float64 become integers."""
    flags = survey.flags_of(key)
    kinds = flags & ANY_KIND
    if kinds & HAS_BYTES and kinds != HAS_BYTES:
        raise _kinds_clash(survey, key)
    kind = {0: NO_KIND, HAS_BYTES: BYTES, HAS_FLOAT: FLOAT, HAS_INT: INT}.get(kinds, DOUBLE)
    if kind == DOUBLE and flags & INEXACT:
        if not whole:
            raise _no_common_type(survey, key)
        kind = INT
    shape = NULLS if kind == NO_KIND else SCALAR if scalar else LIST
    return Wire(key, shape, kind, _wire_type(kind, text and not flags & NOT_TEXT, (shape == LIST) + (key[0] == STEPS)))


@cache
def _wire_type(kind: int, text: bool, depth: int) -> pa.DataType:
    if depth:
        return pa.list_(_wire_type(kind, text, depth - 1))
    bytes_type = pa.string() if text else pa.binary()
    return {NO_KIND: pa.null(), BYTES: bytes_type, FLOAT: pa.float32(), INT: pa.int64(), DOUBLE: pa.float64()}[kind]


def _kinds_clash(survey: Survey, key: Key) -> SchemaError:
    (first, first_place), *others = survey.places(key, ANY_KIND)
    other, place = next((kind, place) for kind, place in others if HAS_BYTES in (first, kind))
    reason = f"feature {key[1]!r} should be {KIND_NAMES[first]}, found {KIND_NAMES[other]}"
    return SchemaError(f"{reason} (it is {KIND_NAMES[first]} in {first_place})", *place)


def _no_common_type(survey: Survey, key: Key) -> SchemaError:
    [(_, place)], [(_, float_place)] = survey.places(key, INEXACT), survey.places(key, HAS_FLOAT)
    reason = f"feature {key[1]!r} has an int64 that float64 cannot hold exactly, and is float in {float_place}"
    return SchemaError(reason, *place)
