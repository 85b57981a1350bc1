"""Tell whether a later listing of a source would find an output, whose rows would then be read twice."""

import os
import posixpath
from collections.abc import Hashable, Iterable, Iterator, Sequence
from pathlib import PurePosixPath

from tfr_arrow._storage.files import Borrowed, DataFile
from tfr_arrow._storage.patterns import SHARD, SHARD_SET, WILDCARD, glob_parts, path_fits
from tfr_arrow._storage.stores import Entry, LocalStore, Store, join


class Inputs:
    """A source's files, and the folders and patterns that found them."""

    def __init__(self, files: Sequence[DataFile]) -> None:
        stored = [(*file.origin, file.search) for file in files if not isinstance(file.origin, Borrowed)]
        self._identities = {_identity(store, entry) for store, entry, _ in stored}
        self._has_borrowed = len(stored) < len(files)
        # The files' own folders count too, since a link may have led the listing out of the folder where it began.
        places = [(store, search, entry.path.rpartition("/")[0]) for store, entry, search in stored if search]
        self._searches: dict[tuple[Store, str], _SourcePattern] = {}
        for store, search, folder in dict.fromkeys(places):
            if (store, search) not in self._searches:
                self._searches[store, search] = _SourcePattern(store, search)
            self._searches[store, search].add_folder(folder)

    def are_among(self, store: Store, entries: Iterable[Entry]) -> bool:
        """Whether replacing these files replaces the whole source."""
        return not self._has_borrowed and self._identities <= {_identity(store, entry) for entry in entries}

    def includes(self, store: Store, entry: Entry) -> bool:
        return _identity(store, entry) in self._identities

    def search_finding(self, store: Store, path: str) -> str | None:
        """The folder or pattern, as users know it, that would find a new file at this path."""
        places = list(_ways_to(store, path)) if self._searches else []
        return next((search.shown for search in self._searches.values() if search.finds(places)), None)


def _identity(store: Store, entry: Entry) -> Hashable:
    """A key for one file. On local disk a file can have several paths, so the key is its device, inode and time."""
    return entry.version if store.is_local else _place(store, entry.path)


class _SourcePattern:
    """A folder, a glob or a `name@N`, as a folder to start from and a rule for the paths below it."""

    def __init__(self, store: Store, search: str) -> None:
        self.shown = store.shown(search)
        self._store = store
        entry = store.entry(search) if SHARD_SET.fullmatch(search) or WILDCARD.search(search) else None
        is_literal = entry is not None and entry.is_folder
        self._shards = None if is_literal else SHARD_SET.fullmatch(search)
        wildcard = None if is_literal or self._shards else WILDCARD.search(search)
        if self._shards or wildcard:
            self._root = search[: search.rfind("/", 0, wildcard.start() if wildcard else None) + 1]
        else:
            self._root = join(search, "")
        self._parts = glob_parts(search[len(self._root) :])
        # For each real folder, the paths below the root by which the listing reaches it.
        self._below: dict[str, list[list[str]]] = {_place(store, self._root): [[]]}

    def add_folder(self, folder: str) -> None:
        if self._store.is_local and (below := folder[len(self._root) :].strip("/")):
            self._below.setdefault(_place(self._store, folder), []).append(below.split("/"))

    def finds(self, places: Iterable[tuple[str, list[str]]]) -> bool:
        return any(self._fits([*start, *rest]) for folder, rest in places for start in self._below.get(folder, ()))

    def _fits(self, names: list[str]) -> bool:
        if not self._shards:
            return path_fits(names, self._parts)
        shard = SHARD.fullmatch(names[0]) if len(names) == 1 else None
        wanted = posixpath.basename(self._shards["stem"]) + self._shards["suffix"], int(self._shards["count"])
        return shard is not None and (shard["stem"] + shard["suffix"], int(shard["count"])) == wanted


def _ways_to(store: Store, path: str) -> Iterator[tuple[str, list[str]]]:
    """Each folder above a file, with the names that lead from it to the file: as written, and with links followed."""
    if isinstance(store, LocalStore):
        folder, name = posixpath.split(store.absolute(path))
        paths = {PurePosixPath(folder, name), PurePosixPath(_place(store, folder), name)}
    else:
        paths = {PurePosixPath(path)}
    for whole in paths:
        for above in whole.parents:
            if ".." not in (rest := whole.parts[len(above.parts) :]):
                yield _place(store, str(above)), list(rest)


def _place(store: Store, path: str) -> str:
    """One spelling for all the paths and URIs of a place."""
    if isinstance(store, LocalStore):
        return os.path.realpath(store.absolute(path)).replace(os.sep, "/")
    kind = store.kind  # type: ignore[attr-defined]
    return f"{kind}:{posixpath.normpath('/' + store.shown(path).split('://')[-1].lstrip('/'))}"
