"""Find the hyperparameters in TensorBoard logs, in one pass that keeps nothing else."""

import warnings
from contextlib import closing
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from google.protobuf import message

from tfr_arrow._core.arrays import numbers_of
from tfr_arrow._core.formats import Source
from tfr_arrow._core.passes import Outcome, Pass
from tfr_arrow._core.records import Records, Rows
from tfr_arrow._core.run import Run
from tfr_arrow._payloads.events.decoder import RUN, Events
from tfr_arrow._payloads.events.hparams import SESSION_START_TAG, Hparams, hparams_in, hparams_table
from tfr_arrow._payloads.nested import picked
from tfr_arrow.errors import DecodeError

MALFORMED = "the hyperparameters in this event are cut short or malformed; on_error='skip' reads the rest"


class _Found(NamedTuple):
    """In one chunk: the numbers of the files that have any values, and the sessions' starts with their places."""

    file_numbers: list[int]
    contents: list[bytes]
    places: Rows
    first_record: int | None = None


def read_logged_hparams(source: Source) -> pa.Table:
    def look(rows: Rows) -> Outcome:
        assert isinstance(rows, Records)
        events = Events(rows, source.options.max_depth)
        good, starts = events.records, np.flatnonzero(numbers_of(pc.equal(events.tags, SESSION_START_TAG)))
        contents = picked(events.values.field("metadata").field("plugin").field("content"), starts).to_pylist()
        places = Rows(good.files, good.file_numbers, good.numbers, good.offsets).take(events.event_of_value[starts])
        file_numbers = np.flatnonzero(np.bincount(good.file_numbers[events.event_of_value])).tolist()
        return Outcome(len(good), _Found(file_numbers, contents, places), problems=events.problems)

    job = Run(source.options)
    with closing(Pass(source.within(job)).run(look)) as outcomes:
        chunks = [each.value._replace(first_record=each.first_record) for each in outcomes if each.value]
    # Python's part comes after the pass, where it does not hold up the threads that read.
    run_of = {file.number: file.partition[RUN] for file in source.files}
    logged: dict[str, Hparams] = {}
    for _, contents, places, first_record in chunks:
        for row, (content, number) in enumerate(zip(contents, places.file_numbers.tolist(), strict=True)):
            try:
                hparams = hparams_in(content)
            except message.DecodeError:
                job.report(DecodeError(MALFORMED, *places.place(row)).counted_from(first_record))
            else:
                _update(logged.setdefault(run_of[number], {}), hparams, run_of[number])
    return hparams_table(logged, dict.fromkeys(run_of[number] for chunk in chunks for number in chunk.file_numbers))


def _update(known: Hparams, later: Hparams, run: str) -> None:
    """Lightning logs a run's hyperparameters in several calls, and a job that restarts logs them again."""
    # Comparing their text makes NaN equal to itself.
    if changed := [name for name in sorted(known.keys() & later.keys()) if repr(known[name]) != repr(later[name])]:
        changes = ", ".join(f"{name!r} from {known[name]!r} to {later[name]!r}" for name in changed)
        warnings.warn(f"the run {run!r} changed {changes}; its row has the last values", stacklevel=5)
    known |= later
