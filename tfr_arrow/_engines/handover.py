"""Hand batches to other engines: join small ones, and let their threads pull from us without a crash at exit.

Polars, DataFusion and Arrow go on pulling after a query has its rows. A thread of theirs that is inside Python while
the interpreter is torn down aborts the process, so at exit new pulls are refused and those in flight are waited for.
"""

import atexit
import os
import threading
import time
from collections.abc import Generator, Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from typing import TypeVar

import pyarrow as pa

from tfr_arrow._core.types import has_dictionary

# Exit hooks run in reverse order. Importing the pool first makes its hook run after the one below.
from tfr_arrow._threads import read_pool  # noqa: F401

Item = TypeVar("Item")
# How long an engine's thread is given to leave Python with what it pulled.
GRACE_SECONDS = 0.05
# Joining batches copies them, so it pays only when they are small.
SMALL_BYTES, JOINED_BYTES = 512 << 10, 1 << 20
MOST_JOINED = 16


class _Visits:
    """Counts the calls that are pulling from us, so that the exit can wait for them."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.changed = threading.Condition()
        self.in_flight = 0
        self.last_engine_visit = -float("inf")
        self.exiting = False

    def note(self, step: int) -> None:
        with self.changed:
            self.in_flight += step
            if threading.get_ident() != threading.main_thread().ident:
                self.last_engine_visit = time.monotonic()
            self.changed.notify_all()

    def end(self) -> None:
        with self.changed:
            self.exiting = True
            self.changed.wait_for(lambda: self.in_flight <= 0, timeout=10)
        seen = time.monotonic() - 1
        for _ in range(40):
            if self.last_engine_visit <= seen:
                return
            seen = self.last_engine_visit
            time.sleep(GRACE_SECONDS)


_visits = _Visits()
atexit.register(_visits.end)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_visits.reset)


@contextmanager
def visit() -> Iterator[None]:
    """Surrounds work that another engine's thread may be doing."""
    _visits.note(1)
    try:
        if _visits.exiting:
            raise RuntimeError("the interpreter is shutting down")
        yield
    finally:
        _visits.note(-1)


def guarded(items: Iterator[Item]) -> Generator[Item, None, None]:
    """The same items, safe for another engine's threads to pull even while the process exits."""
    try:
        while True:
            with visit():
                pulled = list(islice(items, 1))
            if not pulled:
                return
            yield pulled.pop()
    finally:
        _visits.note(1)
        del items  # A scan that is let go waits for its threads.
        _visits.note(-1)


def coalesced(batches: Iterable[pa.RecordBatch], schema: pa.Schema) -> Iterator[pa.RecordBatch]:
    """Join small batches. The first ones are not held back, since a consumer may want no more than those."""
    if any(map(has_dictionary, schema.types)):  # Joined dictionaries may outgrow their index type.
        yield from batches
        return
    held: list[pa.RecordBatch] = []
    held_bytes, most = 0, 1
    for batch in batches:
        size = batch.get_total_buffer_size()
        if size > SMALL_BYTES and held:
            yield _joined(held)
            held_bytes = 0
        held.append(batch)
        held_bytes += size
        if size > SMALL_BYTES or held_bytes >= JOINED_BYTES or len(held) >= most:
            yield _joined(held)
            held_bytes, most = 0, min(2 * most, MOST_JOINED)
    if held:
        yield _joined(held)


def _joined(held: list[pa.RecordBatch]) -> pa.RecordBatch:
    batch = held[0] if len(held) == 1 else pa.concat_batches(held)
    held.clear()
    return batch
