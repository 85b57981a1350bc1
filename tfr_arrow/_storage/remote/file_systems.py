"""What stores over a pyarrow or fsspec file system share. Those cannot ask for one version of a file."""

import contextlib
import io
from abc import abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any, BinaryIO, cast

from tfr_arrow._storage.remote.base import RemoteStore, Spelling
from tfr_arrow._storage.stores import Entry


class FileSystemStore(RemoteStore):
    def __init__(self, filesystem: Any, spelling: Spelling) -> None:
        super().__init__(filesystem, spelling)
        self.filesystem = filesystem
        self.kind = str(getattr(filesystem, "type_name", None) or getattr(filesystem, "protocol", ""))

    @abstractmethod
    def _range(self, path: str, offset: int, size: int) -> bytes: ...

    @abstractmethod
    def _output(self, path: str) -> Any: ...

    def _fetch(self, entry: Entry, offset: int, size: int, may_grow: bool) -> bytes:
        try:
            with self.blaming(entry.path):
                content = self._range(entry.path, offset, size)
        except OSError:
            self._confirm(entry, may_grow)  # A file that has shrunk fails the request.
            raise
        # The check comes last, so that it also notices a change during the read.
        self._confirm(entry, may_grow)
        return content

    def create(self, path: str) -> BinaryIO:
        with self.blaming(path):
            return cast(BinaryIO, _NamedOutput(self._output(path), partial(self.blaming, path)))


class _NamedOutput(io.RawIOBase):
    """A file system's output stream, with errors that name the file."""

    def __init__(self, stream: Any, blaming: Callable[[], contextlib.AbstractContextManager[None]]) -> None:
        self._stream = stream
        self._blaming = blaming
        self._written = 0

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._written

    def write(self, data: Any) -> int:
        view = memoryview(data)
        with self._blaming():
            self._stream.write(view.cast("B") if view.nbytes else b"")
        self._written += view.nbytes
        return view.nbytes

    def close(self) -> None:
        if not self.closed:
            super().close()
            with self._blaming():
                self._stream.close()
