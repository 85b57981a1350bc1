"""Replace and remove features of serialized Examples, and keep their annex true."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from tfr_arrow._core.arrays import allocate, bounds_of
from tfr_arrow._core.records import Records
from tfr_arrow._core.tensors import is_permuted, is_tensor
from tfr_arrow._core.types import has_dictionary, innermost, is_binary, is_bytes, is_list, is_text, type_name
from tfr_arrow._kernels.editing import edit_examples
from tfr_arrow._kernels.example.tape import CONTEXT, FEATURE_LIST, SEEN, STEPS
from tfr_arrow._kernels.frame_layout import OVERHEAD
from tfr_arrow._kernels.jit import PAD
from tfr_arrow._payloads.conform import conform_field, with_categories
from tfr_arrow._payloads.example.columns import ColumnNames
from tfr_arrow._payloads.example.encoder import ExampleEncoder
from tfr_arrow._payloads.example.hints import Hint, Hints
from tfr_arrow._payloads.example.leaves import (
    DOUBLE_NOTE,
    FEATURE_LIST_NAME,
    UNSIGNED_NOTE,
    Key,
    leaves_of,
    note_key,
    struct_notes,
    unstorable,
)
from tfr_arrow._payloads.example.survey import Survey
from tfr_arrow._payloads.framed import Framed
from tfr_arrow._payloads.misfit import Misfit

NOTHING = Framed(np.zeros(PAD, np.uint8), np.empty(0, np.int64))


@dataclass(frozen=True)
class ExampleEditor:
    """Removes the features `keys` and the `notes`, and adds what `encoder` writes. `opening` is the new schema."""

    keys: Collection[Key]
    notes: Collection[int]
    encoder: ExampleEncoder
    opening: bytes

    @classmethod
    def of(
        cls, survey: Survey, dropped: Collection[str], new: Mapping[str, Hint], other_keys: Collection[Key], plain: bool
    ) -> "ExampleEditor":
        """Drop and replace columns. `other_keys` are removed too, and with `plain` the new ones get no annex."""
        hints, features = survey.hints, ColumnNames.of(survey, True).features
        keys, notes = set(other_keys), set[int]()
        for name in (*dropped, *new):
            if old := hints.columns.get(name):
                keys.update(leaf.key for leaf in old.features)
                notes.update(struct_notes(name, old.field.type))
            elif name in features:
                keys.add(features[name])
        others = {key: name for name, key in features.items()}
        others |= {leaf.key: name for name, hint in hints.columns.items() for leaf in hint.leaves}
        for name, hint in new.items():
            for leaf in hint.leaves:
                if leaf.key in others and leaf.key not in keys:
                    raise unstorable(name, f"its feature {leaf.key[1]!r} belongs to the column {others[leaf.key]!r}")
        keys.update(leaf.key for hint in new.values() for leaf in hint.leaves)
        notes.update(note_key(role, key) for key in keys for role in (DOUBLE_NOTE, UNSIGNED_NOTE))
        for name, clash in hints.clashes.items():
            if name not in dropped and name not in new:
                raise clash
        # Files that had no schema get one only for a type that their features could not show.
        stored = {name: hint for name, hint in hints.columns.items() if name in new or name not in dropped}
        stored |= {name: hint for name, hint in new.items() if not plain and (hints.columns or _needs_hint(hint))}
        opening = ExampleEncoder(Hints(stored, hints.metadata), False).opening if stored else b""
        return cls(keys, notes, ExampleEncoder(Hints(new), plain), opening)

    def edited(self, records: Records, values: pa.RecordBatch | None) -> Framed:
        """`values` has the new columns, with a row for each record."""
        added = NOTHING if values is None else self.encoder.encode(values)
        # An added record's own framing leaves room for any length that grows.
        size = int((records.ends - records.starts).sum()) + OVERHEAD * len(records) + len(added.data)
        out, bounds = allocate(size + PAD), allocate(len(records) + 1, np.int64)
        edit_examples(out, bounds, records.data, records.starts, records.ends, added.data, added.bounds, *self._tables)
        return Framed(out, bounds)

    @cached_property
    def _tables(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        names = [name.encode() for _, name in self.keys]
        sizes = np.array(list(map(len, names)), np.int64)
        sections = np.array([FEATURE_LIST if section == STEPS else CONTEXT for section, _ in self.keys], np.int64)
        table = np.column_stack([sections, bounds_of(sizes)[:-1], sizes])
        return np.frombuffer(b"".join([*names, bytes(PAD)]), np.uint8), table, np.array(list(self.notes), np.int64)


def feature_names(survey: Survey) -> list[str]:
    return [key[1] for key in survey.keys.slots if key[0] == CONTEXT and survey.flags_of(key) & SEEN]


def stored_as(name: str, kind: pa.DataType, old: pa.Field | None, old_hint: Hint | None) -> Hint:
    """How to store new values of a type. A column keeps its `old` type for values of the same sort."""
    if old is not None and _is_same_sort(kind, old.type):
        if old_hint and old_hint.field.type == old.type:
            return old_hint
        field = old.with_nullable(True)
    else:
        mark = old and innermost(kind)[1] and (old.metadata or {}).get(FEATURE_LIST_NAME)
        kind = kind.value_type if types.is_dictionary(kind) else kind  # Its categories may differ in each batch.
        field = pa.field(name, kind, metadata={FEATURE_LIST_NAME: mark} if mark else None)
    return Hint(field, leaves := leaves_of(field), [None] * len(leaves))


def fitted(values: pa.Array, hint: Hint) -> pa.Array:
    """Raises `Misfit` for a value that the hint's type cannot hold."""
    if types.is_dictionary(hint.field.type) and (categories := hint.categories[0]) is not None:
        return with_categories(values, hint.field.type, categories)
    item, wanted = innermost(values.type)[0], innermost(hint.field.type)[0]
    if types.is_floating(wanted) and types.is_decimal(values.type):
        # Arrow's cast from text gives the nearest float, and that from a decimal does not.
        values, item = values.cast(pa.string()).cast(pa.float64()), pa.float64()
    if types.is_floating(wanted) and types.is_floating(item) and item.bit_width > wanted.bit_width:
        values = _rounded(values.storage if isinstance(values, pa.ExtensionArray) else values, wanted)
    return conform_field(values, hint.field)


