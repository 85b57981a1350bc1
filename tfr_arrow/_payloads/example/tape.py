"""The first pass over a chunk of Examples: make the tape, which says where each feature's values lie."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tfr_arrow._core.arrays import allocate
from tfr_arrow._core.records import Records
from tfr_arrow._kernels.example.keys import MASKS
from tfr_arrow._kernels.example.locate import DONE, IGNORED, OUT_OF_SLOTS, SLOTS_USED, UNFAMILIAR
from tfr_arrow._kernels.example.measure import SCRATCH_BYTES
from tfr_arrow._kernels.example.stage import staging_bytes
from tfr_arrow._kernels.example.survey import survey_features
from tfr_arrow._kernels.example.tape import (
    ANNEX_SLOTS,
    BYTES,
    CONTEXT,
    ENTRY,
    FEATURE_LIST,
    FLAG_COUNT,
    FLOAT,
    HAS_BYTES,
    HAS_FLOAT,
    HAS_INT,
    INT,
    MANY,
    MISSING,
    NO_KIND,
    SEEN,
    SLOT,
    TILE_BYTES,
    VALUES,
)
from tfr_arrow._kernels.jit import PAD
from tfr_arrow._payloads.example.survey import Key, Keys, Survey
from tfr_arrow.errors import DecodeError, SchemaError, TFRecordError

# Staging copies each value once more, so it pays only where records are many and hold short values.
# It takes a cell for each row of each staged column.
FEWEST_STAGED_ROWS, MOST_STAGED_BYTES = 32, 256 << 20
LONGEST_STAGED_RECORD, LONGEST_STAGED_VALUE, CELL_BYTES = 512, 64, 8
# The entries in the first two runs that a slot is given.
FIRST_RUNS = 1200
NOTHING_STAGED = np.zeros(0, np.int64)


@dataclass(slots=True)
class Tape:
    """`records` are the valid ones; each other has an error in `problems`. Protobuf re-encoded `rewritten` of them.

    The slots that `locator` staged have a column in `staging`, and no entries.
    """

    records: Records
    slots: np.ndarray
    entries: np.ndarray
    staging: np.ndarray
    locator: "Locator"
    survey: Survey
    problems: list[TFRecordError]
    rewritten: int
    has_new_keys: bool = False

    def entries_of(self, key: Key) -> np.ndarray:
        slot = self.slots[self.survey.keys.slots[key]]
        return self.unstaged().entries_of(key) if slot["staged"] else self.entries[slot["first"] : slot["next"]]

    def unstaged(self) -> "Tape":
        """The tape with every slot's entries, for a reader that wants a staged feature in another form."""
        return self.locator.tape(self.records)

    @property
    def batch_bytes(self) -> int:
        """Roughly the size of the Arrow batch of all that was located. A sparse feature takes a cell in every row."""
        return int(8 * self.slots["values"].sum() + self.slots["size"].sum()) + 4 * len(self.slots) * len(self.records)


