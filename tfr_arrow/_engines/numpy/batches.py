"""Turn Arrow batches into slabs of NumPy rows, shuffle slabs together, and cut them into training batches.

Scalar columns of the same form are stacked in one array, so that wide rows cost little Python.
"""

from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from itertools import accumulate, pairwise
from math import prod
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tfr_arrow._core.arrays import allocate
from tfr_arrow._engines.numpy.choices import LeafForm
from tfr_arrow._engines.numpy.forms import Cells, Numeric, Objects
from tfr_arrow._engines.numpy.shapes import leaves
from tfr_arrow._payloads.misfit import Misfit, checked
from tfr_arrow.errors import Place

Batch = dict[str, np.ndarray]
# From this size on, a row is better written straight to its place than copied twice by a quicker loop.
WIDE_ROW_BYTES = 256


class Slab(NamedTuple):
    """Some rows, as an array for each group of leaves. Its axes are the leaf, the row, and then the value's own."""

    rows: int
    groups: list[Cells]


class Arranger:
    def __init__(self, chosen: Mapping[str, LeafForm]) -> None:
        self.leaves = chosen
        groups: dict[object, list[str]] = {}
        for name, leaf in chosen.items():
            # Unlike ==, repr tells -0.0 from 0.0, and finds NaN equal to NaN.
            key = (leaf.kind, repr(leaf.form)) if isinstance(leaf.form, Numeric | Objects) else name
            groups.setdefault(key, []).append(name)
        self.groups = list(groups.values())

    def slab(self, batch: pa.RecordBatch, place: Callable[[int], Place]) -> Slab:
        """`place` tells where a row came from, in case it does not fit."""
        columns = zip(batch.schema.names, batch.columns, strict=True)
        arrays = {name: leaf for column, array in columns for name, leaf in leaves(column, array)}
        try:
            return Slab(len(batch), [self._cells(names, arrays, len(batch)) for names in self.groups])
        except Misfit:
            for name, leaf in self.leaves.items():
                checked(name, leaf.form.cells, [arrays[name]], place)
            raise

    def batches(self, slabs: Iterable[Slab], size: int, drop_last: bool) -> Generator[Batch, None, None]:
        held: list[Batch] = []
        room = size
        for slab in slabs:
            start = 0
            while start < slab.rows:
                stop = min(start + room, slab.rows)
                held.append(self._batch(slab, slice(start, stop)))
                start, room = stop, room - (stop - start)
                if not room:
                    yield _concatenated(held)
                    held, room = [], size
            del slab
        if held and not drop_last:
            yield _concatenated(held)

    def _batch(self, slab: Slab, rows: slice) -> Batch:
        batch: dict[str, Any] = dict.fromkeys(self.leaves)
        for names, (values, mask, objects) in zip(self.groups, slab.groups, strict=True):
            lines = values[:, rows] if objects is None else objects.take(values[:, rows])
            arrays = lines if mask is None else map(np.ma.MaskedArray, lines, mask[:, rows])
            batch.update(zip(names, arrays, strict=False))
        return batch

    def _cells(self, names: Sequence[str], arrays: Mapping[str, pa.Array], rows: int) -> Cells:
        stacked = pa.concat_arrays([arrays[name] for name in names]) if len(names) > 1 else arrays[names[0]]
        values, mask, objects = self.leaves[names[0]].form.cells(stacked)
        shape = (len(names), rows, *values.shape[1:])
        return Cells(values.reshape(shape), None if mask is None else mask.reshape(shape), objects)


def shuffled(slabs: list[Slab], order: np.ndarray) -> Slab:
    """Join the slabs into one whose row `i` is their row `order[i]`. The list is emptied, to free them."""
    groups = []
    for group in zip(*(slab.groups for slab in slabs), strict=True):
        values, masks, tables = zip(*group, strict=True)
        objects, distinct = tables[0], {id(table): table for table in tables}
        if len(distinct) > 1:
            objects = np.concatenate(list(distinct.values()))
            first_codes = dict(zip(distinct, accumulate(map(len, distinct.values()), initial=0), strict=False))
            values = tuple(codes + first_codes[id(table)] for codes, table in zip(values, tables, strict=True))
        groups.append(Cells(_joined(values, order), None if masks[0] is None else _joined(masks, order), objects))
    slabs.clear()
    return Slab(len(order), groups)


def _joined(parts: Sequence[np.ndarray], order: np.ndarray) -> np.ndarray:
    bounds = [0, *accumulate(part.shape[1] for part in parts)]
    shape, dtype = (len(parts[0]), bounds[-1], *parts[0].shape[2:]), parts[0].dtype
    joined = allocate(prod(shape), dtype).reshape(shape)
    if prod(shape[2:]) * dtype.itemsize < WIDE_ROW_BYTES:
        in_order = np.concatenate(parts, 1, allocate(joined.size, dtype).reshape(shape))
        return in_order.take(order, 1, joined, "wrap")  # The default mode copies once more.
    places = np.empty_like(order)
    places[order] = np.arange(len(order))
    for part, (start, stop) in zip(parts, pairwise(bounds), strict=True):
        joined[0][places[start:stop]] = part[0]
    return joined


def _concatenated(batches: Sequence[Batch]) -> Batch:
    if len(batches) == 1:
        return batches[0]
    whole = {}
    for name, first in batches[0].items():
        parts = [batch[name] for batch in batches]
        whole[name] = np.concatenate([np.asarray(part) for part in parts])
        if isinstance(first, np.ma.MaskedArray):
            whole[name] = np.ma.MaskedArray(whole[name], np.concatenate([np.ma.getmask(part) for part in parts]))
    return whole
