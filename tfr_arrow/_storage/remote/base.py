"""What remote stores share: errors that name the file and no secret, and reads that notice a changed file."""

import contextlib
import io
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, BinaryIO, cast

from tfr_arrow._storage.remote.streams import ReadAhead, RemoteInput
from tfr_arrow._storage.stores import Entry, Item, ReadInto, Result, changed, join
from tfr_arrow._threads.read_pool import ordered_map
from tfr_arrow.errors import TFRecordError

REQUESTS_IN_FLIGHT = 64
# A request that may succeed later is made this often. The pauses between the attempts start at this length, and double.
REQUEST_ATTEMPTS = 6
BACKOFF_SECONDS = 0.25
TIMEOUT_SECONDS = 60
HEAD_BYTES = 1024
MOST_HEADS_KEPT = 4096
# To tell what a file holds, its first records are read: all of a small file, and this much of a larger one.
SMALL_OBJECT_BYTES, HELD_START_BYTES = 1 << 20, 80 << 10


@dataclass(frozen=True)
class Version:
    """`tag` is the store's own name for one content of a file: an ETag, a generation or a hash.

    A resume journal holds the version as text, which is its `stamp`. That is a stored form, so it must never change.
    """

    tag: str
    stamp: Any = field(compare=False)

    def __str__(self) -> str:
        return str(self.stamp)


@dataclass(frozen=True, repr=False)
class Spelling:
    """How users know a store's paths: `prefix` in place of `root`, and without the `secrets` of its URI."""

    prefix: str = ""
    root: str = ""
    secrets: tuple[str, ...] = ()

    def scrubbed(self, text: str) -> str:
        # A client's message may quote a URL that it was redirected to, whose signature we have never seen.
        text = re.sub(r"\?[\w.%-]+=[^\s'\"]*", "?***", text)
        for secret in self.secrets:
            text = text.replace(secret, "***")
        return text


class StaleVersionError(OSError):
    """The store refused a conditional request, because the file is no longer the one that was asked for."""


def status_error(status: int, reason: str) -> OSError:
    """The exception for an HTTP status, which is always part of its message."""
    kinds = {401: PermissionError, 403: PermissionError, 404: FileNotFoundError}
    kind = StaleVersionError if status in (412, 416) else kinds.get(status, OSError)
    return kind(f"HTTP {status} {reason}".strip())


