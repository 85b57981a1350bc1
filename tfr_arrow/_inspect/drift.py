"""Count the rows of each file, and find which files have which columns, and of which kinds."""

from collections import Counter, defaultdict
from collections.abc import Generator, Mapping, Sequence
from contextlib import closing

import numpy as np
import pyarrow as pa

from tfr_arrow._core.arrays import validity_of
from tfr_arrow._core.decoder import Decoder
from tfr_arrow._core.passes import Outcome, Pass, Work
from tfr_arrow._core.records import Records, Rows
from tfr_arrow._inspect.contents import Difference, Shard
from tfr_arrow._kernels.example.tape import BYTES, CONTEXT, FLOAT, INT, SEEN, STEPS
from tfr_arrow._payloads.example.columns import ANY_KIND, KIND_NAMES, ColumnNames
from tfr_arrow._payloads.example.layout import kinds_by_row
from tfr_arrow._payloads.example.survey import Key, Survey
from tfr_arrow._payloads.example.tape import Locator
from tfr_arrow._storage.files import DataFile

# The page names each group of files by a letter. The last group takes all files that fit no other.
MOST_GROUPS = 26
# By column, and then by kind: the files' paths.
Conflicts = dict[str, dict[str, list[str]]]


def mixed_features(decoder: Decoder, names: Sequence[str]) -> dict[str, Key]:
    """Those of these columns whose kind, as Examples store it, differs between records."""
    survey = decoder.findings
    if not isinstance(survey, Survey) or not (np.bitwise_count(survey.flags & ANY_KIND) > 1).any():
        return {}
    features = ColumnNames.of(survey, True).features
    keys = {name: features.get(name, (CONTEXT, name)) for name in names}
    return {name: key for name, key in keys.items() if (survey.flags_of(key) & ANY_KIND).bit_count() > 1}


class KindCountingPass:
    """A pass that also counts the rows with each kind of some mixed features, which no decoded column can show.

    It adds to `kinds`, by file number and then by column and kind, before it yields each chunk's outcome.
    """

    def __init__(self, scan_pass: Pass, keys: Mapping[str, Key], kinds: dict[int, Counter[tuple[str, int]]]) -> None:
        self._pass, self._keys, self._kinds = scan_pass, keys, kinds
        survey: Survey = scan_pass.source.decoder.findings
        has_steps = any(section == STEPS for section, _ in survey.keys.slots)
        self._locator = Locator(survey.keys, survey.flags, False, has_steps, len(survey.keys))

    def run(self, work: Work) -> Generator[Outcome, None, None]:
        def work_and_count(rows: Rows) -> Outcome:
            outcome = work(rows)
            outcome.value = outcome.value, self._counts(rows)
            return outcome

        with closing(self._pass.run(work_and_count)) as outcomes:
            for outcome in outcomes:
                outcome.value, counts = outcome.value
                for name, file, kind, count in counts:
                    self._kinds.setdefault(file, Counter())[name, 1 << kind] += count
                yield outcome

    def _counts(self, rows: Rows) -> list[tuple[str, int, int, int]]:
        assert isinstance(rows, Records)
        tape, found = self._locator.tape(rows), []
        for name, key in self._keys.items():
            kinds = kinds_by_row(tape, key)
            for kind in (BYTES, FLOAT, INT):
                files, counts = np.unique(tape.records.file_numbers[kinds == kind], return_counts=True)
                found += [(name, file, kind, n) for file, n in zip(files.tolist(), counts.tolist(), strict=True)]
        return found


