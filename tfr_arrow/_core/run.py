"""One run of a query or a job: where its problems go, how far it has come, and whether it was cancelled."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from typing import Any

from tfr_arrow._core.options import ReadOptions
from tfr_arrow.errors import TFRecordError


class Run:
    """All passes that share a run count towards one `max_errors`, and show one progress bar.

    A `quiet` run shows the user neither problems nor progress. With `keeps`, problems are collected in `problems`.
    """

    def __init__(self, options: ReadOptions, *, quiet: bool = False, keeps: bool = False) -> None:
        self.options, self.quiet, self.keeps = options, quiet, keeps
        self.problems: list[TFRecordError] = []
        self.problem_count = self._already_told = 0
        self._cancelled = threading.Event()
        self._show: Callable[[int, int], object] | None = None
        self._done = self._total = 0

    def rehearsal(self, *, keeps: bool = False) -> "Run":
        """A quiet run for reading the same records beforehand or again. It is cancelled with this one."""
        rehearsal = Run(self.options, quiet=True, keeps=keeps)
        rehearsal._cancelled = self._cancelled
        return rehearsal

    def start_again(self) -> None:
        """Prepare to read the source again, without telling the user of the same problems twice."""
        self._already_told, self.problem_count = max(self.problem_count, self._already_told), 0

    def report(self, problem: TFRecordError) -> None:
        """Raise a problem or, if the options say to skip it, tell of it."""
        self.problem_count += 1
        if self.options.on_error == "raise":
            raise problem.counted_from(0)
        if (most := self.options.max_errors) is not None and self.problem_count > most:
            problem.reason += f" (more problems than max_errors={most})"
            raise problem.counted_from(0)
        if self.problem_count > self._already_told:
            self.tell(problem)

    def tell(self, problem: TFRecordError) -> None:
        if self.keeps:
            self.problems.append(problem)
        if not self.quiet:
            self.options.on_problem(problem)

    @contextmanager
    def showing_progress(self, total_bytes: int) -> Iterator[None]:
        """Show progress during the block. If such blocks are nested, the outermost one sets the total."""
        if self._show or self.quiet or not self.options.progress:
            yield
            return
        with _progress_function(self.options.progress) as self._show:
            self._done, self._total = 0, total_bytes
            try:
                yield
            finally:
                self._show = None

    def advance(self, stored_bytes: int) -> None:
        """Note that more of the source has been read. This is also where a cancelled run stops."""
        if self._cancelled.is_set():
            raise CancelledError
        if (show := self._show) and (stored_bytes or not self._total):
            self._done += stored_bytes
            show(self._done, self._total)

    def cancel(self) -> None:
        self._cancelled.set()

    def __reduce__(self) -> tuple[Any, ...]:
        """A run stays in its process. A source that is sent elsewhere arrives without one."""
        return type(None), ()


@contextmanager
def _progress_function(progress: bool | Callable[[int, int], object]) -> Iterator[Callable[[int, int], object]]:
    """The user's own function, or one that draws a bar on standard error if that is a terminal."""
    if callable(progress):
        yield progress
        return
    from rich import progress as bars
    from rich.console import Console

    console = Console(stderr=True)
    columns = bars.BarColumn(), bars.DownloadColumn(), bars.TransferSpeedColumn(), bars.TimeRemainingColumn()
    with bars.Progress(
        *columns, console=console, transient=True, redirect_stdout=False, disable=not console.is_terminal
    ) as bar:
        task = bar.add_task("", total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)
