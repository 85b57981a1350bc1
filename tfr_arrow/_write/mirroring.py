"""Where `rewrite` puts each of a source's files, and which of the files beside them go along."""

import os
import posixpath
import re
import warnings
from dataclasses import dataclass
from typing import Any

from tfr_arrow._core.formats import Source
from tfr_arrow._core.options import WriteOptions
from tfr_arrow._formats.registry import format_of_file
from tfr_arrow._storage.commit import HIDDEN
from tfr_arrow._storage.destinations import Destination, destination, destination_store
from tfr_arrow._storage.files import DataFile
from tfr_arrow._storage.listing import Listing
from tfr_arrow._storage.manifests import is_manifest
from tfr_arrow._storage.patterns import WILDCARD
from tfr_arrow._write.repairing import relative_names, shard_names

# These files hold the offsets, counts or checksums of the old records.
DERIVED = re.compile(r"\.(idx|index|tfindex|crc|md5|sha[0-9]*(sum)?|list_tfrecord)$|(md5|sha[0-9]+)sums[^/]*$", re.I)


def place_for(source: Any, dest: str | os.PathLike[str], filesystem: Any) -> Destination:
    """The destination. A glob or `name@N` that is the source too stands for the folder that it starts from."""
    store, path = destination_store(dest, filesystem)
    if is_manifest(path):
        raise ValueError(f"{store.shown(path)!r} is a manifest; name a folder for the files that it lists")
    if entry := None if path.endswith("/") else store.entry(path):
        return Destination(store, path + "/" * entry.is_folder)
    if isinstance(source, str | os.PathLike) and os.fspath(source) == os.fspath(dest):
        wildcard = WILDCARD.search(path)
        return Destination(store, path[: path.rfind("/", 0, wildcard.start() if wildcard else None) + 1] or "./")
    return destination(dest, filesystem)


@dataclass(frozen=True)
class Mirror:
    """`names` has each data file's new path below `folder`, and `beside` maps such paths to the other files.

    `renamed` says that the user chose the names.
    """

    folder: str
    names: list[str]
    beside: dict[str, DataFile]
    renamed: bool = False

    @classmethod
    def of(cls, listing: Listing, source: Source, place: Destination) -> "Mirror":
        found, (folder, name) = listing.found, posixpath.split(place.path)
        if place.shards:
            output = source.format.output_class()(place.store, folder, name, place.stem, WriteOptions())
            return cls(folder, shard_names(output, place.shards, len(found)), {}, renamed=True)
        if name and len(found) == 1 and found[0].by != "folder":
            return cls(folder, [name], {}, renamed=True)
        if name and re.search(source.format.extension, name):
            raise ValueError(f"rewrite keeps a source's files apart, so {name!r} would be a folder; end it with /")
        place.refuse_standard_output("a source of several")
        roots = {each.file.path.removesuffix(each.below) for each in found}
        has_one_root = len(roots) == 1 and all(each.below for each in found)
        names = [each.below for each in found] if has_one_root else relative_names(listing.files)
        if len(set(names)) < len(names):
            raise ValueError(f"the source names {max(names, key=names.count)!r} twice")
        root = found[0].file.path.removesuffix(names[0])
        others = [each.file for each in listing.passed_over if each.by == "folder" and each.file.path.startswith(root)]
        beside = {file.path.removeprefix(root): file for file in others if HIDDEN not in file.path.removeprefix(root)}
        return cls(place.path.rstrip("/") or "/", names, beside)

    def companions(self, *, in_place: bool) -> dict[str, DataFile]:
        """The files to copy. Records that were not read stay behind, since they may hold what was to be dropped."""
        stale = [
            name
            for name, file in self.beside.items()
            if DERIVED.search(name) or (not in_place and getattr(format_of_file(file), "holds_records", False))
        ]
        if stale:
            files = repr(stale[0]) + f" and {len(stale) - 1:,} more like it" * (len(stale) > 1)
            fate = "make those again" if in_place else "those are not copied"
            warnings.warn(f"{files} would not match the new records; {fate}", stacklevel=2)
        return {} if in_place else {name: file for name, file in self.beside.items() if name not in stale}
