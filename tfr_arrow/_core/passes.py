"""One pass over a source: run some work on every chunk, on all cores, and hand over the outcomes in order.

This is where guessed starts are confirmed, records get their numbers, problems are raised or reported, and claimed
counts are checked. It knows nothing of payloads.
"""

import math
import threading
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from tfr_arrow._core.decoder import Columns
from tfr_arrow._core.formats import Source
from tfr_arrow._core.growth import GrowsTooLarge, limiting_growth
from tfr_arrow._core.kept import KeptChunks
from tfr_arrow._core.options import ReadOptions
from tfr_arrow._core.records import Chunk, Read, Rows, Split
from tfr_arrow._core.run import Run
from tfr_arrow._core.sizes import CHUNK_BYTES
from tfr_arrow._storage.files import DataFile
from tfr_arrow._threads.read_pool import ordered_map
from tfr_arrow.errors import CorruptRecordError, TFRecordError, TruncatedFileError

LOOKAHEAD_BYTES_A_THREAD = 48 << 20
# Requests to object storage mostly wait, so more of them are worth having in flight than there are cores.
REMOTE_THREADS = 64
# Each thread holds a chunk, so large files get fewer.
REMOTE_THREADS_FOR_LARGE_FILES = 24


@dataclass(slots=True)
class Outcome:
    """What the work made of a chunk: a `value` that holds `size` bytes, from `rows` good records.

    `problems` may be skipped. `error` may not, and is raised once the consumer has seen the outcome.
    The pass fills in the last three fields from the chunk. `first_record` is a number within the file.
    """

    rows: int
    value: Any = None
    size: int = 0
    problems: Sequence[TFRecordError] = ()
    error: TFRecordError | None = None
    first_record: int | None = None
    stream_bytes: int = 0
    chunk: Chunk | None = None


Work = Callable[[Rows], Outcome]


