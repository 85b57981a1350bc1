"""Read many scattered ranges of many files into one buffer, in as few requests as are worth making."""

import os
from collections.abc import Mapping, Sequence
from itertools import pairwise, repeat

import numpy as np

from tfr_arrow._storage.files import DataFile
from tfr_arrow._storage.stores import LocalStore

# A gap of up to this many bytes costs less to read than to step over.
LOCAL_GAP_BYTES, REMOTE_GAP_BYTES = 2 << 10, 256 << 10
# Ranges are joined only within blocks of this size, which bounds the memory that a request takes.
REQUEST_BYTES = 4 << 20
# From this many ranges of one file on, a kernel reads them, which is worth opening the file once more.
MANY_RANGES = 24

# A file's number, an offset in the file, and where those bytes start and end in the buffer.
Range = tuple[int, int, int, int]


def read_ranges(
    files: Mapping[int, DataFile], file_numbers: np.ndarray, offsets: np.ndarray, edges: np.ndarray, buffer: np.ndarray
) -> None:
    """Fill `buffer[edges[i]:edges[i + 1]]` from `offsets[i]` in a file. The ranges are sorted by file and offset."""
    gaps = offsets[1:] - offsets[:-1] - (edges[1:-1] - edges[:-2])
    is_apart = (file_numbers[1:] != file_numbers[:-1]) | (offsets[1:] // REQUEST_BYTES != offsets[:-1] // REQUEST_BYTES)
    # Ranges that touch become one.
    firsts = np.flatnonzero(np.concatenate([[len(offsets) > 0], is_apart | (gaps != 0)]))
    numbers, offsets, edges = file_numbers[firsts], offsets[firsts], np.append(edges[firsts], edges[-1])
    target = buffer.data
    remote: list[Sequence[Range]] = []
    for first, stop in pairwise([*np.flatnonzero(np.diff(numbers, prepend=-1)).tolist(), len(numbers)]):
        file = files[number := numbers.item(first)]
        origin = file.origin
        gap_bytes = offsets.item(stop - 1) - offsets.item(first) - (edges.item(stop - 1) - edges.item(first))
        is_sparse = gap_bytes >= LOCAL_GAP_BYTES * (stop - first - 1)
        if is_sparse and isinstance(origin, tuple) and isinstance(origin[0], LocalStore) and hasattr(os, "preadv"):
            if stop - first >= MANY_RANGES:
                first += _read_many(file, offsets[first:stop], edges[first : stop + 1], buffer)
            # This finishes any read that fell short, and checks that the file has not changed meanwhile.
            rest = _listed(number, offsets[first:stop], edges[first : stop + 1])
            origin[0].read_ranges(origin[1], rest, target, may_grow=file.may_grow)
        elif file.is_local:
            for request in _requests(_listed(number, offsets[first:stop], edges[first : stop + 1]), LOCAL_GAP_BYTES):
                _fetch(file, request, target)
        else:
            remote += _requests(_listed(number, offsets[first:stop], edges[first : stop + 1]), REMOTE_GAP_BYTES)
    if remote:
        origin = files[remote[0][0][0]].origin
        assert isinstance(origin, tuple)
        origin[0].each(lambda request: _fetch(files[request[0][0]], request, target), remote)


def _listed(number: int, offsets: np.ndarray, edges: np.ndarray) -> list[Range]:
    places = edges.tolist()
    return list(zip(repeat(number), offsets.tolist(), places, places[1:], strict=False))


def _read_many(file: DataFile, offsets: np.ndarray, edges: np.ndarray, buffer: np.ndarray) -> int:
    """Read ranges of a file on a disk, and return how many were read whole."""
    from tfr_arrow._kernels.reading import c_function, read_each  # Numba is slow to load.

    assert isinstance(file.origin, tuple)
    store, entry = file.origin
    with store.open(entry, may_grow=file.may_grow) as opened:
        return read_each(c_function("pread"), opened.fileno(), offsets, edges, buffer)


def _requests(ranges: Sequence[Range], most_gap: int) -> list[Sequence[Range]]:
    """One file's ranges, in runs that are each worth reading at once."""
    cuts = [
        index
        for index, ((_, offset, start, end), (_, following, _, _)) in enumerate(pairwise(ranges), 1)
        if following - offset - (end - start) > most_gap or following // REQUEST_BYTES != offset // REQUEST_BYTES
    ]
    return [ranges[first:stop] for first, stop in pairwise([0, *cuts, len(ranges)])]


def _fetch(file: DataFile, ranges: Sequence[Range], target: memoryview) -> None:
    base, (_, last, last_start, last_end) = ranges[0][1], ranges[-1]
    content = memoryview(file.read(base, last + last_end - last_start - base))
    for _, offset, start, end in ranges:
        target[start:end] = content[offset - base : offset - base + end - start]
