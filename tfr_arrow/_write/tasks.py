"""A conversion as tasks that each write their own parts, so that it can resume after a kill or run on a cluster.

The source is read twice, once for its exact schema and once to write. Every attempt at a task writes new hidden files,
and only those of the attempt that reported back are published, so a retry neither repeats nor loses rows.
"""

import pickle
import posixpath
import struct
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from tfr_arrow._core.formats import Source
from tfr_arrow._core.options import ReadKeywords, RecordKeywords, WriteOptions, declared_in
from tfr_arrow._core.outputs import Output, Part, Sink
from tfr_arrow._core.run import Run
from tfr_arrow._scan.dividing.tasks import Notes, Runner, Task, needs_first_pass, run_first_pass, run_tasks, tasks_of
from tfr_arrow._scan.inference import infer
from tfr_arrow._scan.plan import ScanPlan
from tfr_arrow._storage.files import DataFile
from tfr_arrow._storage.journal import digest
from tfr_arrow._storage.outputs import OutputSet, WriteResult
from tfr_arrow._storage.resumable import FinishedPart, ResumableOutputs, entries_by_name
from tfr_arrow._storage.stores import LocalStore, Store, join
from tfr_arrow._write.plan import publish
from tfr_arrow._write.projection import Projection
from tfr_arrow._write.scans import columns_to_decode, write_scan
from tfr_arrow.errors import TFRecordError

# The size of a task depends only on the source's size, so that any machine or cluster can resume a job.
TASKS_WANTED, LEAST_TASK_BYTES, MOST_TASK_BYTES = 32, 16 << 20, 512 << 20
# A journal always has a digest for these options. Later ones get one only if set, so that older journals still match.
ALWAYS_NOTED = frozenset({
    "compression", "compression_level", "shards", "max_rows_per_file", "max_bytes_per_file", "partition_by",
    "feature_lists", "payload", "plain", "shuffle", "schema", "schema_overrides", "scalars", "include_file_paths",
    "row_index_name", "offset_name", "tensors", "split", "on_error", "max_record_bytes", "max_depth",
})  # fmt: skip
# What a task reports: its files, and the problems that it skipped.
Written = tuple[list[FinishedPart], list[TFRecordError]]


def convert_in_tasks(
    source: Source, output: Output, projection: Projection, condition: Any, runner: Runner, *, resume: bool
) -> WriteResult:
    outputs = output.output_set()
    outputs.keep_out_of(source.files, output.likely_names)
    work = _Conversion(output, projection, condition, outputs, durable=resume)
    if not resume:
        with outputs:
            return publish_finished(output, outputs, _run_all(source, work, runner, {}))
    with ResumableOutputs(outputs, _job(source, work)) as resumable:
        return resumable.finished or publish_finished(
            output, resumable, _run_all(source, work, runner, resumable.journal)
        )


@dataclass(frozen=True)
class _Conversion:
    """One task's work. `durable` parts survive a power cut, as any that a journal lists must."""

    output: Output
    projection: Projection
    condition: Any
    outputs: OutputSet
    durable: bool

    def __call__(self, plan: ScanPlan) -> Written:
        run = (plan.source.run or Run(plan.source.options)).rehearsal(keeps=True)
        sink = Sink(self.outputs.store, self.outputs.temporary, plan.source.options.workers)
        [parts] = write_scan([(self.output, sink)], plan.within(run), self.projection, self.condition)
        for part in parts if self.durable else ():
            sink.store.sync(part.path)
        return finished(sink.store, parts), run.problems


def _run_all(source: Source, work: _Conversion, runner: Runner, notes: Notes) -> list[FinishedPart]:
    tasks = tasks_of(source, task_bytes(source), runner, notes)
    decoded = columns_to_decode(work.output, source, work.projection)
    if needs_first_pass(source):
        plan, tasks = run_first_pass(source, tasks, decoded if work.condition is None else None, runner, notes)
    else:
        plan = ScanPlan.of(infer(source, decoded))
    return run_writes(work, plan, plan.schema_of(decoded), tasks, runner, notes)


