"""Run tasks on Ray, which retries those whose worker dies."""

from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import Any

from tfr_arrow._engines.clusters import LEAST_TASKS, TASKS_PER_CORE
from tfr_arrow._scan.dividing.tasks import Cancel
from tfr_arrow._scan.plan import ScanPlan
from tfr_arrow.errors import needing

with needing("tfr-arrow[ray]", "running on Ray"):
    import ray


@ray.remote
def _tfr_arrow_task(work: Callable[[ScanPlan], Any], plan: ScanPlan) -> Any:
    return work(plan)


def cluster_cores() -> int:
    """Like Ray's own calls, this connects to a cluster or starts one if the caller has not."""
    if not ray.is_initialized():
        ray.init()
    return max(int(ray.cluster_resources().get("CPU", 0)), 1)


class RayRunner:
    """Each task has as many cores as `threads`, by default one."""

    def __init__(self, threads: int | None) -> None:
        self.cores_each = threads or 1
        self._task = _tfr_arrow_task.options(num_cpus=self.cores_each)

    @property
    def slots(self) -> int:
        return max(TASKS_PER_CORE * cluster_cores() // self.cores_each, LEAST_TASKS)

    def threads_each(self, tasks: int) -> int:
        return self.cores_each

    def start(self, work: Callable[[ScanPlan], Any], plan: ScanPlan) -> tuple[Future[Any], Cancel]:
        reference = self._task.remote(work, plan)
        result: Future[Any] = Future()
        reference.future().add_done_callback(partial(_unwrap, result))
        return result, partial(ray.cancel, reference)


def _unwrap(result: Future[Any], finished: Future[Any]) -> None:
    """Give the caller the error that one machine would have raised."""
    if (error := finished.exception()) is None:
        result.set_result(finished.result())
    else:
        result.set_exception(error.cause if isinstance(error, ray.exceptions.RayTaskError) else error)
