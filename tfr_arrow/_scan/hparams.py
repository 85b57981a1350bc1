"""Find the hyperparameters in TensorBoard logs, in one pass that keeps nothing else."""

import warnings
from contextlib import closing

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from google.protobuf import message

from tfr_arrow._core.formats import Source
from tfr_arrow._core.passes import Outcome, Pass
from tfr_arrow._core.records import Records, Rows
from tfr_arrow._payloads.events.decoder import RUN, Events
from tfr_arrow._payloads.events.hparams import SESSION_START_TAG, Hparams, hparams_in, hparams_table
from tfr_arrow.errors import DecodeError


def read_logged_hparams(source: Source) -> pa.Table:
    def look(rows: Rows) -> Outcome:
        """The value has the numbers of the files with any summary, and each set of hyperparameters with its file's."""
        assert isinstance(rows, Records)
        events = Events(rows, source.options.max_depth)
        records, problems, found = events.records, list(events.problems), []
        file_numbers = records.file_numbers[events.event_of_value]
        contents = events.values.field("metadata").field("plugin").field("content")
        for row in pc.indices_nonzero(pc.equal(events.tags, SESSION_START_TAG)).to_pylist():
            try:
                found.append((int(file_numbers[row]), hparams_in(contents[row].as_py())))
            except message.DecodeError:
                event = events.event_of_value[row]
                reason = "the hyperparameters in this event are cut short or malformed; on_error='skip' reads the rest"
                problems.append(DecodeError(reason, *records.place(event), records.size(event)))
        return Outcome(len(records), (np.flatnonzero(np.bincount(file_numbers)).tolist(), found), problems=problems)

    run_of = {file.number: file.partition[RUN] for file in source.files}
    runs: dict[str, None] = {}
    logged: dict[str, Hparams] = {}
    with closing(Pass(source).run(look)) as outcomes:
        for numbers, found in (outcome.value for outcome in outcomes if outcome.value):
            runs |= dict.fromkeys(run_of[number] for number in numbers)
            for number, hparams in found:
                _update(logged.setdefault(run_of[number], {}), hparams, run_of[number])
    return hparams_table(logged, runs)


def _update(known: Hparams, later: Hparams, run: str) -> None:
    """Lightning logs a run's hyperparameters in several calls, and a job that restarts logs them again."""
    # Comparing their text makes NaN equal to itself.
    if changed := [name for name in sorted(known.keys() & later) if repr(known[name]) != repr(later[name])]:
        changes = ", ".join(f"{name!r} from {known[name]!r} to {later[name]!r}" for name in changed)
        warnings.warn(f"the run {run!r} changed {changes}; its row has the last values", stacklevel=5)
    known |= later
