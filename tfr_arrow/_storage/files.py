"""One input file as a scan sees it: a fixed size, and positioned reads.

Reads are never memory-mapped, since a mapped file that shrinks would kill the process.
"""

import io
import shutil
import threading
import weakref
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, BinaryIO

from tfr_arrow._storage.patterns import globs_without
from tfr_arrow._storage.scratch import scratch_file
from tfr_arrow._storage.stores import Entry, ReadInto, Store, fill

# These modules' files claim to seek, but go back by decompressing again from the start.
REWINDING_MODULES = ("gzip", "bz2", "lzma", "zipfile", "tarfile", "compression", "backports", "isal")
MOST_GLOBS_OFFERED = 64


def can_be_read_in_place(file: Any) -> bool:
    if isinstance(file, io.TextIOBase):
        raise TypeError("a file object must be opened in binary mode")
    rewinds = type(file).__module__.partition(".")[0] in REWINDING_MODULES
    return not rewinds and hasattr(file, "readinto") and hasattr(file, "seekable") and file.seekable()


def name_of(file: Any) -> str:
    name = getattr(file, "name", None)
    return name if name and isinstance(name, str) else "<file object>"


class Borrowed:
    """A caller's file object, read from its current position and left there. One that cannot seek is copied first."""

    def __init__(self, file: BinaryIO) -> None:
        if not can_be_read_in_place(file):
            spool = scratch_file()
            weakref.finalize(self, spool.close)
            shutil.copyfileobj(file, spool)
            spool.seek(0)
            file = spool
        self.file = file
        self.start = file.tell()
        file.seek(0, io.SEEK_END)
        self.size = max(file.tell() - self.start, 0)
        file.seek(self.start)
        self.lock = threading.Lock()

    def read_into(self, path: str, offset: int, buffer: Any) -> None:
        with self.lock:
            fill(self.file, self.start + offset, buffer, path)
            self.file.seek(self.start)

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process cannot share the object, so it gets the bytes."""
        content = bytearray(self.size)
        self.read_into("<file object>", 0, content)
        return Borrowed, (io.BytesIO(content),)


class Neighbours:
    """The paths of the data files that one folder or glob found. It is pickled empty, to keep plans small."""

    def __init__(self, paths: Sequence[str] = ()) -> None:
        self._paths = paths
        self._globs: dict[str, list[str]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Neighbours, ()

    def globs_without(self, path: str) -> list[str]:
        # Each answer looks at every path, so there is a limit for sources with many bad files.
        if path not in self._globs and len(self._globs) < MOST_GLOBS_OFFERED:
            self._globs[path] = globs_without(path, self._paths)
        return self._globs.get(path, [])


@dataclass(slots=True)
class DataFile:
    """`path` is for messages, `number` its place in the source, and `partition` its `key=value` folders.

    `search` is the folder, glob or `name@N` that found it, as a path in its store.
    """

    path: str
    size: int
    origin: tuple[Store, Entry] | Borrowed = field(repr=False)
    number: int = 0
    partition: Mapping[str, Any] = field(default_factory=dict)
    may_grow: bool = False
    search: str = ""
    neighbours: Neighbours | None = field(default=None, repr=False, compare=False)

    @classmethod
    def stored(cls, store: Store, entry: Entry) -> "DataFile":
        if entry.size is None:
            with store.open(entry) as pipe:
                return replace(cls.borrowed(pipe), path=store.shown(entry.path))
        return cls(store.shown(entry.path), entry.size, (store, entry))

    @classmethod
    def borrowed(cls, file: BinaryIO) -> "DataFile":
        origin = Borrowed(file)
        return cls(name_of(file), origin.size, origin)

    @property
    def is_local(self) -> bool:
        return isinstance(self.origin, Borrowed) or self.origin[0].is_local

    def way_around(self) -> str:
        """Advice on how to read the other files, to append to an error about this one."""
        globs = self.neighbours.globs_without(self.path) if self.neighbours else []
        if len(globs) > 1:
            return f"; to read the other files, use the globs {globs!r}"
        return f"; to read the other files, use the glob {globs[0]!r}" if globs else ""

    def reader(self) -> AbstractContextManager[ReadInto]:
        """Open the file. Gives `read_into(offset, buffer)`, which fills the whole buffer from within `size`."""
        if isinstance(self.origin, Borrowed):
            return nullcontext(partial(self.origin.read_into, self.path))
        store, entry = self.origin
        return store.reader(entry, may_grow=self.may_grow)

    def read(self, offset: int, size: int) -> bytes:
        """Up to `size` bytes."""
        size = max(0, min(size, self.size - offset))
        if isinstance(self.origin, Borrowed):
            buffer = bytearray(size)
            self.origin.read_into(self.path, offset, buffer)
            return bytes(buffer)
        store, entry = self.origin
        return store.read(entry, offset, size, may_grow=self.may_grow)

    def holding_start(self) -> AbstractContextManager[None]:
        """Within this block, one request may serve all the reads that tell what the file holds."""
        return nullcontext() if isinstance(self.origin, Borrowed) else self.origin[0].holding_start(self.origin[1])

    def confirm(self) -> None:
        """Raise the error that a read would, if the file has changed or gone since it was listed."""
        self.read(0, 0)

    def tail(self, head: bytes) -> bytes:
        """The file's last few bytes. `head` is its start, which may already hold them."""
        return head[-32:] if len(head) == self.size else self.read(self.size - 32, 32)

    def fetched(self, most_bytes: int) -> "DataFile":
        """Copy a remote file of at most `most_bytes` into memory with one request. Other files stay as they are."""
        if self.is_local or self.size > most_bytes:
            return self
        return replace(self, origin=Borrowed(io.BytesIO(self.read(0, self.size))))
