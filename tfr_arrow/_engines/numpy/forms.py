"""The NumPy forms of Arrow arrays. A form is settled before the first batch, and refuses what does not fit it."""

from dataclasses import dataclass
from functools import cached_property
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfr_arrow._core.arrays import allocate, array_of_numbers, numbers_of, validity_of
from tfr_arrow._engines.numpy.shapes import flat_lists
from tfr_arrow._kernels.repeats import SLOT_WORDS, number_strings
from tfr_arrow._payloads.misfit import Misfit

MOST_SLOTS = 1 << 18
MOST_VOCABULARY_BYTES = 4 << 20
# The codes that every table of objects starts with.
PADDING, MISSING, FIRST_CODE = range(3)
SAMPLE_MORE = "or pass infer_schema_bytes=None"
NOT_IN_SAMPLE = f"has no value here, and always had one in the sample; name it in defaults, {SAMPLE_MORE}"
WOULD_BE_ZERO = "has no value here, which NumPy and PyTorch would take for 0; name it in defaults, or pass masked=True"


class Vocabulary:
    """Makes one Python object for each distinct string, after the `reserved` ones. When full, it starts afresh."""

    def __init__(self, reserved: np.ndarray) -> None:
        self._reserved = reserved
        self._clear(0)

    def encode(self, strings: pa.Array) -> tuple[np.ndarray, np.ndarray]:
        """A code for each string, and the objects that they index. Later calls never change those objects."""
        if self._count > len(self._slots) // SLOT_WORDS // 2 or self._bytes > MOST_VOCABULARY_BYTES:
            self._clear(min(16 << len(strings).bit_length(), MOST_SLOTS))
        _, offsets, data = strings.buffers()
        offsets = np.frombuffer(offsets, np.int32, len(strings) + 1, 4 * strings.offset)
        codes, firsts = allocate(len(strings), np.int32), allocate(len(strings), np.int32)
        count = number_strings(codes, firsts, self._slots, np.frombuffer(data or b"", np.uint8), offsets, self._count)
        if count:
            self._add(strings if count == len(strings) else strings.take(array_of_numbers(firsts[:count])))
        return codes, self._objects

    def _clear(self, slots: int) -> None:
        self._slots = allocate(slots * SLOT_WORDS, np.int64)
        self._slots.fill(0)
        self._objects, self._count, self._bytes = self._reserved, len(self._reserved), 0

    def _add(self, strings: pa.Array) -> None:
        start, self._count = self._count, self._count + len(strings)
        if self._count > len(self._objects):
            self._objects = np.concatenate([self._objects[:start], np.empty(self._count, object)])
        self._objects[start : self._count] = strings.to_numpy(zero_copy_only=False)
        self._bytes += strings.nbytes


class Cells(NamedTuple):
    """An array that is not yet finished. `mask` has the shape of `values`, and is true where one is missing.

    With `objects`, `values` are indices into them, so that moving rows touches no Python object.
    """

    values: np.ndarray
    mask: np.ndarray | None = None
    objects: np.ndarray | None = None

    def finished(self) -> np.ndarray:
        if self.objects is not None:
            return self.objects.take(self.values)
        return self.values if self.mask is None else np.ma.MaskedArray(self.values, self.mask)


@dataclass(frozen=True)
class Numeric:
    """Numbers or times. `default` fills gaps and pads. Without one, a gap is an error unless they are `masked`."""

    default: Any
    masked: bool
    refusal: str = NOT_IN_SAMPLE

    def cells(self, array: pa.Array) -> Cells:
        values = pa.Array.from_buffers(array.type, len(array), [None, array.buffers()[1]], 0, array.offset)
        # Arrow calls it read-only, but nobody else holds it, and PyTorch warns of arrays that it cannot change.
        values = _writable(values.to_numpy(zero_copy_only=False))
        if not array.null_count:
            return Cells(values, np.zeros(len(values), bool) if self.masked else None)
        missing, values = ~validity_of(array), values.copy()
        values[np.flatnonzero(missing)] = self.filler(values.dtype, MISSING)
        return Cells(values, missing if self.masked else None)

    def filler(self, dtype: np.dtype, role: int) -> Any:
        """What stands for PADDING or for a MISSING value."""
        if self.default is not None:
            return self.default
        if role == MISSING and not self.masked:
            raise Misfit(self.refusal)
        # None becomes NaN or NaT, which shows even if the mask is dropped.
        return np.array(None if role == MISSING and dtype.kind in "fmM" else 0, dtype)


class _Coded:
    def filler(self, dtype: np.dtype, role: int) -> Any:
        return role


