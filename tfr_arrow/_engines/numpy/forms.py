"""The NumPy forms of Arrow arrays. A form is settled before the first batch, and refuses what does not fit it."""

import math
import threading
from dataclasses import dataclass
from functools import cached_property
from types import SimpleNamespace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfr_arrow._core.arrays import allocate, array_of_numbers, bounds_of, numbers_of, validity_of
from tfr_arrow._engines.numpy.cells import Cells, Coded, Lists
from tfr_arrow._engines.numpy.shapes import flat_lists
from tfr_arrow._kernels.repeats import SLOT_WORDS, number_strings
from tfr_arrow._payloads.misfit import Misfit

MOST_SLOTS = 1 << 18
MOST_VOCABULARY_BYTES = 4 << 20
SAMPLE_MORE = "or pass infer_schema_bytes=None"
NOT_IN_SAMPLE = f"has no value here, and always had one in the sample; name it in defaults, {SAMPLE_MORE}"
WOULD_BE_ZERO = "has no value here, which NumPy and PyTorch would take for 0; name it in defaults, or pass masked=True"


class Vocabulary:
    """Makes one Python object for each distinct string. When full, it starts afresh. Threads may share it."""

    def __init__(self, default: Any) -> None:
        self._default, self._lock = default, threading.Lock()
        self._clear(0)

    def __reduce__(self) -> tuple[Any, ...]:
        return Vocabulary, (self._default,)

    def coded(self, array: pa.Array) -> Coded:
        """Code 0 is for a missing value, and stands for the default."""
        if array.type in (pa.string(), pa.binary()) and len(array):
            with self._lock:
                codes, objects = self._encode(array)
        else:
            objects = np.concatenate([_boxed(self._default)[None], array.to_numpy(zero_copy_only=False)])
            codes = np.arange(1, len(objects))
        if array.null_count:
            codes[np.flatnonzero(~validity_of(array))] = 0
        return Coded(codes, objects)

    def _encode(self, strings: pa.Array) -> tuple[np.ndarray, np.ndarray]:
        """A code for each string, and the objects that they index. Later calls never change those objects."""
        if self._count >= len(self._slots) // SLOT_WORDS // 2 or self._bytes > MOST_VOCABULARY_BYTES:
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
        self._objects, self._count, self._bytes = _boxed(self._default)[None], 1, 0

    def _add(self, strings: pa.Array) -> None:
        start, self._count = self._count, self._count + len(strings)
        if self._count > len(self._objects):
            self._objects = np.concatenate([self._objects[:start], np.empty(self._count, object)])
        self._objects[start : self._count] = strings.to_numpy(zero_copy_only=False)
        self._bytes += strings.nbytes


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
        missing = ~validity_of(array)
        values[np.flatnonzero(missing)] = self.filler(values.dtype, is_missing=True)
        return Cells(values, missing if self.masked else None)

    def filler(self, dtype: np.dtype, *, is_missing: bool) -> Any:
        """What stands for a missing value, or else for padding."""
        if self.default is not None:
            return self.default
        if is_missing and not self.masked:
            raise Misfit(self.refusal)
        # None becomes NaN or NaT, which shows even if the mask is dropped.
        return np.array(None if is_missing and dtype.kind in "fmM" else 0, dtype)


@dataclass(frozen=True)
class Objects:
    """Python objects, such as `str` and `bytes`. `default` replaces a missing one."""

    default: Any
    padding: Any

    def cells(self, array: pa.Array) -> Cells:
        return self.vocabulary.coded(array).rows(0, len(array))

    @cached_property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary(self.default)

    def filler(self, dtype: np.dtype, *, is_missing: bool) -> Any:
        return _boxed(self.default if is_missing else self.padding)


@dataclass(frozen=True)
class Lengths:
    """The length of each list, which is at most `most`. A missing list has none, and neither has padding."""

    most: int | None

    def cells(self, array: pa.Array) -> Cells:
        return Cells(_lengths(array).astype(np.int64).clip(0, self.most))

    def filler(self, dtype: np.dtype, *, is_missing: bool) -> Any:
        return 0


