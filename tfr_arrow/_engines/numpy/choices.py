"""Choose each leaf's NumPy form from its type, the sample, and what the user asked for."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from tfr_arrow._core.tensors import ANY, nested_type, variable_shape
from tfr_arrow._core.types import is_bytes, is_text
from tfr_arrow._engines.numpy.forms import (
    WOULD_BE_ZERO,
    AnyForm,
    ByteOffsets,
    Dense,
    Lengths,
    ListOffsets,
    Numeric,
    Objects,
    Replacing,
    Separate,
)
from tfr_arrow._engines.numpy.shapes import LISTS, Axis, Shapes, leaves
from tfr_arrow._payloads.conform import conform
from tfr_arrow._payloads.misfit import Misfit
from tfr_arrow.errors import SchemaError, unknown_column

LONGEST = "longest"
MayLack = Callable[[str, int, int], bool]
Size = int | Literal["longest"]
PadTo = Size | Mapping[str, Size | Sequence[Size | None]] | None
Truncate = bool | int | Mapping[str, bool | int | Sequence[int | None]]


@dataclass(frozen=True)
class LeafForm:
    """One array of each batch. It is made from a `leaf` of a `column`, whose Arrow type is `kind`."""

    column: str
    leaf: str
    kind: pa.DataType
    form: AnyForm


@dataclass(frozen=True)
class Wishes:
    """The arguments of `training_batches` that decide its arrays."""

    defaults: Mapping[str, Any]
    pad_to: PadTo
    truncate: Truncate
    lengths: bool | Collection[str]
    masked: bool
    ragged: str

    def __post_init__(self) -> None:
        if self.ragged not in ("objects", "offsets"):
            raise ValueError(f"ragged must be 'objects' or 'offsets', not {self.ragged!r}")
        if isinstance(self.lengths, str):
            vars(self)["lengths"] = [self.lengths]
        if not isinstance(self.truncate, int | np.integer | Mapping):
            raise TypeError(f"truncate must be True, a length, or a dict of those by column, not {self.truncate!r}")


def tensors_to_pad(schema: pa.Schema, pad_to: PadTo) -> dict[str, pa.Field]:
    """The tensors of varying shape that `pad_to` covers, as the nested lists that can be padded."""
    return {
        field.name: field.with_type(nested_type(field.type[0].type.value_type, [ANY] * len(shape)))
        for field in schema
        if pad_to == LONGEST or (isinstance(pad_to, Mapping) and field.name in pad_to)
        if (shape := variable_shape(field.type))
    }


class Chooser:
    """Checks the wishes against a schema, and chooses the forms once the shapes are known."""

    def __init__(self, schema: pa.Schema, wishes: Wishes) -> None:
        self.leaves: dict[str, _Leaf] = {}
        for column in schema:
            for name, leaf in leaves(column.name, pa.nulls(0, column.type)):
                if name in self.leaves:
                    raise SchemaError(f"{name!r} is both a column and a struct's field; leave one out of columns")
                self.leaves[name] = _Leaf(name, column.name, leaf.type, wishes)
        for named in (wishes.defaults, wishes.pad_to, wishes.truncate, wishes.lengths):
            for name in named if isinstance(named, Collection) and not isinstance(named, str) else ():
                if name not in self.leaves:
                    raise unknown_column(name, self.leaves)
        if wishes.truncate is True and not any(any(leaf.limits) for leaf in self.leaves.values()):
            raise ValueError("truncate=True cuts lists to their length in pad_to, but none has one; try truncate=512")
        if wishes.lengths is True and wishes.pad_to is None:
            raise ValueError("lengths are those of padded lists; pass pad_to too")

    def unsettled(self, shapes: Shapes, *, may_lack: MayLack) -> tuple[str, ...]:
        """The columns whose forms could change if more rows were measured."""
        found = (leaf for name, leaf in self.leaves.items() if leaf.is_unsettled(shapes.get(name, ()), may_lack))
        return tuple(dict.fromkeys(leaf.column for leaf in found))

    def forms(self, shapes: Shapes) -> dict[str, LeafForm]:
        """Each array's form, by its name in a batch."""
        chosen = {}
        for name, leaf in self.leaves.items():
            form = leaf.form(shapes.get(name, ()))
            chosen[name] = LeafForm(leaf.column, name, leaf.kind, form)
            for key, lengths in leaf.lengths(form):
                if key in self.leaves:
                    raise SchemaError(f"the lengths of {name!r} would hide the column {key!r}; leave one of them out")
                chosen[key] = LeafForm(leaf.column, name, leaf.kind, lengths)
        return chosen


