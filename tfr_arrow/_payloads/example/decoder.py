"""Examples and SequenceExamples to columns, in two passes: locate each wanted feature, then fill each column."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import pyarrow as pa

from tfr_arrow._core.decoder import Columns, Decoder, Located
from tfr_arrow._core.records import Records, Rows
from tfr_arrow._core.types import innermost
from tfr_arrow._kernels.example.tape import (
    BYTES_VALUES,
    CONTEXT,
    EMPTY,
    FEATURE_LIST,
    HAS_BYTES,
    HAS_FLOAT,
    HAS_INT,
    MANY,
    MISSING,
    NOT_TEXT,
    NOTED_DOUBLE,
    NOTED_UNSIGNED,
    SEEN,
    STEPS,
    VALUES,
)
from tfr_arrow._payloads.declared import Declared
from tfr_arrow._payloads.example.columns import Naming, keys_for, plan_columns
from tfr_arrow._payloads.example.hints import NO_HINTS, Hints
from tfr_arrow._payloads.example.layout import Layout
from tfr_arrow._payloads.example.notes import with_noted_types
from tfr_arrow._payloads.example.survey import ANNEX_SCHEMA, Key, Keys, Survey
from tfr_arrow._payloads.example.tape import Locator, Tape, too_many_columns
from tfr_arrow.errors import Place, SchemaError

_NEWS = {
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
_BELYING = (HAS_BYTES, HAS_FLOAT, HAS_INT, MANY, BYTES_VALUES, NOTED_DOUBLE, NOTED_UNSIGNED)


@dataclass(slots=True)
class Work:
    """A tape, and the batch that `layout` has already made of it, if any."""

    tape: Tape
    layout: Layout | None = None
    batch: pa.RecordBatch | None = None

    @property
    def rewritten(self) -> int:
        return self.tape.rewritten


def stored_schemas(tape: Tape) -> Iterator[tuple[int, bytes]]:
    """Each row that carries a schema, and its bytes."""
    slot = tape.slots[tape.survey.keys.slots[ANNEX_SCHEMA]]
    for row, start, end, _ in tape.entries[slot["first"] : slot["next"]].tolist():
        yield row, tape.records.data[start:end].tobytes()


def stored_hints(tape: Tape) -> Hints:
    hints, last = NO_HINTS, b""
    for row, stored in stored_schemas(tape):
        if stored != last:
            hints, last = hints.merged(Hints.parse(stored, tape.records.place(row))), stored
    return hints


@dataclass(frozen=True, eq=False)
class ExampleDecoder(Decoder):
    """Without `feature_lists`, a SequenceExample shows only its context."""

    declared: Declared
    scalars: bool
    feature_lists: bool
    max_columns: int
    survey: Survey = field(default_factory=Survey.blank)
    watches: bool = False

    infers = True

    @property
    def payload(self) -> str:  # type: ignore[override]
        hinted = self._naming.hinted.values()
        keys = [*self._features.values(), *(leaf.key for hint in hinted for leaf in hint.features)]
        return "sequence_example" if any(section == STEPS for section, _ in keys) else "example"

    @property
    def describes_itself(self) -> bool:
        """Whether stored schemas give the type of every feature so far."""
        return bool(self._naming.hinted) and not self._features

    @property
    def findings(self) -> Survey:
        return self.survey

    def schema(self, columns: Columns = None) -> pa.Schema:
        return self._layout(columns).schema

    def conflicts(self, columns: Columns = None) -> dict[str, SchemaError]:
        return self._layout(columns).conflicts

    def watching(self) -> "ExampleDecoder":
        return replace(self, watches=True)

    def locate(self, rows: Rows, columns: Columns) -> Located:
        assert isinstance(rows, Records)
        tape = self._locator(columns).tape(rows)
        if tape.has_new_keys:
            return self.locate(rows, None)
        if self.scalars:
            tape.survey = with_noted_types(tape, self.survey.hints)
        survey, work = tape.survey, Work(tape)
        if self.scalars and (hints := stored_hints(tape)) is not NO_HINTS:
            merged = self.survey.hints.merged(hints)
            if merged is not self.survey.hints:  # It may name features that were not looked for.
                return replace(self, survey=replace(self.survey, hints=merged))._relocated(rows, columns, hints)
        if self.survey.hints.columns:
            survey = self._tried(work, columns)
        return Located(tape.records, tape.problems, survey, work, batch_bytes=tape.batch_bytes)

    def _relocated(self, rows: Rows, columns: Columns, hints: Hints) -> Located:
        located = self.locate(rows, columns)
        located.findings = replace(located.findings, hints=hints.merged(located.findings.hints))
        return located

    def _tried(self, work: Work, columns: Columns) -> Survey:
        """The tape's survey, with the stored types that its values belie. The batch that shows this is kept."""
        tape = work.tape
        refuted: dict[str, SchemaError] = {}
        with suppress(SchemaError):  # Building will raise it, if these rows are wanted.
            layout = self.learn(tape.survey)._layout(columns)
            if layout.is_doubtful and (batch := layout.build(tape, refuted)) is not None:
                work.layout, work.batch = layout, batch
        return replace(tape.survey, hints=Hints(refuted=refuted)) if refuted else tape.survey

    def learn(self, findings: Survey, first_record: int | None = None) -> "ExampleDecoder":
        survey = self.survey.merged(findings, first_record)
        if survey is self.survey:
            return self
        wider = replace(self, survey=survey)
        may_be_too_many = (
            findings.lacks_others is not None and len(survey.keys) + len(survey.hints.columns) > self.max_columns
        )
        if may_be_too_many and len(wider._naming.hinted) + len(wider._features) > self.max_columns:
            raise too_many_columns(self.max_columns, next(iter(findings.paths.values()), None))
        if self.survey.paths and survey.hints is not self.survey.hints:
            self._refuse_late_units(survey.hints)
        return wider

    def _refuse_late_units(self, hints: Hints) -> None:
        """The records so far were taken to be in the declared unit, which a schema that comes now may deny."""
        for name in hints.columns.keys() & self.declared.fields.keys():
            hint, declared = hints.columns[name], self.declared.fields[name].type
            known = self.survey.hints.columns.get(name)
            if (
                (known is None or known.field.type != hint.field.type)
                and hint.field.type != declared
                and any(pa.types.is_temporal(leaf.type) for leaf in hint.leaves)
                and pa.types.is_temporal(innermost(declared)[0])
            ):
                reason = (
                    f"column {name!r} was written as {hint.field.type}, but the records before this one do not say so"
                )
                raise SchemaError(f"{reason}; read it as that type, and cast it to {declared}", *hint.place)

    def build(self, located: Located, columns: Columns) -> pa.RecordBatch:
        layout, work = self._layout(columns), located.work
        return work.batch if work.layout is layout else layout.build(work.tape)

    def misfit(self, wider: Decoder, name: str) -> SchemaError:
        assert isinstance(wider, ExampleDecoder)
        if error := self._hint_misfit(wider, name):
            return error
        section, feature = key = wider._features[name]
        if self._features.get(name) != key:
            [(_, place)] = wider.survey.places((FEATURE_LIST if section == STEPS else CONTEXT, feature), SEEN)
            return SchemaError(f"feature {feature!r} was not in the sample", *place)
        # Of the flags that are new, blame the first with which the type changes.
        flags, was = self.survey.flags_of(key), self.schema((name,)).field(name).type
        for flag, place in wider.survey.places(key, sum(_NEWS) & ~flags):
            flags |= flag
            trial = wider.survey.flags.copy()
            trial[wider.survey.keys.slots[key]] = flags
            if replace(wider, survey=replace(wider.survey, flags=trial)).schema((name,)).field(name).type != was:
                return SchemaError(f"feature {feature!r} was {was} in the sample, but has {_NEWS[flag]} here", *place)
        return super().misfit(wider, name)

    def _hint_misfit(self, wider: "ExampleDecoder", name: str) -> SchemaError | None:
        """The error for a change that has to do with a stored schema."""
        before, after = self.survey.hints, wider.survey.hints
        for column in after.refuted.keys() - before.refuted.keys():
            return after.refuted[column]
        if (hint := after.columns.get(name)) and hint is not before.columns.get(name):
            return SchemaError(f"the schema stored here, with column {name!r}, was not in the sample", *hint.place)
        for column, hint in self._naming.hinted.items():
            if column == name or wider._features.get(name) in [leaf.key for leaf in hint.features]:
                keys = [
                    key
                    for _, feature in (leaf.key for leaf in hint.features)
                    for key in keys_for([feature], NO_HINTS, self.declared)
                ]
                news = [
                    found for key in keys for found in wider.survey.places(key, sum(_NEWS) & ~self.survey.flags_of(key))
                ]
                flag, place = min(
                    news, key=lambda found: (found[0] not in _BELYING, found[1].offset), default=(VALUES, Place())
                )
                return SchemaError(
                    f"column {column!r} was written as {hint.field.type}, but has {_NEWS[flag]} here", *place
                )
        return None if name in wider._features else super().misfit(wider, name)

    def has_seen(self, name: str) -> bool:
        return name in self._features or name in self._naming.hinted

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    @cached_property
    def _naming(self) -> Naming:
        return Naming.of(self.survey, self.feature_lists)

    @property
    def _features(self) -> dict[str, Key]:
        return self._naming.features

    @cached_property
    def _layouts(self) -> dict[Columns, Layout]:
        return {}

    @cached_property
    def _locators(self) -> dict[Columns, Locator]:
        return {}

    def _layout(self, columns: Columns) -> Layout:
        if columns not in self._layouts:
            planned = plan_columns(self.survey, self._naming, self.declared, self.scalars, columns)
            self._layouts[columns] = Layout(planned, self.survey.hints.metadata)
        return self._layouts[columns]

    def _locator(self, columns: Columns) -> Locator:
        if columns not in self._locators:
            names = tuple(self.declared.fields) if columns is None and self.declared.complete else columns
            keys = self.survey.keys if names is None else Keys(keys_for(names, self.survey.hints, self.declared))
            flags = self.survey.flags_for(keys)
            others = self.survey.keys if self.watches and names is not None else None
            self._locators[columns] = Locator(keys, flags, names is None, self.feature_lists, self.max_columns, others)
        return self._locators[columns]