@dataclass(frozen=True)
class Dense:
    """Lists as one more axis, of length `size`, or without one of the batch's longest. Shorter lists may be `padded`.

    A list of more than `most` items is cut short. A `tensor` gets its own axes.
    """

    items: "Form"
    size: int | None
    padded: bool = False
    most: int | None = None
    tensor: pa.FixedShapeTensorType | None = None

    def cells(self, array: pa.Array) -> Cells | Lists:
        array = _truncated(flat_lists(array), self.most)
        lengths = _lengths(array)
        if self.size is not None:
            self._check(lengths[validity_of(array)] if array.null_count else lengths, self.size)
        if array.null_count:
            self.filler(np.dtype(float), is_missing=True)  # Now, while the row can be named, is the time to refuse it.
        items = self.items.cells(array.flatten())
        is_ready = self.size is not None and isinstance(items, Cells)
        if isinstance(items, Cells) and self.size and len(items.values) == len(array) * self.size:
            return self._shaped(*items, len(array), self.size)
        lists = Lists(items, bounds_of(lengths), ~validity_of(array), self._pad)
        return self._pad(lists) if is_ready else lists

    def filler(self, dtype: np.dtype, *, is_missing: bool) -> Any:
        return self.items.filler(dtype, is_missing=is_missing)

    def _check(self, lengths: np.ndarray, size: int) -> None:
        wrong = lengths[lengths > size if self.padded else lengths != size]
        if len(wrong) and self.padded:
            raise Misfit(f"has {wrong[0]} values here, more than pad_to={size}; raise that, or pass truncate=True")
        if len(wrong):
            had = f"has {wrong[0]} values here, and always had {size} in the sample"
            raise Misfit(f"{had}; name it in pad_to, {SAMPLE_MORE}")

    def _pad(self, lists: Lists) -> Cells:
        items, offsets, missing, _ = lists
        assert missing is not None
        values, mask = items if isinstance(items, Cells) else _padded(items)
        size = int(np.diff(offsets).max(initial=0)) if self.size is None else self.size
        if len(values) < len(missing) * size:
            present = np.arange(size) < np.diff(offsets)[:, None]
            absent = self.filler(values.dtype, is_missing=bool(missing.any()))
            values = _spread(values, present, missing, self.filler(values.dtype, is_missing=False), absent)
            mask = None if mask is None else _spread(mask, present, missing, False, True)
        return self._shaped(values, mask, len(missing), size)

    def _shaped(self, values: np.ndarray, mask: np.ndarray | None, rows: int, size: int) -> Cells:
        def shaped(items: np.ndarray) -> np.ndarray:
            if self.tensor is None:
                return items.reshape(rows, size, *items.shape[1:])
            axes = self.tensor.permutation or range(len(self.tensor.shape))
            return items.reshape(rows, *self.tensor.shape).transpose(0, *(axis + 1 for axis in axes))

        return Cells(shaped(values), None if mask is None else shaped(mask))


@dataclass(frozen=True)
class Separate:
    """Each list of type `kind` as an array of its own, of at most `most` items.

    A missing one is None or, with `fills`, an array of one default item.
    """

    items: "Form"
    kind: pa.DataType
    fills: bool
    most: int | None

    def cells(self, array: pa.Array) -> Cells | Lists:
        lists = _lists(self.items, array, self.fills, self.most)
        return lists._replace(pad=self._separated) if isinstance(lists.items, Lists) else self._separated(lists)

    def filler(self, dtype: np.dtype, *, is_missing: bool) -> Any:
        cells = self.cells(pa.array([None if is_missing else []], self.kind))
        return _boxed((cells if isinstance(cells, Cells) else _padded(cells)).values[0])

    def _separated(self, lists: Lists) -> Cells:
        items, bounds = lists.items.finished(), lists.offsets.tolist()
        objects = np.fromiter(map(items.__getitem__, map(slice, bounds, bounds[1:])), object, len(bounds) - 1)
        if lists.missing is not None:
            objects[lists.missing] = None
        return Cells(objects)


@dataclass(frozen=True)
class ListOffsets:
    """Lists as their items, end to end, and offsets. `fills` and `most` are as in `Separate`."""

    items: "Form | ListOffsets | ByteOffsets"
    fills: bool
    most: int | None

    def cells(self, array: pa.Array) -> Lists:
        return _lists(self.items, array, self.fills, self.most)


