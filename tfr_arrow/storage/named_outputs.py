"""Outputs that are named after a source's files, and must never replace one of them."""

import re
from collections.abc import Sequence

from tfr_arrow.storage.files import Borrowed, DataFile
from tfr_arrow.storage.outputs import OutputSet
from tfr_arrow.storage.stores import Entry, Store, join


def named_outputs(
    store: Store, folder: str, names: Sequence[str], inputs: Sequence[DataFile], overwrite: bool
) -> OutputSet:
    originals = {_identity(*file.origin) for file in inputs if not isinstance(file.origin, Borrowed)}
    for entry in filter(None, (store.entry(join(folder, name)) for name in names)):
        if _identity(store, entry) in originals:
            raise ValueError(f"{store.shown(entry.path)!r} is one of the source's files; name another destination")
        if not overwrite and "/" in entry.path.removeprefix(join(folder, "")):  # The set sees only its own folder.
            raise FileExistsError(
                f"{store.shown(entry.path)!r} exists; pass overwrite=True (--overwrite) to replace it"
            )
    return OutputSet(store, folder, "|".join(map(re.escape, names)), overwrite=overwrite)


def _identity(store: Store, entry: Entry) -> object:
    """On local disk, a file may have other names."""
    return entry.version if store.is_local else store.shown(entry.path)
