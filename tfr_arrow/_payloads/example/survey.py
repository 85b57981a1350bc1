"""A survey sums up the records seen, with flags for each feature such as HAS_INT. Columns' types follow from it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tfr_arrow._kernels.example.tape import ANNEX, FLAG_COUNT, MISSING, STEPS
from tfr_arrow._kernels.jit import PAD
from tfr_arrow._payloads.example.hints import NO_HINTS, Hints
from tfr_arrow._payloads.example.leaves import Key as Key
from tfr_arrow.errors import Place

ANNEX_SCHEMA, ANNEX_EXTRAS = (ANNEX, "schema"), (ANNEX, "extras")
FILE, RECORD, OFFSET = range(3)
# Adding this makes a record's number negative, which stands for a number that is not known.
UNKNOWN = -(2**62)


class Keys:
    """Keys in slot order. The annex's come first, and a feature list's STEPS key right after its own."""

    def __init__(self, keys: Iterable[Key] = ()) -> None:
        self.slots = {key: slot for slot, key in enumerate(dict.fromkeys([ANNEX_SCHEMA, ANNEX_EXTRAS, *keys]))}

    def __len__(self) -> int:
        return len(self.slots)

    @cached_property
    def packed(self) -> tuple[np.ndarray, np.ndarray]:
        """The names end to end, and their labels, for the locate kernel."""
        names = [name.encode(errors="surrogatepass") for _, name in self.slots]
        labels = [8 * len(name) + section for name, (section, _) in zip(names, self.slots, strict=True)]
        return np.frombuffer(b"".join([*names, bytes(PAD)]), np.uint8), np.array(labels, np.int64)

    @cached_property
    def sections(self) -> np.ndarray:
        return np.array([section for section, _ in self.slots])


@dataclass(frozen=True, eq=False)
class Survey:
    """`first_seen[slot, bit]` is the file number, record number and offset of the first record with that flag.

    `lacks_others` is the place of the first record that was searched for all keys, if any. A feature that is found
    only later was therefore MISSING there.
    """

    keys: Keys
    flags: np.ndarray
    first_seen: np.ndarray
    paths: Mapping[int, str]
    lacks_others: np.ndarray | None
    hints: Hints = NO_HINTS

    @classmethod
    def blank(cls) -> "Survey":
        keys = Keys()
        return cls(keys, np.zeros(len(keys), np.int64), np.zeros((len(keys), FLAG_COUNT, 3), np.int64), {}, None)

    def flags_of(self, key: Key) -> int:
        slot = self.keys.slots.get(key)
        return 0 if slot is None else int(self.flags[slot])

    def flags_for(self, keys: Keys) -> np.ndarray:
        return self.flags if keys is self.keys else np.array([self.flags_of(key) for key in keys.slots], np.int64)

    def places(self, key: Key, flags: int) -> list[tuple[int, Place]]:
        """Return each of `flags` that the feature has, with the place where it first appeared, earliest first."""
        flags &= self.flags_of(key)
        bits = [bit for bit in range(FLAG_COUNT) if flags >> bit & 1]
        found = [(self.first_seen[self.keys.slots[key], bit].tolist(), bit) for bit in bits]
        return [
            (1 << bit, Place(self.paths[file], record if record >= 0 else None, offset))
            for (file, record, offset), bit in sorted(found, key=lambda pair: (pair[0][FILE], pair[0][OFFSET]))
        ]

    def merged(self, later: "Survey", first_record: int | None) -> "Survey":
        """Add `later`, whose records are numbered from `first_record`. Return `self` if it has nothing new."""
        survey, hints = self._with_flags_of(later, first_record), self.hints.merged(later.hints, first_record)
        return survey if hints is survey.hints else replace(survey, hints=hints)

    def _with_flags_of(self, later: "Survey", first_record: int | None) -> "Survey":
        if later.keys is self.keys and self.lacks_others is not None and np.array_equal(later.flags, self.flags):
            return self
        if later.lacks_others is None and not (later.flags & ~self.flags_for(later.keys)).any():
            return self
        shift = np.zeros(3, np.int64)
        shift[RECORD] = UNKNOWN if first_record is None else first_record
        keys = self.keys
        if not later.keys.slots.keys() <= keys.slots.keys():
            keys = Keys([*keys.slots, *later.keys.slots])
        own_flags, first_seen = self._spread_over(keys)
        later_flags, later_seen = later._spread_over(keys)
        added = later_flags & ~own_flags
        if keys is self.keys and not added.any() and (self.lacks_others is not None or later.lacks_others is None):
            return self
        is_added = added[:, None] >> np.arange(FLAG_COUNT) & 1 == 1
        first_seen[is_added] = later_seen[is_added] + shift
        lacks_others = self.lacks_others
        if lacks_others is None and later.lacks_others is not None:
            lacks_others = later.lacks_others + shift
        cited = set(first_seen[..., FILE].ravel().tolist()) | {-1 if lacks_others is None else int(lacks_others[FILE])}
        paths = {number: path for number, path in {**later.paths, **self.paths}.items() if number in cited}
        return Survey(keys, own_flags | later_flags, first_seen, paths, lacks_others, self.hints)

    def _spread_over(self, keys: Keys) -> tuple[np.ndarray, np.ndarray]:
        """Flags and first_seen for a superset of the keys."""
        flags = np.zeros(len(keys), np.int64)
        first_seen = np.zeros((len(keys), FLAG_COUNT, 3), np.int64)
        if self.lacks_others is not None:
            flags[keys.sections != STEPS] = MISSING
            first_seen[:] = self.lacks_others
        slots = [keys.slots[key] for key in self.keys.slots]
        flags[slots], first_seen[slots] = self.flags, self.first_seen
        return flags, first_seen
