"""The first pass over a chunk of Examples: locate each tile of records, and measure it while it is in cache."""

from tfr_arrow._kernels.example.keys import add_slot, find_slot
from tfr_arrow._kernels.example.locate import DONE, ENTRIES_USED, OUT_OF_SLOTS, SLOTS_USED, UNFAMILIAR, locate_tile
from tfr_arrow._kernels.example.measure import FirstRows, flag_absence, measure_slot
from tfr_arrow._kernels.example.stage import place_column, stage_slot
from tfr_arrow._kernels.example.tape import ANNEX, STEPS, Entries, Slots, rows_in_a_tile
from tfr_arrow._kernels.intrinsics import smaller
from tfr_arrow._kernels.jit import Bytes, Ints, MutableBytes, MutableInt32s, MutableInts, kernel


@kernel
def survey_features(
    data: Bytes, starts: Ints, ends: Ints, known: Bytes, known_labels: Ints, known_flags: Ints, staged_kinds: Ints,
    learn_keys: bool, feature_lists: bool, table: MutableInt32s, slots: Slots, keys: MutableBytes, entries: Entries,
    used: MutableInts, first_rows: FirstRows, irregular: MutableBytes, scratch: MutableBytes, staging: MutableBytes,
) -> int:  # fmt: skip
    """Write the tape, whose first slots go to the `known` keys. Returns DONE, or why it stopped.

    The first of those keys have `staged_kinds`, which are NO_KIND for a key that stays on the tape.
    `table`, `first_rows` and `irregular` must be zero, and `keys` must begin with MASKS. `scratch` has SCRATCH_BYTES.
    """
    position = free = 0
    for index in range(len(known_labels)):
        length, section = known_labels[index] >> 3, known_labels[index] & 7
        if not add_slot(known, position, length, section, index, slots, keys):
            return OUT_OF_SLOTS
        slots[index].flags = known_flags[index]
        if index < len(staged_kinds) and staged_kinds[index]:
            slots[index].staged = staged_kinds[index]
            free = place_column(slots, index, len(starts), free)
        if section != STEPS and section != ANNEX:
            table[~find_slot(keys, slots[index].key_start, length, section, table, slots, keys)] = index
        position += length
    used[SLOTS_USED], used[ENTRIES_USED] = len(known_labels), 0

    row, rows = 0, len(starts)
    while row < rows:
        tile_end = smaller(row + rows_in_a_tile(starts, ends, used[SLOTS_USED]), rows)
        status = locate_tile(
            data, starts, ends, row, tile_end, learn_keys, feature_lists, table, slots, keys, entries, used, irregular
        )
        if status != DONE:
            return status
        for index in range(used[SLOTS_USED]):
            if slots[index].staged:
                free = stage_slot(data, slots, index, entries, row, tile_end, staging, free)
                if free < 0:
                    return UNFAMILIAR
            else:
                measure_slot(data, slots, index, entries, first_rows, irregular, scratch)
        row = tile_end
    for index in range(used[SLOTS_USED]):
        if not slots[index].staged:
            flag_absence(slots, index, rows, entries, first_rows)
    return DONE
