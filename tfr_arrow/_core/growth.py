"""Give up on decoding some records together, once they prove to need too much memory.

The size of a compressed value is known only when it has been inflated, so no plan can allow for it. A caller that can
try again with fewer records turns the limit on, and the code that inflates checks it. For other callers there is none.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from tfr_arrow._core.sizes import LARGEST_BATCH_BYTES

_is_limited = ContextVar("is_limited", default=False)


class GrowsTooLarge(Exception):
    """Fewer of these records must be decoded at a time."""


@contextmanager
def limiting_growth(is_limited: bool = True) -> Iterator[None]:
    """The limit applies to this thread alone."""
    token = _is_limited.set(is_limited)
    try:
        yield
    finally:
        _is_limited.reset(token)


def check_growth(size: int) -> None:
    if size > LARGEST_BATCH_BYTES and _is_limited.get():
        raise GrowsTooLarge
