"""A set of output files that appears whole or not at all.

Files are written under hidden names that share nothing with the final ones, so that no glob for shards matches them,
and get their names when all are complete.
"""

import contextlib
import hashlib
import posixpath
import re
import secrets
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Self

from tfr_arrow.storage.stores import Store, join
from tfr_arrow.storage.swaps import Swap, finish_swap, is_swapping, swap_in


@dataclass(frozen=True)
class WriteResult:
    """The files that were written, in order, and how many rows they hold in all."""

    files: list[str]
    rows: int


class OutputSet:
    """Use as a context manager: write to each `temporary()` path, then `publish`. Leaving sooner removes them.

    `members` matches the names, relative to `folder`, that belong to this set: those that exist are an error, or with
    `overwrite` are replaced or removed. With `partitioned` they are looked for in `key=value` folders too.
    """

    def __init__(self, store: Store, folder: str, members: str, *, overwrite: bool, partitioned: bool = False) -> None:
        self.store = store
        self.folder = folder
        self.members = re.compile(members)
        self.overwrite = overwrite
        self.partitioned = partitioned
        self.set_id = hashlib.sha256(members.encode(errors="surrogateescape")).hexdigest()[:12]
        self._prefix = f".tfr_arrow-{self.set_id}-"
        self._made_folder = False

    def __enter__(self) -> Self:
        # This is the rerun of a write that was killed in mid-swap, so it may replace that write's files.
        self.overwrite |= finish_swap(self.store, self.folder, self.set_id)
        self._existing()
        self._made_folder = bool(self.folder) and self.store.entry(self.folder) is None
        self.store.make_folder(self.folder)
        self.discard()
        return self

    def __exit__(self, failure: type[BaseException] | None, *details: object) -> None:
        # A failure to tidy up must not hide the failure that led to it.
        with contextlib.suppress(OSError):
            if not is_swapping(self.store, self.folder, self.set_id):
                self.discard()
            if failure and self._made_folder:
                self.store.remove_if_empty(self.folder)

    def temporary(self) -> str:
        """A new path in the store to write one file to."""
        return join(self.folder, f"{self._prefix}{secrets.token_hex(8)}.tmp")

    def discard(self) -> None:
        """Remove this set's temporary files, and those that a killed write of it left."""
        for entry in self.store.entries(self.folder):
            if posixpath.basename(entry.path).startswith(self._prefix):
                self.store.remove(entry.path)

    def publish(self, files: Mapping[str, str]) -> list[str]:
        """Give closed temporary files (the values) their names (the keys). Returns the paths as users know them."""
        existing = self._existing()
        swap = Swap({name: posixpath.basename(path) for name, path in files.items()}, sorted(existing - files.keys()))
        if existing:
            for path in files.values():
                self.store.sync(path)
        if len(files) == 1 and not swap.stale and "/" not in (name := next(iter(files))):
            self.store.move(files[name], join(self.folder, name))
        else:
            swap_in(self.store, self.folder, self.set_id, swap)
        return [self.store.shown(join(self.folder, name)) for name in files]

    def _existing(self) -> set[str]:
        existing = set(self._members_below(""))
        if existing and not self.overwrite:
            path = self.store.shown(join(self.folder, min(existing)))
            raise FileExistsError(f"{path!r} exists; pass overwrite=True (--overwrite) to replace it")
        return existing

    def _members_below(self, below: str) -> Iterator[str]:
        for entry in self.store.entries(join(self.folder, below)):
            name = posixpath.basename(entry.path)
            if self.members.fullmatch(name) and entry.is_folder:
                raise IsADirectoryError(f"{self.store.shown(entry.path)!r} is a folder; end it with / to write into it")
            if self.members.fullmatch(name):
                yield join(below, name)
            elif entry.is_folder and self.partitioned and "=" in name:
                yield from self._members_below(join(below, name))
