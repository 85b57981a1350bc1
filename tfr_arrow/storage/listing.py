"""Turn what a user calls a source into files, in order.

A name that exists is always taken literally, so a file may have `[` or `@` in its name.
"""

import fnmatch
import os
import posixpath
import re
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tfr_arrow.errors import TFRecordError
from tfr_arrow.storage.files import DataFile
from tfr_arrow.storage.manifests import is_manifest, read_manifest
from tfr_arrow.storage.shard_names import SHARD, find_gaps
from tfr_arrow.storage.stores import Entry, Store, join, store_for
from tfr_arrow.storage.swaps import refuse_half_swapped

SIDECAR = re.compile(
    r".*\.(json|idx|index|tfindex|crc|db|txt|md)|.*\.list_tfrecord.*|(licen[cs]e|copying|notice|readme).*",
    re.IGNORECASE | re.DOTALL,
)
SHARD_SET = re.compile(r"(?P<stem>.+)@(?P<count>[0-9]+)(?P<suffix>[^/]*)", re.DOTALL)
WILDCARD = re.compile(r"[*?[]")


class Found(NamedTuple):
    """A file, how it was reached ("path", "list", "folder" or "glob"), and its path below the folder or glob."""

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
    """`passed_over` has the sidecars; `gaps` an error for each incomplete shard set, which the caller must raise."""

    found: list[Found] = field(default_factory=list)
    passed_over: list[Found] = field(default_factory=list)
    claims: list[CountClaim] = field(default_factory=list)
    gaps: list[TFRecordError] = field(default_factory=list)

    @property
    def files(self) -> list[DataFile]:
        return [found.file for found in self.found]


def natural_key(path: str) -> list[Any]:
    parts: list[Any] = re.split(r"([0-9]+)", path.replace("/", "\0"))
    parts[1::2] = map(int, parts[1::2])
    return [parts, path]


def list_source(source: Any, filesystem: Any, holds_records: Callable[[DataFile], bool]) -> Listing:
    """`holds_records` tells a data file with a sidecar's name from a sidecar."""
    listing = Listing()
    is_list = not isinstance(source, str | bytes | os.PathLike) and not hasattr(source, "read")
    if is_list and not isinstance(source, Iterable):
        raise TypeError(f"a source is a path, a binary file object or a list of those, not {type(source).__name__}")
    items = list(source) if is_list else [source]
    if not items:
        raise FileNotFoundError("the list of sources is empty")
    for item in items:
        if hasattr(item, "read"):
            listing.found.append(Found(DataFile.borrowed(item), "path"))
        else:
            _add_location(
                listing, *store_for(item, filesystem), "list" if is_list else "path", filesystem, holds_records
            )
    refuse_half_swapped(listing.files)
    return listing


def _add_location(
    listing: Listing, store: Store, path: str, by: str, filesystem: Any, holds_records: Callable[[DataFile], bool]
) -> None:
    entry = store.entry(path) if path else None
    if entry and not entry.is_folder and is_manifest(path):
        files, records = read_manifest(store, entry, filesystem)
        if not files:
            raise FileNotFoundError(f"the manifest {store.shown(path)!r} names no files")
        listing.found += [Found(file, "list") for file in files]
        if records is not None:
            listing.claims.append(CountClaim(store.shown(path), files, records))
        return
    if entry and not entry.is_folder:
        listing.found.append(Found(DataFile.stored(store, entry), by))
        return
    if entry:
        by, root, entries = "folder", path, list(_walk(store, entry, frozenset()))
    elif (shard_set := SHARD_SET.fullmatch(path)) and not WILDCARD.search(path.partition("@")[2]):
        by, root, entries = "list", posixpath.dirname(path), _shards(store, shard_set)
    elif wildcard := WILDCARD.search(path):
        by, root = "glob", path[: path.rfind("/", 0, wildcard.start()) + 1]
        entries = list({entry.path: entry for entry in _glob(store, root, path[len(root) :].split("/"))}.values())
    else:
        raise FileNotFoundError(f"no such file or folder: {store.shown(path)!r}")
    kept: list[Found] = []
    for entry in sorted(entries, key=lambda entry: natural_key(entry.path)):
        if entry.size is None:
            raise TFRecordError("this is a pipe or a device; name it on its own to read it", store.shown(entry.path))
        found = Found(DataFile.stored(store, entry), by, entry.path[len(root) :].lstrip("/"))
        is_sidecar = (
            by != "list" and SIDECAR.fullmatch(posixpath.basename(entry.path)) and not holds_records(found.file)
        )
        (listing.passed_over if is_sidecar else kept).append(found)
    if not kept:
        raise FileNotFoundError(f"no data files {'in' if by == 'folder' else 'match'} {store.shown(path)!r}")
    listing.found += kept
    if by != "glob":
        listing.gaps += find_gaps(found.file.path for found in kept)


def _is_hidden(entry: Entry) -> bool:
    name = posixpath.basename(entry.path)
    return name.startswith(".") or (name.startswith("_") and not (entry.is_folder and "=" in name))


def _walk(store: Store, folder: Entry, above: frozenset[Hashable]) -> Iterator[Entry]:
    if store.is_local and folder.version in above:  # A link back up the tree.
        return
    for entry in store.entries(folder.path):
        if not _is_hidden(entry):
            yield from _walk(store, entry, above | {folder.version}) if entry.is_folder else [entry]


def _glob(store: Store, folder: str, parts: list[str], above: frozenset[Hashable] = frozenset()) -> Iterator[Entry]:
    part, rest = parts[0], parts[1:]
    if part == "**" and rest:
        yield from _glob(store, folder, rest, above)
    if literal := store.entry(join(folder, part)):
        matches = [literal]
    else:
        matches = [
            entry
            for entry in store.entries(folder)
            if fnmatch.fnmatchcase(posixpath.basename(entry.path), part)
            and (not _is_hidden(entry) or part.startswith((".", "_")))
        ]
    for entry in matches:
        if not rest:
            yield from _walk(store, entry, above) if entry.is_folder else [entry]
        elif entry.is_folder and not (store.is_local and entry.version in above):
            yield from _glob(store, entry.path, parts if part == "**" else rest, above | {entry.version})


def _shards(store: Store, wanted: re.Match[str]) -> list[Entry]:
    return [
        entry
        for entry in store.entries(posixpath.dirname(wanted["stem"]))
        if (match := SHARD.fullmatch(entry.path))
        and (match["stem"], int(match["count"]), match["suffix"])
        == (wanted["stem"], int(wanted["count"]), wanted["suffix"])
    ]
