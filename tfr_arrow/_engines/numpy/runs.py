"""One reader's run through its batches: the iterator that users hold, and the threads that work ahead of it."""

from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import closing
from functools import partial
from itertools import islice
from typing import Any, NamedTuple, Self

from tfr_arrow._core.formats import Source
from tfr_arrow._core.passes import LOOKAHEAD_BYTES_A_THREAD
from tfr_arrow._core.run import Run
from tfr_arrow._engines.numpy.batches import Arranger, Batch, Cut, Slab
from tfr_arrow._engines.numpy.epochs import Epochs
from tfr_arrow._engines.numpy.global_order import GlobalOrder
from tfr_arrow._engines.numpy.loader import Loader, Seat, Start
from tfr_arrow._engines.numpy.pieces import EpochEnd, Task
from tfr_arrow._engines.numpy.resuming import restored, state_of
from tfr_arrow._threads.read_pool import ordered_map, prefetched
from tfr_arrow.errors import TFRecordError


class TrainingBatches(Iterator[Batch]):
    """Made by `tfr_arrow.training_batches`. Its threads run from the first batch until it is closed or dropped."""

    def __init__(self, loader: Loader, seat: Seat, start: Start, threads: int | None = None) -> None:
        self._loader, self._seat = loader, seat
        self._threads = threads or loader.plan.source.options.threads
        self._begin(start)

    def _begin(self, start: Start) -> None:
        self._start, self._given = start, 0
        self._position: Callable[[], Any] = start.position.copy
        self._cuts = _cuts(self._loader, self._seat, start, self._threads)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Batch:
        batch, position, stop = next(self._cuts)
        self._position, self._given = partial(position, stop), self._given + 1
        return batch

    def state_dict(self) -> dict[str, Any]:
        """Where the run is, after the last batch that it gave. The state is small, and suits `json.dumps`."""
        here = self._start._replace(position=self._position(), batches=self._start.batches + self._given)
        return state_of(self._loader, self._seat, here)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on from a saved state. One of other files or arguments is a `ValueError` that says what differs."""
        start = restored(self._loader, self._seat, state)
        self.close()
        self._begin(start)

    def close(self) -> None:
        self._cuts.close()


def _cuts(loader: Loader, seat: Seat, start: Start, threads: int | None) -> Generator[Cut, None, None]:
    order, most = loader.order(seat, start, threads)
    arranger, request = Arranger(loader.chosen), loader.request
    source = loader.plan.with_options(threads=threads).source
    with closing(prefetched(partial(_slabs, order, arranger, source))) as slabs:
        yield from islice(arranger.batches(slabs, request.batch_size, request.drop_last), most)


def _slabs(
    order: Epochs | GlobalOrder, arranger: Arranger, source: Source, is_stopped: Callable[[], bool]
) -> Generator[Slab, None, None]:
    """Do the order's tasks on all threads, and give their slabs in turn."""
    threads, has_rows = source.options.workers, False
    work, budget = partial(_done, arranger), threads * LOOKAHEAD_BYTES_A_THREAD
    with (
        closing(order.tasks(is_stopped)) as tasks,
        closing(ordered_map(work, [tasks], threads, weigh=lambda done: done.size, budget=budget)) as results,
    ):
        for slabs, _, problems, run, end in results:
            if is_stopped() or (end and end.was_whole and not has_rows):
                return
            has_rows = not end and (has_rows or bool(slabs))
            for problem in problems:
                assert run
                run.report(source.container.explained(problem, source.files))
            while slabs:
                yield slabs.pop(0)


class _Done(NamedTuple):
    """A task's slabs and their size in bytes, and the problems that its run must hear of. Or else an epoch's `end`."""

    slabs: list[Slab]
    size: int
    problems: list[TFRecordError]
    run: Run | None
    end: EpochEnd | None = None


def _done(arranger: Arranger, task: Task) -> _Done:
    pieces = task.do()
    if isinstance(pieces, EpochEnd):
        return _Done([], 0, [], None, pieces)
    slabs = [arranger.slab(batch, place, position) for batch, place, position, _ in pieces if len(batch)]
    size = sum(piece.batch.get_total_buffer_size() for piece in pieces)
    return _Done(slabs, size, [problem for piece in pieces for problem in piece.problems], task.run)
