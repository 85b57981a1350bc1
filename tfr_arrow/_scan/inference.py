"""Infer a source's schema from all of it or from a sample. Every reader settles its schema through `infer`."""

import math
from collections import Counter
from collections.abc import Generator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from functools import reduce
from itertools import chain
from typing import Any

from tfr_arrow._core.decoder import Columns, Decoder
from tfr_arrow._core.formats import Source
from tfr_arrow._core.kept import KeptChunks
from tfr_arrow._core.passes import Outcome, Pass
from tfr_arrow._core.records import Guess, Rows, Split
from tfr_arrow._core.sizes import BATCH_BYTES, CHUNK_BYTES, widened
from tfr_arrow._scan.keeping import Keeper, is_worth_keeping
from tfr_arrow._storage.files import DataFile
from tfr_arrow.errors import CorruptRecordError, DecodeError

# Schemas drift from file to file, so a sample takes in the start of every file, up to these numbers of them.
MOST_LOCAL_FILES, MOST_REMOTE_FILES = 5000, 1024
# The start of a file is at least one record, and otherwise this much.
START_BYTES = 32 << 10
# Some of the files are sampled throughout.
MOST_FILES_SAMPLED_THROUGHOUT = 64
# Records from a guessed start change the schema only once the guess is proved. This much is read for such proofs.
MOST_PROOF_BYTES = 2 << 30


def infer(
    source: Source,
    columns: Columns,
    *,
    first: int | None = None,
    sample: int | None = None,
    splits: Sequence[Split] | None = None,
    quiet: bool = True,
    keeps: bool = False,
) -> "Inference":
    """Widen a source's decoder to fit its records: all of them, the `first` bytes, or a `sample` of so many bytes.

    With `splits`, just those are read, and their records are counted even if the schema is known without them.
    With `keeps`, the chunks of a sample are kept for a query to use.
    """
    inference = Inference(source, columns, exact=not source.decoder.infers and splits is None)
    if inference.exact:
        return inference
    if splits is None and (rest := source.container.unsurveyed(source)) and rest.files:
        found = infer(rest, columns, first=first, sample=sample, quiet=quiet)
        if source.container.agrees_with(found.source.decoder):
            return replace(found, source=replace(source, decoder=found.source.decoder))
    if first is not None:
        inference.read_first(first)
    elif sample is not None:
        inference.read_sample(sample, keeps and is_worth_keeping(source, sample))
    else:
        inference.read(Pass(source.quietly() if quiet else source, splits, chunk_bytes=source.largest_chunk))
    return inference


