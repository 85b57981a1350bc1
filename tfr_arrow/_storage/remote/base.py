"""What remote stores share: errors that name the file and no secret, and reads that notice a changed file."""

import contextlib
import io
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, BinaryIO, cast

from tfr_arrow._storage.remote.streams import ReadAhead, RemoteInput, RemoteOutput
from tfr_arrow._storage.stores import Entry, Item, ReadInto, Result, changed, join
from tfr_arrow._threads.write_pool import Workers
from tfr_arrow.errors import TFRecordError

REQUESTS_IN_FLIGHT = 24
HEAD_BYTES = 1024
MOST_REMEMBERED = 4096


def remember(memory: dict[Item, Result], key: Item, value: Result) -> Result:
    if len(memory) >= MOST_REMEMBERED:
        memory.clear()
    memory[key] = value
    return value


@dataclass(frozen=True, repr=False)
class Naming:
    """How users know a store's paths: `prefix` in place of `root`, and without the `secrets` of its URI."""

    prefix: str = ""
    root: str = ""
    secrets: tuple[str, ...] = ()

    def scrubbed(self, text: str) -> str:
        for secret in self.secrets:
            text = text.replace(secret, "***")
        return text


class RemoteStore(ABC):
    is_local = False

    def __init__(self, filesystem: Any, naming: Naming) -> None:
        self.filesystem = filesystem
        self.naming = naming
        self._heads: dict[tuple[Entry, int], bytes] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.filesystem, self.naming)

    @abstractmethod
    def entry(self, path: str) -> Entry | None: ...

    @abstractmethod
    def make_folder(self, folder: str) -> None: ...

    @abstractmethod
    def move(self, path: str, new_path: str) -> None: ...

    @abstractmethod
    def remove(self, path: str) -> None: ...

    @abstractmethod
    def remove_if_empty(self, folder: str) -> None: ...

    @abstractmethod
    def _listed(self, folder: str, *, recursive: bool) -> Iterable[Entry]: ...

    @abstractmethod
    def _fetch(self, path: str, offset: int, size: int) -> bytes: ...

    @abstractmethod
    def _output(self, path: str) -> Any: ...

    def shown(self, path: str) -> str:
        prefix, root = self.naming.prefix, self.naming.root
        return prefix[:-1] if prefix and f"{path}/" == root else prefix + path.removeprefix(root)

    def each(self, call: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        if len(items) < 2:
            return list(map(call, items))
        with Workers(REQUESTS_IN_FLIGHT) as pool:
            return list(pool.map(call, items))

    @contextlib.contextmanager
    def blaming(self, path: str) -> Iterator[None]:
        """Make any failure of the file system an `OSError` that names the file, so that none passes for damage."""
        try:
            yield
        except (TFRecordError, MemoryError, ImportError):
            raise
        except Exception as error:
            kinds = FileNotFoundError, PermissionError, FileExistsError, IsADirectoryError, OSError
            kind = next((kind for kind in kinds if isinstance(error, kind)), OSError)
            reason = "no such file" if kind is FileNotFoundError else str(error) or type(error).__name__
            # A traceback prints the cause too.
            cause = None if self.naming.secrets else error
            raise kind(f"{self.shown(path)}: {self.naming.scrubbed(reason)}") from cause

    def entries(self, folder: str) -> list[Entry]:
        with self.blaming(folder):
            return list(self._listed(folder, recursive=False))

    def files_below(self, folder: Entry, enters: Callable[[str], bool]) -> list[Entry]:
        with self.blaming(folder.path):
            files = [entry for entry in self._listed(folder.path, recursive=True) if not entry.is_folder]
        start = len(join(folder.path, ""))
        return [entry for entry in files if all(map(enters, entry.path[start:].split("/")[:-1]))]

    def pinned(self, entries: Sequence[Entry]) -> Sequence[Entry]:
        return entries

    def read(self, entry: Entry, offset: int, size: int, *, may_grow: bool = False) -> bytes:
        if offset or size > HEAD_BYTES or size == entry.size:
            return self._read(entry, offset, size, may_grow)
        # Several steps of planning look at a file's first bytes. Reading the rest will notice a change.
        head = self._heads.get((entry, size)) or self._read(entry, 0, size, may_grow)
        return remember(self._heads, (entry, size), head)

    def _read(self, entry: Entry, offset: int, size: int, may_grow: bool) -> bytes:
        try:
            with self.blaming(entry.path):
                content = self._fetch(entry.path, offset, size) if size else b""
        except OSError:
            self._confirm(entry, may_grow)  # A file that has shrunk fails the request.
            raise
        # Only a check that follows the read covers it.
        self._confirm(entry, may_grow)
        return self._whole(content, size, entry)

    @contextlib.contextmanager
    def reader(self, entry: Entry, *, may_grow: bool = False) -> Iterator[ReadInto]:
        with contextlib.closing(self._read_ahead(entry, may_grow)) as reads:
            yield reads.read_into

    def open(self, entry: Entry, *, may_grow: bool = False) -> BinaryIO:
        return cast(BinaryIO, io.BufferedReader(RemoteInput(self._read_ahead(entry, may_grow)), 1 << 20))

    def create(self, path: str) -> BinaryIO:
        with self.blaming(path):
            return cast(BinaryIO, RemoteOutput(self._output(path), partial(self.blaming, path)))

    def sync(self, path: str) -> None:  # noqa: B027
        """An object is durable once it is closed."""

    def _read_ahead(self, entry: Entry, may_grow: bool) -> ReadAhead:
        return ReadAhead(partial(self.read, entry, may_grow=may_grow), entry.size or 0)

    def _whole(self, content: bytes, size: int, entry: Entry) -> bytes:
        if len(content) != size:
            raise OSError(f"{self.shown(entry.path)}: asked for {size:,} bytes, and received {len(content):,}")
        return content

    def _confirm(self, entry: Entry, may_grow: bool) -> None:
        self._compare(entry, self.entry(entry.path), may_grow)

    def _compare(self, planned: Entry, now: Entry | None, may_grow: bool) -> None:
        if now is None:
            raise FileNotFoundError(f"{self.shown(planned.path)}: the file was removed after the read was planned")
        same = now.size == planned.size and self._same_version(planned.version, now.version)
        if not same and not (may_grow and (now.size or 0) >= (planned.size or 0)):
            raise changed(self.shown(planned.path))

    def _same_version(self, planned: Any, now: Any) -> bool:
        return planned == now
