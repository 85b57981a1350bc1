"""Parse the scalar fields of some rows from their raw records, which are MessagePack maps."""

from collections.abc import Collection, Sequence

import numpy as np
import pyarrow as pa

from tfr_arrow._core.arrays import allocate, array_of_numbers, array_of_spans
from tfr_arrow._formats.mindrecord.fields import FieldSpec
from tfr_arrow._formats.mindrecord.runs import RecordRun
from tfr_arrow._kernels.jit import PAD
from tfr_arrow._kernels.mindrecord import scalars as kernels

TYPE_CODES = {
    "int32": kernels.INT32,
    "int64": kernels.INT64,
    "float32": kernels.FLOAT32,
    "float64": kernels.FLOAT64,
    "string": kernels.STRING,
}
WIDER = {"int32": "int64", "float32": "float64"}


class ScalarTable:
    """`values[slots[name]]` has a field's integers, its floats' bits, or where its strings start in `data`.

    The next row of `values` has where those strings end. `described` is the fields as the kernels take them.
    """

    def __init__(self, fields: Sequence[FieldSpec], wanted: Collection[str], rows: int, data: np.ndarray) -> None:
        self.data = data
        self.slots: dict[str, int] = {}
        table, names, slots = [], bytearray(), 0
        for field in fields:
            name = field.name.encode()
            table.append((len(names), len(name), TYPE_CODES[field.type], slots if field.name in wanted else -1))
            names += name
            if field.name in wanted:
                self.slots[field.name] = slots
                slots += 2 if field.type == "string" else 1
        self.values = allocate(slots * rows, np.int64).reshape(slots, rows)
        self.described = np.frombuffer(names + bytes(PAD), np.uint8), np.array(table, np.int64).reshape(-1, 4)


class Scalars(ScalarTable):
    """Parsed rows. `faults` says what is wrong with each bad row, by its place in `picks`."""

    def __init__(
        self, fields: Sequence[FieldSpec], wanted: Collection[str], found: RecordRun, picks: np.ndarray
    ) -> None:
        super().__init__(fields, wanted, len(picks), found.data)
        self.faults: dict[int, str] = {}
        codes, last_seen = allocate(len(picks), np.int64), np.full(len(fields), -1, np.int64)
        if kernels.parse_scalars(self.values, codes, last_seen, self.data, *found.payloads(picks), *self.described):
            self.faults = {row: _reason(fields, int(codes[row])) for row in np.flatnonzero(codes).tolist()}

    def array(self, field: FieldSpec) -> pa.Array:
        slot = self.slots[field.name]
        values = self.values[slot]
        if field.type == "string":
            return array_of_spans(self.data, values, self.values[slot + 1]).view(pa.string())
        out = allocate(len(values), field.type)
        out[:] = values.view(np.float64) if field.type.startswith("float") else values
        return array_of_numbers(out)


def _reason(fields: Sequence[FieldSpec], code: int) -> str:
    number, kind = divmod(code, 8)
    if kind == kernels.MALFORMED:
        return "the row's scalar fields are not a well-formed MessagePack map"
    field = fields[number]
    if kind == kernels.OUT_OF_RANGE:
        return f"field {field.name!r} is too large for {field.type}; make it {WIDER[field.type]} in schema_overrides"
    found = {kernels.MISSING: "is missing", kernels.REPEATED: "occurs twice", kernels.NOT_UTF8: "is not valid UTF-8"}
    return f"field {field.name!r} {found.get(kind, f'should be {field.type}, found a value of another type')}"
