"""Commit a set of complete files, so that no reader takes a mix of old and new ones for one set.

Before the first rename, each folder that will change gets a marker, which lists the names that readers must refuse. The
marker in the set's own folder lists the whole commit. It is written first and removed last, so whoever finds it can
finish the job. Other programs ignore markers, so all old files go before the first new one comes.

A folder's markers share one hidden folder, which the last commit removes. Both may vanish at any moment.
"""

import json
import os
import posixpath
import shutil
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from tfr_arrow._storage.files import DataFile
from tfr_arrow._storage.stores import Entry, LocalStore, Store, join
from tfr_arrow.errors import TFRecordError

MARKERS = ".tfr_arrow-swaps"  # This name and the fields of `Commit` are a stored format.
HIDDEN = ".tfr_arrow-"
ATTEMPTS = 20
BEING_REPLACED = "this set of files is being replaced; if that write was interrupted, run it again to finish it"


class Commit(NamedTuple):
    """`renames` maps final names to temporary ones, and `stale` has every old file. All are relative to the folder."""

    renames: dict[str, str]
    stale: list[str]

    def by_folder(self) -> dict[str, "Commit"]:
        """What each folder's marker lists. The key of the set's own folder is empty."""
        parts: dict[str, Commit] = defaultdict(lambda: Commit({}, []))
        for name in dict.fromkeys([*self.renames, *self.stale]):
            folder, base = posixpath.split(name)
            parts[folder].stale.append(base)
        return {"": self} | {folder: part for folder, part in parts.items() if folder}


def commit_files(store: Store, folder: str, write_id: str, commit: Commit, confirm: Callable[[], None]) -> None:
    """`write_id` is the set's id, a hyphen and the write's own id. `confirm` may raise to call the commit off."""
    # Whatever may be refused is tried before the first marker is written.
    folders = sorted({join(folder, posixpath.dirname(name)) for name in commit.renames})
    for path in folders:
        store.make_folder(path)
    if store.is_local:
        _refuse_aliases(store, folders)
    _write_marker(store, folder, "", write_id, commit, durable=bool(commit.stale))
    try:
        _mark_partitions(store, folder, write_id, commit)
        confirm()  # Other writers can see the markers by now.
    except BaseException:
        _remove_markers(store, folder, write_id, commit)
        raise
    _carry_out(store, folder, commit)
    _remove_markers(store, folder, write_id, commit)


def is_only_commit(store: Store, folder: str, write_id: str) -> bool:
    """Whether no other write of the set has a marker. Of two that meet, the one with the higher id gives way."""
    for _ in range(ATTEMPTS):
        others = [other for other in unfinished_commits(store, folder, write_id.partition("-")[0]) if other != write_id]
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


def unfinished_commits(store: Store, folder: str, id_start: str) -> list[str]:
    """The ids that begin with `id_start`, of the writes that have a marker in this folder."""
    names = (posixpath.basename(marker.path) for marker in _markers(store, folder))
    return [name.removesuffix(".json") for name in names if name.startswith(id_start)]


def finish_commit(store: Store, folder: str, write_id: str) -> list[str]:
    """Finish a write's commit, if it was interrupted, and return the final names of its files."""
    marker = store.entry(_marker(folder, write_id))
    commit = marker and _read_marker(store, marker)
    if not commit:
        return []
    if not commit.renames:
        reason = "a write of the folder above is replacing this partition; if it was interrupted, run it again"
        raise TFRecordError(reason, store.shown(folder))
    # What was renamed before the interruption has no temporary file now.
    left = {name: temporary for name, temporary in commit.renames.items() if store.entry(join(folder, temporary))}
    # Without a lock that write may still be running, so a final name may already hold its new file.
    kept = commit.renames.keys() - left.keys() if store.is_local else commit.renames.keys()
    _mark_partitions(store, folder, write_id, commit)
    _carry_out(store, folder, Commit(left, [name for name in commit.stale if name not in kept]))
    _remove_markers(store, folder, write_id, commit)
    return list(commit.renames)


