"""A set of output files that appears whole or not at all.

Files are written under hidden names that share nothing with the final ones, so that no glob for shards matches them,
and get their names when all are complete.
"""

import contextlib
import errno
import hashlib
import os
import posixpath
import re
import secrets
import shutil
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Self

from tfr_arrow.storage.stores import LocalStore, Store, join
from tfr_arrow.storage.swaps import Swap, finish_swap, swap_in

LONGEST_NAME = 255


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
            if failure:  # A swap that has begun can only go forward.
                finish_swap(self.store, self.folder, self.set_id)
            self.discard()
            if failure and self._made_folder:
                self.store.remove_if_empty(self.folder)

    def temporary(self) -> str:
        """A new path in the store to write one file to."""
        return join(self.folder, f"{self._prefix}{secrets.token_hex(8)}.tmp")

    def discard(self) -> None:
        """Remove this set's temporary files, and those that a killed write of it left."""
        left = [join(self.folder, name) for name in self._names("") if name.startswith(self._prefix)]
        self.store.each(self.store.remove, left)

    def publish(self, files: Mapping[str, str]) -> list[str]:
        """Give closed temporary files (the values) their names (the keys). Returns the paths as users know them."""
        existing = self._existing()
        swap = Swap({name: posixpath.basename(path) for name, path in files.items()}, sorted(existing))
        is_one_rename = len(files) == 1 and existing <= files.keys() and "/" not in next(iter(files))
        if not is_one_rename:
            self._check_swap(swap)
        if existing:
            self._ready_to_replace(files, existing)
        if is_one_rename:
            [(name, path)] = files.items()
            self.store.move(path, join(self.folder, name))
        else:
            swap_in(self.store, self.folder, self.set_id, swap)
        return [self.store.shown(join(self.folder, name)) for name in files]

    def _ready_to_replace(self, files: Mapping[str, str], existing: set[str]) -> None:
        for name, path in files.items():
            self.store.sync(path)
            if isinstance(self.store, LocalStore):  # What was private stays so.
                old = join(self.folder, name if name in existing else min(existing))
                with contextlib.suppress(OSError):
                    shutil.copymode(self.store.absolute(old), self.store.absolute(path))

    def _check_swap(self, swap: Swap) -> None:
        """A swap that failed half way for one of these reasons could never be finished."""
        if not set(swap.renames.values()) <= set(self._names("")):
            raise OSError(f"another write to {self.store.shown(self.folder or '.')!r} has removed this one's files")
        for name in swap.renames if self.store.is_local else ():
            if len(os.fsencode(posixpath.basename(name))) > LONGEST_NAME:
                raise OSError(errno.ENAMETOOLONG, os.strerror(errno.ENAMETOOLONG), join(self.folder, name))

    def _names(self, below: str) -> list[str]:
        folder = join(self.folder, below)
        if not isinstance(self.store, LocalStore):
            return [posixpath.basename(entry.path) for entry in self.store.entries(folder)]
        try:  # Asking after each of a crowded folder's files would take far longer than a small write.
            return os.listdir(self.store.absolute(folder))
        except (FileNotFoundError, NotADirectoryError):
            return []

    def _existing(self) -> set[str]:
        existing = set(self._members_below(""))
        if existing and not self.overwrite:
            path = self.store.shown(join(self.folder, min(existing)))
            raise FileExistsError(f"{path!r} exists; pass overwrite=True (--overwrite) to replace it")
        return existing

    def _members_below(self, below: str) -> Iterator[str]:
        names = self._names(below)
        members = [join(below, name) for name in names if self.members.fullmatch(name)]
        for entry in self.store.each(self.store.entry, [join(self.folder, name) for name in members]):
            if entry and entry.is_folder:
                raise IsADirectoryError(f"{self.store.shown(entry.path)!r} is a folder; end it with / to write into it")
            if entry and entry.size is None:
                raise OSError(f"{self.store.shown(entry.path)!r} is a pipe or a device; write to a file")
        yield from members
        for name in names if self.partitioned else ():
            if "=" in name:
                yield from self._members_below(join(below, name))
