"""The tape: where each feature's values lie in a chunk of Examples. The locate, measure and fill kernels share it.

Each key has a *slot*, and each slot owns a run of *entries*, in row order: one for each record that has the key. So
the tape's size follows the values present, for 40 dense features and for 5,000 sparse ones alike. A feature list takes
two slots: one with an entry a record, and the next with an entry a step.

The kernels that go down the columns do so a *tile* of records at a time, so that the records stay in the core's cache.
"""

from typing import Annotated

import numpy as np
from numba import uint64

from tfr_arrow._kernels.intrinsics import larger, prefetch, smaller
from tfr_arrow._kernels.jit import Bytes, Ints, array_of, inlined

# The part of the record that a key belongs to. The first two are their field numbers.
CONTEXT, FEATURE_LIST, STEPS, ANNEX = 1, 2, 3, 4

# The annex's top-level fields always have the first slots, where they look like bytes features.
ANNEX_SCHEMA_FIELD, ANNEX_EXTRAS_FIELD = 2046, 2047
ANNEX_SLOTS = 2

# An entry's form is a kind, which is its field number in Feature. Its span is a packed run or one bytes value...
NO_KIND, BYTES, FLOAT, INT = range(4)
KIND = 3
# ...or with this bit, the list's whole body, with a tag before each value.
TAGGED = 4
# The span of this form is a range of steps.
STEP_RANGE = 8

# What a feature has been seen to do. The flag of a kind is 1 << kind. Some record lacks it or gives it no kind
# (MISSING), or has no values (EMPTY), some (VALUES) or several (MANY). INEXACT: float64 would round some int64.
SEEN, HAS_BYTES, HAS_FLOAT, HAS_INT, MISSING, EMPTY, VALUES, MANY, NOT_TEXT, INEXACT = (1 << bit for bit in range(10))
# HAS_BYTES may come of empty lists alone, which is how a list of no type is written. This flag needs a value.
BYTES_VALUES = 1 << 10
# The annex has notes that show the feature to be float64, or uint64. The kernels only pass these two on.
NOTED_DOUBLE, NOTED_UNSIGNED = 1 << 11, 1 << 12
# Some list of integers is long enough on the wire to hold a negative one, which takes ten bytes.
MAYBE_NEGATIVE = 1 << 13
FLAG_COUNT = 14

TILE_BYTES = 128 << 10

ENTRY = np.dtype([("row", "i4"), ("start", "i4"), ("end", "i4"), ("form", "i4")], align=True)
SLOT = np.dtype(
    [
        # The key's first bytes, padded with zeros. Then its length if it is a short key in the context, or else -1.
        *[("head", "i8", 4), ("short_length", "i4")],
        # The slot's entries lie from `first` up to `next`, and there is room for more up to `limit`.
        *[("first", "i4"), ("next", "i4"), ("limit", "i4"), ("last_row", "i4")],
        # The flags of the entries that are measured, and how many those are.
        *[("flags", "i4"), ("measured", "i4")],
        # Totals over the measured entries: how many have a kind, how many values they hold, and those values' bytes.
        *[("present", "i4"), ("values", "i8"), ("size", "i8")],
        # 8 * the key's length + its section, and its place in the key bytes.
        *[("label", "i8"), ("key_start", "i8")],
        # For a staged slot: its kind, and where its values, marks and last piece are in the staging buffer.
        *[("staged", "i8"), ("column", "i8"), ("marks", "i8"), ("last_piece", "i8")],
    ],
    align=True,
)

Entries = Annotated[np.ndarray, array_of(ENTRY)]
Slots = Annotated[np.ndarray, array_of(SLOT)]


@inlined
def value_width(kind: int) -> int:
    """The bytes that one value takes in an Arrow column. For bytes, that is its offset."""
    return 4 if kind == BYTES or kind == FLOAT else 8


@inlined
def rows_in_a_tile(starts: Ints, ends: Ints, columns: int) -> int:
    sampled, size = smaller(len(starts), 64), 1
    for row in range(sampled):
        size += ends[uint64(row)] - starts[uint64(row)] + 16
    # Each tile visits every column, so it must be worth that.
    return larger(TILE_BYTES, 256 * columns) * sampled // size + 1


@inlined
def prefetch_records(data: Bytes, starts: Ints, ends: Ints, row: int, stop: int) -> None:
    """Hopping from field to field hides the pattern from the CPU, which then waits on memory at each hop."""
    stop = smaller(stop, len(starts))
    if row < stop:
        position = starts[row]
        end = smaller(ends[stop - 1], position + 4096 * (stop - row))
        while position < end:
            prefetch(data, position)
            position += 64
