"""A plan cut into tasks that need nothing from each other, and the loop that runs them on threads or on a cluster."""

from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator, MutableMapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any, NamedTuple, Protocol, TypeVar

from tfr_arrow._core.decoder import Columns
from tfr_arrow._core.formats import Source
from tfr_arrow._core.options import ReadOptions, warn_of_problem
from tfr_arrow._core.passes import Outcome, Pass, check_claims
from tfr_arrow._core.records import Split
from tfr_arrow._core.run import Run
from tfr_arrow._scan.dividing.parts import Parts
from tfr_arrow._scan.inference import Inference, infer
from tfr_arrow._scan.opening.sources import list_files, open_listed
from tfr_arrow._scan.plan import ScanPlan
from tfr_arrow._storage.files import Borrowed
from tfr_arrow._storage.listing import Listing
from tfr_arrow._threads.write_pool import Workers
from tfr_arrow.errors import TFRecordError

Result = TypeVar("Result")
Notes = MutableMapping[str, Any]
Cancel = Callable[[], object]

# This bounds a task's pickle, and its time where each file costs a request.
MOST_FILES_IN_A_TASK = 256
# One core's share of requests to object storage, which mostly wait.
REMOTE_THREADS_A_TASK = 4
SECONDS_TO_STOP = 10


@dataclass(frozen=True)
class Task:
    """A byte range of one file, or whole files that follow each other. Its rows are numbered from `first_row`."""

    splits: Sequence[Split]
    first_row: int = 0

    @property
    def name(self) -> str:
        first, last = self.splits[0], self.splits[-1]
        return f"{first.file.number}:{first.start}-{last.file.number}:{last.stop}"

    @property
    def size(self) -> int:
        return sum(split.stop - split.start for split in self.splits)

    def of(self, plan: ScanPlan, threads: int) -> ScanPlan:
        """The plan for this task alone."""
        if not all(split.file.is_local for split in self.splits):
            threads = max(threads, REMOTE_THREADS_A_TASK)
        return plan.narrowed(self.splits, self.first_row).with_options(threads=threads)


def grouped(splits: Iterable[Split], size: int) -> list[Task]:
    """Tasks of up to `size` stored bytes, or of one larger split."""
    groups: list[list[Split]] = []
    room = -1
    for split in splits:
        # A file larger than `size` stands alone whether it was cut or not, so no other task depends on that.
        needed = split.file.size
        if needed > room or len(groups[-1]) == MOST_FILES_IN_A_TASK:
            groups.append([])
            room = size
        groups[-1].append(split)
        room -= needed
    return [Task(group) for group in groups]


def tasks_of(source: Source, size: int, runner: "Runner", notes: Notes) -> list[Task]:
    """Divide a source into tasks, and find the first record of each task that begins inside a file.

    All tasks follow the record headers across their own bytes at once, from a guessed start. Each guess is then
    confirmed by where the task before it ended.
    """
    plan = ScanPlan(source.quietly())
    tasks = grouped(Parts(plan, size).splits(), size)
    cut = {f"followed {task.name}": task for task in tasks if task.splits[-1].stop < task.splits[-1].file.size}
    for task, traced in run_tasks(runner, _trace, plan, [task for key, task in cut.items() if key not in notes]):
        notes[f"followed {task.name}"] = traced
    for key, task in cut.items():
        source.container.confirm(task.splits[0], notes[key])
    return tasks


def _trace(plan: ScanPlan) -> Any:
    return plan.source.container.trace(plan.splits[0])


def open_for_tasks(source: Any, options: ReadOptions) -> Source:
    return open_listed_for_tasks(list_files(source, options).without_gaps(), options)


def open_listed_for_tasks(listing: Listing, options: ReadOptions) -> Source:
    """A source that can be sent to other processes. The caller's callbacks stay behind, in its run."""
    opened = open_listed(listing, options.changed(progress=False, on_problem=warn_of_problem))
    for file in opened.files:
        if isinstance(file.origin, Borrowed):
            raise ValueError(f"clusters and resume need files that can be opened again by name, not {file.path!r}")
    return opened.within(Run(options))


class Runner(Protocol):
    @property
    def slots(self) -> int:
        """How many tasks to have started at a time."""

    def threads_each(self, tasks: int) -> int: ...

    def start(self, work: Callable[[ScanPlan], Any], plan: ScanPlan) -> tuple[Future[Any], Cancel]:
        """Begin `work(plan)`, which may be run more than once."""


