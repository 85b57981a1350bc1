"""Swap a set of complete files into place, so that old and new never pass for one set.

Before the first rename, each folder that will change gets a marker that lists its part of the swap, and readers refuse
the names on it. The marker in the set's own folder lists all of it, is written first and goes last: from then on the
swap is decided, and whoever finds that marker can finish the job.

Other programs know nothing of markers, so all the old files go before the first new one comes.
"""

import json
import posixpath
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from tfr_arrow.errors import TFRecordError
from tfr_arrow.storage.files import DataFile
from tfr_arrow.storage.stores import Entry, Store, join

MARKERS = ".tfr_arrow-swaps"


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


def swap_in(store: Store, folder: str, set_id: str, swap: Swap) -> None:
    """`swap.stale` has every old file, those whose names new ones take included."""
    # Whatever can be refused must be tried before the swap is decided.
    folders = sorted({join(folder, posixpath.dirname(name)) for name in swap.renames})
    for path in folders:
        store.make_folder(path)
    if store.is_local:
        _refuse_aliases(store, folders)
    _write_marker(store, folder, set_id, swap, durable=bool(swap.stale))
    _carry_out(store, folder, set_id, swap)


def _refuse_aliases(store: Store, folders: list[str]) -> None:
    """Where names ignore case, `k=A` and `k=a` are one folder, and the files of one would replace the other's."""
    seen: dict[object, str] = {}
    for path in folders:
        if (entry := store.entry(path or ".")) and seen.setdefault(entry.version, path) != path:
            raise OSError(f"{seen[entry.version]!r} and {path!r} are the same folder on this file system")


def finish_swap(store: Store, folder: str, set_id: str) -> bool:
    """Finish a swap of this set that was interrupted. Returns whether there was one."""
    marker = store.entry(_marker(folder, set_id))
    if marker:
        swap = _read_marker(store, marker)
        # What was renamed before the interruption has no temporary file now.
        done = [name for name, temporary in swap.renames.items() if not store.entry(join(folder, temporary))]
        _carry_out(store, folder, set_id, swap, frozenset(done))
    return marker is not None


def refuse_half_swapped(store: Store, folder: str, paths: Iterable[str]) -> None:
    """Raise if any of these files of one folder is being replaced."""
    markers = [marker for marker in store.entries(join(folder, MARKERS)) if marker.path.endswith(".json")]
    swaps = [_read_marker(store, marker) for marker in markers]
    marked = {name for swap in swaps for name in (*swap.renames, *swap.stale)}
    for path in paths if marked else ():
        if posixpath.basename(path) in marked:
            reason = "this set of files is being replaced; if that write was interrupted, run it again to finish it"
            raise TFRecordError(reason, store.shown(path))


def _marker(folder: str, set_id: str) -> str:
    return join(folder, f"{MARKERS}/{set_id}.json")


def _write_marker(store: Store, folder: str, set_id: str, swap: Swap, *, durable: bool = False) -> None:
    store.make_folder(join(folder, MARKERS))
    draft = _marker(folder, set_id) + ".tmp"
    with store.create(draft) as file:
        file.write(json.dumps(swap._asdict()).encode())
    if durable:
        store.sync(draft)
    store.move(draft, _marker(folder, set_id))


def _read_marker(store: Store, marker: Entry) -> Swap:
    file = DataFile.stored(store, marker)
    try:
        swap = Swap(**json.loads(file.read(0, file.size)))
        names = [*swap.renames, *swap.renames.values(), *swap.stale]
        if not any(posixpath.isabs(name) or ".." in name.split("/") for name in names):
            return swap
    except (ValueError, TypeError, AttributeError):
        pass
    raise TFRecordError("this marker of an unfinished write is damaged; delete it and write the set again", file.path)


def _carry_out(store: Store, folder: str, set_id: str, swap: Swap, done: frozenset[str] = frozenset()) -> None:
    for below, part in swap.by_folder().items():
        if below:
            _write_marker(store, join(folder, below), set_id, part)
    store.each(store.remove, [join(folder, name) for name in swap.stale if name not in done])
    moves = [(join(folder, path), join(folder, name)) for name, path in swap.renames.items() if name not in done]
    store.each(lambda move: store.move(*move), moves)
    for below in sorted(swap.by_folder(), reverse=True):
        store.remove(_marker(join(folder, below), set_id))
        store.remove_if_empty(join(join(folder, below), MARKERS))
        while below:
            store.remove_if_empty(join(folder, below))
            below = posixpath.dirname(below)