def refuse_half_committed(store: Store, folder: str, paths: Iterable[str]) -> None:
    """Raise if any of these files of one folder is being replaced."""
    try:
        markers = _markers(store, folder)
    except PermissionError:
        if store.is_local:
            raise
        return  # Reading an object that is named in full must not need the right to list.
    commits = [_read_marker(store, marker) for marker in markers]
    marked = {name for commit in commits if commit for name in (*commit.renames, *commit.stale)}
    for path in paths if marked else ():
        if posixpath.basename(path) in marked:
            raise TFRecordError(BEING_REPLACED, store.shown(path))


def _marker(folder: str, write_id: str) -> str:
    return join(folder, f"{MARKERS}/{write_id}.json")


def _markers(store: Store, folder: str) -> list[Entry]:
    return [entry for entry in store.entries(join(folder, MARKERS)) if entry.path.endswith(".json")]


def _write_marker(store: Store, top: str, below: str, write_id: str, commit: Commit, *, durable: bool = False) -> None:
    folder = join(top, below)
    # The draft is named like this write's other temporary files, so that it is removed with them.
    draft = join(top, f"{HIDDEN}{write_id}-marker.tmp")

    def write() -> None:
        store.make_folder(join(folder, MARKERS))
        if isinstance(store, LocalStore):
            with suppress(PermissionError):  # Every user who may write in the folder may need to put a marker there.
                shutil.copymode(store.absolute(folder), store.absolute(join(folder, MARKERS)))
        with store.create(draft) as file:
            file.write(json.dumps(commit._asdict()).encode())
        if durable:
            store.sync(draft)
        store.move(draft, _marker(folder, write_id))

    for _ in range(ATTEMPTS):
        # Another set's write may remove a folder that it finds empty, even while the folder is being made.
        with suppress(FileNotFoundError, FileExistsError):
            return write()
    write()


def _read_marker(store: Store, marker: Entry) -> Commit | None:
    """None if its write has ended since the marker was listed."""
    file = DataFile.stored(store, marker)
    try:
        content = file.read(0, file.size)
    except FileNotFoundError:
        return None
    try:
        commit = Commit(**json.loads(content))
        names = [*commit.renames, *commit.renames.values(), *commit.stale]
        if not any(posixpath.isabs(name) or ".." in name.split("/") for name in names):
            return commit
    except (ValueError, TypeError, AttributeError):
        pass
    raise TFRecordError("this marker of an unfinished write is damaged; delete it and write the set again", file.path)


def _mark_partitions(store: Store, folder: str, write_id: str, commit: Commit) -> None:
    for below, part in commit.by_folder().items():
        if below:
            _write_marker(store, folder, below, write_id, part)


def _carry_out(store: Store, folder: str, commit: Commit) -> None:
    store.each(store.remove, [join(folder, name) for name in commit.stale])
    moves = [(join(folder, path), join(folder, name)) for name, path in commit.renames.items()]
    store.each(lambda move: store.move(*move), moves)


def _remove_markers(store: Store, folder: str, write_id: str, commit: Commit) -> None:
    # A remote store may remove a folder with whatever has just been put in it. So only the last write removes it.
    # A write is the last if it sees no temporary files of another.
    names = () if store.is_local else (posixpath.basename(entry.path) for entry in store.entries(folder))
    is_last = not any(name.startswith(HIDDEN) and name.endswith(".tmp") and write_id not in name for name in names)
    for below in sorted(commit.by_folder(), reverse=True):
        store.remove(_marker(join(folder, below), write_id))
        if is_last:
            store.remove_if_empty(join(join(folder, below), MARKERS))
        while below:
            store.remove_if_empty(join(folder, below))
            below = posixpath.dirname(below)


@contextmanager
def locked(path: str, destination: str) -> Iterator[None]:
    """Lock the file `path`, or raise if another write has. The lock ends with the process, however that ends.

    The file belongs beside the output, the one place that all users and containers that write there share.
    """
    from filelock import FileLock, Timeout  # The import takes 13 ms, which only writes should pay.

    lock = FileLock(path, blocking=False)
    try:
        lock.acquire()
    except Timeout:
        raise another_write(destination) from None
    try:
        yield
    finally:
        # Removing the file is safe only while it is locked: filelock does not accept a lock on a removed file.
        with suppress(OSError):
            os.remove(path)
        lock.release()


def another_write(destination: str, advice: str = "") -> FileExistsError:
    return FileExistsError(
        f"another write to {destination!r} is under way; wait for it to end, or name another destination{advice}"
    )
