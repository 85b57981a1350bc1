"""Make a batch of some columns from a tape."""

from collections.abc import Mapping
from functools import partial, reduce

import numpy as np
import pyarrow as pa

from tfr_arrow._core.arrays import BatchBlock, array_of_numbers, batch_of
from tfr_arrow._core.types import innermost
from tfr_arrow._kernels.example.fill import STEP_LIST, TARGET, fill_targets, lay_out
from tfr_arrow._kernels.example.tape import FEATURE_LIST, INT, KIND, NO_KIND, STEPS
from tfr_arrow._payloads.example.assemble import Refuted
from tfr_arrow._payloads.example.columns import Column, inferred_column
from tfr_arrow._payloads.example.hints import NO_HINTS
from tfr_arrow._payloads.example.leaves import Key
from tfr_arrow._payloads.example.notes import Notes, with_noted_types
from tfr_arrow._payloads.example.survey import Keys
from tfr_arrow._payloads.example.tape import Locator, Tape
from tfr_arrow._payloads.misfit import Misfit, blamed, checked
from tfr_arrow.errors import SchemaError


class Layout:
    """What to fill for some columns, worked out once for each decoder."""

    def __init__(self, columns: list[Column], metadata: Mapping[bytes, bytes] | None) -> None:
        self.columns = columns
        self.schema = pa.schema([column.field for column in columns], metadata)
        self.is_doubtful = any(column.doubtful for column in columns)
        self.notes = sorted({note for column in columns for note in column.notes})
        self.needs_finish = any(column.finish or column.as_text for column in columns)
        self.conflicts = {column.field.name: column.error for column in columns if column.error}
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

    def build(self, tape: Tape, refuted: dict[str, SchemaError] | None = None) -> pa.RecordBatch | None:
        """With `refuted`, the doubtful columns that the values belie are put there, and then there is no batch."""
        for error in self.conflicts.values():
            raise error.counted_from(0)
        batch = self._fill(tape)
        if not self.needs_finish:
            return batch
        notes = Notes(tape, self.notes) if self.notes else None
        wires, arrays = iter(batch.columns), []
        for column in self.columns:
            if column.as_text:
                arrays.append(_as_text(tape, column.as_text, column.field))
                continue
            own = [next(wires) for _ in column.wires]
            try:
                arrays.append(column.finish(*own, notes=notes) if column.finish else own[0])
            except Misfit as misfit:
                assert column.finish
                error = blamed(column.field.name, partial(column.finish, notes=notes), own, tape.records.place)
                if refuted is None or not column.doubtful or not isinstance(misfit, Refuted):
                    raise error from None
                refuted[column.field.name] = error
        return None if refuted else batch_of(arrays, self.schema, len(batch))

    def _fill(self, tape: Tape) -> pa.RecordBatch:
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


def _as_text(tape: Tape, key: Key, field: pa.Field) -> pa.Array:
    """A feature that is integers in some records and text in others. The kernels fill one kind, so each goes apart."""
    from tfr_arrow._payloads.conform import conform_field  # pyarrow.compute is slow to load.

    keys = Keys([(FEATURE_LIST, key[1]), key] if key[0] == STEPS else [key])
    locator = Locator(keys, np.zeros(len(keys), np.int64), False, True, len(keys))
    is_integer = kinds_by_row(tape, key) == INT
    groups, arrays = [np.flatnonzero(is_integer), np.flatnonzero(~is_integer)], []
    for rows in groups:
        part = locator.tape(tape.records.take(rows))
        column = inferred_column(with_noted_types(part, NO_HINTS), key, field.name, True)
        batch = Layout([column], None).build(part)
        assert batch is not None
        array = batch.column(0)
        item, depth = innermost(array.type)
        if pa.types.is_integer(item):
            array = array.cast(reduce(lambda kind, _: pa.list_(kind), range(depth), pa.string()))
        arrays.append(checked(field.name, partial(conform_field, field=field), [array], part.records.place))
    return pa.concat_arrays(arrays).take(array_of_numbers(np.argsort(np.concatenate(groups))))


def kinds_by_row(tape: Tape, key: Key) -> np.ndarray:
    """The feature's kind in each record, or NO_KIND."""
    kinds = np.full(len(tape.records), NO_KIND)
    if key in tape.survey.keys.slots:
        slot = tape.slots[tape.survey.keys.slots[key]]
        entries = tape.entries[slot["first"] : slot["next"]]
        entries = entries[entries["form"] & KIND != NO_KIND]
        kinds[entries["row"]] = entries["form"] & KIND
    return kinds
