"""Encode rows. Each becomes a raw record of its scalar fields and a blob record of its arrays and bytes."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tfr_arrow._core.arrays import allocate, array_of_numbers, numbers_of
from tfr_arrow._formats.mindrecord.columns import Items
from tfr_arrow._formats.mindrecord.decoder import is_packed
from tfr_arrow._formats.mindrecord.fields import FieldSpec
from tfr_arrow._formats.mindrecord.header import PREFIX_BYTES, Header
from tfr_arrow._formats.mindrecord.runs import RecordRun
from tfr_arrow._formats.mindrecord.scalars import ScalarTable
from tfr_arrow._kernels.jit import PAD
from tfr_arrow._kernels.mindrecord import encode as kernels
from tfr_arrow.errors import SchemaError

# What MindSpore writes for a part of a row that has no fields.
NO_SCALARS, NO_BLOB_BYTES = FieldSpec("id", "int32"), 4
# The most that MessagePack adds to a name and its value.
ENTRY_BYTES = 5 + 9
# Past this size of an average value, a write of its own is cheaper than a copy.
LARGE_VALUE_BYTES = 64 << 10


class UncopiedBlobs(NamedTuple):
    """Blob records whose values are still in Arrow's buffers. `bounds` are those that they will have."""

    values: Sequence[RecordRun]
    bounds: np.ndarray

    def parts(self, start: int, stop: int) -> list[Any]:
        """The bytes of some consecutive records."""
        parts: list[Any] = []
        for row in range(start, stop):
            parts.append(int(self.bounds[row + 1] - self.bounds[row] - PREFIX_BYTES).to_bytes(PREFIX_BYTES, "little"))
            for field in self.values:
                (value,) = field.parts(row, row + 1)
                parts += [len(value).to_bytes(PREFIX_BYTES, "big"), value] if len(self.values) > 1 else [value]
        return parts


class Encoded(NamedTuple):
    """`scalars` has at least the index fields."""

    raw: RecordRun
    blobs: RecordRun | UncopiedBlobs
    scalars: ScalarTable


def encoded(header: Header, values: Mapping[str, Items], rows: int, first_row: int) -> Encoded:
    fields = [field for field in header.fields if not field.is_blob]
    for field in fields:
        if field.name in header.index_fields and not field.type.startswith("int"):
            _check_indexed(field, values[field.name].items, first_row)
    arrays = {field: values[field.name].items for field in fields}
    scalars = _table(arrays or {NO_SCALARS: array_of_numbers(np.zeros(rows, np.int32))}, rows)
    names, described = scalars.described
    out = allocate(rows * (2 * PREFIX_BYTES + len(names) - PAD + ENTRY_BYTES * len(described)) + len(scalars.data))
    bounds = allocate(rows + 1, np.int64)
    kernels.encode_scalars(out, bounds, scalars.values, scalars.data, names, described)
    blobs = [_blob(field, values[field.name], header.packs_integers) for field in header.fields if field.is_blob]
    filler = [] if blobs else [RecordRun(np.zeros(rows * NO_BLOB_BYTES, np.uint8), np.arange(rows + 1) * NO_BLOB_BYTES)]
    return Encoded(RecordRun(out, bounds), _blob_records(blobs or filler), scalars)


def _check_indexed(field: FieldSpec, items: pa.Array, first_row: int) -> None:
    """Refuse NUL characters, NaN and infinity. MindSpore may read them from the index, which would change them."""
    if field.type == "string":
        data, bounds, *_ = _spans(items)
        wrong = bounds.searchsorted(bounds[0] + np.flatnonzero(data[bounds[0] : bounds[-1]] == 0), "right") - 1
    else:
        wrong = np.flatnonzero(~np.isfinite(numbers_of(items)))
    if len(wrong):
        found = "a NUL character" if field.type == "string" else items[wrong[0]]
        reason = f"index field {field.name!r} has {found} in row {first_row + wrong[0]}, which MindSpore cannot index"
        raise SchemaError(f"{reason}; leave it out of index_fields")


def _spans(items: pa.Array) -> RecordRun:
    """The values of a large string or large binary array, with no prefixes and no padding."""
    _, offsets, data = items.buffers()
    bounds = np.frombuffer(offsets, np.int64, len(items) + 1, items.offset * 8)
    return RecordRun(np.frombuffer(data or b"", np.uint8), bounds)


def _table(arrays: Mapping[FieldSpec, pa.Array], rows: int) -> ScalarTable:
    strings = {field: _spans(items) for field, items in arrays.items() if field.type == "string"}
    data = allocate(sum(int(text.bounds[-1] - text.bounds[0]) for text in strings.values()) + PAD)
    table, used = ScalarTable(list(arrays), {field.name for field in arrays}, rows, data), 0
    for field, items in arrays.items():
        slot = table.slots[field.name]
        if text := strings.get(field):
            bounds = text.bounds + (used - text.bounds[0])
            data[used : bounds[-1]] = text.data[text.bounds[0] : text.bounds[-1]]
            table.values[slot], table.values[slot + 1], used = bounds[:-1], bounds[1:], bounds[-1]
        else:
            wide = table.values[slot].view(np.float64 if field.type.startswith("float") else np.int64)
            with np.errstate(invalid="ignore"):  # Widening a signalling NaN would warn.
                wide[:] = numbers_of(items)
    return table


def _blob(field: FieldSpec, values: Items, packs_integers: bool) -> RecordRun:
    items, counts = values
    if field.type == "bytes":
        return _spans(items)
    assert counts is not None
    bounds = np.zeros(len(counts) + 1, np.int64)
    if not is_packed(field, packs_integers):
        np.cumsum(counts * field.item_bytes, out=bounds[1:])
        return RecordRun(numbers_of(items).view(np.uint8), bounds)
    out = allocate(5 * len(counts) + len(items) * field.item_bytes + len(items) // 4 + PAD)
    kernels.pack_integers(out, bounds, numbers_of(items).view(np.uint8), field.item_bytes, counts)
    return RecordRun(out, bounds)


def _blob_records(blobs: Sequence[RecordRun]) -> RecordRun | UncopiedBlobs:
    rows, has_lengths = blobs[0].records, len(blobs) > 1
    bounds = np.arange(rows + 1) * PREFIX_BYTES * (1 + has_lengths * len(blobs))
    for blob in blobs:
        bounds += blob.bounds - blob.bounds[0]
    if bounds[-1] >= rows * len(blobs) * LARGE_VALUE_BYTES:
        return UncopiedBlobs(blobs, bounds)
    out, cursors = allocate(int(bounds[-1]) + PAD), bounds[:-1] + PREFIX_BYTES
    for blob in blobs:
        kernels.place_blobs(out, cursors, bounds, blob.data, blob.bounds, has_lengths)
    return RecordRun(out, bounds)
