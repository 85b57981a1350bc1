"""Tell whether a file is the very one that a catalog's entry was made from.

A file's key is its location, and its stamp is a text that changes whenever the file does.
"""

import os
import posixpath
import time
from collections.abc import Sequence
from functools import cache

from tfr_arrow._storage.files import DataFile
from tfr_arrow._storage.stores import LocalStore

# A second write within one tick of a file system's clock leaves a file's times as they were.
TICK_SECONDS, COARSE_TICK_SECONDS = 0.05, 3


def keys_of(files: Sequence[DataFile]) -> list[str]:
    """Each file's place, spelt one way whatever the working folder. A file object has none, and gets ""."""
    resolved = cache(lambda folder: os.path.realpath(folder).replace(os.sep, "/"))

    def key_of(file: DataFile) -> str:
        if not isinstance(file.origin, tuple):
            return ""
        store, entry = file.origin
        if not isinstance(store, LocalStore):
            return file.path
        folder, name = os.path.split(store.absolute(entry.path))
        return posixpath.join(resolved(folder), name)

    return list(map(key_of, files))


def stamp_of(file: DataFile) -> str | None:
    """None if nothing would show a change to the file. A local file is looked at afresh."""
    if not isinstance(file.origin, tuple):
        return None
    store, entry = file.origin
    if not isinstance(store, LocalStore):
        version = getattr(entry.version, "tag", entry.version)  # The ETag or generation, where there is one.
        return f"{file.size} {version}" if version else None
    return local_stamp(store.absolute(entry.path))


def local_stamp(path: str) -> str | None:
    """What git compares. The device is left out, since it differs between the machines that share a folder."""
    try:
        now = os.stat(path)
    except OSError:
        return None
    return f"{now.st_size} {now.st_ino} {now.st_uid} {now.st_gid} {now.st_mtime_ns} {now.st_ctime_ns}"


def settled_stamp(file: DataFile) -> str | None:
    """The stamp, once the tick of the file's last change is over, so that any later write gives another."""
    stamp = stamp_of(file)
    if stamp and (last := _last_change(file, stamp)):
        changed, tick = last
        time.sleep(min(max(changed + tick - time.time(), 0), tick))
    return stamp


def stamp_since(file: DataFile, moment: float) -> str | None:
    """The stamp, if it is certain that the file has not changed since `moment`, and that a change will show."""
    stamp = stamp_of(file)
    if stamp is None or not isinstance(file.origin, tuple):
        return None
    if last := _last_change(file, stamp):
        return stamp if sum(last) < moment else None
    return stamp if hasattr(file.origin[1].version, "tag") else None


def _last_change(file: DataFile, stamp: str) -> tuple[float, float] | None:
    """When the file last changed and how long its clock's tick is, in seconds, if the stamp is made of a time."""
    assert isinstance(file.origin, tuple)
    # A remote store that has no ETag or generation gives a time in nanoseconds.
    changed = int(stamp.rpartition(" ")[2]) if file.is_local else file.origin[1].version
    if not isinstance(changed, int):
        return None
    return changed / 1e9, TICK_SECONDS if changed % 10**9 else COARSE_TICK_SECONDS
