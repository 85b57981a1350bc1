"""Read the annex's notes, which hold what a feature cannot, such as the rest of a float64's bits."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from tfr_arrow._core.arrays import allocate
from tfr_arrow._kernels.example.notes import correct_doubles, find_notes
from tfr_arrow._kernels.example.tape import HAS_FLOAT, MAYBE_NEGATIVE, NOTED_DOUBLE, NOTED_UNSIGNED
from tfr_arrow._payloads.example.hints import Hints
from tfr_arrow._payloads.example.leaves import DOUBLE_NOTE, UNSIGNED_NOTE, note_key
from tfr_arrow._payloads.example.survey import ANNEX_EXTRAS, Survey
from tfr_arrow._payloads.example.tape import Tape

# A type, the flag of features that may be of it, its notes' role, and the flag to set if such a note is found.
NOTED_TYPES = [
    (pa.float64(), HAS_FLOAT, DOUBLE_NOTE, NOTED_DOUBLE),
    (pa.uint64(), MAYBE_NEGATIVE, UNSIGNED_NOTE, NOTED_UNSIGNED),
]


class Notes:
    def __init__(self, tape: Tape, keys: list[int]) -> None:
        """`keys` are sorted."""
        self._data = tape.records.data
        spans = np.zeros((len(keys), len(tape.records), 2), np.int32)
        if len(extras := tape.entries_of(ANNEX_EXTRAS)):
            find_notes(spans, np.array(keys, np.int64), self._data, extras)
        self._spans = dict(zip(keys, spans, strict=True))

    def marked(self, key: int, rows: int) -> np.ndarray:
        """Whether each of the first rows has this note."""
        return self._spans[key][:rows, 0] > 0

    def corrected(self, key: int, visible: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """The float64s that were written. Row `i` has `visible[rows[i]:rows[i + 1]]`."""
        doubles = allocate(8 * len(visible))
        correct_doubles(doubles, visible.view(np.uint8), visible.itemsize == 4, rows, self._spans[key], self._data)
        return doubles.view(np.float64)


def with_noted_types(tape: Tape, hints: Hints) -> Survey:
    """Return the tape's survey, flagging each feature that only its notes show to be float64 or uint64."""
    survey, extras = tape.survey, tape.entries_of(ANNEX_EXTRAS)
    if not len(extras):
        return survey
    sought = {
        note_key(role, key): (slot, flag)
        for (key, slot), flags in zip(survey.keys.slots.items(), survey.flags.tolist(), strict=True)
        for noted, may, role, flag in NOTED_TYPES
        if flags & (may | flag) == may and hints.written.get(key) != noted
    }
    if not sought:
        return survey
    # One note of each key is enough, so all records count as one row.
    keys, as_one_row = sorted(sought), extras.copy()
    as_one_row["row"] = 0
    spans = np.zeros((len(keys), 1, 2), np.int32)
    find_notes(spans, np.array(keys, np.int64), tape.records.data, as_one_row)
    records, survey = tape.records, replace(survey, flags=survey.flags.copy(), first_seen=survey.first_seen.copy())
    for key, start in zip(keys, spans[:, 0, 0].tolist(), strict=True):
        if start:
            slot, flag = sought[key]
            row = extras["row"][np.argmax((extras["start"] < start) & (start <= extras["end"]))]
            survey.flags[slot] |= flag
            place = records.file_numbers[row], records.numbers[row], records.offsets[row]
            survey.first_seen[slot, flag.bit_length() - 1] = place
    return survey
