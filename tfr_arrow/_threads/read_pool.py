"""The pool for reads: its threads work on several streams of items at once, and the results come in order.

Only one thread at a time draws from a stream, and it then works on what it drew, while the data is in its cache. So
one gzip file is inflated by one thread and decoded by the others, and several files are inflated side by side.
Threads last as long as the iteration: nothing is left to break a fork.
"""

import atexit
import math
import os
import threading
import weakref
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


@dataclass(slots=True)
class _Cell:
    """Holds one item's place in the order until its result or its error is ready."""

    ready: bool = False
    result: Any = None
    error: BaseException | None = None
    weight: int = 0

    def take_error(self) -> Any:
        """If the cell kept the error, its traceback would form a cycle that keeps the failed work's buffers alive."""
        error, self.error = self.error, None
        return error


@dataclass(slots=True)
class _Stream:
    items: Iterator[Any]
    cells: deque[_Cell] = field(default_factory=deque)
    busy: bool = False
    ended: bool = False


def ordered_map(
    work: Callable[[Item], Result],
    streams: Iterable[Iterable[Item]],
    threads: int,
    *,
    weigh: Callable[[Result], int] = lambda result: 0,
    budget: float = math.inf,
    cautious: bool = False,
) -> Generator[Result, None, None]:
    """`work(item)` for each item of each stream. An exception is raised in its turn.

    Work runs a few items ahead in the stream being consumed, and in later streams until the waiting results weigh
    `budget`. With `cautious` it starts with no lead at all, for a consumer that may want only the first result.
    `streams` itself must be quick to iterate.
    """
    if threads == 1:
        yield from (work(item) for stream in streams for item in stream)
        return
    pool = _Pool(work, iter(streams), threads, weigh, budget, 1 if cautious else math.inf)
    try:
        yield from pool.results()
    finally:
        pool.stop()


def prefetched(make: Callable[[Callable[[], bool]], Generator[Item, None, None]]) -> Generator[Item, None, None]:
    """The items of `make(is_stopped)`, each made on another thread while the last is in use. None wait in a queue."""
    items = make(lambda: pool.stopped)
    pool: _Pool[Item, Item] = _Pool(lambda item: item, iter([items]), 1, lambda item: 1, 1, math.inf)
    try:
        yield from pool.results()
    finally:
        # The garbage collector may close an abandoned reader from a thread that the pool's is waiting for.
        if pool.stop(wait=not threading.current_thread().name.startswith("tfr_arrow")):
            items.close()