class FileTally:
    """Files arrive in order, and each joins a group as soon as it ends. So memory does not grow with files x columns.

    `names` are the columns, to which more may be added. `kinds` is for a `KindCountingPass` to fill.
    """

    def __init__(self, files: Sequence[DataFile], names: Sequence[str]) -> None:
        self.files = files
        self.places = {name: place for place, name in enumerate(names)}
        self.kinds: dict[int, Counter[tuple[str, int]]] = {}
        self.rows = Counter[int]()
        self.is_overfull = False
        self._group_of_file: dict[int, int] = {}
        self._group_of_flags: dict[bytes, int] = {}
        self._groups: list[tuple[np.ndarray, np.ndarray]] = []
        self._file: int | None = None
        self._present = np.zeros(0, np.int64)

    def add(self, columns: Mapping[str, pa.Array], file_numbers: np.ndarray, starts: np.ndarray) -> None:
        """`starts` has the first row of each file in the batch."""
        places = [self.places.setdefault(name, len(self.places)) for name in columns]
        sizes = np.diff(starts, append=len(file_numbers))
        present = np.zeros((len(starts), len(self.places)), np.int32)
        if len(starts) == 1:
            present[0, places] = [len(values) - values.null_count for values in columns.values()]
        else:
            for place, values in zip(places, columns.values(), strict=True):
                present[:, place] = np.add.reduceat(validity_of(values), starts) if values.null_count else sizes
        for file, size, counts in zip(file_numbers[starts].tolist(), sizes.tolist(), present, strict=True):
            if file != self._file:
                self.end_file()
                self._file, self._present = file, counts.astype(np.int64)
            else:
                self._present = self._widened(self._present) + counts
            self.rows[file] += size

    def end_file(self) -> None:
        if self._file is None:
            return
        present = self._widened(self._present)
        flags = (present > 0).view(np.uint8)
        for (name, kind), count in self.kinds.get(self._file, {}).items():
            place = self.places[name]
            if not flags[place] & SEEN:  # The column was not decoded, because no one type holds it.
                present[place] += count
            flags[place] |= kind
        signature = flags.tobytes().rstrip(b"\0")  # Columns found later only add zeros at the end.
        group = self._group_of_flags.get(signature)
        if group is None and len(self._groups) == MOST_GROUPS:
            group, self.is_overfull = MOST_GROUPS - 1, True
        if group is None:
            group = self._group_of_flags[signature] = len(self._groups)
            self._groups.append((present, flags))
        else:
            group_present, group_flags = self._groups[group]
            self._groups[group] = self._widened(group_present) + present, self._widened(group_flags) | flags
        self._group_of_file[self._file], self._file = group, None

    def shards(self) -> list[Shard]:
        return [Shard(f.path, f.size, self.rows[f.number], self._group_of_file.get(f.number)) for f in self.files]

    def differences(self) -> list[Difference]:
        """The columns that some groups lack, or whose kind is mixed. Those of mixed kind come first."""
        if not self._groups:
            return []
        present, flags = (np.array([self._widened(group[part]) for group in self._groups]) for part in (0, 1))
        rows = np.bincount(list(self._group_of_file.values()), [self.rows[file] for file in self._group_of_file])
        is_mixed = (flags & ANY_KIND).any(axis=0)
        differs = (flags != flags[0]).any(axis=0) & ~is_mixed
        names = list(self.places)
        return [
            Difference(names[place], (present[:, place] / rows).tolist(), [*map(_kind_names, flags[:, place].tolist())])
            for place in [*np.flatnonzero(is_mixed).tolist(), *np.flatnonzero(differs).tolist()]
        ]

    def conflict(self, name: str) -> tuple[dict[str, list[str]], int]:
        """For a mixed feature: the paths of the files that hold each kind, and the number of rows that have it."""
        paths, present = defaultdict(list), 0
        for file in self.files:
            for kind, kind_name in KIND_NAMES.items():
                if count := self.kinds.get(file.number, Counter())[name, kind]:
                    paths[kind_name].append(file.path)
                    present += count
        return dict(paths), present

    def _widened(self, by_column: np.ndarray) -> np.ndarray:
        missing = len(self.places) - len(by_column)
        return np.pad(by_column, (0, missing)) if missing else by_column


def _kind_names(flags: int) -> list[str]:
    return [name for kind, name in KIND_NAMES.items() if flags & kind]
