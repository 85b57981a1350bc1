"""Say what a catalog is of, for listing and removing it. The data need not exist any more."""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from tfr_arrow._core.options import ReadOptions
from tfr_arrow._scan.catalog.folders import Folder, common_folder
from tfr_arrow._scan.catalog.stamps import keys_of
from tfr_arrow._scan.opening.sources import list_files
from tfr_arrow._storage.files import DataFile
from tfr_arrow._storage.locating import store_for
from tfr_arrow._storage.stores import Entry


class Summary(NamedTuple):
    """`source` is the one file that the catalog in `folder` has, or the folder that holds them all."""

    source: str
    files: int
    rows: int
    bytes: int
    folder: str


def _counts(folder: Folder) -> dict[str, int]:
    return {
        key: count
        for part in folder.parts()[0]
        for key, count, stamp in zip(part.index["keys"], part.index["counts"], part.index["stamps"], strict=True)
        if stamp
    }


def summary_of(folder: Folder) -> Summary:
    counts = _counts(folder)
    keys = list(counts) or ["(damaged or unfinished)"]
    size = sum(file.size for files in folder.contents().values() for file in files.values())
    source = keys[0] if len(keys) == 1 else f"{common_folder(keys)}/"
    return Summary(source, len(counts), sum(counts.values()), size, folder.shown)


def covers(folder: Folder, sources: Sequence[str]) -> bool:
    """Whether a catalog has any file that the sources name, or any below a folder that they name."""
    keys = _counts(folder).keys()
    for source in sources:
        store, path = store_for(source)
        # A name inside it has the folder's own links resolved too.
        [inside] = keys_of([DataFile.stored(store, Entry(f"{path.rstrip('/')}/_", False, 0, None))])
        if any(f"{key}/".startswith(inside.removesuffix("_")) for key in keys):
            return True
        with suppress(FileNotFoundError):
            if not keys.isdisjoint(keys_of(list_files(source, ReadOptions(partial=True)).files)):
                return True
    return False
