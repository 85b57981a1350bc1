"""A source as a sequence of rows, for loaders that ask for rows by their numbers."""

import math
import operator
import shlex
from collections.abc import Iterable, Sequence
from typing import Any, overload

import numpy as np
import pyarrow as pa

from tfr_arrow._core.decoder import Columns
from tfr_arrow._core.formats import Source
from tfr_arrow._core.passes import look_at_each
from tfr_arrow._core.wording import counted
from tfr_arrow._payloads.example.single import SingleExamples
from tfr_arrow._scan.plan import ScanPlan
from tfr_arrow._scan.rows.picking import out_of_bounds
from tfr_arrow._scan.rows.reading import RowReader
from tfr_arrow._storage.files import DataFile
from tfr_arrow.errors import TFRecordError

Row = dict[str, Any]


class RandomAccess(Sequence[Row]):
    """Made by `random_access`. It is a sequence of rows, in which `rows[i]` is a dict and a slice is a list of dicts.

    It holds no open file, thread or lock, so threads and forked processes can share it.
    """

    def __init__(self, source: Source, columns: Columns) -> None:
        require_random_access(source, columns)
        self._reader = reader = RowReader(ScanPlan.sampled(source, columns), columns, math.inf, widen=True)
        self._length = reader.place_all()
        self._schema = reader.plan.schema_of(columns)
        source = reader.plan.source
        # In a bucket the time goes on requests, which the general reader joins, and a catalog may spare.
        self._single = None
        is_local = all(file.is_local for file in source.files)
        if is_local and source.partitions.types.keys().isdisjoint(self._schema.names):
            self._single = SingleExamples.of(source.decoder, columns, self._schema.names)

    @property
    def schema(self) -> pa.Schema:
        """The names and Arrow types of the columns."""
        return self._schema

    def __len__(self) -> int:
        return self._length

    @overload
    def __getitem__(self, index: int) -> Row: ...

    @overload
    def __getitem__(self, index: slice) -> list[Row]: ...

    def __getitem__(self, index: int | slice) -> Row | list[Row]:
        """A row as a dict of Python values, the same as in `read_table(...).to_pylist()`."""
        if isinstance(index, slice):
            return self.__getitems__(range(self._length)[index])
        row = operator.index(index)
        if not -self._length <= row < self._length:
            raise out_of_bounds(row, self._length)
        row %= self._length
        return self._quickly(row) or self._take(np.array([row])).to_pylist()[0]

    def __getitems__(self, indices: Iterable[int]) -> list[Row]:
        """Several rows at once. PyTorch's loader calls this for each batch."""
        if self._single:
            rows = self._rows(indices)
            found = [self._quickly(row) for row in rows.tolist()]
            others = iter(self._take(rows[[each is None for each in found]]).to_pylist() if None in found else ())
            return [each or next(others) for each in found]
        return self.take(indices).to_pylist()

    def take(self, indices: Iterable[int]) -> pa.Table:
        """These rows as a table, in this order."""
        return self._take(self._rows(indices))

    def __repr__(self) -> str:
        """Grain keeps this text in its checkpoints and compares it, so it is the same in every process."""
        files = counted(len(self._reader.plan.source.files), "file")
        return f"<RandomAccess of {counted(self._length, 'row')} in {files}, with columns {self._schema.names}>"

    def _rows(self, indices: Any) -> np.ndarray:
        rows = np.asarray(indices if hasattr(indices, "__array__") else list(indices))
        if rows.ndim != 1 or (len(rows) and rows.dtype.kind not in "iu"):
            raise TypeError(f"indices must be a list of integers, not of {rows.dtype} with the shape {rows.shape}")
        for extreme in (int(rows.min()), int(rows.max())) if len(rows) else ():
            if not -self._length <= extreme < self._length:
                raise out_of_bounds(extreme, self._length)
        return rows.astype(np.int64) % max(self._length, 1)

    def _take(self, rows: np.ndarray) -> pa.Table:
        return self._reader.take(rows) if len(rows) else pa.Table.from_batches([], self._schema)

    def _quickly(self, row: int) -> Row | None:
        """The row, if it is an intact Example of the usual kind at a known offset."""
        return self._single.row(*found) if self._single and (found := self._reader.payload_of(row)) else None


def require_random_access(source: Source, columns: Columns) -> None:
    """Refuse a source in which each row would cost a read of all those before it."""
    container, schema = source.container, source.decoder.schema(columns)

    def can_seek(file: DataFile) -> bool:
        is_copied = container.holds(file, schema)
        return is_copied or container.reads_at_offsets(file) or container.split_of(file, 0, 1) is not None

    found = look_at_each(can_seek, source.files, source.options)
    file = next((file for file, can in zip(source.files, found, strict=True) if not can), None)
    if not source.decoder.one_row_per_record:
        file, what = source.files[0], "a record here may hold several rows, so they have no fixed numbers"
    elif file is None:
        return
    elif (compression := source.format.compression_of(file, source.options)) != "none":
        what = f"a {compression}-compressed file cannot be read from the middle, and no catalog holds these columns"
    else:
        what = f"single rows of this {source.format.title} file cannot be read without those before them"
    names = list(dict.fromkeys(map(_as_named, source.files)))
    command = f"tfr-arrow convert {shlex.join(names) if len(names) <= 4 else 'SOURCE...'} plain.tfrecord"
    raise TFRecordError(f"{what}; for random access, make a plain copy with `{command}`", file.path)


def _as_named(file: DataFile) -> str:
    """The folder, glob or `name@N` that found a file, or else its path."""
    return file.origin[0].shown(file.search) if file.search and isinstance(file.origin, tuple) else file.path
