"""Work in order, with the consumer's thread as one of the workers.

Writing a file is one thread's job and often the slowest step, so that thread must not have to fight for a core.
"""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, islice
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def map_shared(work: Callable[[Item], Result], items: Iterable[Item], threads: int) -> Generator[Result, None, None]:
    """`work(item)` for each item. The consumer draws the items, and takes one on whenever it would have to wait."""
    items = iter(items)
    first = deque(islice(items, 2 if threads > 1 else 0))
    alone = len(first) < 2  # Starting a thread takes longer than a small job.
    items = chain((first.popleft() for _ in range(len(first))), items)
    if alone:
        yield from map(work, items)
        return
    executor = ThreadPoolExecutor(threads - 1, "tfr_arrow")
    pending: deque[tuple[Future[Result], Item | None]] = deque()

    def take_one_on() -> None:
        for index, (future, item) in enumerate(pending):
            if item is not None and future.cancel():
                done: Future[Result] = Future()
                done.set_result(work(item))
                pending[index] = done, None
                return

    try:
        while True:
            pending.extend((executor.submit(work, item), item) for item in islice(items, threads + 3 - len(pending)))
            if not pending:
                return
            if not pending[0][0].done():
                take_one_on()
            yield pending.popleft()[0].result()
    finally:
        executor.shutdown(cancel_futures=True)
