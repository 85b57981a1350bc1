"""S3 through pyarrow, in as few requests as it allows: opening an object is a HEAD, and each read a GET."""

import contextlib
import ctypes
import hashlib
import time
from collections.abc import Sequence
from datetime import datetime
from typing import Any, NamedTuple

from pyarrow import fs

from tfr_arrow._storage.remote.arrow import ArrowStore
from tfr_arrow._storage.remote.base import Naming, remember
from tfr_arrow._storage.remote.streams import UNSENT_BYTES
from tfr_arrow._storage.stores import Entry

LARGEST_COPY_BYTES = 5 * 10**9
COPY_BLOCK_BYTES = 16 << 20
# Times are kept to the second, so an object that is younger than this could be replaced and keep its time.
YOUNG_SECONDS = 3


class Version(NamedTuple):
    """A listing gives no `etag`."""

    seconds: float
    etag: bytes | None = None


def _has_etag(content: bytes, etag: bytes) -> bool:
    """The ETag of an object in one part is its MD5, unless it is encrypted with a key of its owner's."""
    digest = hashlib.md5(content, usedforsecurity=False).digest()
    forms = digest.hex(), hashlib.md5(digest, usedforsecurity=False).hexdigest() + "-1"
    return etag.strip(b'"').decode(errors="replace") in forms


class S3Store(ArrowStore):
    def __init__(self, filesystem: Any, naming: Naming) -> None:
        super().__init__(filesystem, naming)
        # A handle holds no connection, only what the HEAD said.
        self._handles: dict[Entry, Any] = {}

    def pinned(self, entries: Sequence[Entry]) -> Sequence[Entry]:
        since = time.time() - YOUNG_SECONDS
        young = [entry for entry in entries if isinstance(entry.version, Version) and entry.version.seconds > since]
        fresh = dict(zip(young, self.each(lambda entry: self._opened(entry.path)[1], young), strict=True))
        return [fresh.get(entry) or entry for entry in entries]

    def _read(self, entry: Entry, offset: int, size: int, may_grow: bool) -> bytes:
        handle = self._handles.get(entry) if size != entry.size else None
        if handle is None:
            handle = self._confirmed(entry, may_grow)
        try:
            with self.blaming(entry.path):
                content = handle.read_at(size, offset) if size else b""
        except OSError:
            self._confirmed(entry, may_grow)  # An object that has shrunk fails the request.
            raise
        # pyarrow cannot ask for one version, so the object may have been replaced since the HEAD.
        if len(content) != entry.size or not _has_etag(content, handle.metadata().get("ETag", b"")):
            self._confirmed(entry, may_grow)
        return self._whole(content, size, entry)

    def move(self, path: str, new_path: str) -> None:
        entry = self.entry(path)
        if entry is None or (entry.size or 0) <= LARGEST_COPY_BYTES:
            super().move(path, new_path)
        else:
            self._copy_through_here(entry, new_path)
            self.remove(path)

    def _copy_through_here(self, entry: Entry, new_path: str) -> None:
        """pyarrow copies with one request, which S3 refuses for a large object."""
        with self.blaming(new_path):
            upload = self._output(new_path)
        try:
            with self.open(entry) as source:
                while block := source.read(COPY_BLOCK_BYTES):
                    with self.blaming(new_path):
                        upload.write(block)
                        if upload.tell() % UNSENT_BYTES < COPY_BLOCK_BYTES:
                            upload.flush()
            with self.blaming(new_path):
                upload.close()
        except BaseException:
            # An upload cannot be aborted, and freeing it would publish the part that was sent. So it is never freed.
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(upload))
            with contextlib.suppress(OSError, ValueError):
                upload.flush()
            raise

    def _described(self, path: str, info: fs.FileInfo) -> Entry:
        entry = super()._described(path, info)
        return entry if entry.is_folder else entry._replace(version=Version((info.mtime_ns or 0) / 1e9))

    def _same_version(self, planned: Version, now: Version) -> bool:
        if planned.etag:
            return planned.etag == now.etag
        # Some servers round the time in a listing, and cut it in a HEAD.
        return abs(planned.seconds - now.seconds) <= 1 or not now.seconds

    def _confirmed(self, entry: Entry, may_grow: bool) -> Any:
        """A handle of the object, which is still the one that was planned."""
        handle, now = self._opened(entry.path)
        self._compare(entry, now, may_grow)
        return remember(self._handles, entry, handle)

    def _opened(self, path: str) -> tuple[Any, Entry | None]:
        with self.blaming(path):
            try:
                handle = self.filesystem.open_input_file(path)
            except FileNotFoundError:
                return None, None
            headers = handle.metadata()
            modified = headers.get("Last-Modified")
            seconds = datetime.fromisoformat(modified.decode()).timestamp() if modified else 0
            return handle, Entry(path, False, handle.size(), Version(seconds, headers.get("ETag")))
