"""TFRecord on Ray Data. It needs the `ray` extra, and files that every machine reaches by the same name."""

import os
from collections.abc import Sequence
from typing import Any, Unpack

from tfr_arrow._core.options import ReadKeywords, ReadOptions, RecordKeywords, WriteOptions, public, require_at_least
from tfr_arrow._engines.clusters import TASKS_PER_CORE, even_task_bytes, folder_of_parts, plan_read
from tfr_arrow._formats.registry import format_named
from tfr_arrow._scan.dividing.tasks import open_for_tasks
from tfr_arrow._scan.plan import as_columns
from tfr_arrow._storage.outputs import WriteResult
from tfr_arrow._write.plan import output_at
from tfr_arrow._write.tasks import publish_finished
from tfr_arrow.errors import needing

__all__ = ["read_tfrecord", "write_tfrecord"]


@public
def read_tfrecord(
    source: Any,
    *,
    columns: Sequence[str] | None = None,
    task_bytes: int | None = None,
    concurrency: int | None = None,
    ray_remote_args: dict[str, Any] | None = None,
    **options: Unpack[ReadKeywords],
) -> Any:
    """Read a source as a `ray.data.Dataset`. Only the columns and rows that the dataset selects are decoded.

    - `task_bytes` is about how much of the files one task reads. By default it depends on the sizes of the source and
      the cluster.
    - `concurrency` and `ray_remote_args` are passed on to Ray.

    The types are inferred from a sample, whose size is `infer_schema_bytes`. If that is None, the cluster first reads
    every record to infer them.
    """
    with needing("tfr-arrow[ray]", "reading into Ray Data"):
        from ray.data import read_datasource

    from tfr_arrow._engines.ray.data import TFRecordDatasource
    from tfr_arrow._engines.ray.tasks import RayRunner, cluster_cores

    require_at_least(1, "task_bytes", task_bytes)
    caller, wanted = ReadOptions(**options), as_columns(columns)
    opened = open_for_tasks(source, caller)
    size = task_bytes or even_task_bytes(opened, TASKS_PER_CORE * cluster_cores())
    plan, tasks = plan_read(opened, wanted, size, RayRunner(caller.threads))
    return read_datasource(
        TFRecordDatasource(plan.within(None).with_options(on_problem=caller.on_problem), tasks, wanted),
        override_num_blocks=len(tasks),  # Or Ray would cut the blocks up, and not fuse the read with what follows.
        num_cpus=caller.threads,
        concurrency=concurrency,
        ray_remote_args=ray_remote_args,
    )


@public
def write_tfrecord(
    dataset: Any,
    dest: str | os.PathLike[str],
    *,
    concurrency: int | None = None,
    ray_remote_args: dict[str, Any] | None = None,
    **options: Unpack[RecordKeywords],
) -> WriteResult:
    """Write a `ray.data.Dataset` as a folder of TFRecord files, which appears whole or not at all.

    `concurrency` and `ray_remote_args` are passed on to Ray. In place of `shards` and `shuffle`, use the dataset's own
    `repartition` and `random_shuffle`.
    """
    with needing("tfr-arrow[ray]", "writing from Ray Data"):
        from tfr_arrow._engines.ray.data import TFRecordDatasink

    writing = WriteOptions(**options)
    place = folder_of_parts(dest, writing, "Ray", "the dataset's repartition or random_shuffle")
    output = output_at(format_named("tfrecord"), place, writing)
    with output.output_set() as outputs:
        sink = TFRecordDatasink(output, outputs)
        dataset.write_datasink(sink, concurrency=concurrency, ray_remote_args=ray_remote_args)
        return publish_finished(output, outputs, sink.parts)
