"""For a feature whose kind differs between records, find the files that hold each kind."""

from collections import Counter, defaultdict
from dataclasses import replace

import numpy as np

from tfr_arrow._core.passes import Outcome, Pass
from tfr_arrow._core.records import Records, Rows
from tfr_arrow._kernels.example.tape import CONTEXT, NO_KIND, STEPS
from tfr_arrow._payloads.example.columns import ANY_KIND, KIND_NAMES, ColumnNames
from tfr_arrow._payloads.example.layout import kinds_by_row
from tfr_arrow._payloads.example.survey import Survey
from tfr_arrow._payloads.example.tape import Locator
from tfr_arrow._scan.plan import ScanPlan

# By column, and then by kind: the files' paths.
Conflicts = dict[str, dict[str, list[str]]]


def find_conflicts(plan: ScanPlan, names: tuple[str, ...], n_rows: int | None) -> tuple[Conflicts, Counter[str]]:
    """The conflicts among these columns, and the number of rows that have each conflicting feature."""
    survey: Survey = plan.source.decoder.findings
    features = ColumnNames.of(survey, True).features
    keys = {name: features.get(name, (CONTEXT, name)) for name in names}
    keys = {name: key for name, key in keys.items() if (survey.flags_of(key) & ANY_KIND).bit_count() > 1}
    has_steps = any(section == STEPS for section, _ in survey.keys.slots)
    locator = Locator(survey.keys, survey.flags, False, has_steps, len(survey.keys))

    def look(rows: Rows) -> Outcome:
        assert isinstance(rows, Records)
        tape, seen = locator.tape(rows), Counter[tuple[str, int, int]]()
        for name, key in keys.items():
            pairs, counts = np.unique([tape.records.file_numbers, kinds_by_row(tape, key)], axis=1, return_counts=True)
            for (file, kind), count in zip(pairs.T.tolist(), counts.tolist(), strict=True):
                seen[name, file, kind] = 0 if kind == NO_KIND else count
        return Outcome(len(rows), seen)

    seen = Counter[tuple[str, int, int]]()
    for outcome in Pass(replace(plan.source, claims=()).quietly(), limit=n_rows).run(look):
        seen += outcome.value
    paths = {file.number: file.path for file in plan.source.files}
    conflicts: Conflicts = {name: defaultdict(list) for name in keys}
    present = Counter[str]()
    for (name, file, kind), count in seen.items():
        conflicts[name][KIND_NAMES[1 << kind]].append(paths[file])
        present[name] += count
    return {name: dict(kinds) for name, kinds in conflicts.items()}, present