@dataclass(frozen=True)
class Locator:
    """Looks for `keys`, and with `learn_keys` for all others too. It does not check for `known_flags` again.

    With `other_keys`, the tape says whether the records have any key that is in neither set.
    """

    keys: Keys
    known_flags: np.ndarray
    learn_keys: bool
    feature_lists: bool
    max_columns: int
    other_keys: Keys | None = None

    def tape(self, records: Records, kinds_to_stage: Callable[[], np.ndarray] | None = None) -> Tape:
        """`kinds_to_stage` is called only if staging would pay, since it may have to plan every column first."""
        kinds, record_bytes = NOTHING_STAGED, 0
        if kinds_to_stage and len(records) >= FEWEST_STAGED_ROWS and self._settled_kinds:
            record_bytes = int(records.ends.sum() - records.starts.sum())
            if self._is_worth_staging(len(records), record_bytes):
                kinds = kinds_to_stage()
        tape, irregular = self._attempt(records, kinds, record_bytes)
        if irregular.any():
            rows = np.flatnonzero(irregular)
            records, problems = self._regularised(records, rows.tolist())
            tape, irregular = self._attempt(records, NOTHING_STAGED, 0)
            if irregular.any():
                raise RuntimeError("the kernel refused a record that protobuf wrote")
            tape.problems, tape.rewritten = problems, len(rows) - len(problems)
        return tape

    def kinds_to_stage(self, scalars: Mapping[Key, int]) -> np.ndarray:
        """Each key's kind if it has settled and `scalars` says that it is built as that, and otherwise NO_KIND."""
        staged = dict(scalars.items() & self._settled_kinds.items())
        return np.array([staged.get(key, NO_KIND) for key in self.keys.slots], np.int64)

    def _is_worth_staging(self, rows: int, record_bytes: int) -> bool:
        columns = len(self._settled_kinds)
        longest = min(LONGEST_STAGED_RECORD + LONGEST_STAGED_VALUE * columns, MOST_STAGED_BYTES / rows)
        return CELL_BYTES * columns <= record_bytes / rows <= longest

    @cached_property
    def _settled_kinds(self) -> dict[Key, int]:
        """The features that have so far held single values of one kind."""
        kinds = {VALUES | 1 << kind: kind for kind in (BYTES, FLOAT, INT)}
        shown = self.known_flags & (VALUES | MANY | HAS_BYTES | HAS_FLOAT | HAS_INT)
        pairs = zip(self.keys.slots, shown.tolist(), strict=True)
        return {key: kinds[flags] for key, flags in pairs if key[0] == CONTEXT and flags in kinds}

    def _attempt(self, records: Records, staged_kinds: np.ndarray, record_bytes: int) -> tuple[Tape, np.ndarray]:
        """A tape, and a flag for each record that the kernel could not read. The tape is good only if none is set."""
        slots, key_bytes, entries, staging, first_rows, irregular = self._surveyed(records, staged_kinds, record_bytes)
        keys, has_new_keys = self.keys, False
        if self.other_keys is not None:
            has_new_keys = len(slots) > len(self._searched[0])
            slots, first_rows = slots[: len(keys)], first_rows[: len(keys)]
        if len(slots) > len(keys):
            keys = Keys([*keys.slots, *_new_keys(slots[len(keys) :], key_bytes, entries, irregular)])
        flags = slots["flags"].astype(np.int64)
        places = records.file_numbers, records.numbers, records.offsets
        first_seen = np.zeros((len(slots), FLAG_COUNT, 3), np.int64)
        if len(records) and flags.tobytes() != self.known_flags.tobytes():
            for axis, place in enumerate(places):
                first_seen[..., axis] = place[first_rows]
        lacks_others = np.array([place[0] for place in places]) if self.learn_keys and len(records) else None
        paths = {number: file.path for number, file in records.files.items()}
        survey = Survey(keys, flags, first_seen, paths, lacks_others)
        return Tape(records, slots, entries, staging, self, survey, [], 0, has_new_keys), irregular

    @cached_property
    def _searched(self) -> tuple[Keys, np.ndarray]:
        """The keys that get a slot from the start, and their flags."""
        if self.other_keys is None:
            return self.keys, self.known_flags
        keys = Keys([*self.keys.slots, *self.other_keys.slots])
        return keys, np.append(self.known_flags, np.full(len(keys) - len(self.keys), IGNORED | MISSING))

    def _surveyed(self, records: Records, staged_kinds: np.ndarray, record_bytes: int) -> tuple[np.ndarray, ...]:
        """Run the kernel, and run it again with more room, or with nothing staged, until it gets to the end."""
        keys, flags = self._searched
        known, labels = keys.packed
        learn_keys = self.learn_keys or self.other_keys is not None
        slot_room = len(labels) + (256 if learn_keys else 0)
        staged = int(np.count_nonzero(staged_kinds))
        entry_room = self._likely_entries(records, staged) + 32 * slot_room
        key_room = len(MASKS) + len(known) + 64 * slot_room
        used = np.zeros(2, np.int64)
        staging = allocate(staging_bytes(staged, len(records), record_bytes) if staged else 0)
        while True:
            # The hash table is large even for a few keys, because each collision leaves the kernel's fast path.
            table = np.zeros(max(16 << slot_room.bit_length(), 8192), np.int32)
            slots, key_bytes, entries = allocate(slot_room, SLOT), allocate(key_room), allocate(entry_room, ENTRY)
            key_bytes[: len(MASKS)] = MASKS
            first_rows, irregular = np.zeros((slot_room, FLAG_COUNT), np.int32), np.zeros(len(records), np.uint8)
            status = survey_features(
                records.data, records.starts, records.ends, known, labels, flags, staged_kinds,
                learn_keys, self.feature_lists, table, slots, key_bytes, entries, used, first_rows, irregular,
                np.empty(SCRATCH_BYTES, np.uint8), staging,
            )  # fmt: skip
            if learn_keys and used[SLOTS_USED] > 2 * self.max_columns + ANNEX_SLOTS:
                raise too_many_columns(self.max_columns, records.place(0).path)
            if status == DONE:
                count = used[SLOTS_USED]
                return slots[:count], key_bytes, entries, staging, first_rows[:count], irregular
            if status == UNFAMILIAR:
                staged_kinds, entry_room = NOTHING_STAGED, self._likely_entries(records, 0) + 32 * slot_room
            elif status == OUT_OF_SLOTS:
                key_room *= 8
                slot_room *= 8 if used[SLOTS_USED] == slot_room else 1
            else:
                entry_room = 4 * entry_room + 32 * slot_room

    def _likely_entries(self, records: Records, staged: int) -> int:
        """Too little room means running the kernel again. Too much spreads the work over pages that must be cleared."""
        most = min(len(records.data), 10 << 20) // 6
        if self._may_have_steps:
            return most
        # A slot's run moves as it grows, and a staged one holds only a tile.
        tile_rows = TILE_BYTES * len(records) // len(records.data)
        staged_room = FIRST_RUNS + (tile_rows > FIRST_RUNS // 2) * 2 * len(records)
        return min(most, staged * staged_room + (len(self.keys) - staged) * (FIRST_RUNS + 2 * len(records)))

    @cached_property
    def _may_have_steps(self) -> bool:
        """A feature list has any number of entries in a record. Before any key is known, there may be one."""
        seen = self.known_flags & SEEN != 0
        return not seen.any() or bool(seen[self.keys.sections == FEATURE_LIST].any())

    def _regularised(self, records: Records, rows: list[int]) -> tuple[Records, list[TFRecordError]]:
        from tfr_arrow._payloads.example.protos import regular_form  # Most files never need protobuf loaded.

        forms = {row: regular_form(records.payload(row), self.feature_lists) for row in rows}
        rewritten = {row: form for row, form in forms.items() if isinstance(form, bytes)}
        bad = [row for row in rows if row not in rewritten]
        problems: list[TFRecordError] = [
            DecodeError(f"{forms[row]!s}; payload='raw' reads it as bytes", *records.place(row), records.size(row))
            for row in bad
        ]
        bounds = len(records.data) + np.cumsum([0, *map(len, rewritten.values())])
        data = np.concatenate([records.data, np.frombuffer(b"".join([*rewritten.values(), bytes(PAD)]), np.uint8)])
        if len(data) >= 2**31:
            raise TFRecordError("a record in an unusual wire form is too large to read", *records.place(rows[-1]))
        starts, ends = records.starts.copy(), records.ends.copy()
        starts[list(rewritten)], ends[list(rewritten)] = bounds[:-1], bounds[1:]
        good = np.delete(np.arange(len(starts)), bad)
        return replace(records, data=data, starts=starts, ends=ends).take(good), problems


class TooManyColumns(SchemaError):
    """The records have more features than `max_columns`."""


def too_many_columns(limit: int, path: str | None) -> TooManyColumns:
    reason = f"there are more features than the limit, max_columns={limit}; raise it, or name `columns`"
    return TooManyColumns(reason, path)


def _new_keys(slots: np.ndarray, key_bytes: np.ndarray, entries: np.ndarray, irregular: np.ndarray) -> list[Key]:
    keys = []
    stored = key_bytes.data
    for start, label, first, stop in slots[["key_start", "label", "first", "next"]].tolist():
        name = bytes(stored[start : start + (label >> 3)])
        try:
            keys.append((label & 7, name.decode()))
        except UnicodeDecodeError:
            irregular[entries["row"][first:stop]] = 1
            keys.append((label & 7, name.decode(errors="surrogateescape")))
    return keys
