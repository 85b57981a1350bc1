"""Read many scattered ranges of many files into one buffer, in as few requests as are worth making."""

import os
from collections.abc import Mapping, Sequence
from itertools import groupby, pairwise
from operator import itemgetter

import numpy as np

from tfr_arrow._storage.files import DataFile
from tfr_arrow._storage.stores import LocalStore

# A gap of up to this many bytes costs less to read than to step over.
LOCAL_GAP_BYTES, REMOTE_GAP_BYTES = 2 << 10, 256 << 10
# Ranges are joined only within blocks of this size, which bounds the memory that a request takes.
REQUEST_BYTES = 4 << 20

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
    places = [*edges[firsts].tolist(), int(edges[-1])]
    ranges = zip(file_numbers[firsts].tolist(), offsets[firsts].tolist(), places, places[1:], strict=False)
    target = buffer.data
    remote: list[Sequence[Range]] = []
    for number, group in groupby(ranges, itemgetter(0)):
        file, own = files[number], list(group)
        if not file.is_local:
            remote += _requests(own, REMOTE_GAP_BYTES)
            continue
        is_dense = own[-1][1] - own[0][1] - (own[-1][2] - own[0][2]) < LOCAL_GAP_BYTES * (len(own) - 1)
        origin = file.origin
        if not is_dense and isinstance(origin, tuple) and isinstance(origin[0], LocalStore) and hasattr(os, "preadv"):
            origin[0].read_ranges(origin[1], own, target, may_grow=file.may_grow)
        else:
            for request in _requests(own, LOCAL_GAP_BYTES):
                _fetch(file, request, target)
    if remote:
        origin = files[remote[0][0][0]].origin
        assert isinstance(origin, tuple)
        origin[0].each(lambda request: _fetch(files[request[0][0]], request, target), remote)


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
