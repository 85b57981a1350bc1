"""Examples and SequenceExamples to columns, in two passes: locate each wanted feature, then fill each column."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from tfr_arrow.errors import SchemaError
from tfr_arrow.kernels.example_fill import STEP_LIST, TARGET, fill_targets, lay_out
from tfr_arrow.kernels.example_tape import (
    CONTEXT,
    EMPTY,
    FEATURE_LIST,
    HAS_BYTES,
    HAS_FLOAT,
    HAS_INT,
    MANY,
    MISSING,
    NO_KIND,
    NOT_TEXT,
    SEEN,
    STEPS,
    VALUES,
)
from tfr_arrow.payloads.arrays import BatchBlock, batch_of
from tfr_arrow.payloads.declared import Declared
from tfr_arrow.payloads.decoder import Columns, Decoder, Located
from tfr_arrow.payloads.example.columns import Column, keys_for, named_features, plan_columns
from tfr_arrow.payloads.example.survey import Key, Keys, Survey
from tfr_arrow.payloads.example.tape import Locator, Tape, too_many_columns
from tfr_arrow.tfrecord.records import Records, Rows

_NEWS = {
    HAS_BYTES: "bytes",
    HAS_FLOAT: "a float",
    HAS_INT: "an int64",
    MANY: "more than one value",
    NOT_TEXT: "bytes that are not text",
    EMPTY: "an empty list",
    MISSING: "no value",
    VALUES: "a value",
}


class Layout:
    """What to fill for some columns, worked out once for each decoder."""

    def __init__(self, columns: list[Column]) -> None:
        self.columns = columns
        self.schema = pa.schema([column.field for column in columns])
        self.needs_finish = any(column.finish for column in columns)
        wires = [wire for column in columns for wire in column.wires]
        self.wire_schema = pa.schema([("", wire.type) for wire in wires]) if self.needs_finish else self.schema
        targets: list[tuple[Key, int, int]] = []
        for key, shape, kind, _ in wires:
            if key[0] == STEPS:
                targets.append(((FEATURE_LIST, key[1]), STEP_LIST, NO_KIND))
            targets.append((key, shape, kind))
        self.keys = [key for key, _, _ in targets]
        self.targets = np.zeros(len(targets), TARGET)
        self.targets["shape"] = [shape for _, shape, _ in targets]
        self.targets["kind"] = [kind for _, _, kind in targets]

    def fill(self, tape: Tape) -> pa.RecordBatch:
        """A batch with an array for each wire."""
        rows, slot_of = len(tape.records), tape.survey.keys.slots
        # A feature that this chunk never met gets a slot with no entries: a context one, or the STEPS one after it.
        slots = np.zeros(len(tape.slots) + 2, tape.slots.dtype)
        slots[:-2] = tape.slots
        slots["label"][-1] = STEPS
        targets = self.targets.copy()
        targets["slot"] = [slot_of.get(key, len(tape.slots) + (key[0] == STEPS)) for key in self.keys]
        nodes, buffers = np.empty((2 * len(targets), 2), np.int64), np.empty((5 * len(targets) + 1, 2), np.int64)
        node_count, buffer_count, size = lay_out(targets, rows, slots, nodes, buffers)
        block = BatchBlock(rows, nodes[:node_count], buffers[:buffer_count], size)
        records = tape.records
        target, row = fill_targets(block.body, targets, records.data, records.starts, records.ends, slots, tape.entries)
        if target >= 0:
            reason = f"feature {self.keys[target][1]!r} should be an integer, found a float that is not whole"
            raise SchemaError(reason, *records.place(row))
        return block.finish(self.wire_schema)


@dataclass(frozen=True, eq=False)
class ExampleDecoder(Decoder):
    """Without `feature_lists`, a SequenceExample shows only its context."""

    declared: Declared
    scalars: bool
    feature_lists: bool
    max_columns: int
    survey: Survey = field(default_factory=Survey.blank)

    infers = True

    @property
    def payload(self) -> str:  # type: ignore[override]
        return "sequence_example" if any(section == STEPS for section, _ in self._features.values()) else "example"

    @property
    def findings(self) -> Survey:
        return self.survey

    def schema(self, columns: Columns = None) -> pa.Schema:
        return self._layout(columns).schema

    def locate(self, rows: Rows, columns: Columns) -> Located:
        assert isinstance(rows, Records)
        tape = self._locator(columns).tape(rows)
        return Located(tape.records, tape.problems, tape.survey, tape)

    def learn(self, findings: Survey, first_record: int | None = None) -> "ExampleDecoder":
        survey = self.survey.merged(findings, first_record)
        if survey is self.survey:
            return self
        wider = replace(self, survey=survey)
        if findings.lacks_others is not None and len(survey.keys) > self.max_columns < len(wider._features):
            raise too_many_columns(self.max_columns, next(iter(findings.paths.values()), None))
        return wider

    def build(self, located: Located, columns: Columns) -> pa.RecordBatch:
        layout = self._layout(columns)
        batch = layout.fill(located.work)
        if not layout.needs_finish:
            return batch
        from tfr_arrow.payloads.conform import checked  # pyarrow.compute is slow to load.

        wires = iter(batch.columns)
        arrays = [
            checked(column.field.name, column.finish, [next(wires) for _ in column.wires], located.rows.place)
            if column.finish
            else next(wires)
            for column in layout.columns
        ]
        return batch_of(arrays, layout.schema, len(batch))

    def misfit(self, wider: Decoder, name: str) -> SchemaError:
        assert isinstance(wider, ExampleDecoder)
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

    def has_seen(self, name: str) -> bool:
        return name in self._features

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    @cached_property
    def _features(self) -> dict[str, Key]:
        return named_features(self.survey)

    @cached_property
    def _layouts(self) -> dict[Columns, Layout]:
        return {}

    @cached_property
    def _locators(self) -> dict[Columns, Locator]:
        return {}

    def _layout(self, columns: Columns) -> Layout:
        if columns not in self._layouts:
            self._layouts[columns] = Layout(plan_columns(self.survey, self.declared, self.scalars, columns))
        return self._layouts[columns]

    def _locator(self, columns: Columns) -> Locator:
        if columns not in self._locators:
            names = tuple(self.declared.fields) if columns is None and self.declared.complete else columns
            keys = self.survey.keys if names is None else Keys(keys_for(names))
            flags = self.survey.flags_for(keys)
            self._locators[columns] = Locator(keys, flags, names is None, self.feature_lists, self.max_columns)
        return self._locators[columns]