@dataclass(frozen=True)
class ByteOffsets:
    """Text or bytes, end to end, and offsets. `default` replaces a missing value."""

    default: str | bytes | None

    def cells(self, array: pa.Array) -> Lists:
        array = array.cast(pa.large_binary()) if pa.types.is_fixed_size_binary(array.type) else array
        missing = ~validity_of(array) if self.default is None else None
        if self.default and array.null_count:
            array = array.fill_null(self.default)
        width = np.dtype(np.int32 if array.type in (pa.string(), pa.binary()) else np.int64)
        _, offsets, data = array.buffers()
        if not len(array):
            return Lists(Cells(np.empty(0, np.uint8)), np.zeros(1, np.int64), missing)
        offsets = np.frombuffer(offsets, width, len(array) + 1, width.itemsize * array.offset)
        # Arrow allows bytes beneath a null, though nearly no writer leaves any.
        if array.null_count and ((offsets[1:] != offsets[:-1]) > validity_of(array)).any():
            return self.cells(array.fill_null(""))._replace(missing=missing)
        return Lists(Cells(_writable(np.frombuffer(data or b"", np.uint8))), offsets, missing)


@dataclass(frozen=True)
class Replacing:
    """Lists of which a missing one is first replaced by `default`."""

    lists: "Dense | Separate | ListOffsets | Lengths"
    default: pa.Scalar

    def cells(self, array: pa.Array) -> Cells | Lists:
        return self.lists.cells(pc.coalesce(flat_lists(array), self.default) if array.null_count else array)


# These can be padded, and so can be the items of a `Dense`.
Form = Numeric | Objects | Lengths | Dense | Separate
AnyForm = Form | ListOffsets | ByteOffsets | Replacing


def _lists(items: AnyForm, array: pa.Array, fills: bool, most: int | None) -> Lists:
    array = _truncated(array, most)
    missing, flat = ~validity_of(array), array.flatten()
    if len(array) and not array.null_count and not isinstance(array.type, pa.FixedSizeListType):
        offsets = numbers_of(array.offsets)  # In the usual case Arrow's own offsets serve.
        return Lists(items.cells(flat), offsets - offsets[0], None if fills else missing)
    lengths = _lengths(array)
    if fills and array.null_count:
        # Each missing list gets one item, which is missing and so becomes the default.
        lengths = lengths + missing
        is_stored = np.repeat(~missing, lengths)
        flat = flat.take(array_of_numbers(np.cumsum(is_stored) - 1, is_stored))
    return Lists(items.cells(flat), bounds_of(lengths), None if fills else missing)


def _padded(lists: Lists) -> Cells:
    assert lists.pad
    return lists.pad(lists)


def _truncated(lists: pa.Array, most: int | None) -> pa.Array:
    if most is None or (lengths := _lengths(lists)).max(initial=0) <= most:
        return lists
    kept = bounds_of(np.minimum(lengths, most))
    places = np.arange(kept[-1]) + np.repeat((bounds_of(lengths) - kept)[:-1], np.diff(kept))
    items = lists.flatten().take(array_of_numbers(places))
    return pa.LargeListArray.from_arrays(array_of_numbers(kept), items, mask=array_of_numbers(~validity_of(lists)))


def _boxed(value: Any) -> np.ndarray:
    """An array with no axes, so that NumPy assigns the value as one object even if it is a sequence."""
    return np.fromiter([value], object).reshape(())


def _writable(values: np.ndarray) -> np.ndarray:
    """A contiguous array's memory as a writable array, even where NumPy would refuse such a view."""
    address = values.__array_interface__["data"][0]
    interface = {"version": 3, "shape": values.shape, "typestr": values.dtype.str, "data": (address, False)}
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=values))


def _lengths(lists: pa.Array) -> np.ndarray:
    """A missing list counts as empty."""
    if isinstance(lists.type, pa.FixedSizeListType):
        return validity_of(lists) * lists.type.list_size
    offsets = numbers_of(lists.offsets) if len(lists) else np.zeros(1, np.int64)
    lengths = offsets[1:] - offsets[:-1]
    return lengths * validity_of(lists) if lists.null_count else lengths


def _spread(items: np.ndarray, present: np.ndarray, missing: np.ndarray, padding: Any, absent: Any) -> np.ndarray:
    shape = (*present.shape, *items.shape[1:])
    spread = (np.empty if items.dtype.hasobject else allocate)(math.prod(shape), items.dtype).reshape(shape)
    spread[...] = padding
    spread[missing] = absent
    spread[present] = items
    return spread.reshape(present.size, *items.shape[1:])
