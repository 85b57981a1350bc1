"""A new file that is written out of order, as a shard and its index both are: their first pages come last."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

from tfr_arrow._storage.scratch import scratch_file
from tfr_arrow._storage.stores import Store

# MindSpore takes a file that happens to end in one of these for an encrypted or a hashed one.
TRAILERS = b"ENCRYPT", b"HASH"


class PatchedFile:
    """What is never written is left as a hole."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._size, self._ending = 0, b""

    def write_at(self, position: int, *parts: Any) -> None:
        """Write some buffers of bytes end to end."""
        self._file.seek(position)
        self._file.writelines(parts)
        if (end := self._file.tell()) >= self._size:
            self._size, self._ending = end, b"".join(bytes(part[-8:]) for part in parts[-8:])

    def finish(self) -> None:
        if self._ending.endswith(TRAILERS):
            self.write_at(self._size, b"\0")


@contextmanager
def patched_file(store: Store, path: str) -> Iterator[PatchedFile]:
    """An object store cannot seek, so its file is made on local disk first."""
    with store.create(path) if store.is_local else scratch_file() as file:
        patched = PatchedFile(file)
        yield patched
        patched.finish()
        if not store.is_local:
            file.seek(0)
            with store.create(path) as upload:
                shutil.copyfileobj(file, upload, 8 << 20)
