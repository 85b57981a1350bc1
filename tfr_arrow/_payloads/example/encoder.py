"""Batches to framed Examples or SequenceExamples: describe each leaf's buffers, and run the kernel over them."""

import struct
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import types

from tfr_arrow._core.arrays import allocate, bounds_of, enlarged
from tfr_arrow._core.options import LARGEST_RECORD_LIMIT
from tfr_arrow._kernels.example.encode import FEED, IN_CONTEXT, IN_EXTRAS, IN_LISTS, encode_rows
from tfr_arrow._kernels.example.notes import split_doubles
from tfr_arrow._kernels.example.tape import BYTES, STEPS
from tfr_arrow._kernels.jit import PAD
from tfr_arrow._payloads.categories import categories_of, has_fixed_codes
from tfr_arrow._payloads.example.flatten import NULL_IN_LIST, BlankStructs, LeafValues, ListLevel, flatten, for_the_wire
from tfr_arrow._payloads.example.hints import NO_HINTS, Hint, Hints, schema_field
from tfr_arrow._payloads.example.leaves import Leaf, as_feature_list, leaves_of, struct_notes, unstorable
from tfr_arrow._payloads.framed import Framed
from tfr_arrow._payloads.layouts import plain_layout
from tfr_arrow._storage.varints import varint
from tfr_arrow.errors import Place, SchemaError, unknown_column

TILE_BYTES = 256 << 10
_WIDE = {pa.large_string().id, pa.large_binary().id}


