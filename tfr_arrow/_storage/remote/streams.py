"""Remote files as streams: reads that run ahead, and writes that do not."""

import atexit
import contextlib
import io
import threading
import weakref
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

import pyarrow.fs  # noqa: F401  Its exit hook shuts S3 down, and must be registered first in order to run after ours.

from tfr_arrow._storage.stores import PositionedInput
from tfr_arrow._threads.write_pool import Workers

BLOCKS_AHEAD = 4
LEAST_BLOCK_BYTES = 256 << 10
# Many files are read side by side, each with a request in flight already, so they share the blocks that may run ahead.
_room_ahead = threading.Semaphore(2 * BLOCKS_AHEAD)
UNSENT_BYTES = 64 << 20


class ReadAhead:
    """Positioned reads through `read(offset, size)`. While they go in order in equal blocks, the next are fetched."""

    def __init__(self, read: Callable[[int, int], bytes], size: int) -> None:
        self.read = read
        self.size = size
        self._last = 0, 0
        self._ahead: deque[tuple[tuple[int, int], Future[bytes]]] = deque()
        self._pool: Workers | None = None
        self._lock = threading.Lock()

    def read_into(self, offset: int, buffer: Any) -> None:
        if not len(buffer):
            return
        target = memoryview(buffer).cast("B")
        with self._lock:
            fetching = self._advance(offset, len(target))
        target[:] = fetching.result() if fetching else self.read(offset, len(target))

    def close(self) -> None:
        self._forget()
        if self._pool:
            self._pool.shutdown(wait=False)

    def _advance(self, offset: int, size: int) -> Future[bytes] | None:
        fetching = None
        if self._ahead and self._ahead[0][0] == (offset, size):
            fetching = self._ahead.popleft()[1]
            _room_ahead.release()
        else:
            self._forget()
        if self._last == (offset - size, size) and size >= LEAST_BLOCK_BYTES:
            self._pool = self._pool or Workers(BLOCKS_AHEAD + 1)
            for start in range(offset + size, self.size, size)[len(self._ahead) : BLOCKS_AHEAD]:
                if not _room_ahead.acquire(blocking=False):
                    break
                block = start, min(size, self.size - start)
                self._ahead.append((block, self._pool.submit(self.read, *block)))
        self._last = offset, size
        return fetching

    def _forget(self) -> None:
        while self._ahead:
            self._ahead.pop()[1].cancel()
            _room_ahead.release()


class RemoteInput(PositionedInput):
    def __init__(self, reads: ReadAhead) -> None:
        super().__init__(reads.read_into, reads.size)
        self._reads = reads

    def readall(self) -> bytes:
        rest = bytearray(max(self._reads.size - self._position, 0))
        self.readinto(rest)
        return bytes(rest)

    def close(self) -> None:
        self._reads.close()
        super().close()


class RemoteOutput(io.RawIOBase):
    """An upload, which closing completes. pyarrow queues its parts without limit, so this waits for them at times."""

    def __init__(self, stream: Any, blaming: Callable[[], contextlib.AbstractContextManager[None]]) -> None:
        self._stream = stream
        self._blaming = blaming
        self._written = self._sent = 0
        _uploads.add(self)

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._written

    def write(self, data: Any) -> int:
        view = memoryview(data)
        with self._blaming():
            self._stream.write(view.cast("B") if view.nbytes else b"")
            self._written += view.nbytes
            if self._written - self._sent >= UNSENT_BYTES:
                self._stream.flush()
                self._sent = self._written
        return view.nbytes

    def close(self) -> None:
        if not self.closed:
            super().close()
            with self._blaming():
                self._stream.close()


_uploads: weakref.WeakSet[RemoteOutput] = weakref.WeakSet()


@atexit.register
def _close_uploads() -> None:
    # A stream that outlives pyarrow's S3 client hangs the process.
    with contextlib.ExitStack() as closing:
        for upload in list(_uploads):
            closing.callback(upload.close)
