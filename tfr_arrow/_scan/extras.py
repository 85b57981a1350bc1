"""The columns that come from where a row is, not from its record: folders, path, offset and row number."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pyarrow as pa

from tfr_arrow._core.arrays import array_of_numbers, batch_of
from tfr_arrow._core.decoder import Columns
from tfr_arrow._core.formats import Source
from tfr_arrow._core.partitions import parsed
from tfr_arrow._core.records import Rows
from tfr_arrow.errors import SchemaError

MOST_RUNS_JOINED = 32


@dataclass(frozen=True)
class Extras:
    """Adds the extra columns to batches of the `decoded` schema. `from_folders` has the folder columns' types."""

    source: Source
    decoded: pa.Schema
    schema: pa.Schema
    from_folders: Mapping[str, pa.DataType]

    @classmethod
    def of(cls, source: Source, decoded: pa.Schema, columns: Columns) -> "Extras":
        """Wanted columns that do not exist, or not yet, are left out."""
        options, partitions = source.options, source.partitions
        kinds = (options.row_index_name, pa.int64()), (options.offset_name, pa.int64())
        placed = [pair for pair in (*kinds, (options.include_file_paths, pa.string())) if pair[0] is not None]
        if not placed and not partitions.types and (columns is None or list(columns) == decoded.names):
            return cls(source, decoded, decoded, {})
        fields = {field.name: field for field in decoded}
        from_folders = {}
        for key, kind in partitions.types.items():
            if key not in fields and options.schema is not None:
                continue
            if key not in fields or pa.types.is_null(fields[key].type):
                fields[key] = pa.field(key, kind)
            if fields[key].type == kind or partitions.can_be(key, fields[key].type):
                from_folders[key] = fields[key].type
            elif not source.decoder.has_seen(key):
                raise SchemaError(f"the folders' values for {key!r} are not all {fields[key].type}")
        for name, kind in placed:
            if name in fields:
                raise SchemaError(f"the extra column {name!r} needs another name: there is a column of that name")
            added = {name: pa.field(name, kind)}
            fields = added | fields if name == options.row_index_name else fields | added
        wanted = fields if columns is None else [name for name in columns if name in fields]
        return cls(source, decoded, pa.schema([fields[name] for name in wanted], decoded.metadata), from_folders)

    def added_to(self, batch: pa.RecordBatch, rows: Rows, row_numbers: np.ndarray | None = None) -> pa.RecordBatch:
        """`rows` has an item for each of the batch's. Row numbers count from the chunk's start, until `renumbered`."""
        if self.schema is self.decoded:
            return batch
        options = self.source.options
        arrays = []
        for name in self.schema.names:
            own = batch.column(index) if (index := self.decoded.get_field_index(name)) >= 0 else None
            if name in self.from_folders:
                per_file = parsed([file.partition.get(name) for file in rows.files.values()], self.from_folders[name])
                arrays.append(_agreed(name, own, _for_each_row(per_file, rows), rows))
            elif own is not None:
                arrays.append(own)
            elif name == options.include_file_paths:
                arrays.append(_for_each_row(parsed([file.path for file in rows.files.values()], pa.string()), rows))
            elif name == options.offset_name:
                arrays.append(array_of_numbers(rows.offsets))
            else:
                arrays.append(array_of_numbers(np.arange(len(rows)) if row_numbers is None else row_numbers))
        return batch_of(arrays, self.schema, len(batch))


def renumbered(batch: pa.RecordBatch, row_index_name: str | None, first_row: int) -> pa.RecordBatch:
    index = -1 if row_index_name is None else batch.schema.get_field_index(row_index_name)
    if index < 0:
        return batch
    numbers = array_of_numbers(np.from_dlpack(batch.column(index)) + first_row)
    return batch.set_column(index, batch.field(index), numbers)


def _for_each_row(per_file: pa.Array, rows: Rows) -> pa.Array:
    if len(per_file) == 1:
        return pa.repeat(per_file[0], len(rows))
    positions = {number: position for position, number in enumerate(rows.files)}
    bounds = np.flatnonzero(np.diff(rows.file_numbers, prepend=-1, append=-1)).tolist()
    if len(bounds) > MOST_RUNS_JOINED:  # Otherwise do without pyarrow.compute, which is slow to load.
        numbers = np.array(list(positions))
        order = np.argsort(numbers)
        return per_file.take(array_of_numbers(order[np.searchsorted(numbers[order], rows.file_numbers)]))
    runs = [pa.repeat(per_file[positions[rows.file_numbers[start]]], stop - start) for start, stop in pairwise(bounds)]
    return runs[0] if len(runs) == 1 else pa.concat_arrays([per_file.slice(0, 0), *runs])


def _agreed(name: str, own: pa.Array | None, from_folder: pa.Array, rows: Rows) -> pa.Array:
    """A feature may repeat its folder's value but not contradict it, since filters skip files by their folders."""
    if own is not None and own.equals(from_folder):
        return own
    if own is None or own.null_count == len(own):
        return from_folder
    import pyarrow.compute as pc

    both_nan = pc.and_(pc.not_equal(own, own), pc.not_equal(from_folder, from_folder))
    agrees = pc.or_(pc.equal(own, from_folder), both_nan).fill_null(False)
    in_folder = np.isin(rows.file_numbers, [number for number, file in rows.files.items() if name in file.partition])
    differs = pc.and_not(own.is_valid(), agrees).to_numpy(zero_copy_only=False) & in_folder
    if differs.any():
        row = int(differs.argmax())
        reason = f"feature {name!r} is {own[row]}, but its folder says {from_folder[row]}; name the files to read them"
        raise SchemaError(reason, *rows.place(row))
    return own if own.null_count in (0, from_folder.null_count) and in_folder.all() else pc.coalesce(own, from_folder)
