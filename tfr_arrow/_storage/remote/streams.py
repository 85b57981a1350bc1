"""Remote files as streams, whose reads run ahead."""

import threading
from collections.abc import Callable, Generator
from typing import Any

from tfr_arrow._storage.stores import PositionedInput
from tfr_arrow._threads.read_pool import ordered_map

BLOCKS_AHEAD = 6
LEAST_BLOCK_BYTES = 256 << 10
# Many files are read side by side, each with a request in flight already, so only a few of them may run ahead.
_may_run_ahead = threading.Semaphore(2)


class ReadAhead:
    """Positioned reads through `read(offset, size)`. If the caller reads equal blocks in order, it fetches ahead."""

    def __init__(self, read: Callable[[int, int], bytes], size: int) -> None:
        self.read = read
        self.size = size
        self._expected = 0, 0
        self._blocks: Generator[bytes, None, None] | None = None
        self._lock = threading.Lock()

    def read_into(self, offset: int, buffer: Any) -> None:
        if not len(buffer):
            return
        target = memoryview(buffer).cast("B")
        with self._lock:
            block = self._next_block(offset, len(target))
        target[:] = block or self.read(offset, len(target))

    def close(self) -> None:
        blocks, self._blocks = self._blocks, None
        if blocks:
            _may_run_ahead.release()
            blocks.close()

    def _next_block(self, offset: int, size: int) -> bytes | None:
        is_expected, self._expected = self._expected == (offset, size), (0, 0)
        if not is_expected:
            self.close()
        elif not self._blocks and size >= LEAST_BLOCK_BYTES and _may_run_ahead.acquire(blocking=False):
            starts = range(offset, self.size, size)
            self._blocks = ordered_map(lambda at: self.read(at, min(size, self.size - at)), [starts], BLOCKS_AHEAD)
        block = next(self._blocks) if self._blocks else None
        self._expected = offset + size, min(size, self.size - offset - size)
        return block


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
