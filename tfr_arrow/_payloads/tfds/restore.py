"""Put a TFDS feature together from the flat lists that its Example features were decoded to.

Values are not copied unless their type changes: the work is in checking and sharing offsets.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tfr_arrow._core.arrays import array_of_numbers, bounds_of, numbers_of, validity_of
from tfr_arrow._core.tensors import ANY, tensor_type, variable_tensors
from tfr_arrow._core.types import innermost, is_bytes
from tfr_arrow._payloads.conform import conform
from tfr_arrow._payloads.inflating import InflatesTooFar, inflate_rows, zlib_rows
from tfr_arrow._payloads.misfit import Misfit
from tfr_arrow._payloads.nested import bytes_parts, list_parts, lists_of, spread, tensors_of, type_of_shape
from tfr_arrow._payloads.tensor_protos import narrowed_values, raw_values, width_of
from tfr_arrow._payloads.tfds.features import FLOATS, INTEGERS, Node, Sequence, Tensor, metadata_of


class Restored(NamedTuple):
    """`items` lie inside sequences, whose offsets are `levels`, outermost first."""

    items: pa.Array
    levels: list[np.ndarray]


class FlatValues(NamedTuple):
    """A feature's values. Outside any sequence `levels` is empty, and `valid` may say which records have it."""

    values: pa.Array
    offsets: np.ndarray
    levels: list[np.ndarray]
    valid: np.ndarray | None


