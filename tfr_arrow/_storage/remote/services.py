"""Stores that we reach over HTTP ourselves. Each range is one request, which names the version that it wants.

obstore would serve them all, but its runtime hangs in a forked process, and PyTorch's data loader forks.
"""

import contextlib
import os
import re
import threading
import time
from abc import abstractmethod
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

from urllib3.exceptions import HTTPError

from tfr_arrow._storage.remote.base import (
    BACKOFF_SECONDS,
    REQUEST_ATTEMPTS,
    RemoteStore,
    Spelling,
    StaleVersionError,
    Version,
)
from tfr_arrow._storage.stores import Entry, changed


class Reply(NamedTuple):
    """The bytes of a range, and what the reply said of the whole file, if it did."""

    content: bytes
    file_size: int | None
    tag: str | None


def file_size(told: Any) -> int:
    """A size from a store's reply, which may give it as a number or as text."""
    if not re.fullmatch("[0-9]{1,18}", str(told)):
        raise OSError(f"the server gave {told!r} as the size of a file")
    return int(told)


def next_page(token: Any, last_token: Any) -> Any:
    """The token that asks for a listing's next page. A server that ignores tokens would be asked for ever."""
    if token == last_token:
        raise OSError("the server sent the same page of a listing twice")
    return token


def total_size(content_range: str | None) -> int | None:
    """The number that ends a `Content-Range` header."""
    total = (content_range or "").rpartition("/")[2]
    return file_size(total) if total.isdigit() else None


@dataclass
class _Slot:
    client: Any = None
    lock: threading.Lock = field(default_factory=threading.Lock)


@lru_cache(16)
def _slot_for(*settings: Hashable) -> _Slot:
    """Logging in and connecting take longer than a small read, so calls with the same settings share a client."""
    return _Slot()


class ServiceStore(RemoteStore):
    # The clients retry a request until its reply begins. These are what a reply raises if it breaks off after that.
    broken_reply: tuple[type[Exception], ...] = (HTTPError,)

    def __init__(self, options: Any, spelling: Spelling) -> None:
        super().__init__(options, spelling)
        self._slots: dict[int, _Slot] = {}

    @abstractmethod
    def _connect(self) -> Any:
        """A new client, which threads can share."""

    @abstractmethod
    def _get(self, entry: Entry, offset: int, size: int, tag: str | None) -> Reply:
        """One request for a range: of the version with that tag, if there is one."""

    @property
    def client(self) -> Any:
        """Each process has its own, because a fork must not talk on its parent's connections."""
        process = os.getpid()
        if process not in self._slots:
            self._slots[process] = _slot_for(process, self.kind, repr(self.options), frozenset(os.environ.items()))
        slot = self._slots[process]
        with slot.lock:
            slot.client = slot.client or self._connect()
        return slot.client

    @contextlib.contextmanager
    def blaming(self, path: str) -> Iterator[None]:
        try:
            with super().blaming(path):
                yield
        except PermissionError:
            _slot_for.cache_clear()  # The user may now log in, and the next call must then search again.
            raise

    def _fetch(self, entry: Entry, offset: int, size: int, may_grow: bool) -> bytes:
        tag = entry.version.tag if isinstance(entry.version, Version) and not may_grow else None
        try:
            with self.blaming(entry.path):
                try:
                    reply = self._get_whole(entry, offset, size, tag or None)
                except Exception as error:
                    if isinstance(self._explained(error), StaleVersionError):
                        raise changed(self.shown(entry.path)) from None
                    raise
        except FileNotFoundError:
            raise self._removed(entry) from None
        # Some servers ignore the condition, so the reply's own account of the file is checked too.
        growth = 0 if reply.file_size is None else reply.file_size - (entry.size or 0)
        if growth < 0 or (growth and not may_grow) or (tag and reply.tag and reply.tag != tag):
            raise changed(self.shown(entry.path))
        return reply.content

    def _get_whole(self, entry: Entry, offset: int, size: int, tag: str | None) -> Reply:
        for attempt in range(REQUEST_ATTEMPTS - 1):
            try:
                return self._get(entry, offset, size, tag)
            except self.broken_reply:
                time.sleep(BACKOFF_SECONDS * 2**attempt)
        return self._get(entry, offset, size, tag)
