"""What S3, Google Cloud Storage and Azure share: folders that are only prefixes, and uploads in parts.

A path is a bucket's name, a slash and a key. Only rights to objects are ever needed, and none to the bucket itself.
"""

import contextlib
import io
from abc import abstractmethod
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future
from typing import Any, BinaryIO, cast

from tfr_arrow._storage.remote.services import ServiceStore
from tfr_arrow._storage.stores import Entry, join
from tfr_arrow._threads.write_pool import Workers

# S3 takes 10,000 parts. These double in size after each thousand, so that they can hold 8 TB.
FIRST_PART_BYTES = 8 << 20
PARTS_OF_ONE_SIZE = 1000
UNSENT_BYTES = 64 << 20


class BucketStore(ServiceStore):
    """`options["base"]`, if it is there, is the folder that all paths start from."""

    parts_in_flight = 8

    @abstractmethod
    def _head(self, bucket: str, key: str) -> Entry:
        """Describe one object. Here and in `_list`, an entry's path is the key."""

    @abstractmethod
    def _list(self, bucket: str, prefix: str, *, recursive: bool, page_size: int = 1000) -> Iterator[Entry]:
        """The keys that start so. Unless `recursive`, those with a further slash are given as one that ends there."""

    @abstractmethod
    def _copy(self, bucket: str, key: str, new_bucket: str, new_key: str) -> None:
        """Copy an object of any size within the service."""

    @abstractmethod
    def _delete(self, bucket: str, key: str) -> None: ...

    @abstractmethod
    def put(self, bucket: str, key: str, content: bytes) -> None: ...

    @abstractmethod
    def begin_upload(self, bucket: str, key: str) -> Any:
        """Returns what the next three methods need to know of the upload."""

    @abstractmethod
    def send_part(self, upload: Any, number: int, offset: int, content: bytes, is_last: bool) -> Any:
        """Returns a receipt. Parts count from 1."""

    @abstractmethod
    def complete_upload(self, upload: Any, receipts: list[Any]) -> None: ...

    @abstractmethod
    def abort_upload(self, upload: Any) -> None: ...

    def split(self, path: str) -> tuple[str, str]:
        bucket, _, key = join(self.options.get("base", ""), path).partition("/")
        if not bucket:
            raise OSError("the path must start with the name of a bucket")
        return bucket, key

    def entry(self, path: str) -> Entry | None:
        refusal = None
        try:
            with self.blaming(path):
                bucket, key = self.split(path)
                if key and not key.endswith("/"):
                    return self._head(bucket, key)._replace(path=path)
        except FileNotFoundError:
            pass
        except PermissionError as error:
            refusal = error
        try:
            # A user who may list only part of a bucket also gets 403 for a missing object. A listing tells which it is.
            if refusal and self._first_key(path, bucket, key) == key:
                raise refusal
            is_folder = self._first_key(path, bucket, join(key, "")) is not None
        except PermissionError:
            if refusal:
                raise refusal from refusal.__cause__
            raise
        return Entry(path, True, 0, None) if is_folder else None

    def _first_key(self, path: str, bucket: str, prefix: str) -> str | None:
        with contextlib.suppress(FileNotFoundError), self.blaming(path):
            return next((entry.path for entry in self._list(bucket, prefix, recursive=True, page_size=1)), None)
        return None

    def entries(self, folder: str) -> list[Entry]:
        try:
            return super().entries(folder)
        except FileNotFoundError:  # There is no such bucket.
            return []

    def _listed(self, folder: str, *, recursive: bool) -> Iterable[Entry]:
        bucket, key = self.split(folder)
        prefix = join(key, "")
        found = {}
        for entry in self._list(bucket, prefix, recursive=recursive):
            # Consoles and other libraries mark a folder with an empty object, whose name ends with a slash.
            if name := entry.path[len(prefix) :].removesuffix("/"):
                path, is_folder = join(folder, name), entry.is_folder or entry.path.endswith("/")
                found[path, is_folder] = Entry(path, True, 0, None) if is_folder else entry._replace(path=path)
        # Hadoop leaves the slash out, and an empty object beside a folder of its name would hide that folder.
        return [entry for entry in found.values() if entry.is_folder or entry.size or (entry.path, True) not in found]

    def create(self, path: str) -> BinaryIO:
        return cast(BinaryIO, Upload(self, path))

    def move(self, path: str, new_path: str) -> None:
        with self.blaming(new_path):
            self._copy(*self.split(path), *self.split(new_path))
        self.remove(path)

    def remove(self, path: str) -> None:
        with contextlib.suppress(FileNotFoundError), self.blaming(path):
            self._delete(*self.split(path))


class Upload(io.RawIOBase):
    """An object that appears when it is closed. A failed write, an error in its `with` block or neglect abandons it."""

    def __init__(self, store: BucketStore, path: str) -> None:
        self._store, self._path = store, path
        self._unsent = bytearray()
        self._sent_bytes = 0
        self._upload: Any = None
        self._sending: deque[Future[Any]] = deque()
        self._receipts: list[Any] = []
        self._pool = Workers(store.parts_in_flight)

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._sent_bytes + len(self._unsent)

    def write(self, data: Any) -> int:
        view = memoryview(data)
        rest = view.cast("B") if view.nbytes else memoryview(b"")
        with self._abandoning_on_failure():
            if self.closed:
                raise OSError("the upload has ended")
            # A full part waits for one more byte, because Google must be told which part is the last.
            while len(rest) > (room := self._part_bytes - len(self._unsent)):
                self._unsent += rest[:room]
                rest = rest[room:]
                self._send(is_last=False)
            self._unsent += rest
        return view.nbytes

    def close(self) -> None:
        if self.closed:
            return
        with self._abandoning_on_failure():
            if self._upload is None:
                self._store.put(*self._store.split(self._path), bytes(self._unsent))
            else:
                self._send(is_last=True)
                self._wait_for_parts(0)
                self._store.complete_upload(self._upload, self._receipts)
        self._end()

    def __exit__(self, failure: type[BaseException] | None, *details: object) -> None:
        if failure:
            self._abandon()
        self.close()

    def __del__(self) -> None:
        """The base class would close the object here, and so publish a part of it."""

    @property
    def _part_bytes(self) -> int:
        return FIRST_PART_BYTES << (len(self._receipts) + len(self._sending)) // PARTS_OF_ONE_SIZE

    def _send(self, *, is_last: bool) -> None:
        if self._upload is None:
            self._upload = self._store.begin_upload(*self._store.split(self._path))
        self._wait_for_parts(max(UNSENT_BYTES // self._part_bytes - 1, 0))
        number = len(self._receipts) + len(self._sending) + 1
        part, self._unsent = bytes(self._unsent), bytearray()
        self._sending.append(
            self._pool.submit(self._store.send_part, self._upload, number, self._sent_bytes, part, is_last)
        )
        self._sent_bytes += len(part)

    def _wait_for_parts(self, most_left: int) -> None:
        while len(self._sending) > most_left:
            self._receipts.append(self._sending.popleft().result())

    @contextlib.contextmanager
    def _abandoning_on_failure(self) -> Iterator[None]:
        try:
            with self._store.blaming(self._path):
                yield
        except BaseException:
            self._abandon()
            raise

    def _abandon(self) -> None:
        if not self.closed:
            self._end()
            if self._upload is not None:
                # A failure to tidy up must not hide the failure that led to it.
                with contextlib.suppress(OSError), self._store.blaming(self._path):
                    self._store.abort_upload(self._upload)

    def _end(self) -> None:
        super().close()
        self._unsent = bytearray()
        self._pool.shutdown(cancel_futures=True)
