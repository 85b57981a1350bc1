"""The pool for writes: the caller's own thread draws the items, and shares the work on them with the pool's threads.

Reads use another pool, whose threads draw their own items. A write cannot, because its items come from a user's stream,
which may work only on the user's thread. And writing a file is one thread's job, so that thread must not have to
compete for a core with as many others as there are cores.
"""

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Executor, Future
from functools import partial
from itertools import chain, islice
from typing import Any, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

# Python waits for these threads at exit, so one that has been idle this long ends by itself.
IDLE_SECONDS = 0.1


class Workers(Executor):
    """Stands in for `ThreadPoolExecutor`, which refuses work once the main thread has ended."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._jobs: deque[tuple[Future[Any], Callable[[], Any]]] = deque()
        self._threads: set[threading.Thread] = set()
        self._changed = threading.Condition()
        self._idle = 0
        self._closed = False

    def submit(self, work: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        future: Future[Any] = Future()
        job = partial(work, *args, **kwargs)
        if _exit_will_not_wait():
            _run(future, job)
            return future
        with self._changed:
            self._jobs.append((future, job))
            self._changed.notify()
            if len(self._jobs) > self._idle and len(self._threads) < self._limit:
                thread = threading.Thread(target=self._serve, name="tfr_arrow", daemon=False)
                thread.start()
                self._threads.add(thread)
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        with self._changed:
            self._closed = True
            while cancel_futures and self._jobs:
                self._jobs.pop()[0].cancel()
            self._changed.notify_all()
            threads = self._threads - {threading.current_thread()}
        for thread in threads if wait else ():
            thread.join()

    def _serve(self) -> None:
        while job := self._next_job():
            _run(*job)
            del job

    def _next_job(self) -> tuple[Future[Any], Callable[[], Any]] | None:
        with self._changed:
            self._idle += 1
            self._changed.wait_for(lambda: self._jobs or self._closed, IDLE_SECONDS)
            self._idle -= 1
            if self._jobs:
                return self._jobs.popleft()
            self._threads.discard(threading.current_thread())
            return None


def _exit_will_not_wait() -> bool:
    """Whether the caller is a daemon or an exit hook after the main thread's end. Neither may start more threads."""
    caller, main = threading.current_thread(), threading.main_thread()
    return (caller.daemon or caller is main) and not main.is_alive()


def _run(future: Future[Any], job: Callable[[], Any]) -> None:
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(job())
        except BaseException as error:
            future.set_exception(error)
            del future, job  # The error's traceback holds this frame, and a cycle would pin the job's buffers.


def map_shared(
    work: Callable[[Item], Result], items: Iterable[Item], threads: int, spare: int = 3
) -> Generator[Result, None, None]:
    """`work(item)` for each item, in order. One item for each thread, and `spare` more, are drawn ahead.

    Whenever the caller would have to wait for a result, it works on an item itself.
    """
    # An item is taken out of its box to be worked on, so that nothing else keeps it in memory.
    boxes = map(lambda item: [item], items)  # noqa: C417
    first = list(islice(boxes, 2 if threads > 1 else 0))
    rest = chain(first, boxes)

    def run(box: list[Item]) -> Result:
        return work(box.pop())

    if len(first) < 2:  # Starting a thread takes longer than a small job.
        yield from map(run, rest)
        return
    executor = Workers(threads - 1)
    pending: deque[tuple[Future[Result], list[Item]]] = deque()

    def work_on_one_here() -> None:
        for index, (future, box) in enumerate(pending):
            if future.cancel():
                pending[index] = (done := Future[Result]()), box
                try:
                    done.set_result(run(box))
                except Exception as error:  # It is raised in its turn.
                    done.set_exception(error)
                return

    try:
        while True:
            pending.extend((executor.submit(run, box), box) for box in islice(rest, threads + spare - len(pending)))
            if not pending:
                return
            if not pending[0][0].done():
                work_on_one_here()
            yield pending.popleft()[0].result()
    finally:
        executor.shutdown(cancel_futures=True)
