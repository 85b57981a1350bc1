"""Examples and SequenceExamples to columns, in two passes: locate each wanted feature, then fill each column."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pyarrow as pa

from tfr_arrow._core.decoder import Columns, Decoder, Located
from tfr_arrow._core.records import Records, Rows
from tfr_arrow._core.types import innermost
from tfr_arrow._kernels.example.tape import CONTEXT, FEATURE_LIST, SEEN, STEPS, VALUES
from tfr_arrow._payloads.declared import Declared
from tfr_arrow._payloads.example.columns import CONTRADICTING, FLAG_NAMES, ColumnNames, keys_for, plan_columns
from tfr_arrow._payloads.example.hints import NO_HINTS, Hints
from tfr_arrow._payloads.example.layout import BatchPlan
from tfr_arrow._payloads.example.notes import with_noted_types
from tfr_arrow._payloads.example.survey import ANNEX_SCHEMA, Key, Keys, Survey
from tfr_arrow._payloads.example.tape import Locator, Tape, too_many_columns
from tfr_arrow.errors import Place, SchemaError


@dataclass(slots=True)
class Work:
    """A tape, and the batch that `layout` has already made of it, if any."""

    tape: Tape
    layout: BatchPlan | None = None
    batch: pa.RecordBatch | None = None


def stored_schemas(tape: Tape) -> Iterator[tuple[int, bytes]]:
    """Each row that carries a schema, and its bytes."""
    for row, start, end, _ in tape.entries_of(ANNEX_SCHEMA).tolist():
        yield row, tape.records.data[start:end].tobytes()


def stored_hints(tape: Tape) -> Hints:
    hints, last = NO_HINTS, b""
    for row, stored in stored_schemas(tape):
        if stored != last:
            hints, last = hints.merged(Hints.parse(stored, tape.records.place(row))), stored
    return hints


@dataclass(frozen=True, eq=False)
class ExampleDecoder(Decoder):
    """Without `feature_lists`, a SequenceExample shows only its context.

    One that `watches` reports new features even when only some columns are located.
    """

    declared: Declared
    scalars: bool
    feature_lists: bool
    max_columns: int
    survey: Survey = field(default_factory=Survey.blank)
    watches: bool = False

    infers = reads_examples = from_features = True

    @cached_property
    def payload(self) -> str:  # type: ignore[override]
        hinted = self._naming.hinted.values()
        keys = [*self._naming.features.values(), *(leaf.key for hint in hinted for leaf in hint.features)]
        return "sequence_example" if any(section == STEPS for section, _ in keys) else "example"

    @property
    def describes_itself(self) -> bool:
        """Whether stored schemas give the type of every feature so far."""
        return bool(self._naming.hinted) and not self._naming.features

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
        tape = self._locator(columns).tape(rows, partial(self._kinds_to_stage, columns))
        if tape.has_new_keys:
            return self.locate(rows, None)
        if self.scalars:
            tape.survey = with_noted_types(tape, self.survey.hints)
        survey, work = tape.survey, Work(tape)
        if self.scalars and (hints := stored_hints(tape)) is not NO_HINTS:
            merged = self.survey.hints.merged(hints)
            if merged is not self.survey.hints:  # It may name features that were not looked for.
                located = replace(self, survey=replace(self.survey, hints=merged)).locate(rows, columns)
                located.findings = replace(located.findings, hints=hints.merged(located.findings.hints))
                return located
        if self.survey.hints.columns:
            survey = self._check_hints(work, columns)
        return Located(tape.records, tape.problems, survey, work, batch_bytes=tape.batch_bytes)

    def _check_hints(self, work: Work, columns: Columns) -> Survey:
        """Build the batch early, and return the survey with any hints that its values contradict."""
        tape = work.tape
        rejected: dict[str, SchemaError] = {}
        with suppress(SchemaError):  # Building will raise it, if these rows are wanted.
            layout = self.learn(tape.survey)._layout(columns)
            if layout.is_unproven and (batch := layout.build(tape, rejected)) is not None:
                work.layout, work.batch = layout, batch
        return replace(tape.survey, hints=Hints(rejected=rejected)) if rejected else tape.survey

    def learn(self, findings: Survey, first_record: int | None = None) -> "ExampleDecoder":
        survey = self.survey.merged(findings, first_record)
        if survey is self.survey:
            return self
        wider = replace(self, survey=survey)
        # Naming the columns is slow, so it is done only when there are enough keys to exceed the limit.
        at_most = 0 if findings.lacks_others is None else len(survey.keys) + len(survey.hints.columns)
        if at_most > self.max_columns and len(wider._naming.hinted) + len(wider._naming.features) > self.max_columns:
            raise too_many_columns(self.max_columns, next(iter(findings.paths.values()), None))
        if self.survey.paths and survey.hints is not self.survey.hints:
            self._refuse_late_units(survey.hints)
        return wider

    def _refuse_late_units(self, hints: Hints) -> None:
        """Earlier times were read in the declared unit, so a stored schema that now names another is an error."""
        for name in hints.columns.keys() & self.declared.fields.keys():
            hint, declared = hints.columns[name], self.declared.fields[name].type
            known = self.survey.hints.columns.get(name)
            if (
                (known is None or known.field.type != hint.field.type)
                and hint.field.type != declared
                and any(pa.types.is_temporal(leaf.type) for leaf in hint.leaves)
                and pa.types.is_temporal(innermost(declared)[0])
            ):
                reason = f"was written as {hint.field.type}, but the records before this one do not say so"
                fix = f"read it as that type, and cast it to {declared}"
                raise SchemaError(f"column {name!r} {reason}; {fix}", *hint.place)

    def build(self, located: Located, columns: Columns) -> pa.RecordBatch:
        layout, work = self._layout(columns), located.work
        return work.batch if work.layout is layout else layout.build(work.tape)

    def misfit(self, wider: Decoder, name: str) -> SchemaError:
        assert isinstance(wider, ExampleDecoder)
        if error := self._hint_misfit(wider, name):
            return error
        section, feature = key = wider._naming.features[name]
        if self._naming.features.get(name) != key:
            [(_, place)] = wider.survey.places((FEATURE_LIST if section == STEPS else CONTEXT, feature), SEEN)
            return SchemaError(f"feature {feature!r} was not in the sample", *place)
        # Of the flags that are new, blame the first with which the type changes.
        flags, was = self.survey.flags_of(key), self.schema((name,)).field(name).type
        for flag, place in self._new_flags(wider, key):
            flags |= flag
            trial = wider.survey.flags.copy()
            trial[wider.survey.keys.slots[key]] = flags
            if replace(wider, survey=replace(wider.survey, flags=trial)).schema((name,)).field(name).type != was:
                reason = f"feature {feature!r} was {was} in the sample, but has {FLAG_NAMES[flag]} here"
                return SchemaError(reason, *place)
        return super().misfit(wider, name)

    def _hint_misfit(self, wider: "ExampleDecoder", name: str) -> SchemaError | None:
        """The error for a change that has to do with a stored schema."""
        before, after = self.survey.hints, wider.survey.hints
        for column in after.rejected.keys() - before.rejected.keys():
            return after.rejected[column]
        if (hint := after.columns.get(name)) and hint is not before.columns.get(name):
            return SchemaError(f"the schema stored here, with column {name!r}, was not in the sample", *hint.place)
        for column, hint in self._naming.hinted.items():
            if column == name or wider._naming.features.get(name) in [leaf.key for leaf in hint.features]:
                keys = keys_for([leaf.key[1] for leaf in hint.features], NO_HINTS, self.declared)
                news = [found for key in keys for found in self._new_flags(wider, key)]
                news.sort(key=lambda found: (found[0] not in CONTRADICTING, found[1].offset))
                flag, place = news[0] if news else (VALUES, Place())
                reason = f"column {column!r} was written as {hint.field.type}, but has {FLAG_NAMES[flag]} here"
                return SchemaError(reason, *place)
        return None if name in wider._naming.features else super().misfit(wider, name)

    def _new_flags(self, wider: "ExampleDecoder", key: Key) -> list[tuple[int, Place]]:
        return wider.survey.places(key, sum(FLAG_NAMES) & ~self.survey.flags_of(key))

    def has_seen(self, name: str) -> bool:
        return name in self._naming.features or name in self._naming.hinted

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    @cached_property
    def _naming(self) -> ColumnNames:
        return ColumnNames.of(self.survey, self.feature_lists)

    @cached_property
    def _layouts(self) -> dict[Columns, BatchPlan]:
        return {}

    @cached_property
    def _locators(self) -> dict[Columns, Locator]:
        return {}

    @cached_property
    def _staged_kinds(self) -> dict[Columns, np.ndarray]:
        return {}

    def _layout(self, columns: Columns) -> BatchPlan:
        if columns not in self._layouts:
            planned = plan_columns(self.survey, self._naming, self.declared, self.scalars, columns)
            self._layouts[columns] = BatchPlan(planned, self.survey.hints.metadata)
        return self._layouts[columns]

    def _kinds_to_stage(self, columns: Columns) -> np.ndarray:
        if columns not in self._staged_kinds:
            scalars = {}
            with suppress(SchemaError):  # Building will raise it, if these rows are wanted.
                scalars = self._layout(columns).scalars
            self._staged_kinds[columns] = self._locator(columns).kinds_to_stage(scalars)
        return self._staged_kinds[columns]

    def _locator(self, columns: Columns) -> Locator:
        if columns not in self._locators:
            names = tuple(self.declared.fields) if columns is None and self.declared.complete else columns
            keys = self.survey.keys if names is None else Keys(keys_for(names, self.survey.hints, self.declared))
            flags = self.survey.flags_for(keys)
            others = self.survey.keys if self.watches and names is not None else None
            self._locators[columns] = Locator(keys, flags, names is None, self.feature_lists, self.max_columns, others)
        return self._locators[columns]
