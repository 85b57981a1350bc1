"""Turn what a user calls a source into files, in order.

A name that exists is always taken literally, so a file may have `[` or `@` in its name.
"""

import os
import posixpath
import re
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import compress, groupby
from typing import Any, NamedTuple, Self

from tfr_arrow._storage.commit import BEING_REPLACED, MARKERS, refuse_half_committed, unfinished_commits
from tfr_arrow._storage.files import Borrowed, DataFile, Neighbours
from tfr_arrow._storage.locating import Stores
from tfr_arrow._storage.manifests import is_manifest, read_manifest
from tfr_arrow._storage.patterns import (
    SHARD_SET,
    WILDCARD,
    glob,
    glob_parts,
    is_visible,
    partial_sets,
    path_fits,
    shard_set,
)
from tfr_arrow._storage.sidecars import ZEROED, data_among
from tfr_arrow._storage.stores import Entry, Store, join
from tfr_arrow.errors import TFRecordError

DIGITS = re.compile(r"[0-9]+")


class Found(NamedTuple):
    """A file, and how it was reached: "path", "list", "folder" or "glob".

    `below` is its path below the folder or glob or, in a list of sources, below the folder that holds them all.
    """

    file: DataFile
    by: str
    below: str = ""


class CountClaim(NamedTuple):
    """`claimant` says that these files hold this many records."""

    claimant: str
    files: list[DataFile]
    records: int


@dataclass
class Listing:
    """`passed_over` has what is not data; `gaps` has errors for missing files, which the caller must raise."""

    found: list[Found] = field(default_factory=list)
    passed_over: list[Found] = field(default_factory=list)
    claims: list[CountClaim] = field(default_factory=list)
    gaps: list[TFRecordError | FileNotFoundError] = field(default_factory=list)

    @property
    def files(self) -> list[DataFile]:
        return [found.file for found in self.found]

    @property
    def paths_passed_over(self) -> list[str]:
        return [found.file.path for found in self.passed_over]

    def without_gaps(self) -> Self:
        if self.gaps:
            raise self.gaps[0]
        return self


def natural_key(path: str) -> tuple[str, str]:
    """Sorts folder by folder, and numbers by value."""
    return DIGITS.sub(_by_value, path.replace("/", "\0")), path


def _by_value(number: re.Match[str]) -> str:
    digits = number[0].lstrip("0")
    return f"\x01{chr(len(digits))}{digits}"


def list_source(
    source: Any, filesystem: Any, format_of: Callable[[DataFile], object], *, partial: bool = False
) -> Listing:
    """`format_of` judges a file by its content. It is asked only about what a folder or a glob brought along.

    Unless `partial`, there is a warning if a glob would match a shard that is missing.
    """
    is_list = isinstance(source, Iterable) and not isinstance(source, str | bytes) and not hasattr(source, "read")
    items = list(source) if is_list else [source]
    if not items:
        raise FileNotFoundError("the list of sources is empty")
    if wrong := [item for item in items if not _is_location(item) and not hasattr(item, "read")]:
        hint = "; wrap bytes in io.BytesIO" if isinstance(wrong[0], bytes) else ""
        kind = type(wrong[0]).__name__
        raise TypeError(f"a source is a path, a binary file object or a list of those, not {kind}{hint}")
    if isinstance(source, set | frozenset):  # Its order differs from one process to the next.
        items.sort(key=lambda item: natural_key(str(item)))
    lister = _Lister(Stores(filesystem), format_of, "list" if is_list else "path", partial)
    places: list[tuple[Store | None, Any]] = [
        lister.stores.locate(item) if _is_location(item) else (None, item) for item in items
    ]
    for store, run in groupby(places, lambda place: place[0]):
        if store:
            lister.add_paths(store, [path for _, path in run])
        else:
            files = [file if isinstance(file, DataFile) else DataFile.borrowed(file) for _, file in run]
            lister.listing.found += [Found(file, "path") for file in files]
    if len(items) > 1 and any("=" in file.path for file in lister.listing.files):
        lister.listing.found = _below_common_folder(lister.listing.found)
    lister.refuse_half_committed()
    return lister.listing


def _below_common_folder(listed: list[Found]) -> list[Found]:
    """Set `below` so that a glob gives the same `key=value` folders whether or not the shell expanded it."""

    def top_of(found: Found) -> str | None:
        if isinstance(found.file.origin, Borrowed):
            return None
        path = found.file.path
        return path.removesuffix(found.below or path.rpartition("/")[2])

    tops = [top_of(found) for found in listed]
    local = {top: found.file.is_local for top, found in zip(tops, listed, strict=True) if top is not None}
    folders = {
        top: (os.path.abspath(top).replace(os.sep, "/") if is_local else top).removesuffix("/").split("/")
        for top, is_local in local.items()
    }
    shared = len(os.path.commonprefix(list(folders.values())))  # noqa: RUF071 (these are lists of names)
    return [
        found
        if top is None
        else found._replace(below="/".join([*folders[top][shared:], found.file.path.removeprefix(top)]))
        for top, found in zip(tops, listed, strict=True)
    ]


def _is_location(item: Any) -> bool:
    # An open file of fsspec's is path-like too. A record's header holds a NUL, and a path cannot.
    is_path = isinstance(item, str | os.PathLike) or (isinstance(item, bytes) and 0 not in item)
    return is_path and not hasattr(item, "read")


