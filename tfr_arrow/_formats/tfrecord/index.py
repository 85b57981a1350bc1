"""The text index that DALI and the `tfrecord` package read: a line for each record, with its offset and whole size.

Nothing ties an index to its file, so it is believed only as far as the file bears it out.
"""

import posixpath
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
from pyarrow import csv

from tfr_arrow._kernels.frame_layout import HEADER, OVERHEAD
from tfr_arrow._kernels.jit import PAD
from tfr_arrow._core.options import ReadOptions
from tfr_arrow._storage.files import DataFile
from tfr_arrow._storage.memory import allocate
from tfr_arrow._storage.stores import Entry
from tfr_arrow._payloads.framed import bounds_of
from tfr_arrow._formats.tfrecord.frames import Frames
from tfr_arrow._formats.tfrecord.identify import header_length
from tfr_arrow._core.records import Records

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


@dataclass(frozen=True)
class RecordIndex:
    """Record `i` of a plain file takes the bytes from `bounds[i]` up to `bounds[i + 1]`."""

    file: DataFile
    bounds: np.ndarray
    options: ReadOptions

    @classmethod
    def beside(cls, file: DataFile, options: ReadOptions) -> Self | None:
        """The index next to a file, or None if there is none that still matches it."""
        if not isinstance(file.origin, tuple) or options.compression not in ("auto", "none"):
            return None
        store, entry = file.origin
        stems = dict.fromkeys([entry.path, posixpath.splitext(entry.path)[0]])
        for name in (stem + suffix for stem in stems for suffix in SUFFIXES):
            found = store.entry(name)
            # No record takes fewer than 16 bytes, and no line more than 48.
            if found and found.size and found.size <= 3 * file.size and not _is_older(found, entry):
                bounds = parse_bounds(DataFile.stored(store, found).read(0, found.size), file.size)
                if bounds is not None and (index := cls(file, bounds, options))._passes_spot_check():
                    return index
        return None

    def __len__(self) -> int:
        return len(self.bounds) - 1

    def take(self, rows: np.ndarray) -> Records | None:
        """These records, in this order, with both CRCs checked. None if they are not intact where the index says."""
        if len(rows) and not 0 <= rows.min() <= rows.max() < len(self):
            raise IndexError(f"{self.file.path} has {len(self):,} records")
        numbers = self._worth_reading(rows)
        offsets = self.bounds[numbers]
        sizes = self.bounds[numbers + 1] - offsets
        places = bounds_of(sizes)
        size = int(places[-1])
        data = allocate(size + PAD)
        firsts = np.flatnonzero(np.diff(numbers, prepend=-2) != 1)
        edges = np.append(places[firsts], size).tolist()
        with self.file.reader() as read_into:
            for offset, start, end in zip(offsets[firsts].tolist(), edges, edges[1:], strict=False):
                read_into(offset, data[start:end])
        frames = Frames.walk(data, size, 0, 0, size, self.options.max_record_bytes)
        if frames.position != size or not np.array_equal(frames.starts - HEADER, places[:-1]):
            return None
        file_numbers = np.full(len(numbers), self.file.number)
        records = Records(
            {self.file.number: self.file}, file_numbers, numbers, offsets, data, frames.starts, frames.ends
        )
        return records.take(np.searchsorted(numbers, rows))

    def _worth_reading(self, rows: np.ndarray) -> np.ndarray:
        """The rows in order, and those in any gap between them that costs less to read than to step over."""
        wanted = np.unique(rows).astype(np.int64)
        gaps = self.bounds[wanted[1:]] - self.bounds[wanted[:-1] + 1]
        counts = np.ones_like(wanted)
        counts[:-1] = np.where(gaps <= (4 << 10 if self.file.is_local else 256 << 10), np.diff(wanted), 1)
        return np.arange(counts.sum()) + np.repeat(wanted - (np.cumsum(counts) - counts), counts)

    def _passes_spot_check(self) -> bool:
        header = bytearray(HEADER)
        with self.file.reader() as read_into:
            for row in np.unique(np.linspace(0, len(self) - 1, 256 if self.file.is_local else 4).astype(int)):
                read_into(int(self.bounds[row]), header)
                if header_length(bytes(header)) != self.bounds[row + 1] - self.bounds[row] - OVERHEAD:
                    return False
        return True


def _is_older(index: Entry, data: Entry) -> bool:
    """A file that was sorted or shuffled in place keeps its size. Only on local disk do times tell the order."""
    return isinstance(index.version, tuple) and isinstance(data.version, tuple) and index.version[-1] < data.version[-1]
