"""A set of output files whose names come from the data, in a folder that may hold other files."""

import os
import posixpath
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence

from tfr_arrow._storage.commit import Commit
from tfr_arrow._storage.file_names import folded
from tfr_arrow._storage.files import DataFile
from tfr_arrow._storage.outputs import OutputSet
from tfr_arrow._storage.own_input import Inputs
from tfr_arrow._storage.stores import Entry, LocalStore, Store, join


class _CommitWithOneMarker(Commit):
    """A marker in each folder tells our readers to keep off. These files are not for them, and folders may be many."""

    def by_folder(self) -> dict[str, Commit]:
        return {"": self}


class LooseFiles(OutputSet):
    """Only the names that are given to `publish` are the set's, and they may be in folders below its own."""

    commit_class = _CommitWithOneMarker

    def __init__(self, store: Store, folder: str, overwrite: bool) -> None:
        super().__init__(store, folder, "", "", overwrite=overwrite, known_as="loose files")
        self._wanted: Sequence[str] = ()

    def check(self, names: Sequence[str], source_files: Sequence[DataFile]) -> None:
        """Raise if these names cannot be given. The last call must have all that are then published."""
        self._wanted = names
        self._refuse_links_and_files_on_the_way()
        originals = Inputs(source_files)
        for entry in self._existing().values():
            if originals.includes(self.store, entry):
                shown = self.store.shown(entry.path)
                raise ValueError(f"{shown!r} is one of the source's files; name another destination")

    def _refuse_links_and_files_on_the_way(self) -> None:
        """A link to a folder could lead anywhere, and the names are not the user's own choice."""
        if not isinstance(self.store, LocalStore):
            return
        for below in {posixpath.dirname(name) for name in self._wanted}:
            while below:
                path = join(self.folder, below)
                place = self.store.absolute(path)
                if os.path.islink(place) or (os.path.exists(place) and not os.path.isdir(place)):
                    kind = "link" if os.path.islink(place) else "file"
                    raise NotADirectoryError(f"{path!r} is a {kind} where a folder is needed; name another destination")
                below = posixpath.dirname(below)

    def _members_below(self, below: str) -> Iterator[tuple[str, Entry]]:
        by_folder = defaultdict(list)
        for name in self._wanted:
            by_folder[name.rpartition("/")[0]].append(name)
        present = []
        for folder, names in by_folder.items():
            listed = set(self._names(folder))
            similar = set(map(folded, listed))
            for name in names:
                base = name.rpartition("/")[2]
                # Only the file system knows whether it takes a name in another case for the same file.
                if base in listed or (folded(base) in similar and self.store.entry(join(self.folder, name))):
                    present.append(name)
        return self._described(present)

    def _folder_in_the_way(self, shown: str) -> str:
        return f"{shown!r} is a folder where a file is needed; name another destination"

    def _ready_to_replace(self, files: Mapping[str, str], existing: Collection[str]) -> None:
        """A new file does not take the permissions of an unrelated one."""
        super()._ready_to_replace({name: path for name, path in files.items() if name in existing}, existing)