@dataclass
class _Lister:
    """`named_by` says how a file that the source names itself was reached."""

    stores: Stores
    format_of: Callable[[DataFile], object]
    named_by: str
    partial: bool
    listing: Listing = field(default_factory=Listing)
    _seen_unmarked: set[str] = field(default_factory=set)

    def add_paths(self, store: Store, paths: list[str]) -> None:
        def look_up(path: str) -> Entry | None:
            if not store.is_local and path.endswith("/") and not WILDCARD.search(path):
                return Entry(path, True, None, None)  # Listing it will tell whether it exists.
            return store.entry(path) if path else None

        for path, entry in zip(paths, store.each(look_up, paths), strict=True):
            first = len(self.listing.found)
            if entry is None:
                self._add_pattern(store, path)
            elif entry.is_folder:
                self._add_folder(store, entry)
            elif is_manifest(path):
                self._add_manifest(store, entry)
            else:
                self.listing.found.append(Found(DataFile.stored(store, entry), self.named_by))
            if entry is None or entry.is_folder:
                for found in self.listing.found[first:]:
                    found.file.search = path

    def refuse_half_committed(self) -> None:
        folders: dict[Store, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
        for file in self.listing.files:
            if not isinstance(file.origin, Borrowed) and file.path not in self._seen_unmarked:
                store, entry = file.origin
                folders[store][entry.path[: entry.path.rfind("/") + 1]].append(entry.path)
        for store, paths in folders.items():
            store.each(lambda item: refuse_half_committed(store, *item), list(paths.items()))  # noqa: B023

    def _add_manifest(self, store: Store, entry: Entry) -> None:
        files, missing, records = read_manifest(self.stores, store, entry)
        self.listing.gaps += missing
        self.listing.found += [Found(file, "list") for file in files]
        if records is not None:
            self.listing.claims.append(CountClaim(store.shown(entry.path), files, records))

    def _add_folder(self, store: Store, folder: Entry) -> None:
        below = store.files_below(folder, lambda name: is_visible(name) or name == MARKERS)
        entries = [entry for entry in below if f"{MARKERS}/" not in entry.path[len(folder.path) :]]
        described = f"in {store.shown(folder.path)!r}"
        visible: list[Entry] = []
        hidden: list[Entry] = []
        for entry in entries:
            (visible if is_visible(entry.path.rpartition("/")[2], is_folder=False) else hidden).append(entry)
        kept = self._add(store, visible, "folder", join(folder.path, ""), described)
        self.listing.passed_over += [
            Found(DataFile(store.shown(entry.path), entry.size or 0, (store, entry)), "folder")
            for entry in _in_order(hidden)
        ]
        self.listing.gaps += [each.error() for each in partial_sets(file.path for file in kept)]
        # This listing showed no marker of an unfinished write, so save the requests that would look for one.
        if not store.is_local and len(entries) == len(below):
            self._seen_unmarked.update(file.path for file in kept)

    def _add_pattern(self, store: Store, path: str) -> None:
        matching = f"match {store.shown(path)!r}"
        if wanted := SHARD_SET.fullmatch(path):
            kept = self._add(store, shard_set(store, wanted), "list", path[: path.rfind("/") + 1], matching)
            self.listing.gaps += [each.error() for each in partial_sets(file.path for file in kept)]
        elif wildcard := WILDCARD.search(path):
            root = path[: path.rfind("/", 0, wildcard.start()) + 1]
            entries = glob(store, root, path[len(root) :])
            if entries and all(entry.path.lower().endswith(".list_tfrecord") for entry in entries):
                for entry in _in_order(entries):
                    self._add_manifest(store, entry)
            else:
                kept = self._add(store, entries, "glob", root, matching)
                if not self.partial:
                    _warn_of_missing_shards(store, root, path, kept)
        else:
            raise FileNotFoundError(f"no such file or folder: {store.shown(path)!r}")

    def _add(self, store: Store, entries: Sequence[Entry], by: str, root: str, described: str) -> list[DataFile]:
        """Add the data files among `entries`, and return them."""
        found = []
        for entry in _in_order(entries):
            if entry.size is None:
                reason = "this is a pipe or a device; name it on its own to read it"
                raise TFRecordError(reason, store.shown(entry.path))
            found.append(Found(DataFile.stored(store, entry), by, entry.path[len(root) :].lstrip("/")))
        files = [item.file for item in found]
        verdicts = [True] * len(files) if by == "list" else data_among(store, files, self.format_of)
        kept = list(compress(files, verdicts))
        if not kept:
            if unfinished_commits(store, root, ""):  # The old files are gone, and the new ones have no names yet.
                raise TFRecordError(BEING_REPLACED, store.shown(root))
            only = f", only others such as {posixpath.basename(files[0].path)!r}" if files else ""
            raise FileNotFoundError(f"no data files {described}{only}")
        neighbours = Neighbours([file.path for file in kept])
        for item, is_kept in zip(found, verdicts, strict=True):
            item.file.neighbours = neighbours
            (self.listing.found if is_kept else self.listing.passed_over).append(item)
        return kept


def _warn_of_missing_shards(store: Store, root: str, pattern: str, files: list[DataFile]) -> None:
    """This is no error, since people fetch a few shards on purpose. Shards that the glob leaves out do not count."""
    parts, start = glob_parts(pattern[len(root) :]), len(store.shown(join(root, "_"))) - 1
    for shards in partial_sets(file.path for file in files):
        for path in shards.missing_neighbours():
            if path_fits(path[start:].lstrip("/").split("/"), parts):
                warnings.warn(
                    f"the shard {path!r} is missing, so {store.shown(pattern)!r} reads only {len(shards.present):,} of "
                    f"{int(shards.total):,}; if that is what you want, pass partial=True (--partial)",
                    stacklevel=2,
                )
                return


def _in_order(entries: Sequence[Entry]) -> list[Entry]:
    """Names that differ only in their digits, as shards do, are in natural order by plain comparison."""
    alike = len({entry.path.translate(ZEROED) for entry in entries}) == 1
    return sorted(entries, key=lambda entry: entry.path if alike else natural_key(entry.path))
