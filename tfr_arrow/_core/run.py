"""Report how many of a source's stored bytes have been read."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

Reporter = Callable[[int, int], object]


@contextmanager
def reporting(progress: bool | Reporter) -> Iterator[Reporter]:
    """Gives `report(done, total)`. True draws a bar on standard error, if that is a terminal."""
    if callable(progress):
        yield progress
    elif not progress:
        yield lambda done, total: None
    else:
        from rich import progress as bars
        from rich.console import Console

        console = Console(stderr=True)
        columns = bars.BarColumn(), bars.DownloadColumn(), bars.TransferSpeedColumn(), bars.TimeRemainingColumn()
        with bars.Progress(
            *columns, console=console, transient=True, redirect_stdout=False, disable=not console.is_terminal
        ) as bar:
            task = bar.add_task("", total=None)
            yield lambda done, total: bar.update(task, completed=done, total=total)