def _rounded(values: pa.Array, item: pa.DataType) -> pa.Array:
    def narrowed(kind: pa.DataType) -> pa.DataType:
        return pa.large_list(narrowed(kind.value_type)) if is_list(kind) else item

    def infinities(array: pa.Array) -> int:
        flat = pc.list_flatten(array, recursive=True) if is_list(array.type) else array
        return pc.is_inf(flat.cast(pa.float64())).true_count

    rounded = values.cast(narrowed(values.type))
    if infinities(rounded) > infinities(values):
        raise Misfit(f"should be {type_name(item)}, found a number that is too large for it")
    return rounded


def _is_same_sort(new: pa.DataType, old: pa.DataType) -> bool:
    (item, depth), (old_item, old_depth) = innermost(new), innermost(old)
    has_other_axes = is_tensor(new) and is_tensor(old) and (new.shape != old.shape or is_permuted(old))
    if depth > old_depth or has_other_axes:
        return False
    if types.is_struct(item) and types.is_struct(old_item):
        pairs = zip(item, old_item, strict=False)
        return item.names == old_item.names and all(_is_same_sort(one.type, other.type) for one, other in pairs)
    if types.is_floating(old_item) or types.is_decimal(old_item):
        is_same = types.is_integer(item) or types.is_floating(item) or types.is_decimal(item)
    elif types.is_integer(old_item):
        is_same = types.is_integer(item) or (types.is_decimal(item) and item.scale == 0)
    else:
        is_same = is_bytes(item) if is_binary(old_item) else is_text(item) and is_text(old_item)
    return is_same or types.is_null(item) or (item.id == old_item.id and not types.is_nested(item))


def _needs_hint(hint: Hint) -> bool:
    kind = hint.field.type
    item, depth = innermost(kind)
    is_shown = types.is_integer(item) or types.is_floating(item) or is_bytes(item) or types.is_null(item)
    return not is_shown or has_dictionary(kind) or (depth > 1 and hint.leaves[0].key[0] == CONTEXT)
