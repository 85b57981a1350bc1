"""Read single records from a TFRecord file that is held open, and may be growing. Nothing here loads Numba."""

import errno
import io
import operator
import os
import threading
import weakref
from typing import Any, Self

from tfr_arrow._core.framing import header_length, masked_crc
from tfr_arrow._core.options import MAX_RECORD_BYTES, ReadOptions
from tfr_arrow._formats.tfrecord.identify import HEAD_BYTES, bad_payload, compression_of, framing_fault
from tfr_arrow._kernels.frame_layout import FOOTER, HEADER, OVERHEAD
from tfr_arrow._storage.locating import store_for
from tfr_arrow.errors import CorruptRecordError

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
        length, start = header_length(self.read(offset, HEADER)), offset + HEADER
        if length is None or length > longest:
            return None
        if length > _TAKEN_ON_TRUST and start + length > self.size():
            return None
        payload, footer = self.read(start, length), self.read(start + length, FOOTER)
        return payload if footer == masked_crc(payload).to_bytes(FOOTER, "little") else None


class RandomRecordReader:
    """Reads the record at any offset of an uncompressed file. Use it in a `with` block. Threads can share it."""

    def __init__(
        self, path: str | os.PathLike[str], *, filesystem: Any = None, max_record_bytes: int = MAX_RECORD_BYTES
    ) -> None:
        self._longest = ReadOptions(max_record_bytes=max_record_bytes).max_record_bytes
        self._file = OpenFile(path, filesystem)

    def read(self, offset: int) -> tuple[bytes, int]:
        """The record at `offset`, and the next record's offset. At or past the end, it raises `IndexError`."""
        offset = operator.index(offset)
        if offset < 0:
            raise ValueError(f"offset must be at least 0, not {offset}")
        payload = self._file.payload_at(offset, self._longest) if offset < 1 << 62 else None
        if payload is None:
            error = self._fault(offset)
            # The record may have been completed between the read and the look at what was wrong.
            if isinstance(error, IndexError) or (payload := self._file.payload_at(offset, self._longest)) is None:
                raise error
        return payload, offset + len(payload) + OVERHEAD

    def close(self) -> None:
        self._file.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        self.close()

    def _fault(self, offset: int) -> Exception:
        file = self._file
        compression, size = compression_of(file.read(0, HEAD_BYTES)), file.size()
        if compression != "none":
            reason = f"the file is {compression}-compressed, and only a plain one can be read at an offset"
            return CorruptRecordError(reason, file.path, offset=offset)
        if offset >= size:
            return IndexError(f"no record at offset {offset}: {file.path!r} has {size} bytes")
        head = file.read(offset, HEAD_BYTES)
        error = framing_fault(head, offset, size - offset, "none", self._longest) or bad_payload()
        error.path, error.offset = file.path, offset
        return error
