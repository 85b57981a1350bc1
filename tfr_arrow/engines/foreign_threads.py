"""Let other engines' threads pull from our generators, and still exit cleanly.

Polars and DataFusion go on pulling after a query has its rows. A thread of theirs that is inside Python while the
interpreter is torn down aborts the process, so at exit new pulls are refused and those in flight are waited for.
"""

import atexit
import threading
import time
from collections.abc import Iterator
from typing import TypeVar

from tfr_arrow.plans import pool  # noqa: F401  Its exit hook must be registered first, so that it runs after this one.

Item = TypeVar("Item")

_state = threading.Condition()
_pulls_in_flight = 0
_last_foreign_pull = 0.0
_exiting = False


def guarded(items: Iterator[Item]) -> Iterator[Item]:
    global _pulls_in_flight, _last_foreign_pull
    while True:
        with _state:
            if _exiting:
                raise RuntimeError("the interpreter is shutting down")
            _pulls_in_flight += 1
        try:
            item = next(items)
        except StopIteration:
            return
        finally:
            with _state:
                _pulls_in_flight -= 1
                if threading.get_ident() != threading.main_thread().ident:
                    _last_foreign_pull = time.monotonic()
                _state.notify_all()
        yield item


@atexit.register
def _wait_for_pulls() -> None:
    global _exiting
    with _state:
        _exiting = True
        _state.wait_for(lambda: not _pulls_in_flight, timeout=10)
    if time.monotonic() - _last_foreign_pull < 1:
        time.sleep(0.05)  # For the engine's thread to leave Python with what it pulled.
