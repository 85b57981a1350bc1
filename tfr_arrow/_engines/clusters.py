"""What the readers and writers of Ray and Spark share."""

import os
from collections.abc import Iterable

import pyarrow as pa

from tfr_arrow._core.decoder import Columns
from tfr_arrow._core.formats import Source
from tfr_arrow._core.options import WriteOptions
from tfr_arrow._core.outputs import Output, Sink
from tfr_arrow._scan.dividing.tasks import Runner, Task, needs_first_pass, run_first_pass, tasks_of
from tfr_arrow._scan.plan import ScanPlan
from tfr_arrow._storage.destinations import Destination, destination
from tfr_arrow._storage.outputs import OutputSet
from tfr_arrow._storage.resumable import FinishedPart
from tfr_arrow._write.plan import write_batches
from tfr_arrow._write.tasks import finished

# Tasks that wait for a core keep workers fed, and tell an autoscaler to grow the cluster.
TASKS_PER_CORE, LEAST_TASKS = 2, 16
# A task reads enough to outweigh the cost of starting it, and no more than the engines like to have in a partition.
LEAST_TASK_BYTES, MOST_TASK_BYTES = 16 << 20, 128 << 20


def even_task_bytes(source: Source, tasks: int) -> int:
    """With some room to spare, shards that differ a little in size do not make an extra task."""
    even_size = sum(file.size for file in source.files) // tasks
    return min(max(even_size + even_size // 16, LEAST_TASK_BYTES), MOST_TASK_BYTES)


def plan_read(source: Source, columns: Columns, task_bytes: int, runner: Runner) -> tuple[ScanPlan, list[Task]]:
    """The plan and its tasks. The cluster first reads everything if a sample will not do."""
    options = source.options
    tasks = tasks_of(source, task_bytes, runner, {})
    is_exact = options.infer_schema_bytes is None and needs_first_pass(source)
    if is_exact or source.claims or options.row_index_name is not None:
        return run_first_pass(source, tasks, columns, runner, {})
    return ScanPlan.for_engine(source, columns), tasks


def folder_of_parts(dest: str | os.PathLike[str], options: WriteOptions, engine: str, instead: str) -> Destination:
    """The folder that an engine writes. `instead` names its own ways to shard and shuffle, for the error."""
    place = destination(dest, options.filesystem)
    place.refuse_standard_output(engine)
    if place.shards or options.shards or options.shuffle is not None:
        raise ValueError(f"shards and shuffle do not apply on {engine}: call {instead}")
    return place._replace(path=place.path.rstrip("/") + "/")


def write_parts(
    output: Output, outputs: OutputSet, schema: pa.Schema, batches: Iterable[pa.RecordBatch]
) -> list[FinishedPart]:
    """Write one task's rows to new hidden files, on one core."""
    return finished(outputs.store, write_batches(output, schema, batches, Sink(outputs.store, outputs.temporary, 1)))
