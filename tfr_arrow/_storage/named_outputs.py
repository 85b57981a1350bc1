"""Outputs that are named after a source's files, and must never replace one of them."""

import posixpath
import re
from collections.abc import Iterator, Sequence

from tfr_arrow._storage.files import DataFile
from tfr_arrow._storage.outputs import OutputSet
from tfr_arrow._storage.own_input import Inputs
from tfr_arrow._storage.stores import Entry, Store, join


class NamedOutputs(OutputSet):
    """Exactly these names, which may be in any folders below the set's own."""

    def __init__(self, store: Store, folder: str, names: Sequence[str], overwrite: bool) -> None:
        name = names[0] if len(names) == 1 else ""
        super().__init__(store, folder, name, "|".join(map(re.escape, names)), overwrite=overwrite)
        self._wanted = set(names)

    def _members_below(self, below: str) -> Iterator[tuple[str, Entry]]:
        folders = sorted({posixpath.dirname(name) for name in self._wanted})
        present = (join(folder, name) for folder in folders for name in self._names(folder))
        return self._described([name for name in present if name in self._wanted])


def named_outputs(
    store: Store, folder: str, names: Sequence[str], inputs: Sequence[DataFile], overwrite: bool
) -> OutputSet:
    originals = Inputs(inputs)
    for entry in filter(None, (store.entry(join(folder, name)) for name in names)):
        if originals.includes(store, entry):
            raise ValueError(f"{store.shown(entry.path)!r} is one of the source's files; name another destination")
    return NamedOutputs(store, folder, names, overwrite)
