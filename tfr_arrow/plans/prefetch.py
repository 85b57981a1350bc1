"""Make a generator's next item on another thread while the last is in use. For items too large to queue up."""

import atexit
import os
import threading
from collections.abc import Callable, Generator
from contextlib import closing
from queue import SimpleQueue
from typing import Any, TypeVar

Item = TypeVar("Item")


def prefetched(make: Callable[[threading.Event], Generator[Item, None, None]]) -> Generator[Item, None, None]:
    """The items of `make(stopped)`, which is to return soon after `stopped` is set, and never yields None."""
    stopped, wanted, process = threading.Event(), threading.Semaphore(0), os.getpid()
    made: SimpleQueue[Any] = SimpleQueue()

    def run() -> None:
        try:
            with closing(make(stopped)) as items:
                while not stopped.is_set():
                    made.put(next(items, None))
                    wanted.acquire()
        except BaseException as error:
            made.put(error)

    def stop() -> None:
        if os.getpid() == process:
            stopped.set()
            wanted.release()
            # The garbage collector may close an abandoned reader from a thread that this one is waiting for.
            if not threading.current_thread().name.startswith("tfr_arrow"):
                thread.join()

    thread = threading.Thread(target=run, name="tfr_arrow", daemon=True)
    thread.start()
    atexit.register(stop)
    try:
        while (item := made.get()) is not None:
            if isinstance(item, BaseException):
                raise item
            wanted.release()
            yield item
            del item
            if os.getpid() != process:
                raise RuntimeError("a reader that was started before a fork cannot go on after it; open a new one")
            if stopped.is_set():
                raise RuntimeError("the interpreter is shutting down")
    finally:
        atexit.unregister(stop)
        stop()
