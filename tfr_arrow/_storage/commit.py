"""Swap a set of complete files into place, so that old and new never pass for one set.

Before the first rename, each folder that will change gets a marker that lists its part of the swap, and readers refuse
the names on it. The marker in the set's own folder lists all of it, is written first and goes last: from then on the
swap is decided, and whoever finds that marker can finish the job.

Other programs know nothing of markers, so all the old files go before the first new one comes.

The markers of all the sets in a folder share one hidden folder, which the last of them removes. So it, and any other
set's marker, may vanish at any moment.
"""

import contextlib
import json
import os
import posixpath
import shutil
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from tfr_arrow._storage.files import DataFile
from tfr_arrow._storage.stores import Entry, LocalStore, Store, join
from tfr_arrow.errors import TFRecordError

MARKERS = ".tfr_arrow-swaps"
HIDDEN = ".tfr_arrow-"
ATTEMPTS = 20


class Swap(NamedTuple):
    """Final name to temporary name, and the names to remove, all relative to the set's folder."""

    renames: dict[str, str]
    stale: list[str]

    def by_folder(self) -> dict[str, "Swap"]:
        """What each marker lists."""
        parts: dict[str, Swap] = defaultdict(lambda: Swap({}, []))
        for name in dict.fromkeys([*self.renames, *self.stale]):
            folder, base = posixpath.split(name)
            parts[folder].stale.append(base)
        return {"": self} | {folder: part for folder, part in parts.items() if folder}


def swap_in(store: Store, folder: str, write_id: str, swap: Swap, confirm: Callable[[], None]) -> None:
    """`swap.stale` has every old file, those whose names new ones take included.

    `write_id` is the set's id, a hyphen, and the write's own. `confirm` may still call the swap off, by raising, once
    the markers are there for other writers to see.
    """
    # Whatever can be refused must be tried before the swap is decided.
    folders = sorted({join(folder, posixpath.dirname(name)) for name in swap.renames})
    for path in folders:
        store.make_folder(path)
    if store.is_local:
        _refuse_aliases(store, folders)
    _write_marker(store, folder, "", write_id, swap, durable=bool(swap.stale))
    try:
        _mark_partitions(store, folder, write_id, swap)
        confirm()
    except BaseException:
        _remove_markers(store, folder, write_id, swap)
        raise
    _carry_out(store, folder, swap)
    _remove_markers(store, folder, write_id, swap)


def is_only_swap(store: Store, folder: str, write_id: str) -> bool:
    """Whether no other write of the set has a marker. Of two that meet, the one with the higher id gives way."""
    for _ in range(ATTEMPTS):
        others = [other for other in unfinished_swaps(store, folder, write_id.partition("-")[0]) if other != write_id]
        if not others or min(others) < write_id:
            return not others
        time.sleep(0.25)
    return False


def _refuse_aliases(store: Store, folders: list[str]) -> None:
    """Where names ignore case, `k=A` and `k=a` are one folder, and the files of one would replace the other's."""
    seen: dict[object, str] = {}
    for path in folders:
        if (entry := store.entry(path or ".")) and seen.setdefault(entry.version, path) != path:
            raise OSError(f"{seen[entry.version]!r} and {path!r} are the same folder on this file system")


def unfinished_swaps(store: Store, folder: str, id_start: str) -> list[str]:
    """The ids of the writes whose markers are in this folder, among those that begin so."""
    names = (posixpath.basename(marker.path) for marker in _markers(store, folder))
    return [name.removesuffix(".json") for name in names if name.startswith(id_start)]


def finish_swap(store: Store, folder: str, write_id: str) -> list[str]:
    """Finish that write's swap, if it was interrupted. Returns the names that it gave."""
    marker = store.entry(_marker(folder, write_id))
    swap = marker and _read_marker(store, marker)
    if not swap:
        return []
    if not swap.renames:
        reason = "a write of the folder above is replacing this partition; if it was interrupted, run it again"
        raise TFRecordError(reason, store.shown(folder))
    # What was renamed before the interruption has no temporary file now.
    left = {name: temporary for name, temporary in swap.renames.items() if store.entry(join(folder, temporary))}
    # Without a lock that write may still be running, so a name that it gives may hold its new file at any moment.
    kept = swap.renames.keys() - left.keys() if store.is_local else swap.renames.keys()
    _mark_partitions(store, folder, write_id, swap)
    _carry_out(store, folder, Swap(left, [name for name in swap.stale if name not in kept]))
    _remove_markers(store, folder, write_id, swap)
    return list(swap.renames)