@dataclass
class _Leaf:
    name: str
    column: str
    kind: pa.DataType
    wishes: Wishes

    @cached_property
    def kinds(self) -> list[pa.DataType]:
        """The type at each level, from the outermost list to the values."""
        kinds = [self.kind]
        while isinstance(kinds[-1], LISTS | pa.FixedShapeTensorType):
            kinds.append(kinds[-1].value_type)
        return kinds

    @cached_property
    def default(self) -> Any:
        return self.wishes.defaults.get(self.name)

    @cached_property
    def sizes(self) -> list[Any]:
        """What each level is padded to."""
        return self._for_each_level("pad_to", self.wishes.pad_to)

    @cached_property
    def limits(self) -> list[int | None]:
        """What each level is truncated to."""
        truncate = self.wishes.truncate
        own = truncate.get(self.name, False) if isinstance(truncate, Mapping) else truncate
        if own is not True:
            return self._for_each_level("truncate", None if own is False else truncate)
        limits = [None if size == LONGEST else size for size in self.sizes]
        if truncate is not True and not any(limits):
            raise ValueError(f"truncate for {self.name!r} needs a length, either in place of True or in pad_to")
        return limits

    def _for_each_level(self, option: str, given: Any) -> list[Any]:
        varies = [isinstance(kind, pa.ListType | pa.LargeListType) for kind in self.kinds]
        own = given.get(self.name) if isinstance(given, Mapping) else given
        if isinstance(own, str) and own == LONGEST and option == "pad_to":
            if isinstance(given, Mapping) and len(self.kinds) == 1:
                raise self._too_few_levels(option)
            return [LONGEST if each else None for each in varies]
        sizes = list(own) if isinstance(own, list | tuple) else [] if own is None else [own]
        for size in sizes:
            is_length = isinstance(size, int | np.integer) and not isinstance(size, bool) and size >= 1
            if not (size is None or is_length or (size == LONGEST and option == "pad_to")):
                other = "'longest'" if option == "pad_to" else "True"
                raise ValueError(f"{option} for {self.name!r} must be at least 1, or {other}, not {own!r}")
        if not isinstance(given, Mapping) and not varies[0]:
            sizes = []
        if len(sizes) >= len(self.kinds):
            raise self._too_few_levels(option)
        if any(
            size and isinstance(kind, pa.FixedShapeTensorType) for size, kind in zip(sizes, self.kinds, strict=False)
        ):
            raise SchemaError(f"{option} cannot change the shape of the tensor {self.name!r}")
        return sizes + [None] * (len(self.kinds) - len(sizes))

    def _too_few_levels(self, option: str) -> SchemaError:
        fix = "declare a list type in schema_overrides"
        return SchemaError(f"{option} needs more levels of lists than {self.name!r} has as {self.kind}; {fix}")

    @cached_property
    def _dtype(self) -> np.dtype:
        return pa.nulls(0, self.kinds[-1]).to_numpy(zero_copy_only=False).dtype

    @cached_property
    def _has_list_default(self) -> bool:
        return isinstance(self.default, list | tuple | np.ndarray) and len(self.kinds) > 1

    def is_unsettled(self, levels: Sequence[Axis], may_lack: MayLack) -> bool:
        """Whether a list could yet prove to be ragged, or the values to need a mask."""
        is_masked, first_dense = False, 0
        for depth, level in enumerate(self._all(levels)):
            is_masked |= level.has_missing
            if isinstance(self.kinds[depth], pa.ListType | pa.LargeListType) and self.sizes[depth] is None:
                if level.shortest >= level.longest:
                    return True
                is_masked, first_dense = False, depth + 1
        may_mask = self._dtype.kind != "O" and (self.wishes.masked or self._dtype.kind not in "biu")
        is_open = may_mask and not is_masked and (self.default is None or self._has_list_default)
        return is_open and may_lack(self.name, first_dense, len(self.kinds) - 1)

    def _all(self, levels: Sequence[Axis]) -> list[Axis]:
        return [*levels, *[Axis()] * (len(self.kinds) - len(levels))]

    def form(self, levels: Sequence[Axis]) -> AnyForm:
        levels, as_offsets = self._all(levels), self.wishes.ragged == "offsets"
        if not self._has_list_default:
            return self._form_at(0, levels, self.default, False, as_offsets)
        levels[0] = levels[0]._replace(has_missing=False)
        lists = self._form_at(0, levels, None, False, as_offsets)
        is_tensor, default = isinstance(self.kind, pa.FixedShapeTensorType), self.default
        row = np.ravel(default).tolist() if is_tensor else default.tolist() if hasattr(default, "tolist") else default
        array = self._typed(row, self.kind.storage_type if is_tensor else self.kind)
        try:
            lists.cells(array)
        except Misfit:
            raise ValueError(f"the default for {self.name!r} does not have the column's shape") from None
        return Replacing(replace(lists, fills=True) if isinstance(lists, ListOffsets) else lists, array[0])

    def lengths(self, form: AnyForm) -> Iterator[tuple[str, AnyForm]]:
        """If they are wanted, the name and the form of the lengths at each padded level."""
        wanted = self.wishes.lengths
        depths = [depth for depth, size in enumerate(self.sizes) if size is not None]
        if wanted is True or (wanted and self.name in wanted):
            if wanted is not True and not depths:
                raise ValueError(f"lengths are those of padded lists; name {self.name!r} in pad_to too")
            for number, depth in enumerate(depths, 1):
                yield f"{self.name}/lengths{number if number > 1 else ''}", _lengths_at(form, depth)

    def _form_at(self, depth: int, levels: Sequence[Axis], default: Any, masked: bool, as_offsets: bool) -> Any:
        """`masked` says that a whole list of these, in the same array, may be missing."""
        kind, level, size, most = self.kinds[depth], levels[depth], self.sizes[depth], self.limits[depth]
        masked |= level.has_missing
        if depth == len(self.kinds) - 1:
            return self._values(kind, default, masked, as_offsets)
        if isinstance(kind, pa.FixedShapeTensorType):
            items = self._form_at(depth + 1, levels, default, masked, False)
            return Dense(items, kind.storage_type.list_size, tensor=kind)
        items = self._form_at(depth + 1, levels, default, masked, as_offsets and size is None)
        if size is not None:
            return Dense(items, None if size == LONGEST else size, True, most)
        has_one_length = isinstance(kind, pa.FixedSizeListType) or 0 < level.shortest == level.longest
        if has_one_length and not isinstance(items, ListOffsets | ByteOffsets):
            length = getattr(kind, "list_size", level.longest)
            return Dense(items, min(length, most or length), False, most)
        items, fills = self._form_at(depth + 1, levels, default, False, as_offsets), default is not None
        return ListOffsets(items, fills, most) if as_offsets else Separate(items, kind, fills, most)

    def _values(self, kind: pa.DataType, default: Any, masked: bool, as_offsets: bool) -> AnyForm:
        if default is not None and not pa.types.is_null(kind):
            default = self._typed(default, kind).to_numpy(zero_copy_only=False)[0]
        if self._dtype.kind in "biu" and not self.wishes.masked:
            return Numeric(default, False, WOULD_BE_ZERO)
        if self._dtype.kind != "O":
            return Numeric(default, masked and default is None)
        if as_offsets and is_bytes(kind):
            return ByteOffsets(default)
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


def _lengths_at(form: Any, depth: int) -> Any:
    """The same outer levels, around the lengths of the lists at this depth."""
    if isinstance(form, Replacing):
        return replace(form, lists=_lengths_at(form.lists, depth))
    return replace(form, items=_lengths_at(form.items, depth - 1)) if depth else Lengths(form.most)