class _Pool(Generic[Item, Result]):
    """`lead` is how many items may be worked on ahead of the consumer. It doubles with each result that is taken.

    `open` has the streams that the consumer has not finished, in order, and `drawable` those that may have more items.
    `waiting` and `weight` measure the results that it has not taken.
    """

    def __init__(
        self,
        work: Callable[[Item], Result],
        streams: Iterator[Iterable[Item]],
        threads: int,
        weigh: Callable[[Result], int],
        budget: float,
        lead: float,
    ) -> None:
        self.work, self.unopened, self.weigh, self.budget, self.lead = work, streams, weigh, budget, lead
        self.thread_limit = threads
        self.threads: list[threading.Thread] = []
        self.open: deque[_Stream] = deque()
        self.drawable: list[_Stream] = []
        self.waiting = self.weight = 0
        self.stopped = False
        self.process = os.getpid()
        lock = threading.RLock()
        self.has_job, self.has_result = threading.Condition(lock), threading.Condition(lock)
        _running.add(self)

    def results(self) -> Iterator[Result]:
        while cell := self._next_cell():
            if cell.error:
                raise cell.take_error()
            yield cell.result
            del cell
            self.lead *= 2.0

    def stop(self, *, wait: bool = True) -> bool:
        """Returns whether the threads have ended."""
        if os.getpid() != self.process:  # A fork has none of the threads, and one of them may have held the lock.
            return False
        with self.has_job:
            self.stopped = True
            self.has_job.notify_all()
            self.has_result.notify_all()
        # The garbage collector may close an abandoned reader from one of its own threads.
        wait &= threading.current_thread() not in self.threads
        for thread in self.threads if wait else ():
            thread.join()
        self.open.clear()
        self.drawable.clear()
        return wait

    def _next_cell(self) -> _Cell | None:
        if os.getpid() != self.process:
            raise RuntimeError("a reader that was started before a fork cannot go on after it; open a new one")
        with self.has_result:
            while self.open or self._open_stream():
                head = self.open[0]
                if self.stopped:
                    break
                if head.ended and not head.cells:
                    self.open.popleft()
                elif head.cells and head.cells[0].ready:
                    self.waiting -= 1
                    self.weight -= head.cells[0].weight
                    if self.lead > 1:
                        self._wake()
                    return head.cells.popleft()
                else:
                    self._wake()
                    self.has_result.wait()
            if self.stopped:
                raise RuntimeError("the interpreter is shutting down")
        return None

    def _wake(self) -> None:
        """A thread that finds a job wakes the next. Waking them all would cost more than reading a small file."""
        self.has_job.notify()
        while len(self.threads) < min(self.thread_limit, self.lead):
            thread = threading.Thread(target=self._run, name="tfr_arrow", daemon=True)
            thread.start()
            self.threads.append(thread)

    def _open_stream(self) -> _Stream | None:
        try:
            stream = _Stream(iter(next(self.unopened)))
        except StopIteration:
            return None
        except BaseException as error:
            self.open.append(_Stream(iter(()), deque([_Cell(True, error=error)]), ended=True))
            return self.open[-1]
        self.open.append(stream)
        self.drawable.append(stream)
        return stream

    def _head_has_room(self) -> bool:
        cells = self.open[0].cells
        is_light = not cells or sum(cell.weight for cell in cells) < self.budget / 4
        # The consumer may wait some milliseconds for a core. If it keeps every result, the threads need not wait too.
        most = 4 * self.thread_limit if self.budget == math.inf else self.thread_limit + 2
        return is_light and len(cells) < min(self.lead, most)

    def _next_job(self) -> _Stream | None:
        has_room = self.waiting < self.lead and self.weight < self.budget
        for stream in self.drawable:
            admitted = self._head_has_room() if stream is self.open[0] else has_room
            if admitted and not stream.busy:
                return stream
        # Later streams are worth their memory only while the earlier ones keep their threads busy.
        if has_room and all(stream.busy for stream in self.drawable) and len(self.open) < 4 * self.thread_limit:
            opened = self._open_stream()
            return opened if opened and not opened.ended else None
        return None

    def _run(self) -> None:
        while True:
            with self.has_job:
                while not self.stopped and (stream := self._next_job()) is None:
                    self.has_job.wait()
                if self.stopped or stream is None:
                    return
                cell = _Cell()
                stream.busy = True
                stream.cells.append(cell)
                self.waiting += 1
                self.has_job.notify()
            self._do(stream, cell)

    def _do(self, stream: _Stream, cell: _Cell) -> None:
        drawn = []
        try:
            try:
                drawn.append(next(stream.items))
            except StopIteration:
                pass
            except BaseException as error:
                cell.error = error
            with self.has_job:
                stream.busy, stream.ended = False, not drawn
                if stream.ended and not self.stopped:
                    self.drawable.remove(stream)
                if stream.ended and not cell.error:
                    stream.cells.pop()
                    self.waiting -= 1
                self.has_job.notify()
            if drawn:
                cell.result = self.work(drawn.pop())
                cell.weight = self.weigh(cell.result)
        except BaseException as error:
            cell.error = error
        with self.has_result:
            cell.ready = True
            self.weight += cell.weight
            self.has_result.notify()


_running: weakref.WeakSet[_Pool] = weakref.WeakSet()


@atexit.register
def _stop_all() -> None:
    # A daemon thread that comes back from a kernel while the interpreter is being torn down can abort the process.
    for pool in list(_running):
        pool.stop()
