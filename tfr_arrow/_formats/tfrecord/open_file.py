"""One TFRecord file, held open for reading a record at a time. Unlike a scan's file, it may grow meanwhile."""

import errno
import io
import os
import struct
import threading
import weakref
from typing import Any

from crc32c import crc32c

from tfr_arrow._core.framing import masked
from tfr_arrow._storage.locating import store_for

_HEADER = struct.Struct("<QI")
# A longer record is read only once the file is known to be that long.
_TAKEN_ON_TRUST = 1 << 20


class OpenFile:
    """Safe across threads. Reading after `close` is a `ValueError`."""

    def __init__(self, location: str | os.PathLike[str], filesystem: Any) -> None:
        store, path = store_for(location, filesystem)
        self.path = store.shown(path)
        self.is_local = store.is_local
        entry = store.entry(path)
        if entry is None or entry.is_folder or entry.size is None:
            code = errno.ENOENT if entry is None else errno.EISDIR if entry.is_folder else errno.ESPIPE
            raise OSError(code, os.strerror(code), self.path)
        self._file = store.open(entry, may_grow=True)
        self._lock = threading.Lock()
        self._close = weakref.finalize(self, self._file.close)
        self._close.atexit = False
        # A positioned read needs no lock, and shares no position with a forked process.
        self._descriptor = self._file.fileno() if store.is_local and hasattr(os, "pread") else None

    @property
    def closed(self) -> bool:
        return self._file.closed

    def close(self) -> None:
        with self._lock:
            self._descriptor = None
            self._close()

    def size(self) -> int:
        with self._lock:
            return self._file.seek(0, io.SEEK_END)

    def read(self, offset: int, size: int) -> bytes:
        """Up to `size` bytes."""
        if (descriptor := self._descriptor) is not None:
            try:
                data = os.pread(descriptor, size, offset)
            except OSError:
                if self._descriptor is not None:
                    raise
            if self._descriptor is not None:  # Else it was closed meanwhile, and the number may be another file's.
                return data
        with self._lock:
            if self._file.closed:
                raise ValueError(f"the reader of {self.path!r} is closed")
            self._file.seek(min(offset, self._file.seek(0, io.SEEK_END)))
            return self._file.read(size)

    def payload_at(self, offset: int, longest: int) -> bytes | None:
        """The payload of the record at an offset, read straight into place, or None unless all of it is intact."""
        header = self.read(offset, _HEADER.size)
        if len(header) < _HEADER.size:
            return None
        length, crc = _HEADER.unpack(header)
        start = offset + _HEADER.size
        if crc != masked(crc32c(header[:8])) or length > longest:
            return None
        if length > _TAKEN_ON_TRUST and start + length > self.size():
            return None
        payload, footer = self.read(start, length), self.read(start + length, 4)
        return payload if footer == masked(crc32c(payload)).to_bytes(4, "little") else None
