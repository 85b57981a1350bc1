"""What `rewrite` does to a chunk of records: filter them, compute new values, and splice those in."""

import pickle
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import pyarrow as pa
from pyarrow import types

from tfr_arrow._core.arrays import batch_of
from tfr_arrow._core.passes import Outcome
from tfr_arrow._core.records import Records, Rows
from tfr_arrow._kernels.example.tape import CONTEXT
from tfr_arrow._payloads.embedded import path_in
from tfr_arrow._payloads.example.editing import ExampleEditor, feature_names, fitted, stored_as
from tfr_arrow._payloads.example.hints import Hint
from tfr_arrow._payloads.example.leaves import Key, leaves_of
from tfr_arrow._payloads.framed import Framed
from tfr_arrow._payloads.layouts import take_rows
from tfr_arrow._payloads.misfit import checked
from tfr_arrow._payloads.tfds.editing import Description, checked_feature
from tfr_arrow._scan.decoding import SampleMisled, refuse_conflicts
from tfr_arrow._scan.exact import MAY_COME_LATER
from tfr_arrow._scan.extras import Extras
from tfr_arrow._scan.filters.conditions import RowValue
from tfr_arrow._scan.plan import ScanPlan
from tfr_arrow._storage.journal import digest
from tfr_arrow._write.arranging import Block
from tfr_arrow._write.copying import as_stored
from tfr_arrow.errors import SchemaError, unknown_column


@dataclass(frozen=True)
class Changes:
    """What the user asked for. `tfds_features` is the content of a TFDS folder's features.json."""

    values: Mapping[str, RowValue]
    dropped: tuple[str, ...]
    condition: Any
    tfds_features: bytes | None = None

    @property
    def digest(self) -> str:
        """The same in any process that asks for the same changes."""
        values = {name: pickle.dumps(value, 5).hex() for name, value in self.values.items()}
        return digest([values, self.dropped, pickle.dumps(self.condition, 5).hex()])[:12]


class _Assignment(NamedTuple):
    """One column of `set`. `convert` gets the computed values and the columns `beside`, and returns what to store."""

    value: RowValue
    hint: Hint
    convert: Callable[..., pa.Array]
    beside: tuple[str, ...] = ()