@dataclass
class Inference:
    """What inference found. The decoder of `source` fits the records read, and `exact` says that those were all."""

    source: Source
    columns: Columns
    exact: bool
    records: int = 0
    stream_bytes: int = 0
    batch_bytes: int = 0
    counts: Counter[int] = field(default_factory=Counter)
    kept: KeptChunks | None = None
    _keeper: Keeper | None = None

    @property
    def growth(self) -> float:
        """A decoded row's size over its record's, or 0 if unknown. Small integers and sparse features grow most."""
        # A row has a cell also in the columns that its own chunk did not show.
        cells = len(self.source.decoder.schema(self.columns)) * self.records
        return max(self.batch_bytes, 4 * cells) / self.stream_bytes if self.batch_bytes else 0

    @property
    def chunk_bytes(self) -> int:
        """How much to read at a time."""
        columns = len(self.source.decoder.schema(self.columns))
        fitting = int(widened(BATCH_BYTES, columns) / self.growth) if self.growth else CHUNK_BYTES
        return min(max(fitting, 4096), widened(self.source.largest_chunk, columns))

    def read(self, scan_pass: Pass, most_bytes: float = math.inf) -> None:
        scan_pass = replace(scan_pass, keeps_all=True, columns=self.columns)
        self.exact = self._learn(scan_pass.run(self._locate), most_bytes)
        self.counts = scan_pass.counts

    def read_first(self, size: int) -> None:
        # For so little, threads would take longer to start than they save, and would read ahead in vain.
        is_quick = size <= CHUNK_BYTES // 4 and all(file.is_local for file in self.source.files)
        chunk_bytes = min(CHUNK_BYTES, size // 2 + 1)
        with suppress(CorruptRecordError, DecodeError):  # The read itself will raise it, if it gets that far.
            self.read(Pass(self.source.quietly(), chunk_bytes=chunk_bytes, threads=1 if is_quick else None), size)

    def read_sample(self, size: int, keeps: bool) -> None:
        """Read everything if that is at most `size` bytes of records, and otherwise about that much, spread out."""
        files = self.source.files
        most_files = MOST_LOCAL_FILES if all(file.is_local for file in files) else MOST_REMOTE_FILES
        keeper = self._keeper = Keeper(self.source, self.columns) if keeps else None
        is_sampled = False
        if len(files) <= most_files and sum(file.size for file in files) <= size:
            self.read_first(size)
            is_sampled = self.exact or (len(files) == 1 and self.stream_bytes > size)
            if keeper:
                keeper.note_files_read_through(but_the_last=not self.exact)
            self._keeper = None  # A further pass would give some of the same records again.
        if not is_sampled:
            self._read_spread(size, most_files)
        if keeper:
            self.kept, self._keeper = keeper.kept(self.source.decoder.schema(self.columns)), None

    def _read_spread(self, size: int, most_files: int) -> None:
        files = self.source.files
        throughout = _spread(files, MOST_FILES_SAMPLED_THROUGHOUT)
        if self.source.decoder.describes_itself:  # Each file's first record has its schema.
            size = min(size, len(throughout) << 16)
        each, samples = max(size // len(throughout), 1), self.source.container.samples
        chosen = {file.number for file in throughout}
        others = [file for file in _spread(files, most_files) if file.number not in chosen]
        streams = chain(samples(throughout, each, spread=True), samples(others, min(each, START_BYTES), spread=False))
        self._learn(Pass(self.source.quietly(), keeps_all=True).sample(self._locate, streams))

    def _locate(self, rows: Rows) -> Outcome:
        decoder = self.source.decoder
        located = decoder.locate(rows, self.columns)
        decoded = self._keeper.decoded(decoder, located) if self._keeper else None
        return Outcome(len(located.rows), (located.findings, decoded), located.batch_bytes, problems=located.problems)

    def _learn(self, outcomes: Generator[Outcome, None, None], most_bytes: float = math.inf) -> bool:
        """Returns whether the outcomes ended within `most_bytes`."""
        guessed: list[tuple[Guess, Any]] = []
        with closing(outcomes):
            for outcome in outcomes:
                (findings, decoded), chunk = outcome.value, outcome.chunk
                assert chunk
                if chunk.guess:
                    guessed.append((chunk.guess, findings))
                else:
                    self._take(self.source.decoder.learn(findings, outcome.first_record))
                if self._keeper:
                    self._keeper.add(chunk, decoded)
                self.records += outcome.rows
                self.stream_bytes += outcome.stream_bytes
                self.batch_bytes += outcome.size
                if self.stream_bytes > most_bytes:
                    return False
        self._learn_guessed(guessed)
        return True

    def _learn_guessed(self, guessed: list[tuple[Guess, Any]]) -> None:
        """Records from a guessed start may lie inside a payload, and then their features are not the source's.

        A proof can take much reading, so these come last, when certain records have shown most of what they hold.
        """
        budget = MOST_PROOF_BYTES
        # Those that change the schema alone are checked first. The rest may change it together, as an empty list in
        # one and a missing feature in another do, and only then are they checked too.
        for must_change_alone in (True, False):
            together = reduce(lambda decoder, pair: decoder.learn(pair[1]), guessed, self.source.decoder)
            if not self._is_changed_by(together):
                return self._take(together)
            unchecked = []
            for guess, findings in guessed:
                wider = self.source.decoder.learn(findings)
                if wider is self.source.decoder or (must_change_alone and not self._is_changed_by(wider)):
                    unchecked.append((guess, findings))
                elif (cost := guess.cost()) <= budget:
                    budget -= cost
                    if guess.is_right():
                        self._take(wider)
                elif self._keeper:
                    self._keeper.discard()  # A query must look at these records itself, to notice that they do not fit.
            guessed = unchecked

    def _is_changed_by(self, wider: Decoder) -> bool:
        decoder = self.source.decoder
        return wider is not decoder and wider.outline(self.columns) != decoder.outline(self.columns)

    def _take(self, decoder: Decoder) -> None:
        if decoder is not self.source.decoder:
            self.source = replace(self.source, decoder=decoder)


def _spread(files: Sequence[DataFile], most: int) -> list[DataFile]:
    """At most that many of the files, evenly spaced, with the first and the last."""
    count = min(len(files), most)
    return [files[round(index * (len(files) - 1) / max(count - 1, 1))] for index in range(count)]
