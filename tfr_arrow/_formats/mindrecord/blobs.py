"""The blob fields of some rows: located and checked first, and copied or unpacked only on demand."""

from collections.abc import Collection, Sequence

import numpy as np
import pyarrow as pa

from tfr_arrow._core.arrays import array_of_spans
from tfr_arrow._formats.mindrecord.columns import Values
from tfr_arrow._formats.mindrecord.fields import NUMBERS, Field
from tfr_arrow._formats.mindrecord.runs import Stretch
from tfr_arrow._kernels.jit import PAD
from tfr_arrow._kernels.mindrecord import blobs as kernels
from tfr_arrow._storage.memory import allocate


def is_packed(field: Field, packs_integers: bool) -> bool:
    return packs_integers and field.type.startswith("int")


class Blobs:
    """`faults` has the reason for each row, by its place in `picks`, whose values cannot be used."""

    def __init__(
        self, fields: Sequence[Field], wanted: Collection[str], stretch: Stretch, picks: np.ndarray, packs: bool
    ) -> None:
        self.data, self.packs = stretch.data, packs
        self.slots = {name: slot for slot, name in enumerate(field.name for field in fields if field.name in wanted)}
        table = [
            (self.slots.get(field.name, -1), field.item_bytes, is_packed(field, packs), field.unit, field.varies)
            for field in fields
        ]
        self.spans = allocate(3 * len(self.slots) * len(picks), np.int64).reshape(3 * len(self.slots), len(picks))
        self.faults: dict[int, str] = {}
        codes = allocate(len(picks), np.int64)
        if kernels.locate_blobs(self.spans, codes, self.data, *stretch.payloads(picks), np.array(table, np.int64)):
            self.faults = {row: _reason(fields, int(codes[row])) for row in np.flatnonzero(codes).tolist()}

    def values(self, field: Field) -> Values:
        starts, ends, counts = self.spans[3 * self.slots[field.name] :][:3]
        if field.type == "bytes":
            return Values(array_of_spans(self.data, starts, ends))
        total = int(counts.sum())
        if is_packed(field, self.packs):
            out = allocate(total * field.item_bytes + PAD)
            kernels.unpack_integers(out, self.data, starts, counts, field.item_bytes)
            buffer = pa.py_buffer(out[:-PAD])
        else:
            buffer = array_of_spans(self.data, starts, ends).buffers()[2]
        return Values(pa.Array.from_buffers(NUMBERS[field.type], total, [None, buffer]), counts)


def _reason(fields: Sequence[Field], code: int) -> str:
    number, kind = divmod(code, 8)
    field = fields[number]
    if kind == kernels.BAD_LENGTH:
        return "the lengths of the row's blob fields do not add up to its own"
    if kind == kernels.BAD_ITEMS:
        return f"field {field.name!r} is not a well-formed array of {field.type}"
    return f"field {field.name!r} has a number of values that does not fit its shape, {list(field.shape)}"
