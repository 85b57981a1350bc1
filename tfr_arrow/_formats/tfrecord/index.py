"""The text index that DALI and the `tfrecord` package read: a line for each record, with its offset and whole size.

Nothing ties an index to its file, so it is checked against the file whenever it is used.
"""

import posixpath
from collections import defaultdict
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import csv

from tfr_arrow._core.formats import Source
from tfr_arrow._core.framing import header_length
from tfr_arrow._core.offsets import OffsetArray
from tfr_arrow._core.options import ReadOptions
from tfr_arrow._core.passes import Outcome, Pass
from tfr_arrow._core.records import Records, Rows, Split
from tfr_arrow._kernels.frame_layout import HEADER, OVERHEAD
from tfr_arrow._storage.destinations import destination_store
from tfr_arrow._storage.files import Borrowed, DataFile
from tfr_arrow._storage.locating import optional_entry
from tfr_arrow._storage.outputs import WriteResult, named_outputs
from tfr_arrow._storage.stores import Entry, Store
from tfr_arrow.errors import TFRecordError

SUFFIXES = (".idx", ".index", ".tfindex")
LINE = pa.schema({"offset": pa.int64(), "size": pa.int64()})


def lines_of(records: Records) -> pa.Buffer:
    columns = records.offsets, records.ends - records.starts + OVERHEAD
    arrays = [pa.Array.from_buffers(pa.int64(), len(column), [None, pa.py_buffer(column)]) for column in columns]
    text = pa.BufferOutputStream()
    options = csv.WriteOptions(include_header=False, delimiter=" ", batch_size=1 << 16)
    csv.write_csv(pa.RecordBatch.from_arrays(arrays, schema=LINE), text, options)
    return text.getvalue()


def parse_bounds(text: bytes, file_size: int) -> np.ndarray | None:
    """Each record's offset and then the file's size, or None unless the lines cover such a file exactly."""
    try:
        table = csv.read_csv(
            pa.BufferReader(text),
            csv.ReadOptions(column_names=LINE.names, use_threads=False),
            csv.ParseOptions(delimiter=" ", quote_char=False),
            csv.ConvertOptions(column_types=LINE, null_values=[]),
        )
    except pa.ArrowInvalid:
        return None
    if not len(table):
        return None
    offsets, sizes = (np.concatenate([np.from_dlpack(part) for part in column.chunks]) for column in table.columns)
    bounds = np.append(offsets, file_size)
    covers = bounds[0] == bounds.min() == 0 and sizes.min() >= OVERHEAD and (np.diff(bounds) == sizes).all()
    return bounds if covers else None


def index_beside(file: DataFile, options: ReadOptions) -> OffsetArray | None:
    """The index next to a file, or None if there is none that still matches it."""
    if not isinstance(file.origin, tuple) or options.compression not in ("auto", "none"):
        return None
    store, entry = file.origin
    stems = dict.fromkeys([entry.path, posixpath.splitext(entry.path)[0]])
    for name in (stem + suffix for stem in stems for suffix in SUFFIXES):
        found = optional_entry(store, name)
        # No record takes fewer than 16 bytes, and no line more than 48.
        if found and found.size and found.size <= 3 * file.size and not _is_older(found, entry):
            bounds = parse_bounds(DataFile.stored(store, found).read(0, found.size), file.size)
            if bounds is not None and _passes_spot_check(file, bounds):
                return OffsetArray(bounds)
    return None


def _passes_spot_check(file: DataFile, bounds: np.ndarray) -> bool:
    header = bytearray(HEADER)
    with file.reader() as read_into:
        for row in np.unique(np.linspace(0, len(bounds) - 2, 256 if file.is_local else 4).astype(int)):
            read_into(int(bounds[row]), header)
            if header_length(bytes(header)) != bounds[row + 1] - bounds[row] - OVERHEAD:
                return False
    return True


def _is_older(index: Entry, data: Entry) -> bool:
    """A file that was sorted or shuffled in place keeps its size. Only on local disk do times tell the order."""
    return isinstance(index.version, tuple) and isinstance(data.version, tuple) and index.version[-1] < data.version[-1]


def write_indexes(source: Source, dest: Any, overwrite: bool) -> WriteResult:
    for file in source.files:
        if not source.container.can_split(file):
            raise TFRecordError("a compressed file cannot be read at an offset, so it has no index", file.path)
    paths, rows = [], 0
    for store, folder, files in _index_places(source, dest):
        with named_outputs(store, folder, list(files), source.files, overwrite) as outputs:
            drafts = {name: outputs.temporary() for name in files}
            rows += sum(_write_index(source, file, store, drafts[name]) for name, file in files.items())
            paths += outputs.publish(drafts)
    return WriteResult(paths, rows)


def _index_places(source: Source, dest: Any) -> list[tuple[Store, str, dict[str, DataFile]]]:
    """Each folder that gets indexes, with the file that each name there is for."""
    if dest is not None:
        store, path = destination_store(dest, source.options.filesystem)
        folder, name = posixpath.split(path)
        if len(source.files) != 1 or not name:
            raise ValueError("a destination names one file's index; leave it out to write each beside its file")
        return [(store, folder, {name: source.files[0]})]
    stores, places = {}, defaultdict[tuple[str, str], dict[str, DataFile]](dict)
    for file in source.files:
        if isinstance(file.origin, Borrowed):
            raise ValueError("the index of a file object needs a destination")
        store, entry = file.origin
        folder, name = posixpath.split(entry.path)
        stores[store.shown("")] = store
        places[store.shown(""), folder][f"{name}.idx"] = file
    return [(stores[root], folder, files) for (root, folder), files in places.items()]


def _write_index(source: Source, file: DataFile, store: Store, path: str) -> int:
    def work(rows: Rows) -> Outcome:
        assert isinstance(rows, Records)
        return Outcome(len(rows), lines_of(rows))

    rows = 0
    with store.create(path) as out:
        for outcome in Pass(replace(source, claims=()), [Split.whole(file)]).run(work):
            out.write(outcome.value)
            rows += outcome.rows
    return rows