class Restorer(NamedTuple):
    """A zlib value may inflate to `most_bytes`."""

    columns: Mapping[str, pa.Array]
    most_bytes: int

    def restore(self, node: Node) -> Restored:
        if isinstance(node, Tensor):
            return self._tensor(node)
        if isinstance(node, Sequence):
            items, levels = self.restore(node.item)
            return Restored(lists_of(levels[-1], items), levels[:-1])
        children = {name: self.restore(child) for name, child in node.items()}
        (first_name, first), *others = children.items()
        lengths = _fingerprint(first.levels)
        for name, child in others:
            if _fingerprint(child.levels) != lengths:
                raise Misfit(f"has sequences of different lengths in {first_name!r} and {name!r}")
        fields = [pa.field(name, children[name].items.type, metadata=metadata_of(node[name])) for name in node]
        arrays = [child.items for child in children.values()]
        return Restored(pa.StructArray.from_arrays(arrays, fields=fields), first.levels)

    def _tensor(self, tensor: Tensor) -> Restored:
        unit = abs(math.prod(tensor.shape))
        is_plain, any_size = tensor.encoding == "none", not tensor.fits_fixed_type
        if tensor.dtype in ("string", "text"):
            self._refuse_numbers(tensor.ragged_keys(tensor.key)[-1])
        stored = self._stored(tensor, tensor.value_key, unit if is_plain else 1, is_plain and any_size)
        shapes = self._shapes(tensor, stored) if tensor.stores_shape else None
        if is_plain:
            values, offsets = _typed(stored.values, tensor.dtype), stored.offsets
        else:
            values, offsets = self._unpacked(tensor, stored.values, shapes)
        if not any_size:
            items = _shaped(values, tensor.shape)
        elif is_plain:
            return Restored(_of_any_size(values, offsets, tensor.shape, None, stored.valid), stored.levels)
        else:
            items = _of_any_size(values, offsets, tensor.shape, shapes, None)
        if stored.valid is not None:
            items = spread(len(stored.valid), items.type, (np.flatnonzero(stored.valid), items))
        return Restored(items, stored.levels)

    def _refuse_numbers(self, key: str) -> None:
        kind, _ = innermost((array := self.columns[key]).type)
        if not is_bytes(kind) and array.null_count < len(array) and not pa.types.is_null(kind):
            raise Misfit(f"should have bytes in {key!r}, found {kind}")

    def _lists(self, key: str) -> pa.Array:
        array = self.columns[key]
        if pa.types.is_list(array.type) and not pa.types.is_null(array.type.value_type):
            return array
        # Strings have their type inferred, so they may come as scalars, or not yet have been seen.
        return conform(array, pa.list_(pa.binary() if pa.types.is_binary(array.type) else pa.string()))

    def _stored(self, tensor: Tensor, key: str, unit: int, any_size: bool = False) -> FlatValues:
        """`unit` values make one item, or with `any_size` one step along the unknown dimension."""
        *length_keys, value_key = tensor.ragged_keys(key)
        lists = self._lists(value_key)
        offsets, values = list_parts(lists)
        if not tensor.rank and not any_size:
            valid = validity_of(lists) if lists.null_count else None
            lengths = offsets[1:] - offsets[:-1]
            if (wrong := lengths != (unit if valid is None else unit * valid)).any():
                raise Misfit(f"should have {unit} values in {key!r}, found {lengths[wrong][0]}")
            return FlatValues(values, offsets, [], valid)
        items = offsets
        if not unit and len(values):
            raise Misfit(f"should have no values in {key!r}, whose shape is {list(tensor.shape)}")
        if unit > 1:
            items, spare = np.divmod(offsets, unit)
            if spare.any():
                found = np.diff(offsets)[spare[1:] != 0][0]
                raise Misfit(f"should have a multiple of {unit} values in {key!r}, found {found}")
        if any_size and tensor.rank:
            return self._in_equal_steps(tensor, lists, unit)
        if any_size:
            was_scalar = not pa.types.is_list(self.columns[value_key].type)  # Then null stands for an empty list.
            return FlatValues(values, offsets, [], validity_of(lists) if lists.null_count and not was_scalar else None)
        return FlatValues(values, offsets, self._levels(length_keys, items), None)

    def _levels(self, length_keys: list[str], items: np.ndarray) -> list[np.ndarray]:
        """The offsets of each sequence, outermost first. `items` says where each record's innermost items begin."""
        levels: list[np.ndarray] = []
        for length_key in reversed(length_keys):
            rows, lengths_array = list_parts(self._lists(length_key))
            lengths = numbers_of(lengths_array)
            levels.insert(0, bounds_of(lengths))
            if lengths.view(np.uint64).max(initial=0) >= 2**31 or not np.array_equal(levels[0][rows], items):
                raise Misfit(f"has row lengths in {length_key!r} that do not add up to its values")
            items = rows
        return [items, *levels]

    def _in_equal_steps(self, tensor: Tensor, lists: pa.Array, unit: int) -> FlatValues:
        """TFDS stacks a record's tensors before it flattens them, so they all have the same size."""
        length_keys = tensor.ragged_keys(tensor.key)[:-1]
        if length_keys:
            rows, lengths = list_parts(self._lists(length_keys[-1]))
            items = bounds_of(numbers_of(lengths))[rows]
        elif isinstance(tensor.steps, Tensor):
            items = self._tensor(tensor.steps).levels[0]
        else:
            items = bounds_of(validity_of(lists) * np.int64(tensor.steps or 0))
        levels, counts = self._levels(length_keys, items), np.diff(items)
        # Empty tensors take no room in a record, but each takes an offset of 8 bytes here.
        if 8 * int(counts.max(initial=0)) > max(self.most_bytes, 8 * len(lists.values)) or items[-1] >= 2**31:
            raise Misfit(f"has more steps in {tensor.key!r} than max_record_bytes={self.most_bytes} has room for")
        offsets, values = list_parts(lists)
        totals = np.diff(offsets)
        sizes = totals // np.maximum(counts, 1)
        if (wrong := (sizes * counts != totals) | (sizes % max(unit, 1) != 0)).any():
            raise Misfit(
                f"has {totals[wrong][0]} values in {tensor.key!r}, which do not make {counts[wrong][0]} equal tensors "
                f"of the shape {list(tensor.shape)}"
            )
        return FlatValues(values, bounds_of(np.repeat(sizes, counts)), levels, None)

    def _shapes(self, tensor: Tensor, values: FlatValues) -> np.ndarray:
        stored = self._stored(tensor, f"{tensor.key}/shape", len(tensor.shape))
        shapes = numbers_of(stored.values).reshape(-1, len(tensor.shape))
        same_records = np.array_equal(stored.offsets, values.offsets * len(tensor.shape))
        if not same_records or _fingerprint(stored.levels) != _fingerprint(values.levels):
            raise Misfit(f"should have a shape for each value in {tensor.key!r}")
        declared = np.array(tensor.shape)
        wrong = np.where(declared == ANY, shapes.view(np.uint64) >= 2**31, shapes != declared).any(axis=1)
        if wrong.any():
            raise Misfit(
                f"should have the shape {list(tensor.shape)} in {tensor.key!r}, found {shapes[wrong][0].tolist()}"
            )
        return shapes

    def _unpacked(self, tensor: Tensor, packed: pa.Array, shapes: np.ndarray | None) -> tuple[pa.Array, np.ndarray]:
        """The values in raw or zlib bytes, and where each tensor's begin."""
        width = width_of(tensor.dtype)
        step = width * abs(math.prod(tensor.shape))
        offsets, content = bytes_parts(packed)
        if tensor.encoding == "zlib":
            most = self.most_bytes if ANY in tensor.shape else min(step, self.most_bytes)
            offsets, content = self._inflated(tensor, offsets, content, most)
        sizes = np.diff(offsets)
        if shapes is not None:
            wrong = sizes != width * shapes.prod(axis=1, dtype=np.float64)
        else:
            wrong = sizes % step != 0 if ANY in tensor.shape else sizes != step
        if wrong.any():
            shape = list(tensor.shape) if shapes is None else shapes[wrong][0].tolist()
            raise Misfit(f"should be {tensor.dtype}{shape} in {tensor.key!r}, found {sizes[wrong][0]:,} bytes")
        return array_of_numbers(raw_values(content, tensor.dtype)), offsets // width

    def _inflated(
        self, tensor: Tensor, offsets: np.ndarray, content: np.ndarray, most: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """The same two arrays for what the values inflate to. Each may take `most` bytes."""
        starts, ends = offsets[:-1].astype(np.int64), offsets[1:].astype(np.int64)
        rows = zlib_rows(content, starts, ends)
        try:
            data, rows, sizes = inflate_rows(content, starts, ends, rows, most_each=most, most_in_all=most * len(rows))
        except InflatesTooFar:
            limit = f"max_record_bytes={most}" if most == self.most_bytes else f"the {most:,} bytes of its shape"
            raise Misfit(f"has zlib data in {tensor.key!r} that inflates to more than {limit}") from None
        if len(rows) < len(starts):
            raise Misfit(f"has damaged zlib data in {tensor.key!r}")
        # The copy puts the values back in order, and leaves behind the spare room, which the table must not hold on to.
        buffers = [None, pa.py_buffer(bounds_of(sizes)), pa.py_buffer(data)]
        order = np.argsort(rows, kind="stable")
        values = pa.Array.from_buffers(pa.large_binary(), len(rows), buffers).take(array_of_numbers(order))
        return bounds_of(sizes[order]), np.frombuffer(values.buffers()[2], np.uint8, int(sizes.sum()))


def _fingerprint(levels: list[np.ndarray]) -> list[bytes]:
    return [offsets.tobytes() for offsets in levels]


def _typed(values: pa.Array, dtype: str) -> pa.Array:
    if dtype in ("int64", "float32", "bfloat16") or dtype not in INTEGERS | FLOATS:
        return values
    if dtype == "uint64":  # It is stored as its bits.
        return values.view(pa.uint64())
    return array_of_numbers(narrowed_values(numbers_of(values), dtype))


def _shaped(values: pa.Array, shape: tuple[int, ...]) -> pa.Array:
    return tensors_of(values, len(values) // math.prod(shape), type_of_shape(values.type, shape)) if shape else values


def _of_any_size(
    values: pa.Array, offsets: np.ndarray, shape: tuple[int, ...], shapes: np.ndarray | None, valid: np.ndarray | None
) -> pa.Array:
    """A list if only the first dimension is unknown or 0, and otherwise each tensor's values beside its shape."""
    if len(values) >= 2**31:
        raise Misfit("has more values than a batch can hold")
    steps = offsets // (abs(math.prod(shape)) or 1)
    if all(size > 0 for size in shape[1:]):
        return lists_of(steps, _shaped(values, shape[1:]), valid)
    if shapes is None:
        shapes = np.where(np.array(shape) == ANY, np.diff(steps)[:, None], shape)
    kind = tensor_type(values.type, tuple(size or ANY for size in shape))
    return variable_tensors(kind, lists_of(offsets, values), shapes, valid)