@dataclass(frozen=True)
class ThreadRunner:
    slots: int

    def threads_each(self, tasks: int) -> int:
        return -(-self.slots // tasks)

    def start(self, work: Callable[[ScanPlan], Any], plan: ScanPlan) -> tuple[Future[Any], Cancel]:
        run, executor = Run(plan.source.options), Workers(1)
        future = executor.submit(work, plan.within(run))
        executor.shutdown(wait=False)
        return future, run.cancel


def run_tasks(
    runner: Runner, work: Callable[[ScanPlan], Result], plan: ScanPlan, tasks: Sequence[Task]
) -> Generator[tuple[Task, Result], None, None]:
    """Yield each task with the result of `work` on its plan, as they finish.

    If several fail, the error of the first in the source's order is raised, as a single reader would raise it.
    """
    waiting = enumerate(tasks)
    running: dict[Future[Result], tuple[int, Cancel]] = {}
    failed, error = len(tasks), None
    run = plan.source.run or Run(plan.source.options)
    try:
        with run.showing_progress(sum(task.size for task in tasks)):
            while True:
                for index, task in islice(waiting, 0 if error else max(runner.slots - len(running), 0)):
                    future, cancel = runner.start(work, task.of(plan, runner.threads_each(len(tasks))))
                    running[future] = index, cancel
                if not any(index < failed for index, _ in running.values()):
                    break
                # With a timeout, Ctrl-C gets through on every platform.
                for future in wait(running, 0.5, FIRST_COMPLETED).done:
                    index, _ = running.pop(future)
                    if future.exception() is None:
                        yield tasks[index], future.result()
                        run.advance(tasks[index].size)
                    elif index < failed:
                        failed, error = index, future.exception()
    finally:
        for _, cancel in running.values():
            cancel()
        wait(running, SECONDS_TO_STOP)  # So that none makes a file after the caller has tidied up.
    if error:
        with numbering_errors(plan.source):
            raise error


@contextmanager
def numbering_errors(source: Source) -> Iterator[None]:
    """Give an error its record's number, which a task that began inside a file does not know.

    The records before it are counted only now, so a job that succeeds does not pay for it.
    """
    try:
        yield
    except TFRecordError as error:
        file = next((file for file in source.files if file.path == error.path), None)
        if file and error.record is None and error.offset and source.container.can_split(file):
            before = Pass(replace(source.quietly(), claims=()), [Split(file, 0, error.offset)], columns=())
            error.record = sum(outcome.rows for outcome in before.run(lambda rows: Outcome(len(rows))))
        raise


class TaskCounts(NamedTuple):
    """What the first pass found in a task. `records` is by file number, and `widens` says that the schema grew."""

    rows: int
    records: Sequence[tuple[int, int]]
    stream_bytes: int
    batch_bytes: int
    widens: bool = False


def needs_first_pass(source: Source) -> bool:
    return source.decoder.infers or bool(source.claims) or source.options.row_index_name is not None


def run_first_pass(
    source: Source, tasks: Sequence[Task], columns: Columns, runner: Runner, notes: Notes
) -> tuple[ScanPlan, list[Task]]:
    """Infer the exact plan, and give each task the number of its first row.

    A resumed job reads again only those tasks in `notes` that widened the schema, so no schema has to be stored.
    """
    counts = {task.name: TaskCounts(*noted) for task in tasks if (noted := notes.get(f"read {task.name}"))}
    unread = [task for task in tasks if task.name not in counts or counts[task.name].widens]
    decoder = source.decoder
    early: dict[str, tuple[Any, TaskCounts]] = {}
    turn, unclaimed = 0, ScanPlan(replace(source, claims=()))
    with closing(run_tasks(runner, partial(_look, columns), unclaimed, unread)) as looks:
        for task, look in looks:
            early[task.name] = look
            # In order, so that the schema does not depend on which task finishes first.
            while turn < len(unread) and (name := unread[turn].name) in early:
                findings, found = early.pop(name)
                wider = decoder.learn(findings, 0)
                counts[name] = found._replace(widens=wider is not decoder)
                notes[f"read {name}"] = counts[name]
                decoder, turn = wider, turn + 1

    whole = Inference(replace(source, decoder=decoder, claims=()), columns, exact=True)
    numbered, records = [], Counter[int]()
    for task in tasks:
        found = counts[task.name]
        numbered.append(replace(task, first_row=whole.records))
        records.update(dict(found.records))
        whole.records += found.rows
        whole.stream_bytes += found.stream_bytes
        whole.batch_bytes += found.batch_bytes
    check_claims(source, source.splits, records)
    return ScanPlan.of(whole), numbered


def _look(columns: Columns, plan: ScanPlan) -> tuple[Any, TaskCounts]:
    plan = replace(plan, source=plan.source.quietly())  # The pass that reads the rows reports any problems.
    found = infer(plan.source, columns, splits=plan.splits)
    decoder = found.source.decoder
    numbers_rows = plan.source.options.row_index_name is not None
    rows = plan.count() if numbers_rows and not decoder.one_row_per_record else found.records
    return decoder.findings, TaskCounts(rows, list(found.counts.items()), found.stream_bytes, found.batch_bytes)
