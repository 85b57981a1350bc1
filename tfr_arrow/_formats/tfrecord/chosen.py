"""Read chosen records of plain TFRecord files, from the offsets that an index or a catalog gives."""

import numpy as np

from tfr_arrow._core.arrays import allocate, bounds_of
from tfr_arrow._core.framing import header_length
from tfr_arrow._core.records import Records, Rows
from tfr_arrow._formats.tfrecord.identify import HEAD_BYTES, bad_payload, framing_fault
from tfr_arrow._kernels.chosen_records import first_not_intact, is_one_record
from tfr_arrow._kernels.frame_layout import FOOTER, HEADER, OVERHEAD
from tfr_arrow._kernels.jit import PAD
from tfr_arrow._storage.files import DataFile
from tfr_arrow._storage.ranges import read_ranges
from tfr_arrow.errors import CorruptRecordError, TFRecordError


def read_chosen(places: Rows, sizes: np.ndarray, longest: int) -> Records:
    """See `Container.records_at`."""
    edges = bounds_of(sizes)
    data = allocate(int(edges[-1]) + PAD)
    read_ranges(places.files, places.file_numbers, places.offsets, edges, data)
    if (row := first_not_intact(data, edges, longest)) >= 0:
        head = data[edges[row] : edges[row + 1]][:HEAD_BYTES].tobytes()
        error = _fault(head, int(places.offsets[row]), int(sizes[row]), longest)
        error.path, error.record, error.offset = places.place(row)
        raise error
    starts, ends = edges[:-1] + HEADER, edges[1:] - FOOTER
    return Records(places.files, places.file_numbers, places.numbers, places.offsets, data, starts, ends)


def read_one(file: DataFile, offset: int, size: int, longest: int) -> tuple[np.ndarray, int, int] | None:
    """See `Container.payload_at`. The bytes that follow the record serve as padding, which saves a copy."""
    data = np.frombuffer(file.read(offset, size + PAD).ljust(size + PAD), np.uint8)
    return (data, HEADER, size - FOOTER) if is_one_record(data, size, longest) else None


def _fault(head: bytes, offset: int, size: int, longest: int) -> TFRecordError:
    length = header_length(head)
    if length is not None and length + OVERHEAD != size:
        return CorruptRecordError(f"the record takes {length + OVERHEAD:,} bytes, but its index says {size:,}")
    return framing_fault(head, offset, size, "none", longest) or bad_payload()
