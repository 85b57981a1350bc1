"""Where catalogs are kept. The cache has one for each folder of data, and any other folder may hold a shared one."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from tfr_arrow._scan.catalog.cache import cache_folder
from tfr_arrow._scan.catalog.parts import INDEX, PART_FILE, DamagedCatalog, Part
from tfr_arrow._storage.files import DataFile
from tfr_arrow._storage.locating import store_for
from tfr_arrow._storage.stores import Store, join


@dataclass(frozen=True)
class Folder:
    store: Store
    path: str

    @classmethod
    def at(cls, location: Any, filesystem: Any = None) -> "Folder":
        return cls(*store_for(location, filesystem))

    @property
    def shown(self) -> str:
        return self.store.shown(self.path)

    def contents(self) -> dict[str, dict[str, DataFile]]:
        """The files of each part, by suffix, from the oldest part to the newest. Other files are never touched."""
        found: dict[str, dict[str, DataFile]] = defaultdict(dict)
        for entry in self.store.entries(self.path):
            if (match := PART_FILE.fullmatch(entry.path.rpartition("/")[2])) and entry.size is not None:
                found[match[1]][f".{match[2]}"] = DataFile.stored(self.store, entry)
        return dict(sorted(found.items()))

    def parts(self) -> tuple[list[Part], dict[str, DamagedCatalog]]:
        """The finished parts, and what is wrong with each damaged one. One that has no index yet is neither."""

        def load(item: tuple[str, dict[str, DataFile]]) -> Part | DamagedCatalog:
            try:
                return Part.load(*item)
            except DamagedCatalog as damage:
                return damage

        finished = {name: files for name, files in self.contents().items() if INDEX in files}
        loaded = dict(zip(finished, self.store.each(load, list(finished.items())), strict=True))
        damaged = {name: part for name, part in loaded.items() if isinstance(part, DamagedCatalog)}
        return [part for part in loaded.values() if isinstance(part, Part)], damaged

    def remove_all_but(self, kept: Iterable[str]) -> None:
        """An index goes first, so that no reader finds a part that is half there."""
        contents = self.contents()
        for name in contents.keys() - set(kept):
            for suffix in sorted(contents[name], key=lambda suffix: suffix != INDEX):
                self.store.remove(join(self.path, name + suffix))


def cached_folder(name: str) -> Folder:
    return Folder.at(os.path.join(cache_folder(), name))


def cached_name(data_folder: str) -> str:
    return hashlib.sha256(data_folder.encode(errors="surrogatepass")).hexdigest()[:24]


def common_folder(keys: Sequence[str]) -> str:
    return os.path.commonprefix(list(keys)).rpartition("/")[0]  # noqa: RUF071 (it is cut back to a whole folder)


def cached_folders_for(keys: Sequence[str], names: set[str]) -> list[Folder]:
    """Those of the cache's catalogs that are for these files' folders, or for any folder above them."""
    above: set[str] = set()
    for folder in {key.rpartition("/")[0] for key in keys}:
        while folder not in above:
            above.add(folder)
            folder = folder.rpartition("/")[0]
    return [cached_folder(name) for name in sorted(names.intersection(map(cached_name, above)))]