@dataclass
class Pass:
    """Reads `splits`, by default the whole source. Problems and progress go to the source's run.

    `limit` stops it after that many good records. Only `columns` will be decoded. A chunk of more than `most_rows`
    records is worked on in slices. If that is given, so is a chunk that grows too large when decoded. The pass reads
    only a bounded way ahead, unless the consumer `keeps_all` outcomes anyway. Afterwards `counts` has the records that
    it passed, by file number.

    `kept` chunks take the place of reads. Their rows are `DecodedRows`, which the work must expect.
    """

    source: Source
    splits: Sequence[Split] | None = None
    limit: int | None = None
    chunk_bytes: int = CHUNK_BYTES
    threads: int | None = None
    columns: Columns = None
    keeps_all: bool = False
    most_rows: float = math.inf
    claim_check: "ClaimCheck | None" = None
    kept: KeptChunks | None = None
    counts: Counter[int] = field(default_factory=Counter, init=False)

    def __post_init__(self) -> None:
        self._run = self.source.run or Run(self.source.options)

    def run(self, work: Work) -> Generator[Outcome, None, None]:
        splits = self.source.splits if self.splits is None else self.splits
        counts = self.counts = Counter()
        wanted = math.inf if self.limit is None else self.limit
        end, first_record = 0, None
        if not wanted:
            return
        chunk_bytes = min(self.chunk_bytes, self.source.most_chunk_bytes)
        streams = partial(self.kept.streams, self.source.container) if self.kept else self.source.container.streams
        results = self._results(work, streams(splits, chunk_bytes, self.columns), splits)
        with closing(results), self._run.showing_progress(sum(split.stop - split.start for split in splits)):
            for chunk, outcome in results:
                if chunk.opens_split:
                    first_record = 0 if chunk.start == 0 else None
                if (confirmed := chunk.confirmed(end)) is not chunk:
                    chunk, outcome = self._worked(work, confirmed)
                file, count = chunk.counts[-1]
                if file.may_grow:
                    _forgive_cut(chunk)
                for part in self._parts(work, chunk, outcome, wanted):
                    yield from self._delivered(part, chunk, first_record)
                    wanted -= part.rows
                if not wanted:
                    return
                self._report(chunk.skipped, first_record)
                if chunk.error:
                    raise chunk.error.counted_from(first_record)
                counts.update({file.number: count for file, count in chunk.counts})
                end, first_record = chunk.end, None if first_record is None else first_record + count
                self._run.advance(chunk.stored_bytes)
        check_claims(self.source.within(self._run) if self.source.claims else self.source, splits, counts)
        if self.claim_check:
            self.claim_check.add(splits, counts)

    def sample(self, work: Work, streams: Iterable[Iterator[Read]]) -> Generator[Outcome, None, None]:
        """Work on reads that need not join up. Damage is left for a real pass to find."""
        end, first_record = 0, None
        with closing(self._results(work, streams, self.source.splits)) as results:
            for chunk, outcome in results:
                first_record = 0 if chunk.start == 0 else first_record if chunk.start == end else None
                # Records from a guessed start that run into damage were probably nested in a payload.
                if outcome and not (chunk.guess and chunk.error):
                    outcome.problems = ()
                    yield from self._delivered(outcome, chunk, first_record)
                end, first_record = chunk.end, None if first_record is None else first_record + chunk.counts[0][1]

    def _results(
        self, work: Work, streams: Iterable[Iterator[Read]], splits: Sequence[Split]
    ) -> Generator[tuple[Chunk, Outcome | None], None, None]:
        options = self.source.options
        threads = self.threads or options.workers
        budget = math.inf if self.keeps_all else threads * LOOKAHEAD_BYTES_A_THREAD
        if not self.threads and not options.threads and not all(split.file.is_local for split in splits):
            are_small = all(split.stop - split.start <= CHUNK_BYTES // 4 for split in splits)
            threads = max(threads, REMOTE_THREADS if are_small else REMOTE_THREADS_FOR_LARGE_FILES)
        if len(splits) == 1 and splits[0].stop - splits[0].start <= self.chunk_bytes // 16:
            threads = 1
        return ordered_map(
            lambda read: self._worked(work, read()),
            streams,
            threads,
            weigh=lambda result: (result[1].size if result[1] else 0) + self.chunk_bytes * bool(len(result[0].rows)),
            budget=budget,
            cautious=self.limit is not None or not self.keeps_all,
        )

    def _worked(self, work: Work, chunk: Chunk) -> tuple[Chunk, Outcome | None]:
        if len(chunk.rows) > min(self.most_rows, math.inf if self.limit is None else self.limit):
            return chunk, None
        outcome = self._attempted(work, chunk.rows)
        if outcome and self.limit is None:
            chunk.rows = _NO_ROWS
        return chunk, outcome

    def _parts(self, work: Work, chunk: Chunk, outcome: Outcome | None, wanted: float) -> Iterator[Outcome]:
        """The chunk's outcome or, if it has too many records, those of slices of it, as far as they are needed."""
        if outcome and len(chunk.rows) <= wanted:
            yield _with_losses(outcome, chunk, math.inf)
            return
        start, step = 0, len(chunk.rows)
        while wanted and start < len(chunk.rows):
            step = int(min(step, wanted, max(self.most_rows / 4, 1)))
            rows = chunk.rows.take(slice(start, start + step))
            if (part := self._attempted(work, rows)) is None:
                step = max(len(rows) // 4, 1)
                continue
            yield _with_losses(part, chunk, rows.numbers[-1])
            # Slices lengthen again, so that one large record does not make all those after it go one by one.
            start, step, wanted = start + step, step + step // 4 + 1, wanted - part.rows

    def _attempted(self, work: Work, rows: Rows) -> Outcome | None:
        """None if these records grow so much when decoded that fewer must be taken at a time."""
        try:
            with limiting_growth(self.most_rows < math.inf and len(rows) > 1):
                return work(rows)
        except GrowsTooLarge:
            return None
        except TFRecordError as error:  # Kept, since the chunk may yet prove to be a wrong guess or past the limit.
            return Outcome(0, error=error.counted_from(0))

    def _delivered(self, outcome: Outcome, chunk: Chunk, first_record: int | None) -> Iterator[Outcome]:
        outcome.first_record, outcome.stream_bytes, outcome.chunk = first_record, chunk.end - chunk.start, chunk
        self._report(outcome.problems, first_record)
        if outcome.value is not None or not outcome.error:
            yield outcome
        if outcome.error:
            raise outcome.error.counted_from(first_record)

    def _report(self, problems: Iterable[TFRecordError], first_record: int | None) -> None:
        for problem in problems:
            self._run.report(self.source.container.explained(problem.counted_from(first_record), self.source.files))


def check_claims(source: Source, splits: Sequence[Split], counts: Counter[int]) -> None:
    """Compare the counts that manifests claim with those found, for the files that were read whole."""
    read_whole = {split.file.number for split in splits if split.is_whole} if source.claims else set()
    for claimant, files, records in source.claims:
        found = sum(counts[file.number] for file in files)
        if found != records and all(file.number in read_whole for file in files):
            reason = f"it counts {records:,} records, but its files hold {found:,}"
            (source.run or Run(source.options)).report(CorruptRecordError(reason, claimant))


class ClaimCheck:
    """Checks claimed counts for a source that several passes read in parts, once they have read it all between them."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self._unread = sum(file.size for file in source.files)
        self._counts: Counter[int] = Counter()
        self._read: set[tuple[int, int]] = set()
        self._lock = threading.Lock()

    def add(self, splits: Sequence[Split], counts: Counter[int]) -> None:
        """`counts` has the records in the splits, by file number."""
        with self._lock:
            for file, start, stop in splits:
                if (file.number, start) not in self._read:
                    self._read.add((file.number, start))
                    self._counts[file.number] += counts[file.number]
                    self._unread -= stop - start
            if not self._unread:
                check_claims(self.source, self.source.splits, self._counts)

    def __reduce__(self) -> tuple[Any, ...]:
        """A part that goes to another process leaves this behind."""
        return type(None), ()


def look_at_each(look: Callable[[DataFile], Any], files: Sequence[DataFile], options: ReadOptions) -> list[Any]:
    """A small read of each file: side by side, where those mostly wait."""
    threads = 1 if all(file.is_local for file in files) else options.threads or REMOTE_THREADS
    return list(ordered_map(look, ([file] for file in files), threads))


def _with_losses(outcome: Outcome, chunk: Chunk, last_record: float) -> Outcome:
    """Move the chunk's losses up to a record into its outcome, so that they are reported if the reader stops."""
    if count := sum((loss.record or 0) <= last_record for loss in chunk.skipped):
        outcome.problems = sorted([*outcome.problems, *chunk.skipped[:count]], key=lambda problem: problem.record or 0)
        del chunk.skipped[:count]
    return outcome


def _forgive_cut(chunk: Chunk) -> None:
    """A file that is still being written may end in part of a record."""
    chunk.skipped = [loss for loss in chunk.skipped if not isinstance(loss, TruncatedFileError)]
    if isinstance(chunk.error, TruncatedFileError):
        chunk.error = None


_NO_ROWS: Any = ()
