"""Run tasks on Spark, which retries those whose worker dies. Each is a job of its own, so it reports as it ends."""

import secrets
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import Any

from pyspark import inheritable_thread_target
from pyspark.sql import SparkSession

from tfr_arrow._engines.clusters import LEAST_TASKS, TASKS_PER_CORE
from tfr_arrow._scan.dividing.tasks import Cancel
from tfr_arrow._scan.plan import ScanPlan
from tfr_arrow._threads.write_pool import Workers

# Each job has a thread that waits for it, in Python and in Java.
MOST_JOBS = 1024


class SparkRunner:
    """Each task uses `threads` threads, by default one. Without `spark`, the session is the active one or a new one."""

    def __init__(self, threads: int | None, spark: SparkSession | None = None) -> None:
        self.threads = threads or 1
        self.spark = spark or SparkSession.builder.getOrCreate()

    @property
    def slots(self) -> int:
        return min(max(TASKS_PER_CORE * self.spark.sparkContext.defaultParallelism, LEAST_TASKS), MOST_JOBS)

    def threads_each(self, tasks: int) -> int:
        return self.threads

    def start(self, work: Callable[[ScanPlan], Any], plan: ScanPlan) -> tuple[Future[Any], Cancel]:
        context, tag = self.spark.sparkContext, f"tfr_arrow-{secrets.token_hex(8)}"

        def run_job() -> Any:
            context.addJobTag(tag)
            [(result, error)] = context.parallelize([None], 1).map(lambda _: _attempt(work, plan)).collect()
            if error:
                raise error
            return result

        executor = Workers(1)
        # The job keeps the caller's job group and scheduler pool.
        future = executor.submit(inheritable_thread_target(self.spark)(run_job))
        executor.shutdown(wait=False)
        return future, partial(context.cancelJobsWithTag, tag)


def _attempt(work: Callable[[ScanPlan], Any], plan: ScanPlan) -> tuple[Any, Exception | None]:
    """Spark would pass on only an error's text. As a result, it reaches the caller with its class and its fields."""
    try:
        return work(plan), None
    except Exception as error:
        return None, error
