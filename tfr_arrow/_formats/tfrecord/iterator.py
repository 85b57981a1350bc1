"""Read a file's records in order, one at a time, while it may still be growing."""

import operator
import os
import threading
from collections.abc import Iterator
from typing import Any, Self

from tfr_arrow._core.options import MAX_RECORD_BYTES, ReadOptions, require_at_least
from tfr_arrow._formats.tfrecord.cursor import Cursor
from tfr_arrow._formats.tfrecord.open_file import OpenFile


class RecordIterator:
    """Yields each record as bytes, with both CRCs checked. After its end, it gives any records that are appended.

    `start_offset` is where a record begins in the uncompressed stream. A partial last record is a `TruncatedFileError`
    that can be retried or, with `follow`, just the end for now.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        compression: str = "auto",
        *,
        start_offset: int = 0,
        follow: bool = False,
        filesystem: Any = None,
        max_record_bytes: int = MAX_RECORD_BYTES,
    ) -> None:
        require_at_least(0, "start_offset", start_offset)
        self._path = path
        self._options = ReadOptions(compression=compression, filesystem=filesystem, max_record_bytes=max_record_bytes)
        self._follow = follow
        self._lock = threading.RLock()
        self._ready: Iterator[bytes] = iter(())
        # Where each record of the last block begins, and then where that block ends.
        self._offsets: Any = [operator.index(start_offset)]
        self._cursor: Cursor | None = None
        self.reopen()

    @property
    def offset(self) -> int:
        """Where the next record begins in the uncompressed stream."""
        with self._lock:
            return int(self._offsets[-1 - operator.length_hint(self._ready)])

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> bytes:
        for record in self._ready:
            return record
        with self._lock:
            while (found := next(self._ready, None)) is None:
                block = self._cursor.block_at(int(self._offsets[-1])) if self._cursor else None
                if block is None:
                    raise StopIteration
                self._ready, self._offsets = iter(block.payloads), block.offsets
            return found

    def close(self) -> None:
        """Release the file. The iterator then just ends, until it is reopened."""
        with self._lock:
            self._offsets, self._ready = [self.offset], iter(())
            if self._cursor:
                self._cursor.file.close()
            self._cursor = None

    def reopen(self) -> None:
        """Open whichever file now has the path, and go on from the same offset."""
        with self._lock:
            self.close()
            file = OpenFile(self._path, self._options.filesystem)
            self._cursor = Cursor(file, self._options, self._follow, None if self.offset else 0)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        self.close()