def task_bytes(source: Source) -> int:
    return min(max(sum(file.size for file in source.files) // TASKS_WANTED, LEAST_TASK_BYTES), MOST_TASK_BYTES)


def run_writes(
    work: Callable[[ScanPlan], Written], plan: ScanPlan, schema: pa.Schema, tasks: Sequence[Task], runner: Runner,
    notes: Notes,
) -> list[FinishedPart]:  # fmt: skip
    """Run the tasks that `notes` does not list as written with this schema, and return all the parts in order."""
    run, schema_id = plan.source.run, _bytes_digest(schema.serialize())
    assert run is not None
    keys = {task.name: f"wrote {task.name} {schema_id}" for task in tasks}
    run.problem_count += sum(notes[key]["problems"] for key in keys.values() if key in notes)
    with closing(run_tasks(runner, work, plan, [task for task in tasks if keys[task.name] not in notes])) as results:
        for task, (parts, problems) in results:
            for problem in problems:
                run.report(problem)
            notes[keys[task.name]] = {"parts": parts, "problems": len(problems)}
    return [FinishedPart(*part) for key in keys.values() for part in notes[key]["parts"]]


def finished(store: Store, parts: Iterable[Part]) -> list[FinishedPart]:
    """What a task reports of the files that it has closed."""
    reports = []
    for part in parts:
        entry = store.entry(part.path)
        if entry is None or entry.size is None:
            raise _missing(store, part.path)
        reports.append(FinishedPart(part.folder, posixpath.basename(part.path), part.rows, entry.size))
    return reports


def publish_finished(output: Output, outputs: OutputSet, parts: Sequence[FinishedPart]) -> WriteResult:
    """Publish the parts that have rows. If none has, the first is published for the sake of its schema."""
    parts = [part for part in parts if part.rows] or parts[:1]
    entries = entries_by_name(outputs.store, outputs.folder)
    for part in parts:
        if not part.is_among(entries):
            raise _missing(outputs.store, join(outputs.folder, part.temporary))
    return publish(
        output, outputs, [Part(part.below, join(outputs.folder, part.temporary), part.rows) for part in parts]
    )


def _missing(store: Store, path: str) -> TFRecordError:
    reason = "a finished part is missing; all machines must share this folder, and only one job may write it at a time"
    return TFRecordError(reason, store.shown(path))


def _job(source: Source, work: _Conversion) -> dict[str, str]:
    """A digest of each thing that decides the output, under the name that users know it by. This is a stored format."""
    projection = work.projection
    values: dict[str, Any] = {"columns": projection.columns}
    values |= {name: value for name in ("exclude", "rename") if (value := getattr(projection, name))}
    return job_digests(source, values, work.output.options, work.condition)


def job_digests(source: Source, own: dict[str, Any], writing: WriteOptions, condition: Any) -> dict[str, str]:
    """The digests of a job's `own` values, and of its options, filter and files."""
    values = dict(own)
    for keywords, options in ((RecordKeywords, writing), (ReadKeywords, source.options)):
        for name, option in declared_in(keywords).items():
            if option.changes_rows and (name in ALWAYS_NOTED or getattr(options, name) != option.default):
                is_the_sources = name == "compression" and keywords is ReadKeywords
                values["source_compression" if is_the_sources else name] = getattr(options, name)
    return {name: digest(repr(value)) for name, value in values.items()} | {
        "filter": _bytes_digest(_filter_bytes(condition)),
        "the input files": digest([_identity(file) for file in source.files]),
    }


def _filter_bytes(condition: Any) -> bytes:
    """The bytes whose digest stands for a filter. An expression is pickled, since its text leaves out long lists.

    For SQL, journals of version 1 hold the digest of a pickled class that no longer exists, so this builds the pickle.
    """
    if not isinstance(condition, str):
        return pickle.dumps(condition, 5)
    text = pickle.dumps(condition, 5)[11:-1]
    body = b"\x8c\x17tfr_arrow.engines.where\x94\x8c\x05Where\x94\x93\x94)\x81\x94}\x94\x8c\x04text\x94" + text + b"sb."
    return b"\x80\x05\x95" + struct.pack("<Q", len(body)) + body


def _identity(file: DataFile) -> Any:
    assert isinstance(file.origin, tuple)
    store, entry = file.origin
    version: Any = entry.version
    # Only the time of the last change is stable: an inode differs between machines, and S3's listing has no ETag.
    stamp = version[2] if version and isinstance(store, LocalStore) else getattr(version, "seconds", version)
    return file.path, file.size, str(stamp), dict(file.partition)


def _bytes_digest(data: Any) -> str:
    return digest(memoryview(data).hex())
