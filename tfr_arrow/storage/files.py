"""One input file as a scan sees it: a fixed size, and positioned reads.

Reads are never memory-mapped, since a mapped file that shrinks would kill the process.
"""

import io
import shutil
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from typing import Any, BinaryIO

from tfr_arrow.storage.stores import Entry, Store, changed


class Borrowed:
    """A caller's file object, from its current position. One that cannot seek is copied to a temporary file."""

    def __init__(self, file: BinaryIO) -> None:
        if isinstance(file, io.TextIOBase):
            raise TypeError("a file object must be opened in binary mode")
        if not (hasattr(file, "readinto") and file.seekable()):
            spool = tempfile.TemporaryFile()  # noqa: SIM115
            weakref.finalize(self, spool.close)
            shutil.copyfileobj(file, spool)
            spool.seek(0)
            file = spool
        self.file = file
        self.start = file.tell()
        file.seek(0, io.SEEK_END)
        self.size = file.tell() - self.start
        self.lock = threading.Lock()


@dataclass(slots=True)
class DataFile:
    """`path` is for messages, `number` its place in the source, and `partition` its `key=value` folders."""

    path: str
    size: int
    origin: tuple[Store, Entry] | Borrowed
    number: int = 0
    partition: Mapping[str, Any] = field(default_factory=dict)
    may_grow: bool = False

    @classmethod
    def stored(cls, store: Store, entry: Entry) -> "DataFile":
        if entry.size is None:
            with store.open(entry) as pipe:
                return cls.borrowed(pipe)
        return cls(store.shown(entry.path), entry.size, (store, entry))

    @classmethod
    def borrowed(cls, file: BinaryIO) -> "DataFile":
        name = getattr(file, "name", None)
        origin = Borrowed(file)
        return cls(name if isinstance(name, str) else "<file object>", origin.size, origin)

    @property
    def is_local(self) -> bool:
        return isinstance(self.origin, Borrowed) or self.origin[0].is_local

    def reader(self) -> AbstractContextManager[Callable[[int, Any], None]]:
        """Open the file. Gives `read_into(offset, buffer)`, which fills the whole buffer from within `size`."""
        return self._borrowing(self.origin) if isinstance(self.origin, Borrowed) else self._opening(*self.origin)

    def read(self, offset: int, size: int) -> bytes:
        """Up to `size` bytes."""
        buffer = bytearray(max(0, min(size, self.size - offset)))
        with self.reader() as read_into:
            read_into(offset, buffer)
        return bytes(buffer)

    @contextmanager
    def _opening(self, store: Store, entry: Entry) -> Iterator[Callable[[int, Any], None]]:
        with store.open(entry, may_grow=self.may_grow) as file:
            yield lambda offset, buffer: self._fill(file, offset, buffer)

    @contextmanager
    def _borrowing(self, origin: Borrowed) -> Iterator[Callable[[int, Any], None]]:
        def read_into(offset: int, buffer: Any) -> None:
            with origin.lock:
                self._fill(origin.file, origin.start + offset, buffer)

        yield read_into

    def _fill(self, file: Any, offset: int, buffer: Any) -> None:
        rest = memoryview(buffer)
        file.seek(offset)
        while rest:
            count = file.readinto(rest)
            if not count:
                raise changed(self.path)
            rest = rest[count:]
