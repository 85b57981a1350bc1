"""Local files whose failed writes say where they were going. The system's own error for a full disk names no file."""

import io
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def naming(path: str, advice: str = "") -> Iterator[None]:
    """Give `path` to the errors of calls that know only a descriptor."""
    try:
        yield
    except OSError as error:
        if error.errno is None or error.filename is not None:
            raise
        raise OSError(error.errno, f"{error.strerror}{advice}", path) from None


class NamingFile(io.FileIO):
    def __init__(self, file: str | int, mode: str, path: str, advice: str = "") -> None:
        self._place = path, advice
        super().__init__(file, mode)

    def write(self, data: Any) -> int:
        with naming(*self._place):
            return super().write(data)

    def close(self) -> None:
        # A network file system may report a full disk only now.
        with naming(*self._place):
            super().close()


def scratch_file(folder: str | None = None) -> io.BufferedRandom:
    """A temporary file with no name, in `folder` or by default in the system's place for them."""
    advice = "" if folder else " for a temporary file (set TMPDIR to use another folder)"
    with tempfile.TemporaryFile(dir=folder, prefix=".tfr_arrow-") as file:
        raw = NamingFile(os.dup(file.fileno()), "r+", folder or tempfile.gettempdir(), advice)
    return io.BufferedRandom(raw)
