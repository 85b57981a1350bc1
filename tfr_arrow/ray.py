"""TFRecord on Ray Data. It needs the `ray` extra, and files that every machine reaches by the same name."""

import os
from collections.abc import Sequence
from typing import Any

from tfr_arrow._engines.ray.tasks import RayRunner, cluster_cores
from tfr_arrow._write.plan import Target
from tfr_arrow._write.task_outputs import publish_finished
from tfr_arrow._core.options import ReadOptions, require_at_least
from tfr_arrow._scan.dividing.first_pass import needs_census, take_census
from tfr_arrow._scan.dividing.tasks import require_names, tasks_of, without_callbacks
from tfr_arrow._scan.opening.sources import open_source
from tfr_arrow._scan.plan import ScanPlan
from tfr_arrow._core.options_w import WriteOptions
from tfr_arrow._api.reading import as_columns
from tfr_arrow._storage.destinations import destination
from tfr_arrow._storage.outputs import Overwrite, WriteResult

__all__ = ["read_tfrecord", "write_tfrecord"]

# A task's stored bytes: enough to outweigh Ray's cost for it, and no more than Ray likes in a block.
LEAST_TASK_BYTES, MOST_TASK_BYTES = 16 << 20, 128 << 20
TASKS_A_CORE = 2


def read_tfrecord(
    source: Any,
    *,
    columns: Sequence[str] | None = None,
    task_bytes: int | None = None,
    concurrency: int | None = None,
    ray_remote_args: dict[str, Any] | None = None,
    **options: Any,
) -> Any:
    """A `ray.data.Dataset` with one schema. Its projections and filters are pushed down into the read.

    A task reads about `task_bytes` of files; by default that follows from the source's size and the cluster's.
    `concurrency` and `ray_remote_args` are Ray's, and `options` are the fields of `ReadOptions`. The schema comes from
    a sample of `infer_schema_bytes`; with None, the cluster first reads everything to infer it.
    """
    from ray.data import read_datasource

    from tfr_arrow._engines.ray.source import TFRecordDatasource

    require_at_least(1, "task_bytes", task_bytes)
    caller, wanted = ReadOptions(**options), as_columns(columns)
    opened = open_source(source, without_callbacks(caller))
    require_names(opened.files)

    share = sum(file.size for file in opened.files) // (TASKS_A_CORE * cluster_cores()) + 1
    runner = RayRunner(caller.threads)
    tasks = tasks_of(opened, task_bytes or min(max(share, LEAST_TASK_BYTES), MOST_TASK_BYTES), runner, {})
    if (
        caller.row_index_name is not None
        or opened.claims
        or (caller.infer_schema_bytes is None and needs_census(opened))
    ):
        plan, tasks = take_census(opened, tasks, wanted, runner, {}, caller)
    else:
        plan = ScanPlan.for_engine(opened, wanted)
    return read_datasource(
        TFRecordDatasource(plan.with_options(on_problem=caller.on_problem), tasks, wanted),
        override_num_blocks=len(tasks),  # Or Ray would cut the blocks up, and not fuse the read with what follows.
        num_cpus=caller.threads,
        concurrency=concurrency,
        ray_remote_args=ray_remote_args,
    )


def write_tfrecord(
    dataset: Any,
    dest: str | os.PathLike[str],
    *,
    overwrite: Overwrite = False,
    filesystem: Any = None,
    concurrency: int | None = None,
    ray_remote_args: dict[str, Any] | None = None,
    **options: Any,
) -> WriteResult:
    """Write a `ray.data.Dataset` as a folder of parts, which appears whole or not at all.

    `concurrency` and `ray_remote_args` are Ray's. `options` are those of `tfr_arrow.write_tfrecord`, except `shards`
    and `shuffle`, which the dataset's own `repartition` and `random_shuffle` replace.
    """
    from tfr_arrow._engines.ray.sink import TFRecordDatasink

    writing = WriteOptions(**options)
    place = destination(dest, filesystem)
    place.refuse_standard_output("Ray")
    if place.shards or writing.shards or writing.shuffle is not None:
        raise ValueError("shards and shuffle do not apply on Ray: call the dataset's repartition or random_shuffle")
    target = Target.of("tfrecord", place._replace(path=place.path.rstrip("/") + "/"), writing)
    with target.outputs(place.store, overwrite) as outputs:
        sink = TFRecordDatasink(target, outputs)
        dataset.write_datasink(sink, concurrency=concurrency, ray_remote_args=ray_remote_args)
        return publish_finished(target, outputs, sink.parts)
