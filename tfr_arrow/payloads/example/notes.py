"""The notes of a chunk's records, looked up by key."""

import numpy as np

from tfr_arrow.kernels.example.notes import correct_doubles, find_notes
from tfr_arrow.payloads.example.survey import ANNEX_EXTRAS
from tfr_arrow.payloads.example.tape import Tape
from tfr_arrow.storage.memory import allocate


class Notes:
    def __init__(self, tape: Tape, keys: list[int]) -> None:
        """`keys` are sorted."""
        self._data = tape.records.data
        spans = np.zeros((len(keys), len(tape.records), 2), np.int32)
        slot = tape.slots[tape.survey.keys.slots[ANNEX_EXTRAS]]
        if slot["next"] > slot["first"]:
            find_notes(spans, np.array(keys, np.int64), self._data, tape.entries[slot["first"] : slot["next"]])
        self._spans = dict(zip(keys, spans, strict=True))

    def marked(self, key: int, rows: int) -> np.ndarray:
        """Whether each of the first rows has this note."""
        return self._spans[key][:rows, 0] > 0

    def corrected(self, key: int, visible: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """The float64s that were written. Row `i` has `visible[rows[i]:rows[i + 1]]`."""
        doubles = allocate(8 * len(visible))
        correct_doubles(doubles, visible.view(np.uint8), visible.itemsize == 4, rows, self._spans[key], self._data)
        return doubles.view(np.float64)