@dataclass(frozen=True)
class ExampleEncoder:
    """With `plain`, no annex is written."""

    hints: Hints
    plain: bool

    @classmethod
    def of(
        cls, schema: pa.Schema, first: pa.RecordBatch | None, feature_lists: Sequence[str], plain: bool
    ) -> "ExampleEncoder":
        """`first` supplies the categories of dictionary columns."""
        for name in feature_lists:
            if name not in schema.names:
                raise unknown_column(name, schema.names)
        columns: dict[str, Hint] = {}
        for index, field in enumerate(schema):
            if field.name in columns:
                raise unstorable(field.name, "another column has the same name")
            leaves = leaves_of(field := as_feature_list(field, field.name) if field.name in feature_lists else field)
            if field.name in feature_lists and not any(leaf.sizes for leaf in leaves):
                raise unstorable(field.name, f"feature_lists names it, but {field.type} is not a list")
            categories = [None] * len(leaves)
            if first is not None and any(leaf.dictionary is not None for leaf in leaves):
                parts = [part for part in flatten(field.name, "", first.column(index)) if isinstance(part, LeafValues)]
                categories = [_categories(field, part.array) for part in parts]
            columns[field.name] = Hint(field, leaves, categories)
        _refuse_same_keys(list(columns.values()))
        return cls(Hints(columns, schema.metadata), plain)

    @cached_property
    def opening(self) -> bytes:
        """What each file's first record ends with."""
        if self.plain:
            return b""
        stored = self.hints.stored()
        if len(Hints.parse(stored, Place()).columns) < len(self.hints.columns):
            deepest = max(self.hints.columns.values(), key=lambda hint: str(hint.field.type).count("<"))
            raise unstorable(deepest.field.name, "its type is nested too deeply")
        return schema_field(stored)

    @cached_property
    def row_bytes(self) -> int:
        """About what a row takes beside its values."""
        return len(self._keys[0]) - PAD + 8 * len(self._keys[1]) + 20

    def encode(self, batch: pa.RecordBatch) -> Framed:
        rows = len(batch)
        feeds = _Feeds(rows, self.plain)
        keys, spans = self._keys
        for hint, array in zip(self.hints.columns.values(), batch.columns, strict=True):
            name = hint.field.name
            leaves = zip(hint.leaves, hint.categories, strict=True)
            for part in flatten(name, name, array):
                if isinstance(part, BlankStructs):
                    feeds.add_marks(*part)
                    continue
                leaf, categories = next(leaves)
                if leaf.dictionary is not None and leaf.dictionary.ordered and not self.plain:
                    _check_order(name, part.array.dictionary, categories)
                feeds.add(name, leaf, spans[leaf.key], part.levels, for_the_wire(name, leaf, part.array))
        table = np.array(sorted(feeds.rows), FEED)
        tile = allocate(4 * (max(TILE_BYTES, 1024 * len(table)) * rows // feeds.size + 1), np.int64)
        bounds, scratch = allocate(rows + 1, np.int64), allocate(feeds.cells, np.int64)
        out, row, bounds[0] = allocate(feeds.size + PAD), 0, 0
        while row < rows:
            row, needed = encode_rows(out, bounds, row, table, keys, tile, scratch)
            if needed:
                out = enlarged(out, bounds[row], max(needed, 2 * len(out)))
        if bounds[-1] > LARGEST_RECORD_LIMIT and np.diff(bounds).max() > LARGEST_RECORD_LIMIT:
            largest = max(batch.schema.names, key=lambda name: batch.column(name).nbytes)
            raise unstorable(largest, f"it makes a record of over {LARGEST_RECORD_LIMIT:,} bytes")
        return Framed(out, bounds)

    @cached_property
    def _keys(self) -> tuple[np.ndarray, dict[Any, tuple[int, int]]]:
        """Each entry's key field and value tag, end to end, and each one's start and size."""
        names = {leaf.key: leaf.key[1].encode() for hint in self.hints.columns.values() for leaf in hint.leaves}
        fields = [b"\x0a" + varint(len(name)) + name + b"\x12" for name in names.values()]
        starts = bounds_of(np.array(list(map(len, fields)), np.int64)).tolist()
        spans = {key: (start, len(field)) for key, start, field in zip(names, starts, fields, strict=False)}
        return np.frombuffer(b"".join([*fields, bytes(PAD)]), np.uint8), spans


class _Feeds:
    """The kernel's description of one batch, and the buffers that it points to. `size` guesses at the output's."""

    def __init__(self, count: int, plain: bool) -> None:
        self.count, self.plain = count, plain
        self.rows: list[tuple[int, ...]] = []
        self.size, self.cells = 24 * count + 1, 0
        self._alive: list[Any] = []

    def add(
        self, column: str, leaf: Leaf, key: tuple[int, int], levels: tuple[ListLevel, ...], values: pa.Array
    ) -> None:
        in_steps = leaf.key[0] == STEPS
        # Rows and steps may be null, and nothing below them.
        arrays = [*(level.array for level in levels), values]
        if levels and any(array.null_count for array in arrays[1 + in_steps :]):
            are_items = leaf.version > 1 and not any(array.null_count for array in arrays[2:])
            raise unstorable(column, NULL_IN_LIST + ", or name the column in feature_lists" * are_items)
        present = self.count - arrays[0].null_count
        if (note := leaf.note) is not None:
            values = self._noted(column, note, leaf, levels, values)
        self._alive.append(values)
        buffers, offset, length = values.buffers(), values.offset, len(values)
        if not length:
            size = 0
            held: tuple[int, ...] = (0, 0, 0, 0, 0)
        elif leaf.kind == BYTES:
            width = 8 if values.type.id in _WIDE else 4
            data = (0, 0) if buffers[2] is None else (buffers[2].address, buffers[2].size)
            held = (*data, buffers[1].address + offset * width, (length + 1) * width, width == 8)
            bounds = memoryview(buffers[1])[: (offset + length + 1) * width].cast("q" if width == 8 else "i")
            size = bounds[-1] - bounds[offset] + 2 * length
        else:
            width = values.type.byte_width
            held, size = (buffers[1].address + offset * width, length * width, 0, 0, 0), length * width
        none = (0, 0, 0, 0, 0)
        if not levels:
            shape = (*self._validity(arrays[0]), 0, 0, *none)
        else:
            cells = (*(self._validity(arrays[1]) if in_steps else (0, 0, 0)), *self._array(_through(levels[in_steps:])))
            shape = (*cells, *self._validity(arrays[0]), *self._array(levels[0].offsets if in_steps else None))
        # Sorting by the key's start keeps the columns' order within each part.
        self.rows.append((IN_LISTS if in_steps else IN_CONTEXT, *key, leaf.kind, self.cells, *held, *shape))
        self.cells += len(arrays[in_steps]) if levels else 0
        self.size += present * (key[1] + 8) + size + (8 * len(arrays[1]) if in_steps else 0)

    def add_marks(self, note: int, rows: np.ndarray) -> None:
        """A note with no body, for these rows."""
        if not self.plain:
            mark = struct.pack("<IB", note, 0)
            bounds = bounds_of(rows) * len(mark)
            self._add_notes(note, np.frombuffer(mark * (bounds[-1] // len(mark)), np.uint8), bounds)

    def _noted(self, column: str, note: int, leaf: Leaf, levels: tuple[ListLevel, ...], values: pa.Array) -> pa.Array:
        """Return what a feature can hold of float64s or uint64s, and add notes for the rest."""
        rows = _through(levels) if levels else np.arange(self.count + 1)
        assert rows is not None
        # What lies under a null is arbitrary, and must not reach the file.
        numbers = np.from_dlpack(values.fill_null(0) if values.null_count else values)
        if types.is_uint64(leaf.type):
            self.add_marks(note, np.diff(bounds_of(numbers < 0)[rows]) > 0)
            return values
        singles, bounds = allocate(4 * len(numbers)), allocate(self.count + 1, np.int64)
        notes = allocate(numbers.nbytes + 16 * self.count + PAD)
        split_doubles(singles, notes, bounds, note, numbers.view(np.uint8), rows)
        if self.plain:
            _refuse_overflow(column, numbers, singles.view(np.float32))
        else:
            self._add_notes(note, notes, bounds)
        return pa.Array.from_buffers(pa.float32(), len(numbers), [None, pa.py_buffer(singles)])

    def _add_notes(self, note: int, notes: np.ndarray, bounds: np.ndarray) -> None:
        if bounds[-1]:
            self.rows.append((IN_EXTRAS, note, 0, 0, 0, *self._array(notes), *self._array(bounds), 1, *[0] * 10))
            self.size += int(bounds[-1])

    def _array(self, array: np.ndarray | None) -> tuple[int, int]:
        self._alive.append(array)
        return (0, 0) if array is None else (array.__array_interface__["data"][0], array.nbytes)

    def _validity(self, array: pa.Array) -> tuple[int, int, int]:
        if not array.null_count:
            return 0, 0, 0
        self._alive.append(bits := array.buffers()[0])
        return bits.address, bits.size, array.offset


def _through(levels: Sequence[ListLevel]) -> np.ndarray | None:
    """The offsets of the outermost lists, counted in the innermost values."""
    return reduce(lambda outer, level: level.offsets[outer], levels[1:], levels[0].offsets) if levels else None


def _refuse_overflow(column: str, doubles: np.ndarray, singles: np.ndarray) -> None:
    infinite = doubles[np.isinf(singles)]
    if len(finite := infinite[np.isfinite(infinite)]):
        reason = f"with plain=True, {finite[0]} would become infinite in float32; clip it, or leave that option out"
        raise unstorable(column, reason)


def _categories(field: pa.Field, array: pa.Array) -> pa.Array | None:
    is_kept = isinstance(array, pa.DictionaryArray) and has_fixed_codes(field, array.type)
    return categories_of(array).cast(array.type.value_type) if is_kept else None


def _check_order(column: str, dictionary: pa.Array, categories: pa.Array | None) -> None:
    if categories is None or dictionary.equals(categories):
        return
    import pyarrow.compute as pc

    positions = pc.index_in(plain_layout(dictionary).drop_null(), plain_layout(categories))
    if positions.null_count or (np.diff(np.from_dlpack(positions)) < 0).any():
        raise unstorable(column, "its ordered categories differ from batch to batch; give all batches the same ones")


def _refuse_same_keys(hints: list[Hint]) -> None:
    def claims(hint: Hint) -> Iterator[tuple[Any, str]]:
        for leaf in hint.leaves:
            yield leaf.key, f"the feature {leaf.key[1]!r}"
        for note in [*(leaf.note for leaf in hint.leaves), *struct_notes(hint.field.name, hint.field.type)]:
            if note is not None:
                yield note, "the same key in the annex"

    owners: dict[Any, str] = {}
    for hint in hints:
        for claim, what in claims(hint):
            if claim in owners:
                rival = "two of its fields" if owners[claim] == hint.field.name else f"it and column {owners[claim]!r}"
                raise unstorable(hint.field.name, f"{rival} would both have {what}; rename one")
            owners[claim] = hint.field.name


def check_agreement(schemas: Iterable[pa.Schema], feature_lists: Sequence[str], plain: bool) -> None:
    """Raise a `SchemaError` for the first column on which the schemas disagree."""
    known = NO_HINTS
    for schema in schemas:
        hints = ExampleEncoder.of(schema, None, feature_lists, plain).hints
        merged = known.merged(hints)
        names = [name for name in hints.columns if name in merged.clashes]
        for name in names:
            ours, theirs = known.columns.get(name), hints.columns[name]
            if not (plain and ours and _plain_features(ours) == _plain_features(theirs)):
                other = ours.field.type if ours else "part of another column"
                raise SchemaError(
                    f"the dataset's blocks disagree about a column, so cast it first: {name!r} is {other} in one "
                    f"and {theirs.field.type} in another"
                )
        known = Hints(merged.columns)


def _plain_features(hint: Hint) -> list[tuple]:
    """What a column is without the annex. Times in different units would look alike, so they keep their type."""

    def feature(leaf: Leaf) -> tuple:
        return leaf.key, bool(leaf.sizes), leaf.type if types.is_temporal(leaf.type) else leaf.kind

    return list(map(feature, hint.leaves))
