"""Write records one at a time, in place, so that others can read the file as it grows.

Records wait in a list and are framed a block at a time.
"""

import atexit
import contextlib
import os
import threading
import weakref
from collections.abc import Callable
from typing import Any, BinaryIO, Self

import numpy as np

from tfr_arrow._core.arrays import bounds_of
from tfr_arrow._core.framing import frame_parts
from tfr_arrow._core.options import compression_named
from tfr_arrow._kernels.frame_layout import OVERHEAD
from tfr_arrow._kernels.jit import PAD
from tfr_arrow._payloads.framed import Framed
from tfr_arrow._storage.compress import StreamCompressor, compression_by_name, stream_compressor
from tfr_arrow._storage.compress import ZlibOptions as ZlibOptions
from tfr_arrow._storage.destinations import destination

# Fewer records than this are framed sooner without a kernel.
FEWEST_FOR_KERNEL = 32


class RecordWriter:
    """Writes records one at a time to a TFRecord file, which it creates or replaces. Use it in a `with` block.

    By default, `compression` follows from the name's ending: `.gz`, `.zz` or `.zst`. `options` tune gzip, zlib and
    deflate. A writer that is left open is closed when it is garbage collected, or at exit.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        compression: str = "auto",
        *,
        options: ZlibOptions | None = None,
        filesystem: Any = None,
    ) -> None:
        store, name, shards, _ = destination(path, filesystem)
        if shards:
            raise ValueError(f"a RecordWriter writes one file, not {shards} shards; name one, or use write_tfrecord")
        compression = compression_named(compression)
        if compression == "auto":
            compression = compression_by_name(name)
        compressor = stream_compressor(compression, options)
        sizes = options or ZlibOptions(output_buffer_size=2)  # By default, output is not held back.
        self._output = _BufferedFile(store.create(name), store.shown(name), compressor, sizes.output_buffer_size)
        self._waiting = self._output.waiting
        self._room = self._capacity = sizes.input_buffer_size
        self._finalizer = weakref.finalize(self, self._output.close_if_ours)
        if not store.is_local:
            atexit.register(self._finalizer)  # weakref's own hook may run after the file system has shut down.

    def write(self, record: bytes | bytearray | memoryview | str) -> None:
        """Add a record. Text is written as UTF-8."""
        if type(record) is not bytes:
            record = record.encode() if isinstance(record, str) else memoryview(record).tobytes()
        self._waiting.append(record)
        self._room -= len(record) + OVERHEAD
        if self._room <= 0:
            self._emit(self._output.drain)

    def flush(self) -> None:
        """Make every record so far readable."""
        self._emit(self._output.flush)

    def close(self) -> None:
        self._room = 0
        atexit.unregister(self._finalizer)
        self._output.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        self.close()

    def _emit(self, step: Callable[[], None]) -> None:
        # With no room left, every write to a writer that has failed or is closed comes here, and is refused.
        self._room = 0
        step()
        self._room = self._capacity


class _BufferedFile:
    """The file and what is on its way there. After a failure it is closed, so that no record can follow a gap."""

    def __init__(self, file: BinaryIO, path: str, compressor: StreamCompressor, buffer_bytes: int) -> None:
        self.waiting: list[bytes] = []
        self._file: BinaryIO | None = file
        self._path, self._compressor, self._buffer_bytes = path, compressor, buffer_bytes
        self._held = bytearray()
        self._lock = threading.RLock()
        self._process = os.getpid()

    def drain(self, ending: Callable[[], bytes] | None = None) -> None:
        with self._lock:
            if (file := self._file) is None:
                self.waiting.clear()
                raise ValueError(f"the writer of {self._path!r} is closed")
            records = self.waiting[:]  # Other threads may be adding more.
            framed = _framed(records)
            try:
                del self.waiting[: len(records)]
                self._put(file, self._compressor.compress(framed) if records else b"")
                if ending:
                    file.write(self._held + ending())
                    self._held.clear()
                    file.flush()
            except BaseException:
                self._file = None
                with contextlib.suppress(OSError):
                    file.close()
                raise

    def flush(self) -> None:
        self.drain(self._compressor.flush)

    def close(self) -> None:
        with self._lock:
            if file := self._file:
                self.drain(self._compressor.finish)
                self._file = None
                file.close()

    def close_if_ours(self) -> None:
        """A forked process must not write its copy of the waiting records."""
        if os.getpid() == self._process:
            self.close()

    def _put(self, file: BinaryIO, data: Any) -> None:
        if self._held or len(data) < self._buffer_bytes:
            self._held += data
            if len(self._held) < self._buffer_bytes:
                return
            data, self._held = self._held, bytearray()
        file.write(data)
        file.flush()


def _framed(records: list[bytes]) -> Any:
    if len(records) < FEWEST_FOR_KERNEL:
        return b"".join([part for record in records for part in frame_parts(record)])
    bounds = bounds_of(np.fromiter(map(len, records), np.int64, len(records)))
    data = np.frombuffer(b"".join([*records, bytes(PAD)]), np.uint8)
    return Framed.of_spans(data, bounds[:-1], bounds[1:], frame=True).content
