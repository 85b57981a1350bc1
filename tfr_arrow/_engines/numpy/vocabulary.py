"""Arrow strings as codes into a table of Python objects. Making an object is the slow step, so repeats share one."""

import numpy as np
import pyarrow as pa

from tfr_arrow._core.arrays import array_of_numbers
from tfr_arrow._kernels.repeats import SLOT_WORDS, number_strings
from tfr_arrow._storage.memory import allocate

MOST_SLOTS = 1 << 18
MOST_BYTES = 4 << 20


class Vocabulary:
    """Its codes start with those of the `reserved` objects. Once full it starts afresh, in a new table."""

    def __init__(self, reserved: np.ndarray) -> None:
        self._reserved = reserved
        self._clear(0)

    def encode(self, strings: pa.Array) -> tuple[np.ndarray, np.ndarray]:
        """A code for each string, and the objects that they index. Later calls never change those objects."""
        if self._count > len(self._slots) // SLOT_WORDS // 2 or self._bytes > MOST_BYTES:
            self._clear(min(16 << len(strings).bit_length(), MOST_SLOTS))
        _, offsets, data = strings.buffers()
        offsets = np.frombuffer(offsets, np.int32, len(strings) + 1, 4 * strings.offset)
        codes, firsts = allocate(len(strings), np.int32), allocate(len(strings), np.int32)
        count = number_strings(codes, firsts, self._slots, np.frombuffer(data or b"", np.uint8), offsets, self._count)
        if count:
            self._add(strings if count == len(strings) else strings.take(array_of_numbers(firsts[:count])))
        return codes, self._objects

    def _clear(self, slots: int) -> None:
        self._slots = allocate(slots * SLOT_WORDS, np.int64)
        self._slots.fill(0)
        self._objects, self._count, self._bytes = self._reserved, len(self._reserved), 0

    def _add(self, strings: pa.Array) -> None:
        start, self._count = self._count, self._count + len(strings)
        if self._count > len(self._objects):
            self._objects = np.concatenate([self._objects[:start], np.empty(self._count, object)])
        self._objects[start : self._count] = strings.to_numpy(zero_copy_only=False)
        self._bytes += strings.nbytes