class RemoteStore(ABC):
    """`options` is all that is needed to reach the store. It goes to other processes, which connect for themselves."""

    is_local = False
    # The name of the service or file system, which is the same however it was reached.
    kind: str

    def __init__(self, options: Any, spelling: Spelling) -> None:
        self.options = options
        self.spelling = spelling
        self._heads: dict[tuple[Entry, int], bytes] = {}
        self._starts: dict[Entry, bytes] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.options, self.spelling)

    @abstractmethod
    def entry(self, path: str) -> Entry | None: ...

    @abstractmethod
    def _listed(self, folder: str, *, recursive: bool) -> Iterable[Entry]: ...

    @abstractmethod
    def _fetch(self, entry: Entry, offset: int, size: int, may_grow: bool) -> bytes:
        """The bytes of a range, unless the file has changed."""

    @abstractmethod
    def create(self, path: str) -> BinaryIO: ...

    @abstractmethod
    def move(self, path: str, new_path: str) -> None: ...

    @abstractmethod
    def remove(self, path: str) -> None: ...

    def make_folder(self, folder: str) -> None:  # noqa: B027
        """In a bucket, a folder is only the start of some names."""

    def remove_if_empty(self, folder: str) -> None:  # noqa: B027
        """In a bucket, a folder goes with its last file."""

    def sync(self, path: str) -> None:  # noqa: B027
        """An object is durable once it is closed."""

    def shown(self, path: str) -> str:
        prefix, root = self.spelling.prefix, self.spelling.root
        return prefix[:-1] if prefix and f"{path}/" == root else prefix + path.removeprefix(root)

    def each(self, call: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        return list(ordered_map(call, ([item] for item in items), max(min(len(items), REQUESTS_IN_FLIGHT), 1)))

    @contextlib.contextmanager
    def blaming(self, path: str) -> Iterator[None]:
        """Make any failure of the client an `OSError` that names the file, so that none passes for damage."""
        try:
            yield
        except (TFRecordError, MemoryError, ImportError):
            raise
        except Exception as error:
            failure = self._explained(error)
            kinds = FileNotFoundError, PermissionError, FileExistsError, IsADirectoryError, OSError
            kind = next((kind for kind in kinds if isinstance(failure, kind)), OSError)
            reason = str(failure) or type(failure).__name__
            if kind is FileNotFoundError:
                reason = f"no such file ({reason})"
            spelling = self._spelling_of(path)
            told = spelling.scrubbed(reason)
            # A traceback prints the cause too, and the cause may hold a secret.
            raise kind(f"{self.shown(path)}: {told}") from (None if spelling.secrets or told != reason else error)

    def _explained(self, error: Exception) -> Exception:
        """The client's own exception as the fitting kind of `OSError`."""
        return error

    def _spelling_of(self, path: str) -> Spelling:
        return self.spelling

    def entries(self, folder: str) -> list[Entry]:
        with self.blaming(folder):
            return list(self._listed(folder, recursive=False))

    def files_below(self, folder: Entry, enters: Callable[[str], bool]) -> list[Entry]:
        with self.blaming(folder.path):
            files = [entry for entry in self._listed(folder.path, recursive=True) if not entry.is_folder]
        start = len(join(folder.path, ""))
        return [entry for entry in files if all(map(enters, entry.path[start:].split("/")[:-1]))]

    def read(self, entry: Entry, offset: int, size: int, *, may_grow: bool = False) -> bytes:
        if offset or size > HEAD_BYTES or size == entry.size:
            return self._read(entry, offset, size, may_grow)
        # Several steps of planning look at a file's first bytes. Reading the rest will notice a change.
        head = self._heads.get((entry, size)) or self._read(entry, 0, size, may_grow)
        if len(self._heads) >= MOST_HEADS_KEPT:
            self._heads.clear()
        self._heads[entry, size] = head
        return head

    def _read(self, entry: Entry, offset: int, size: int, may_grow: bool) -> bytes:
        if not size:
            self._confirm(entry, may_grow)
            return b""
        if offset + size <= len(start := self._starts.get(entry, b"")):
            return start[offset : offset + size]
        content = self._fetch(entry, offset, size, may_grow)
        if len(content) != size:
            raise OSError(f"{self.shown(entry.path)}: asked for {size:,} bytes, and received {len(content):,}")
        return content

    @contextlib.contextmanager
    def holding_start(self, entry: Entry) -> Iterator[None]:
        size = entry.size or 0
        # The file may be a log that is still being written. Reading its rows will notice any other change.
        self._starts[entry] = self._read(entry, 0, size if size <= SMALL_OBJECT_BYTES else HELD_START_BYTES, True)
        try:
            yield
        finally:
            self._starts.pop(entry, None)

    @contextlib.contextmanager
    def reader(self, entry: Entry, *, may_grow: bool = False) -> Iterator[ReadInto]:
        with contextlib.closing(self._read_ahead(entry, may_grow)) as reads:
            yield reads.read_into

    def open(self, entry: Entry, *, may_grow: bool = False) -> BinaryIO:
        return cast(BinaryIO, io.BufferedReader(RemoteInput(self._read_ahead(entry, may_grow)), 1 << 20))

    def _read_ahead(self, entry: Entry, may_grow: bool) -> ReadAhead:
        return ReadAhead(partial(self.read, entry, may_grow=may_grow), entry.size or 0)

    def _confirm(self, planned: Entry, may_grow: bool) -> None:
        """Look the file up, and raise if it is not the one that was planned."""
        now = self.entry(planned.path)
        if now is None:
            raise self._removed(planned)
        same = now.size == planned.size and self._same_version(planned.version, now.version)
        if not same and not (may_grow and (now.size or 0) >= (planned.size or 0)):
            raise changed(self.shown(planned.path))

    def _same_version(self, planned: Any, now: Any) -> bool:
        return planned == now

    def _removed(self, entry: Entry) -> FileNotFoundError:
        return FileNotFoundError(f"{self.shown(entry.path)}: the file was removed after the read was planned")
