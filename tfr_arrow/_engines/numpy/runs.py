"""One reader's run through its batches: the iterator that users hold, and the threads that work ahead of it."""

from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import closing
from functools import partial
from itertools import islice
from typing import Any, Self

from tfr_arrow._core.formats import Source
from tfr_arrow._core.passes import LOOKAHEAD_BYTES_A_THREAD
from tfr_arrow._engines.numpy.batches import Arranger, Batch, Cut, Slab
from tfr_arrow._engines.numpy.epochs import Epochs
from tfr_arrow._engines.numpy.global_order import GlobalOrder
from tfr_arrow._engines.numpy.loader import Loader, Seat, Start
from tfr_arrow._engines.numpy.pieces import EpochEnd, Task
from tfr_arrow._threads.read_pool import ordered_map, prefetched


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
        return self._loader.state(self._seat, here)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on from a saved state. One of other files or arguments is a `ValueError` that says what differs."""
        start = self._loader.restored(self._seat, state)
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
    def work(task: Task) -> tuple[Any, ...]:
        pieces = task.do()
        if isinstance(pieces, EpochEnd):
            return pieces, [], [], 0
        slabs = [arranger.slab(batch, place, position) for batch, place, position, _ in pieces if len(batch)]
        size = sum(piece.batch.get_total_buffer_size() for piece in pieces)
        return task.run, slabs, [problem for piece in pieces for problem in piece.problems], size

    threads, has_rows = source.options.workers, False
    budget = threads * LOOKAHEAD_BYTES_A_THREAD
    with (
        closing(order.tasks(is_stopped)) as tasks,
        closing(ordered_map(work, [tasks], threads, weigh=lambda done: done[3], budget=budget)) as results,
    ):
        for run, slabs, problems, _ in results:
            if isinstance(run, EpochEnd):
                if run.was_whole and not has_rows:
                    return
                has_rows = False
            for problem in problems:
                run.report(source.container.explained(problem, source.files))
            has_rows |= bool(slabs)
            while slabs:
                yield slabs.pop(0)
            if is_stopped():
                return
