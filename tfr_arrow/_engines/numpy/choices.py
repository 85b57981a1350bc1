"""Choose each leaf's NumPy form from its type, the sample, and the user's `defaults` and `pad_to`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from tfr_arrow._core.formats import Source
from tfr_arrow._core.types import is_bytes, is_text
from tfr_arrow._engines.numpy.forms import WOULD_BE_ZERO, Dense, Form, Numeric, Objects, Ragged, Replacing
from tfr_arrow._engines.numpy.shapes import LISTS, Axis, leaves, sampled_shapes
from tfr_arrow._payloads.conform import conform
from tfr_arrow._payloads.misfit import Misfit
from tfr_arrow.errors import SchemaError, unknown_column

PadTo = int | Mapping[str, int | Sequence[int | None]] | None


@dataclass(frozen=True)
class LeafForm:
    """One array of each batch. Its Arrow type is `kind`."""

    kind: pa.DataType
    form: Form | Replacing


def chosen_leaves(
    source: Source, schema: pa.Schema, defaults: Mapping[str, Any], pad_to: PadTo, masks_integers: bool
) -> tuple[dict[str, LeafForm], float]:
    """Each leaf's form by its name, and a decoded row's size over its record's."""
    kinds: dict[str, tuple[str, pa.DataType]] = {}
    for column in schema:
        for name, leaf in leaves(column.name, pa.nulls(0, column.type)):
            if name in kinds:
                raise SchemaError(f"{name!r} is both a column and a struct's field; leave one out of columns")
            kinds[name] = column.name, leaf.type
    if not isinstance(pad_to, Mapping):
        lists = [name for name, (_, kind) in kinds.items() if isinstance(kind, pa.ListType | pa.LargeListType)]
        pad_to = {} if pad_to is None else dict.fromkeys(lists, pad_to)
    for name in [*defaults, *pad_to]:
        if name not in kinds:
            raise unknown_column(name, kinds)
    sampled = [
        column
        for name, (column, kind) in kinds.items()
        if _item_type(kind) is not None or (defaults.get(name) is None and _dtype(kind).kind != "O")
    ]
    columns = tuple(dict.fromkeys(sampled))
    shapes, growth = sampled_shapes(source, columns, len(schema) - len(columns))
    chosen = {}
    for name, (_, kind) in kinds.items():
        choice = _Choice(name, kind, shapes.get(name, ()), masks_integers)
        chosen[name] = LeafForm(kind, choice.form(defaults.get(name), pad_to.get(name)))
    return chosen, growth


class _Choice:
    def __init__(self, name: str, kind: pa.DataType, levels: Sequence[Axis], masks_integers: bool) -> None:
        self.name = name
        self.masks_integers = masks_integers
        self.kinds = [kind]
        while (item_type := _item_type(self.kinds[-1])) is not None:
            self.kinds.append(item_type)
        self.levels = [*levels, *[Axis()] * len(self.kinds)]

    def form(self, default: Any, pad_to: int | Sequence[int | None] | None) -> Form | Replacing:
        sizes = [] if pad_to is None else list(pad_to) if isinstance(pad_to, Sequence) else [pad_to]
        if any(size is not None and (not isinstance(size, int | np.integer) or size < 1) for size in sizes):
            raise ValueError(f"pad_to for {self.name!r} must be at least 1, not {pad_to!r}")
        if len(sizes) >= len(self.kinds):
            fix = "declare a list type in schema_overrides"
            raise SchemaError(f"pad_to needs more levels of lists than {self.name!r} has as {self.kinds[0]}; {fix}")
        sizes += [None] * len(self.kinds)
        if not isinstance(default, list | tuple | np.ndarray) or len(self.kinds) == 1:
            return self._form_at(0, sizes, default, False)
        self.levels[0] = self.levels[0]._replace(has_missing=False)
        lists = self._form_at(0, sizes, None, False)
        assert isinstance(lists, Dense | Ragged)
        is_tensor = isinstance(self.kinds[0], pa.FixedShapeTensorType)
        row = np.ravel(default).tolist() if is_tensor else default.tolist() if hasattr(default, "tolist") else default
        array = self._typed(row, self.kinds[0].storage_type if is_tensor else self.kinds[0])
        try:
            lists.cells(array)
        except Misfit:
            raise ValueError(f"the default for {self.name!r} does not have the column's shape") from None
        return Replacing(lists, array[0])

    def _form_at(self, depth: int, sizes: Sequence[int | None], default: Any, masked: bool) -> Form:
        """`masked` says that a whole list of these, in the same array, may be missing."""
        kind, level, size = self.kinds[depth], self.levels[depth], sizes[depth]
        masked |= level.has_missing
        if depth == len(self.kinds) - 1:
            return self._values(kind, default, masked)
        if isinstance(kind, pa.FixedShapeTensorType):
            if size is not None:
                raise SchemaError(f"pad_to cannot change the shape of the tensor {self.name!r}")
            return Dense(self._form_at(depth + 1, sizes, default, masked), kind.storage_type.list_size, tensor=kind)
        if size is None and not isinstance(kind, pa.FixedSizeListType) and not 0 < level.shortest == level.longest:
            return Ragged(self._form_at(depth + 1, sizes, default, False), default is not None)
        items = self._form_at(depth + 1, sizes, default, masked)
        return Dense(items, size or getattr(kind, "list_size", level.longest), padded=size is not None)

    def _values(self, kind: pa.DataType, default: Any, masked: bool) -> Numeric | Objects:
        if default is not None and not pa.types.is_null(kind):
            default = self._typed(default, kind).to_numpy(zero_copy_only=False)[0]
        if _dtype(kind).kind in "biu" and not self.masks_integers:
            return Numeric(default, False, WOULD_BE_ZERO)
        if _dtype(kind).kind != "O":
            return Numeric(default, masked and default is None)
        empty = "" if is_text(kind) else b"" if is_bytes(kind) else None
        return Objects(default, empty if default is None else default)

    def _typed(self, default: Any, kind: pa.DataType) -> pa.Array:
        """A float is rounded as a literal is. Anything else must fit exactly."""
        try:
            if pa.types.is_floating(self.kinds[-1]):
                return pa.array([default], kind)
            return conform(pa.array([default]), kind)
        except (Misfit, pa.ArrowException, OverflowError):
            raise ValueError(f"the default for {self.name!r} should be {kind}, not {default!r}") from None


def _item_type(kind: pa.DataType) -> pa.DataType | None:
    return kind.value_type if isinstance(kind, LISTS | pa.FixedShapeTensorType) else None


def _dtype(kind: pa.DataType) -> np.dtype:
    return pa.nulls(0, kind).to_numpy(zero_copy_only=False).dtype
