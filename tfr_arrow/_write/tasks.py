"""`convert` as tasks that each write their own parts: to go on after a kill, or to run on a cluster.

The source is read twice, once for its exact schema and once to write. Every attempt at a task writes new hidden files,
and only those of the attempt that reported back are published, so a retry neither repeats nor loses rows.
"""

import pickle
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any, Self

import pyarrow as pa

from tfr_arrow._formats.columnar.sources import ColumnarSource, open_convertible
from tfr_arrow._write.plan import Target
from tfr_arrow._write.task_outputs import finished, publish_finished
from tfr_arrow.errors import TFRecordError
from tfr_arrow._core.options import ReadOptions
from tfr_arrow._core.decoder import Columns
from tfr_arrow._scan.dividing.first_pass import needs_census, take_census
from tfr_arrow._scan.dividing.tasks import Notes, Runner, Task, ThreadRunner, grouped, require_names, run_tasks, tasks_of, without_callbacks
from tfr_arrow._core.passes import Pass
from tfr_arrow._scan.plan import ScanPlan
from tfr_arrow._core.source import Source
from tfr_arrow._write.copying import keeps_records
from tfr_arrow._write.arranging import Sink
from tfr_arrow._storage.files import DataFile
from tfr_arrow._storage.journal import digest
from tfr_arrow._storage.outputs import OutputSet, Overwrite, WriteResult
from tfr_arrow._storage.resumable import FinishedPart, ResumableOutputs
from tfr_arrow._storage.stores import LocalStore, Store
from tfr_arrow._core.records import Split

ENGINES = ("threads", "ray")
# A task's stored bytes follow from the source's size alone, so that any machine or cluster can take a job over.
TASKS_WANTED, LEAST_TASK_BYTES, MOST_TASK_BYTES = 32, 16 << 20, 512 << 20
# These change no row of a conversion that succeeds.
FREE_OPTIONS = {"filesystem", "infer_schema_bytes", "max_columns", "max_errors", "on_problem", "progress", "threads"}


def convert_in_parts(
    source: Any,
    options: ReadOptions,
    store: Store,
    target: Target,
    columns: Columns,
    condition: Any,
    *,
    resume: bool,
    engine: str,
    overwrite: Overwrite,
) -> WriteResult:
    if engine not in ENGINES:
        raise ValueError(f"engine must be {' or '.join(map(repr, ENGINES))}, not {engine!r}")
    if target.name:
        raise ValueError(f"Ray and resume write a folder of parts: end {target.name!r} with /")
    opened = open_convertible(source, without_callbacks(options))
    require_names(opened.files)
    runner: Runner = ThreadRunner(options.workers)
    if engine == "ray":
        from tfr_arrow._engines.ray.tasks import RayRunner

        runner = RayRunner(options.threads)
    outputs = target.outputs(store, overwrite)
    outputs.keep_out_of(opened.files, target.likely_names)
    work = _Conversion(target, columns, condition, outputs, durable=resume)
    if not resume:
        with outputs:
            return publish_finished(target, outputs, _Driver(work, runner, {}, options).parts_of(opened))
    with ResumableOutputs(outputs, _job(opened, work)) as resumable:
        driver = _Driver(work, runner, resumable.journal, options)
        return resumable.finished or publish_finished(target, resumable, driver.parts_of(opened))


@dataclass(frozen=True)
class _ColumnarPlan:
    """Parquet or Arrow IPC files, which tasks take whole."""

    source: ColumnarSource

    def narrowed(self, splits: Sequence[Split], first_row: int) -> Self:
        return replace(self, source=replace(self.source, files=[split.file for split in splits]))

    def with_options(self, **changes: Any) -> Self:
        return replace(self, source=replace(self.source, options=replace(self.source.options, **changes)))

    def schema_of(self, columns: Columns) -> pa.Schema:
        return self.source.schema_of(columns)


