"""The few file system calls that the library makes, on local disk or through a pyarrow file system.

Paths are strings with `/` between their parts. Failures are `OSError`s.
"""

import contextlib
import os
import re
import stat
from collections.abc import Hashable
from typing import Any, BinaryIO, NamedTuple, Protocol

from tfr_arrow.errors import TFRecordError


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

    def entry(self, path: str) -> Entry | None: ...

    def entries(self, folder: str) -> list[Entry]:
        """What a folder holds, or nothing if it does not exist."""

    def open(self, entry: Entry, *, may_grow: bool = False) -> BinaryIO:
        """Open a file for reading, unless it is no longer the one that `entry` describes."""

    def create(self, path: str) -> BinaryIO: ...

    def make_folder(self, folder: str) -> None: ...

    def sync(self, path: str) -> None:
        """Make a file's content, or a folder's names, survive a power cut."""

    def move(self, path: str, new_path: str) -> None: ...

    def remove(self, path: str) -> None:
        """Remove a file, if it exists."""

    def remove_if_empty(self, folder: str) -> None: ...


def changed(path: str) -> TFRecordError:
    return TFRecordError("the file changed after the read was planned", path)


def join(folder: str, name: str) -> str:
    return folder + name if not folder or folder.endswith("/") else f"{folder}/{name}"


class LocalStore:
    """Local disk. Relative paths keep the meaning that they had when the store was made."""

    is_local = True

    def __init__(self) -> None:
        self.working_folder = os.getcwd()

    def absolute(self, path: str) -> str:
        return path if path.startswith("/") else os.path.join(self.working_folder, path)

    def shown(self, path: str) -> str:
        return path

    def entry(self, path: str) -> Entry | None:
        try:
            return self._described(path, os.stat(self.absolute(path)))
        except (FileNotFoundError, NotADirectoryError):
            return None

    def entries(self, folder: str) -> list[Entry]:
        try:
            names = os.listdir(self.absolute(folder))
        except (FileNotFoundError, NotADirectoryError):
            return []
        # A broken link is listed, so that reading it is an error and not a missing shard.
        return [self.entry(path := join(folder, name)) or Entry(path, False, 0, None) for name in names]

    @staticmethod
    def _described(path: str, status: os.stat_result) -> Entry:
        size = status.st_size if stat.S_ISREG(status.st_mode) else None
        return Entry(path, stat.S_ISDIR(status.st_mode), size, (status.st_dev, status.st_ino, status.st_mtime_ns))

    def open(self, entry: Entry, *, may_grow: bool = False) -> BinaryIO:
        file = open(self.absolute(entry.path), "rb", buffering=0)  # noqa: SIM115
        if entry.size is None:
            return file
        now = os.fstat(file.fileno())
        # Device and inode numbers differ between the machines that share a folder, so they are not compared.
        same = now.st_size == entry.size and isinstance(entry.version, tuple) and now.st_mtime_ns == entry.version[2]
        if not same and not (may_grow and now.st_size >= entry.size):
            file.close()
            raise changed(entry.path)
        return file

    def create(self, path: str) -> BinaryIO:
        return open(self.absolute(path), "wb")

    def make_folder(self, folder: str) -> None:
        os.makedirs(self.absolute(folder), exist_ok=True)

    def sync(self, path: str) -> None:
        is_folder = os.path.isdir(self.absolute(path))
        if is_folder and os.name == "nt":  # Windows cannot open a folder.
            return
        descriptor = os.open(self.absolute(path), os.O_RDONLY if is_folder else os.O_RDWR)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)

    def move(self, path: str, new_path: str) -> None:
        os.replace(self.absolute(path), self.absolute(new_path))

    def remove(self, path: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            os.remove(self.absolute(path))

    def remove_if_empty(self, folder: str) -> None:
        with contextlib.suppress(OSError):
            os.rmdir(self.absolute(folder))


def store_for(location: str | os.PathLike[str], filesystem: Any = None) -> tuple[Store, str]:
    """The store that holds a path or URI, and the path within it."""
    path = os.fsdecode(location)
    if filesystem is None and not re.match(r"[A-Za-z][\w+.-]+://", path):
        return LocalStore(), os.path.expanduser(path).replace(os.sep, "/")
    from tfr_arrow.storage.remote import remote_store_for  # pyarrow.fs is slow to import.

    return remote_store_for(path, filesystem)
