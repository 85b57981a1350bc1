"""Decode MindRecord rows into batches. `locate` checks every wanted field, so a row that passes can be built."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tfr_arrow._core.arrays import allocate, array_of_spans, batch_of
from tfr_arrow._core.decoder import Columns, Decoder, Located, narrowed
from tfr_arrow._core.records import Rows
from tfr_arrow._formats.mindrecord.columns import ColumnSpec, Items, assembled
from tfr_arrow._formats.mindrecord.container import PageRows, lost_rows
from tfr_arrow._formats.mindrecord.fields import NUMBERS, FieldSpec
from tfr_arrow._formats.mindrecord.layout import ColumnMap
from tfr_arrow._formats.mindrecord.runs import RecordRun
from tfr_arrow._formats.mindrecord.scalars import Scalars
from tfr_arrow._kernels.jit import PAD
from tfr_arrow._kernels.mindrecord import blobs as kernels
from tfr_arrow._payloads.misfit import checked
from tfr_arrow.errors import CorruptRecordError, DecodeError, TFRecordError


def is_packed(field: FieldSpec, packs_integers: bool) -> bool:
    return packs_integers and field.type.startswith("int")


class Blobs:
    """The blob fields of some rows. `faults` says what is wrong with each bad row, by its place in `picks`."""

    def __init__(
        self, fields: Sequence[FieldSpec], wanted: Collection[str], found: RecordRun, picks: np.ndarray, packs: bool
    ) -> None:
        self.data, self.packs = found.data, packs
        self.slots = {name: slot for slot, name in enumerate(field.name for field in fields if field.name in wanted)}
        table = [
            (self.slots.get(field.name, -1), field.item_bytes, is_packed(field, packs), field.unit, field.varies)
            for field in fields
        ]
        self.spans = allocate(3 * len(self.slots) * len(picks), np.int64).reshape(3 * len(self.slots), len(picks))
        self.faults: dict[int, str] = {}
        codes = allocate(len(picks), np.int64)
        if kernels.locate_blobs(self.spans, codes, self.data, *found.payloads(picks), np.array(table, np.int64)):
            self.faults = {row: _reason(fields, int(codes[row])) for row in np.flatnonzero(codes).tolist()}

    def values(self, field: FieldSpec) -> Items:
        starts, ends, counts = self.spans[3 * self.slots[field.name] :][:3]
        if field.type == "bytes":
            return Items(array_of_spans(self.data, starts, ends))
        total = int(counts.sum())
        if is_packed(field, self.packs):
            out = allocate(total * field.item_bytes + PAD)
            kernels.unpack_integers(out, self.data, starts, counts, field.item_bytes)
            buffer = pa.py_buffer(out[:-PAD])
        else:
            buffer = array_of_spans(self.data, starts, ends).buffers()[2]
        return Items(pa.Array.from_buffers(NUMBERS[field.type], total, [None, buffer]), counts)


def _reason(fields: Sequence[FieldSpec], code: int) -> str:
    number, kind = divmod(code, 8)
    field = fields[number]
    if kind == kernels.BAD_LENGTH:
        return "the lengths of the row's blob fields do not add up to its own"
    if kind == kernels.BAD_ITEMS:
        return f"field {field.name!r} is not a well-formed array of {field.type}"
    return f"field {field.name!r} has a number of values that does not fit its shape, {list(field.shape)}"


class _ParsedRows(NamedTuple):
    scalars: Scalars | None
    blobs: Blobs | None

    def values(self, field: FieldSpec) -> Items:
        if field.is_blob:
            assert self.blobs
            return self.blobs.values(field)
        assert self.scalars
        return Items(self.scalars.array(field))


@dataclass(frozen=True)
class MindRecordDecoder(Decoder):
    layout: ColumnMap
    payload = "mindrecord"
    from_features = True

    @cached_property
    def _scalar_fields(self) -> list[FieldSpec]:
        return [field for field in self.layout.fields if not field.is_blob]

    @cached_property
    def _blob_fields(self) -> list[FieldSpec]:
        return [field for field in self.layout.fields if field.is_blob]

    @cached_property
    def _by_name(self) -> dict[str, ColumnSpec]:
        return {column.arrow.name: column for column in self.layout.columns}

    def schema(self, columns: Columns = None) -> pa.Schema:
        return narrowed(self.layout.schema, columns)

    def locate(self, rows: Rows, columns: Columns) -> Located:
        assert isinstance(rows, PageRows)
        names = self._by_name if columns is None else filter(self._by_name.__contains__, columns)
        wanted = {field.name for name in names for field in self._by_name[name].fields}
        flags = [field.name in wanted for field in self._blob_fields]
        problems: list[TFRecordError] = []
        blobs = None
        if any(flags):
            blobs = rows.piece.blobs(flags) if len(rows) else RecordRun.joined([])
            if blobs.fault and len(lost := rows.take(rows.picks >= blobs.records)):
                reason = lost_rows(blobs.fault, len(lost))
                problems.append(CorruptRecordError(reason, *lost.place(0)))
                rows = rows.take(rows.picks < blobs.records)
        parts = self._parts(rows, wanted, blobs)
        if faults := {row: reason for part in parts if part for row, reason in part.faults.items()}:
            problems[:0] = [DecodeError(faults[row], *rows.place(row)) for row in sorted(faults)]
            rows = rows.take(np.delete(np.arange(len(rows)), list(faults)))
            parts = self._parts(rows, wanted, blobs)
        return Located(rows, problems, work=parts)

    def build(self, located: Located, columns: Columns) -> pa.RecordBatch:
        schema = self.schema(columns)
        arrays = [self._column(self._by_name[name], located) for name in schema.names]
        return batch_of(arrays, schema, len(located.rows))

    def _parts(self, rows: PageRows, wanted: set[str], blobs: RecordRun | None) -> _ParsedRows:
        has_scalars = any(field.name in wanted for field in self._scalar_fields)
        return _ParsedRows(
            Scalars(self._scalar_fields, wanted, rows.piece.raw, rows.picks) if has_scalars else None,
            Blobs(self._blob_fields, wanted, blobs, rows.picks, rows.piece.packs_integers) if blobs else None,
        )

    def _column(self, column: ColumnSpec, located: Located) -> pa.Array:
        rows = len(located.rows)
        values = [located.work.values(field) for field in column.fields]

        def first_rows(placeholders: pa.Array) -> pa.Array:
            """`checked` finds a bad row by converting fewer and fewer. Only their number matters here."""
            count = len(placeholders)
            return assembled(column, [each.first(count) for each in values], self.layout.categories, count)

        # Another program may have appended values that the noted type cannot hold.
        return checked(column.arrow.name, first_rows, [pa.nulls(rows)], located.rows.place)