def refuse_half_swapped(store: Store, folder: str, paths: Iterable[str]) -> None:
    """Raise if any of these files of one folder is being replaced."""
    swaps = [_read_marker(store, marker) for marker in _markers(store, folder)]
    marked = {name for swap in swaps if swap for name in (*swap.renames, *swap.stale)}
    for path in paths if marked else ():
        if posixpath.basename(path) in marked:
            reason = "this set of files is being replaced; if that write was interrupted, run it again to finish it"
            raise TFRecordError(reason, store.shown(path))


def _marker(folder: str, write_id: str) -> str:
    return join(folder, f"{MARKERS}/{write_id}.json")


def _markers(store: Store, folder: str) -> list[Entry]:
    return [entry for entry in store.entries(join(folder, MARKERS)) if entry.path.endswith(".json")]


def _write_marker(store: Store, top: str, below: str, write_id: str, swap: Swap, *, durable: bool = False) -> None:
    folder = join(top, below)
    # The draft is a temporary file of this write, in the set's own folder, so that it is tidied up with the others.
    draft = join(top, f"{HIDDEN}{write_id}-marker.tmp")

    def write() -> None:
        store.make_folder(join(folder, MARKERS))
        if isinstance(store, LocalStore):
            with suppress(PermissionError):  # Every user who may write in the folder may need to put a marker there.
                shutil.copymode(store.absolute(folder), store.absolute(join(folder, MARKERS)))
        with store.create(draft) as file:
            file.write(json.dumps(swap._asdict()).encode())
        if durable:
            store.sync(draft)
        store.move(draft, _marker(folder, write_id))

    for _ in range(ATTEMPTS):
        # Another set's write may remove a folder that it finds empty, even while the folder is being made.
        with suppress(FileNotFoundError, FileExistsError):
            return write()
    write()


def _read_marker(store: Store, marker: Entry) -> Swap | None:
    """None if its write has ended since the marker was listed."""
    file = DataFile.stored(store, marker)
    try:
        content = file.read(0, file.size)
    except FileNotFoundError:
        return None
    try:
        swap = Swap(**json.loads(content))
        names = [*swap.renames, *swap.renames.values(), *swap.stale]
        if not any(posixpath.isabs(name) or ".." in name.split("/") for name in names):
            return swap
    except (ValueError, TypeError, AttributeError):
        pass
    raise TFRecordError("this marker of an unfinished write is damaged; delete it and write the set again", file.path)


def _mark_partitions(store: Store, folder: str, write_id: str, swap: Swap) -> None:
    for below, part in swap.by_folder().items():
        if below:
            _write_marker(store, folder, below, write_id, part)


def _carry_out(store: Store, folder: str, swap: Swap) -> None:
    store.each(store.remove, [join(folder, name) for name in swap.stale])
    moves = [(join(folder, path), join(folder, name)) for name, path in swap.renames.items()]
    store.each(lambda move: store.move(*move), moves)


def _remove_markers(store: Store, folder: str, write_id: str, swap: Swap) -> None:
    # A remote store may remove a folder with whatever has just been put in it. So that is left to the last write in
    # the folder, and any write that is under way has temporary files there.
    names = () if store.is_local else (posixpath.basename(entry.path) for entry in store.entries(folder))
    is_last = not any(name.startswith(HIDDEN) and name.endswith(".tmp") and write_id not in name for name in names)
    for below in sorted(swap.by_folder(), reverse=True):
        store.remove(_marker(join(folder, below), write_id))
        if is_last:
            store.remove_if_empty(join(join(folder, below), MARKERS))
        while below:
            store.remove_if_empty(join(folder, below))
            below = posixpath.dirname(below)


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
