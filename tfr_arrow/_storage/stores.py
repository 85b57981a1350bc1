"""The few file system calls that the library makes, and local disk's way of making them.

Paths are strings with `/` between their parts. Failures are `OSError`s.
"""

import errno
import io
import os
import re
import stat
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from typing import Any, BinaryIO, NamedTuple, Protocol, TypeVar

from tfr_arrow._storage.scratch import NamingFile, naming
from tfr_arrow.errors import TFRecordError

Item = TypeVar("Item")
Result = TypeVar("Result")
ReadInto = Callable[[int, Any], None]
# EINVAL is what Windows gives for a name with a wildcard.
NAMES_NOTHING = errno.ENOENT, errno.ENOTDIR, errno.ENAMETOOLONG, errno.EINVAL
URI = re.compile(r"[A-Za-z][\w+.-]+://")


class Entry(NamedTuple):
    """A file or folder. `version` changes when it is rewritten; `size` is None for a pipe or device."""

    path: str
    is_folder: bool
    size: int | None
    version: Hashable


class Store(Protocol):
    is_local: bool

    def shown(self, path: str) -> str:
        """The path as users know it."""

    def each(self, call: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        """Make the call for each item. A remote store makes several at once."""

    def entry(self, path: str) -> Entry | None: ...

    def entries(self, folder: str) -> list[Entry]:
        """What a folder holds, or nothing if it does not exist."""

    def files_below(self, folder: Entry, enters: Callable[[str], bool]) -> list[Entry]:
        """The files in a folder, and at any depth in those of its folders whose names `enters` accepts."""

    def read(self, entry: Entry, offset: int, size: int, *, may_grow: bool = False) -> bytes:
        """Exactly these bytes of the file that `entry` describes; it is an error if the file has changed."""

    def reader(self, entry: Entry, *, may_grow: bool = False) -> AbstractContextManager[ReadInto]:
        """As `read`, for several reads: gives `read_into(offset, buffer)`."""

    def holding_start(self, entry: Entry) -> AbstractContextManager[None]:
        """Within this block, one request may serve all the reads that tell what the file holds."""

    def open(self, entry: Entry, *, may_grow: bool = False) -> BinaryIO:
        """Open a file for reading, unless it is no longer the one that `entry` describes."""

    def create(self, path: str) -> BinaryIO: ...

    def make_folder(self, folder: str) -> None: ...

    def sync(self, path: str) -> None:
        """Make a file's content survive a power cut."""

    def move(self, path: str, new_path: str) -> None: ...

    def remove(self, path: str) -> None:
        """Remove a file, if it exists."""

    def remove_if_empty(self, folder: str) -> None: ...


def changed(path: str) -> TFRecordError:
    return TFRecordError("the file changed after the read was planned", path)


def join(folder: str, name: str) -> str:
    return folder + name if not folder or folder.endswith("/") else f"{folder}/{name}"


def fill(file: Any, offset: int, buffer: Any, path: str) -> None:
    """Fill a buffer from a file that was long enough for that."""
    rest = memoryview(buffer).cast("B") if len(buffer) else memoryview(b"")
    file.seek(offset)
    while rest:
        count = file.readinto(rest)
        if not count:
            raise changed(path)
        rest = rest[count:]


class PositionedInput(io.RawIOBase):
    """A file object over positioned reads. `failure` keeps a read's error, which Arrow may reword."""

    def __init__(self, read_into: ReadInto, size: int) -> None:
        self._read_into, self._size, self._position = read_into, size, 0
        self.failure: Exception | None = None

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        target = memoryview(buffer).cast("B")[: max(self._size - self._position, 0)]
        try:
            self._read_into(self._position, target)
        except Exception as error:
            self.failure = error
            raise
        self._position += len(target)
        return len(target)


class LocalStore:
    """Local disk. Relative paths keep the meaning that they had when the store was made."""

    is_local = True

    def __init__(self) -> None:
        self.working_folder = os.getcwd()

    def absolute(self, path: str) -> str:
        return path if path.startswith("/") else os.path.join(self.working_folder, path)

    def shown(self, path: str) -> str:
        return path

    def each(self, call: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        return list(map(call, items))

    def entry(self, path: str) -> Entry | None:
        try:
            status = os.stat(self.absolute(path))
        except OSError as error:
            if error.errno in NAMES_NOTHING:
                return None
            raise
        size = status.st_size if stat.S_ISREG(status.st_mode) else None
        return Entry(path, stat.S_ISDIR(status.st_mode), size, (status.st_dev, status.st_ino, status.st_mtime_ns))

    def entries(self, folder: str) -> list[Entry]:
        try:
            names = os.listdir(self.absolute(folder))
        except (FileNotFoundError, NotADirectoryError):
            return []
        # A broken link is listed, so that reading it is an error and not a missing shard.
        return [self.entry(path := join(folder, name)) or Entry(path, False, 0, None) for name in names]

    def files_below(self, folder: Entry, enters: Callable[[str], bool]) -> list[Entry]:
        files = []
        waiting: list[tuple[Entry, tuple[Hashable, ...]]] = [(folder, ())]
        while waiting:
            folder, above = waiting.pop()
            if folder.version in above:  # A link back up the tree.
                continue
            for entry in self.entries(folder.path):
                if not entry.is_folder:
                    files.append(entry)
                elif enters(entry.path.rpartition("/")[2]):
                    waiting.append((entry, (*above, folder.version)))
        return files

    @staticmethod
    def _confirm(descriptor: int, entry: Entry, may_grow: bool) -> None:
        if entry.size is None:
            return
        now = os.fstat(descriptor)
        # Device and inode numbers differ between the machines that share a folder, so they are not compared.
        same = now.st_size == entry.size and isinstance(entry.version, tuple) and now.st_mtime_ns == entry.version[2]
        if not same and not (may_grow and now.st_size >= entry.size):
            raise changed(entry.path)

    def read(self, entry: Entry, offset: int, size: int, *, may_grow: bool = False) -> bytes:
        # A file object would cost as much as reading a small file does.
        descriptor = os.open(self.absolute(entry.path), os.O_RDONLY | getattr(os, "O_BINARY", 0))
        try:
            if offset:
                os.lseek(descriptor, offset, os.SEEK_SET)
            content = os.read(descriptor, size)
            while len(content) < size:
                if not (more := os.read(descriptor, size - len(content))):
                    raise changed(entry.path)
                content += more
            self._confirm(descriptor, entry, may_grow)
            return content
        finally:
            os.close(descriptor)

    def read_ranges(
        self, entry: Entry, ranges: Sequence[tuple[int, int, int, int]], target: memoryview, *, may_grow: bool = False
    ) -> None:
        """Fill `target[start:end]` from each `(_, offset, start, end)`, with one system call each. Not on Windows."""
        descriptor = os.open(self.absolute(entry.path), os.O_RDONLY)
        try:
            for _, offset, start, end in ranges:
                while (count := os.preadv(descriptor, [target[start:end]], offset)) < end - start:
                    if not count:
                        raise changed(entry.path)
                    offset, start = offset + count, start + count
            self._confirm(descriptor, entry, may_grow)
        finally:
            os.close(descriptor)

    @contextmanager
    def reader(self, entry: Entry, *, may_grow: bool = False) -> Iterator[ReadInto]:
        def read_into(offset: int, buffer: Any) -> None:
            fill(file, offset, buffer, entry.path)
            # The check comes last, so that it also notices a change during the read.
            self._confirm(file.fileno(), entry, may_grow)

        with open(self.absolute(entry.path), "rb", buffering=0) as file:
            yield read_into

    def holding_start(self, entry: Entry) -> AbstractContextManager[None]:
        return nullcontext()

    def open(self, entry: Entry, *, may_grow: bool = False) -> BinaryIO:
        with ExitStack() as on_failure:
            file = on_failure.enter_context(open(self.absolute(entry.path), "rb", buffering=0))
            self._confirm(file.fileno(), entry, may_grow)
            on_failure.pop_all()
        return file

    def create(self, path: str) -> BinaryIO:
        return io.BufferedWriter(NamingFile(self.absolute(path), "w", self.absolute(path)))

    def make_folder(self, folder: str) -> None:
        os.makedirs(self.absolute(folder), exist_ok=True)

    def sync(self, path: str) -> None:
        descriptor = os.open(self.absolute(path), os.O_RDWR)
        try:
            with naming(self.absolute(path)):
                os.fsync(descriptor)
        finally:
            os.close(descriptor)

    def move(self, path: str, new_path: str) -> None:
        os.replace(self.absolute(path), self.absolute(new_path))

    def remove(self, path: str) -> None:
        with suppress(FileNotFoundError):
            os.remove(self.absolute(path))

    def remove_if_empty(self, folder: str) -> None:
        with suppress(OSError):
            os.rmdir(self.absolute(folder))