class Edit:
    """Changes that are bound to a plan's schema. Expressions and the filter all see the records as they were."""

    def __init__(self, plan: ScanPlan, changes: Changes) -> None:
        self.plan, self.changes = plan, changes
        self.description = Description(changes.tfds_features) if changes.tfds_features else None
        self._assignments: dict[str, _Assignment] = {}
        try:
            self._filter = plan.bound(changes.condition)
            self._editor = self._bound_editor()
        except MAY_COME_LATER as error:
            if plan.exact:
                raise
            raise SampleMisled(str(error)) from None
        used = [name for each in self._assignments.values() for name in (*each.value.columns, *each.beside)]
        self._read = tuple(dict.fromkeys([*used, *(self._filter.columns if self._filter else ())]))
        # The old type of a column decides its new one, so the records are checked against that too.
        self.columns = tuple(dict.fromkeys([*self._read, *changes.values]))
        refuse_conflicts(plan.source.decoder, self._read)

    @property
    def opening(self) -> bytes:
        return self._editor.opening if self._editor else b""

    def work(self, rows: Rows) -> Outcome:
        """Raises `SampleMisled` if the plan's schema proves incomplete."""
        assert isinstance(rows, Records)
        source, known = self.plan.source, self.plan.source.decoder
        located = known.locate(rows, self.columns)
        decoder = known.learn(located.findings)
        if decoder is not known:
            has_new_hints = self._editor and decoder.findings.hints is not known.findings.hints
            if has_new_hints or decoder.schema(self.columns) != known.schema(self.columns):
                raise SampleMisled("a record does not fit the schema of the first ones")
            refuse_conflicts(decoder, self._read)
        rows, values = as_stored(rows, located.rows), None
        batch = decoder.build(located, self._read)
        batch = Extras.of(source, batch.schema, self._read).added_to(batch, rows)
        if self._filter:
            passing = self._filter.passing(batch.select(self._filter.columns))
            rows, batch = rows.take(passing), take_rows(batch, passing) if self._assignments else batch
        if self._assignments and len(rows):
            values = self._new_values(batch, rows)
        if self._editor:
            records = self._editor.edited(rows, values)
        else:
            records = Framed.of_spans(rows.data, rows.starts, rows.ends, frame=True)
        return Outcome(len(rows), Block(records.to_batch()), len(records.data), located.problems)

    def _new_values(self, batch: pa.RecordBatch, rows: Rows) -> pa.RecordBatch:
        arrays = []
        for name, (value, _, convert, beside) in self._assignments.items():
            inputs = [value.values(batch.select(value.columns)), *map(batch.column, beside)]
            try:
                arrays.append(checked(name, convert, inputs, rows.place))
            except SchemaError as error:
                error.reason += "; mend the expression, or name the column in drop too, to give it a new type"
                raise
        return batch_of(arrays, pa.schema([each.hint.field for each in self._assignments.values()]), len(rows))

    def _bound_editor(self) -> ExampleEditor | None:
        source, changes, description = self.plan.source, self.changes, self.description
        if not source.decoder.reads_examples:
            if changes.values or changes.dropped:
                raise ValueError("set and drop need Examples or SequenceExamples; other records take only a filter")
            return None
        survey, described = source.decoder.findings, list(description.features) if description else []
        embedded = [*(source.options.tensors or ()), *(source.options.messages or ())]
        decoded = {path[0] for name in embedded if (path := path_in(name, source.decoder.schema()))}
        for name in (*changes.values, *changes.dropped):
            if name in source.partitions.types:
                raise ValueError(f"the column {name!r} comes from the names of folders or files, which rewrite keeps")
            if name in changes.values and name in decoded and name not in changes.dropped:
                raise ValueError(f"the new {name!r} would not be bytes, as the old is; to accept that, drop it too")
        keys: list[Key] = []
        for name in changes.dropped:
            if description and name in description.features:
                keys += [(CONTEXT, key) for key in description.drop(name, feature_names(survey))]
            elif name not in described and not source.decoder.has_seen(name):
                raise unknown_column(name, [*dict.fromkeys([*self.plan.schema.names, *described])])
        self._assignments = {name: self._assignment(name, value) for name, value in changes.values.items()}
        new = {name: each.hint for name, each in self._assignments.items()}
        return ExampleEditor.of(survey, changes.dropped, new, keys, plain=description is not None)

    def _assignment(self, name: str, value: RowValue) -> _Assignment:
        decoder, read = self.plan.source.decoder, self.plan.schema_of(value.columns)
        kind = value.values(batch_of([pa.nulls(0, each) for each in read.types], read, 0)).type
        has_type = decoder.has_seen(name) and name not in self.changes.dropped and not decoder.conflicts((name,))
        old = decoder.schema((name,)).field(name) if has_type else None
        if types.is_decimal(kind) and not any(map(types.is_decimal, [*read.types, *([old.type] if old else [])])):
            kind = pa.float64() if kind.scale else pa.int64()  # SQL computes with plain numbers as decimals.
        if not (description := self.description):
            hint = stored_as(name, kind, old, decoder.findings.hints.columns.get(name))
            return _Assignment(value, hint, partial(fitted, hint=hint))
        field = description.field_for(name, kind)
        hint = Hint(field, leaves := leaves_of(field), [None] * len(leaves))
        sequence, classes = description.sequence_around(name), description.classes_of(name)

        def convert(values: pa.Array, steps: pa.Array | None = None) -> pa.Array:
            return checked_feature(fitted(values, hint), steps, classes)

        return _Assignment(value, hint, convert, (sequence,) if sequence else ())
