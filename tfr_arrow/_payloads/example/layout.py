"""The second pass over a chunk of Examples: fill Arrow arrays from the tape, and finish them as columns."""

from collections.abc import Mapping
from functools import partial

import numpy as np
import pyarrow as pa

from tfr_arrow._core.arrays import BatchBlock, array_of_numbers, batch_of
from tfr_arrow._core.types import innermost
from tfr_arrow._kernels.example.fill import SCALAR, STEP_LIST, TARGET, fill_targets, lay_out
from tfr_arrow._kernels.example.tape import BYTES, FEATURE_LIST, INT, KIND, NO_KIND, STEPS
from tfr_arrow._payloads.example.assemble import HintMisfit
from tfr_arrow._payloads.example.columns import ColumnPlan, filled_type, inferred_column
from tfr_arrow._payloads.example.hints import NO_HINTS
from tfr_arrow._payloads.example.leaves import Key
from tfr_arrow._payloads.example.notes import Notes, with_noted_types
from tfr_arrow._payloads.example.survey import Keys
from tfr_arrow._payloads.example.tape import Locator, Tape
from tfr_arrow._payloads.layouts import movable, restored
from tfr_arrow._payloads.misfit import Misfit, blamed, checked
from tfr_arrow.errors import SchemaError


class BatchPlan:
    """What to fill for some columns, worked out once for each decoder."""

    def __init__(self, columns: list[ColumnPlan], metadata: Mapping[bytes, bytes] | None) -> None:
        self.columns = columns
        self.schema = pa.schema([column.field for column in columns], metadata)
        self.is_unproven = any(column.unproven for column in columns)
        self.notes = sorted({note for column in columns for note in column.notes})
        self.needs_finish = any(column.finish or column.as_text for column in columns)
        self.conflicts = {column.field.name: column.error for column in columns if column.error}
        inputs = [plan for column in columns for plan in column.inputs]
        self.filled_schema = pa.schema([("", plan.type) for plan in inputs]) if self.needs_finish else self.schema
        targets: list[tuple[Key, int, int]] = []
        for key, shape, kind, _ in inputs:
            if key[0] == STEPS:
                targets.append(((FEATURE_LIST, key[1]), STEP_LIST, NO_KIND))
            targets.append((key, shape, kind))
        self.keys = [key for key, _, _ in targets]
        self.targets = np.zeros(len(targets), TARGET)
        self.targets["shape"] = [shape for _, shape, _ in targets]
        self.targets["kind"] = [kind for _, _, kind in targets]
        # The features that are filled as scalars, with their kinds. Only these can be copied from staged columns.
        self.scalars = {key: kind for key, shape, kind in targets if shape == SCALAR}
        self._scalar_kinds = np.where(self.targets["shape"] == SCALAR, self.targets["kind"], NO_KIND)

    def build(self, tape: Tape, rejected: dict[str, SchemaError] | None = None) -> pa.RecordBatch | None:
        """If values contradict a hint and `rejected` is given, put the error there and return None."""
        for error in self.conflicts.values():
            raise error.counted_from(0)
        batch = self._fill(tape)
        if not self.needs_finish:
            return batch
        notes = Notes(tape, self.notes) if self.notes else None
        inputs, arrays = iter(batch.columns), []
        for column in self.columns:
            if column.as_text:
                arrays.append(_as_text(tape, column.as_text, column.field))
                continue
            own = [next(inputs) for _ in column.inputs]
            try:
                arrays.append(column.finish(*own, notes=notes) if column.finish else own[0])
            except Misfit as misfit:
                assert column.finish
                error = blamed(column.field.name, partial(column.finish, notes=notes), own, tape.records.place)
                if rejected is None or not column.unproven or not isinstance(misfit, HintMisfit):
                    raise error from None
                rejected[column.field.name] = error
        return None if rejected else batch_of(arrays, self.schema, len(batch))

    def _fill(self, tape: Tape) -> pa.RecordBatch:
        """A batch with an array for each input of each column."""
        rows, slot_of = len(tape.records), tape.survey.keys.slots
        # Two empty slots at the end stand for the features, and the steps, that this chunk lacks.
        slots = np.zeros(len(tape.slots) + 2, tape.slots.dtype)
        slots[:-2] = tape.slots
        slots["label"][-1] = STEPS
        targets = self.targets.copy()
        targets["slot"] = [slot_of.get(key, len(tape.slots) + (key[0] == STEPS)) for key in self.keys]
        if len(tape.staging):
            staged = slots["staged"][targets["slot"]]
            if ((staged != NO_KIND) & (staged != self._scalar_kinds)).any():
                return self._fill(tape.unstaged())
        nodes, buffers = np.empty((2 * len(targets), 2), np.int64), np.empty((5 * len(targets) + 1, 2), np.int64)
        node_count, buffer_count, size = lay_out(targets, rows, slots, nodes, buffers)
        block = BatchBlock(rows, nodes[:node_count], buffers[:buffer_count], size)
        records = tape.records
        target, row = fill_targets(
            block.body, targets, records.data, records.starts, records.ends, slots, tape.entries, tape.staging
        )
        if target >= 0:
            reason = f"feature {self.keys[target][1]!r} should be an integer, found a float that is not whole"
            raise SchemaError(reason, *records.place(row))
        return block.finish(self.filled_schema)


def _as_text(tape: Tape, key: Key, field: pa.Field) -> pa.Array:
    """A feature that is integers in some records and text in others. The kernels fill one kind, so fill twice."""
    from tfr_arrow._payloads.conform import conform_field  # pyarrow.compute is slow to load.

    keys = Keys([(FEATURE_LIST, key[1]), key] if key[0] == STEPS else [key])
    locator = Locator(keys, np.zeros(len(keys), np.int64), False, True, len(keys))
    is_integer = kinds_by_row(tape, key) == INT
    groups, arrays = [np.flatnonzero(is_integer), np.flatnonzero(~is_integer)], []
    for rows in groups:
        part = locator.tape(tape.records.take(rows))
        column = inferred_column(with_noted_types(part, NO_HINTS), key, field.name, True)
        batch = BatchPlan([column], None).build(part)
        assert batch is not None
        array = batch.column(0)
        item, depth = innermost(array.type)
        if pa.types.is_integer(item):
            array = array.cast(filled_type(BYTES, True, depth))
        arrays.append(checked(field.name, partial(conform_field, field=field), [array], part.records.place))
    both = pa.record_batch([pa.concat_arrays(arrays)], [field.name])
    return restored(movable(both).take(array_of_numbers(np.argsort(np.concatenate(groups)))), both.schema).column(0)


def kinds_by_row(tape: Tape, key: Key) -> np.ndarray:
    """The feature's kind in each record, or NO_KIND."""
    kinds = np.full(len(tape.records), NO_KIND)
    if key in tape.survey.keys.slots:
        entries = tape.entries_of(key)
        entries = entries[entries["form"] & KIND != NO_KIND]
        kinds[entries["row"]] = entries["form"] & KIND
    return kinds