@dataclass(frozen=True)
class Objects(_Coded):
    """Python objects, such as `str` and `bytes`. `default` replaces a missing one."""

    default: Any
    padding: Any

    def cells(self, array: pa.Array) -> Cells:
        if array.type in (pa.string(), pa.binary()) and len(array):
            codes, objects = self._vocabulary.encode(array)
        else:
            objects = np.concatenate([self._reserved, array.to_numpy(zero_copy_only=False)])
            codes = np.arange(FIRST_CODE, len(objects), dtype=np.int32)
        if array.null_count:
            codes[np.flatnonzero(~validity_of(array))] = MISSING
        return Cells(codes, None, objects)

    @cached_property
    def _reserved(self) -> np.ndarray:
        return np.fromiter([self.padding, self.default], object)

    @cached_property
    def _vocabulary(self) -> Vocabulary:
        return Vocabulary(self._reserved)


@dataclass(frozen=True)
class Dense:
    """Lists as one more axis of length `size`. Shorter ones may be `padded`. A `tensor` gets its own axes."""

    items: "Form"
    size: int
    padded: bool = False
    tensor: pa.FixedShapeTensorType | None = None

    def cells(self, array: pa.Array) -> Cells:
        array = flat_lists(array)
        lengths, missing = _lengths(array), ~validity_of(array)
        wrong = lengths[lengths > self.size if self.padded else (lengths != self.size) & ~missing]
        if len(wrong) and self.padded:
            raise Misfit(f"has {wrong[0]} values here, more than pad_to={self.size}")
        if len(wrong):
            had = f"has {wrong[0]} values here, and always had {self.size} in the sample"
            raise Misfit(f"{had}; name it in pad_to, {SAMPLE_MORE}")
        values, mask, objects = self.items.cells(array.flatten())
        shape = (len(array), self.size, *values.shape[1:])
        if len(values) < len(array) * self.size:
            present = np.arange(self.size) < lengths[:, None]
            absent = self.filler(values.dtype, MISSING if array.null_count else PADDING)
            values = _spread(values, present, missing, self.filler(values.dtype, PADDING), absent)
            mask = None if mask is None else _spread(mask, present, missing, False, True)
        return Cells(self._shaped(values, shape), None if mask is None else self._shaped(mask, shape), objects)

    def filler(self, dtype: np.dtype, role: int) -> Any:
        return self.items.filler(dtype, role)

    def _shaped(self, values: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        if self.tensor is None:
            return values.reshape(shape)
        axes = self.tensor.permutation or range(len(self.tensor.shape))
        return values.reshape(shape[0], *self.tensor.shape).transpose(0, *(axis + 1 for axis in axes))


@dataclass(frozen=True)
class Ragged(_Coded):
    """Each list as an array of its own. A missing one is None or, with `fills`, an array of one default item."""

    items: "Form"
    fills: bool

    def cells(self, array: pa.Array) -> Cells:
        # With `fills`, one more item is added, which is missing and so becomes the default.
        flat = array.flatten()
        flat = pa.concat_arrays([flat, pa.nulls(1, flat.type)]) if self.fills else flat
        items = self.items.cells(flat).finished()
        lengths, missing = _lengths(array), ~validity_of(array)
        ends = np.cumsum(lengths)
        lists = map(items.__getitem__, map(slice, (ends - lengths).tolist(), ends.tolist()))
        objects = np.empty(FIRST_CODE + len(array), object)
        objects[PADDING], objects[MISSING] = items[:0], items[-1:] if self.fills else None
        objects[FIRST_CODE:] = np.fromiter(lists, object, len(array))
        codes = np.arange(FIRST_CODE, len(objects), dtype=np.int32)
        return Cells(np.where(missing, np.int32(MISSING), codes), None, objects)


@dataclass(frozen=True)
class Replacing:
    """Lists of which a missing one is first replaced by `default`."""

    lists: Dense | Ragged
    default: pa.Scalar

    def cells(self, array: pa.Array) -> Cells:
        return self.lists.cells(pc.coalesce(flat_lists(array), self.default) if array.null_count else array)


Form = Numeric | Objects | Dense | Ragged


def _writable(values: np.ndarray) -> np.ndarray:
    """A contiguous array's memory as a writable array, even where NumPy would refuse such a view."""
    address = values.__array_interface__["data"][0]
    interface = {"version": 3, "shape": values.shape, "typestr": values.dtype.str, "data": (address, False)}
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=values))


def _lengths(lists: pa.Array) -> np.ndarray:
    """A missing list counts as empty."""
    if isinstance(lists.type, pa.FixedSizeListType):
        return validity_of(lists) * lists.type.list_size
    return np.diff(numbers_of(lists.offsets)) * validity_of(lists) if len(lists) else np.zeros(0, np.int64)


def _spread(items: np.ndarray, present: np.ndarray, missing: np.ndarray, padding: Any, absent: Any) -> np.ndarray:
    shape = (*present.shape, *items.shape[1:])
    spread = allocate(int(np.prod(shape)), items.dtype).reshape(shape)
    spread[...] = padding
    spread[missing] = absent
    spread[present] = items
    return spread