@dataclass(frozen=True)
class _Conversion:
    """One task's work. `durable` parts survive a power cut, as any that a journal lists must."""

    target: Target
    columns: Columns
    condition: Any
    outputs: OutputSet
    durable: bool

    def __call__(self, plan: ScanPlan | _ColumnarPlan) -> tuple[list[FinishedPart], list[TFRecordError]]:
        problems: list[TFRecordError] = []
        sink = Sink(self.outputs.store, self.outputs.temporary, plan.source.options.workers)
        if isinstance(plan, ScanPlan):
            parts = self.target.write_scan(
                plan.with_options(on_problem=problems.append), self.columns, self.condition, sink
            )
        else:
            with closing(plan.source.batches(self.columns, self.condition)) as batches:
                parts = self.target.write(plan.schema_of(self.columns), batches, sink)
        for part in parts if self.durable else ():
            sink.store.sync(part.path)
        return finished(sink.store, parts), problems


@dataclass(frozen=True)
class _Driver:
    """Runs the tasks that are not in `notes`. `caller` has the options whose callbacks stay in this process."""

    work: _Conversion
    runner: Runner
    notes: Notes
    caller: ReadOptions

    def parts_of(self, source: Source | ColumnarSource) -> list[FinishedPart]:
        """All the parts, in order."""
        size = min(max(sum(file.size for file in source.files) // TASKS_WANTED, LEAST_TASK_BYTES), MOST_TASK_BYTES)
        if isinstance(source, Source):
            return self._converted(source, tasks_of(source, size, self.runner, self.notes))
        return self._written(_ColumnarPlan(source), grouped(map(Split.whole, source.files), size), self.work.columns)

    def _converted(self, source: Source, tasks: list[Task]) -> list[FinishedPart]:
        work, plan = self.work, ScanPlan(source, exact=False)
        decoded = work.columns
        if work.target.to == "tfrecord" and keeps_records(source, work.columns, work.target.options):
            decoded = work.target.options.partition_by
        if needs_census(source):
            inferred = decoded if work.condition is None else None
            plan, tasks = take_census(source, tasks, inferred, self.runner, self.notes, self.caller)
        return self._written(plan, tasks, decoded, Pass(replace(source, options=self.caller)))

    def _written(
        self, plan: ScanPlan | _ColumnarPlan, tasks: list[Task], decoded: Columns, reporter: Pass | None = None
    ) -> list[FinishedPart]:
        schema_id = _bytes_digest(plan.schema_of(decoded).serialize())
        notes, keys = self.notes, {task.name: f"wrote {task.name} {schema_id}" for task in tasks}
        left = [task for task in tasks if keys[task.name] not in notes]
        if reporter:
            reporter.problems = sum(notes[key]["problems"] for key in keys.values() if key in notes)
        with closing(run_tasks(self.runner, self.work, plan, left, self.caller.progress)) as results:
            for task, (parts, problems) in results:
                if reporter:
                    reporter.raise_or_report(problems, 0)
                notes[keys[task.name]] = {"parts": parts, "problems": len(problems)}
        return [FinishedPart(*part) for key in keys.values() for part in notes[key]["parts"]]


def _job(source: Source | ColumnarSource, work: _Conversion) -> dict[str, str]:
    """A digest of each thing that decides the output, under the name that users know it by."""
    options = dict(vars(source.options))
    options["source_compression"] = options.pop("compression")
    options = vars(work.target.options) | options | {"columns": work.columns}
    return {name: digest(repr(value)) for name, value in options.items() if name not in FREE_OPTIONS} | {
        "filter": _bytes_digest(pickle.dumps(work.condition, 5)),  # An expression's text leaves out long lists.
        "the input files": digest([_identity(file) for file in source.files]),
    }


def _identity(file: DataFile) -> Any:
    assert isinstance(file.origin, tuple)
    store, entry = file.origin
    version: Any = entry.version
    # The time alone, where the rest comes and goes: a disk's inode differs between machines, and S3 lists no ETag.
    stamp = version[2] if version and isinstance(store, LocalStore) else getattr(version, "seconds", version)
    return file.path, file.size, str(stamp), dict(file.partition)


def _bytes_digest(data: Any) -> str:
    return digest(memoryview(data).hex())
