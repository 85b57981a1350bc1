"""Work in order, with the consumer's thread as one of the workers.

Writing a file is one thread's job and often the slowest step, so that thread must not have to fight for a core.
"""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future
from itertools import chain, islice
from typing import TypeVar

from tfr_arrow.storage.workers import Workers

Item = TypeVar("Item")
Result = TypeVar("Result")


def map_shared(
    work: Callable[[Item], Result], items: Iterable[Item], threads: int, spare: int = 3
) -> Generator[Result, None, None]:
    """`work(item)` for each item, with one in hand for each thread and `spare` more.

    The consumer draws the items, so Ctrl-C reaches a slow source, and takes one on whenever it would have to wait.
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

    def take_one_on() -> None:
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
                take_one_on()
            yield pending.popleft()[0].result()
    finally:
        executor.shutdown(cancel_futures=True)
