"""Turn Arrow batches into slabs of NumPy rows, and cut those into training batches.

Narrow scalar columns of the same form are stacked in one array, so that rows of many columns cost little Python.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from copy import deepcopy
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tfr_arrow._engines.numpy.cells import Cells, Coded, Lists, Ragged, joined
from tfr_arrow._engines.numpy.choices import LeafForm
from tfr_arrow._engines.numpy.forms import ByteOffsets, Numeric, Objects
from tfr_arrow._engines.numpy.shapes import leaves
from tfr_arrow._payloads.misfit import Misfit, checked
from tfr_arrow.errors import Place

# Each value is an array, or with ragged="offsets" it may be a `Ragged`.
Batch = dict[str, Any]
# Stacking copies the values, which is worth it only if they are about this small.
NARROW_BYTES = 64


class Stack(NamedTuple):
    """The rows of the first named array, then those of the second, and so on."""

    names: Sequence[str]
    cells: Cells | Coded | Lists


class Slab(NamedTuple):
    """Some rows, ready to be cut. Given a number of them, `position` says where the run is once those are used."""

    rows: int
    stacks: list[Stack]
    position: Callable[[int], Any]


class Cut(NamedTuple):
    """A training batch, which ends with the first `stop` rows of the slab whose `position` this is."""

    batch: Batch
    position: Callable[[int], Any]
    stop: int


class Arranger:
    """Serves one run. Its threads may all make slabs at once."""

    def __init__(self, chosen: Mapping[str, LeafForm]) -> None:
        self.chosen = chosen
        groups: dict[object, list[str]] = {}
        for name, leaf in chosen.items():
            # Unlike ==, repr tells -0.0 from 0.0, and finds NaN equal to NaN.
            key = (leaf.kind, repr(leaf.form)) if isinstance(leaf.form, Numeric | Objects | ByteOffsets) else name
            groups.setdefault(key, []).append(name)
        # A copy has vocabularies of its own, so no run meets a lock that was held when the process forked.
        self.groups = [(names, deepcopy(chosen[names[0]].form)) for names in groups.values()]

    def slab(self, batch: pa.RecordBatch, place: Callable[[int], Place], position: Callable[[int], Any]) -> Slab:
        """`place` tells where a row came from, in case it does not fit."""
        columns = zip(batch.schema.names, batch.columns, strict=True)
        arrays = {name: leaf for column, array in columns for name, leaf in leaves(column, array)}
        is_narrow = batch.nbytes <= NARROW_BYTES * len(batch) * len(arrays)
        stacks = []
        try:
            for group, form in self.groups:
                for names in [group] if is_narrow or isinstance(form, Numeric) else [[name] for name in group]:
                    own = [arrays[self.chosen[name].leaf] for name in names]
                    convert = form.vocabulary.coded if isinstance(form, Objects) else form.cells
                    stacks.append(Stack(names, convert(pa.concat_arrays(own) if len(own) > 1 else own[0])))
        except Misfit:
            for leaf in self.chosen.values():
                checked(leaf.leaf, leaf.form.cells, [arrays[leaf.leaf]], place)
            raise
        return Slab(len(batch), stacks, position)

    def batches(self, slabs: Iterable[Slab], size: int, drop_last: bool) -> Iterator[Cut]:
        held: list[dict[str, Cells | Lists]] = []
        room, end = size, None
        for slab in slabs:
            start = 0
            while start < slab.rows:
                stop = min(start + room, slab.rows)
                room -= stop - start
                if stop - start == size:
                    yield Cut(self._batch(slab, start, stop), slab.position, stop)
                else:
                    held.append(_unstacked(slab, start, stop))
                    end = slab.position, stop
                    if not room:
                        yield Cut(self._joined(held), *end)
                start, room = stop, room or size
            del slab
        if held and end and not drop_last:
            yield Cut(self._joined(held), *end)

    def _batch(self, slab: Slab, start: int, stop: int) -> Batch:
        batch: Batch = dict.fromkeys(self.chosen)
        for names, cells in slab.stacks:
            if len(names) == 1:
                batch[names[0]] = cells.rows(start, stop).finished()
            else:
                batch.update(zip(names, _finished_together(cells, slab.rows, start, stop), strict=False))
        return batch

    def _joined(self, parts: list[dict[str, Cells | Lists]]) -> Batch:
        """The list is emptied, for the next batch to use."""
        batch = {name: joined([part[name] for part in parts]).finished() for name in self.chosen}
        parts.clear()
        return batch


def _unstacked(slab: Slab, start: int, stop: int) -> dict[str, Cells | Lists]:
    return {
        name: cells.rows(index * slab.rows + start, index * slab.rows + stop)
        for names, cells in slab.stacks
        for index, name in enumerate(names)
    }


def _finished_together(cells: Cells | Coded | Lists, rows: int, start: int, stop: int) -> Iterable[Any]:
    """Some rows of each scalar column in a stack, with no Python code run for each column."""

    def lines(stacked: np.ndarray) -> np.ndarray:
        return stacked.reshape(-1, rows)[:, start:stop]

    if isinstance(cells, Coded):
        return cells.objects.take(lines(cells.codes))
    if isinstance(cells, Cells):
        values = lines(cells.values)
        return values if cells.mask is None else map(np.ma.MaskedArray, values, lines(cells.mask))
    assert isinstance(cells.items, Cells)
    width = cells.offsets.itemsize
    shape = (len(cells.offsets) - 1) // rows, stop - start + 1
    bounds = np.ndarray(shape, cells.offsets.dtype, cells.offsets, width * start, (width * rows, width))
    texts = map(cells.items.values.__getitem__, map(slice, bounds[:, 0].tolist(), bounds[:, -1].tolist()))
    missing = repeat(None) if cells.missing is None else lines(cells.missing)
    offsets = np.subtract(bounds, bounds[:, :1], dtype=np.int64)
    return map(tuple.__new__, repeat(Ragged), zip(texts, offsets, missing, strict=False))
