"""The lock that lets one write at a time work on a set of files on local disk."""

import contextlib
import os
from collections.abc import Iterator


@contextlib.contextmanager
def locked(path: str, destination: str) -> Iterator[None]:
    """Hold the system's lock on the file `path`, or refuse. The lock ends with the process, however that ends.

    The file is beside the output, because that is the one place that all users and containers that write there share.
    """
    from filelock import FileLock, Timeout  # Only writes should pay for the import.

    lock = FileLock(path, blocking=False)
    try:
        lock.acquire()
    except Timeout:
        raise another_write(destination) from None
    try:
        yield
    finally:
        # Removing the file is safe only while it is locked: filelock does not accept a lock on a removed file.
        with contextlib.suppress(OSError):
            os.remove(path)
        lock.release()


def another_write(destination: str, advice: str = "") -> FileExistsError:
    return FileExistsError(
        f"another write to {destination!r} is under way; wait for it to end, or name another destination{advice}"
    )
