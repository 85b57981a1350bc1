"""A set of output files that appears whole or not at all.

Files are written under hidden names, which no glob for shards matches, and renamed when all are complete.
"""

import errno
import hashlib
import os
import posixpath
import re
import secrets
import shutil
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, Self

from tfr_arrow._storage import commit
from tfr_arrow._storage.commit import HIDDEN, Commit, another_write, locked
from tfr_arrow._storage.destinations import StandardOutput
from tfr_arrow._storage.files import DataFile
from tfr_arrow._storage.own_input import Inputs
from tfr_arrow._storage.stores import Entry, LocalStore, Store, join

Overwrite = bool | Literal["partitions"]
MOST_NAMES_SHOWN = 40
LONGEST_NAME = 255


@dataclass(frozen=True)
class WriteResult:
    """The files that were written, in order, and how many rows they hold in all."""

    files: list[str]
    rows: int


class OutputSet:
    """A context manager: write to `temporary()` paths, then `publish` them. Leaving sooner removes them.

    `members` is a pattern for the set's names within `folder`. Existing members are an error, unless `overwrite`
    replaces them. The set's id is a hash of `known_as`, or else of `members`. `name` is for messages; a set without one
    is a folder of parts, which may have `key=value` folders.

    On local disk a lock keeps other writes out, so hidden files of the set are a dead write's and can be removed. Other
    stores have no lock, so there a write removes only its own hidden files.
    """

    commit_class = Commit

    def __init__(
        self,
        store: Store,
        folder: str,
        name: str,
        members: str,
        *,
        overwrite: Overwrite,
        partition_by: Sequence[str] = (),
        known_as: str | None = None,
    ) -> None:
        if isinstance(overwrite, str) and overwrite != "partitions":
            raise ValueError(f"overwrite must be True, False or 'partitions', not {overwrite!r}")
        if overwrite == "partitions" and not partition_by:
            raise ValueError("overwrite='partitions' needs partition_by; to replace the whole output, pass True")
        self.store = store
        self.folder = folder
        self.name = name
        self.members = re.compile(members)
        self.overwrite = overwrite
        self.partition_by = partition_by
        self.shown = store.shown(join(folder, name) or "./")
        self.set_id = hashlib.sha256((known_as or members).encode(errors="surrogateescape")).hexdigest()[:12]
        self._write_id = f"{self.set_id}-{secrets.token_hex(6)}"
        self._prefix = f"{HIDDEN}{self.set_id}-"
        # Without a lock, only the user can know that the write which left a marker is dead.
        self._may_take_over = store.is_local or bool(overwrite)
        self._recovered: set[str] = set()
        self._inputs: Inputs | None = None
        self._held = ExitStack()

    def __getstate__(self) -> dict[str, Any]:
        """Other processes only write temporary files. The lock stays with the one that publishes."""
        return vars(self) | {"_inputs": None, "_held": None}

    def __enter__(self) -> Self:
        with ExitStack() as held:
            held.push(self._name_destination)
            if self.folder and self.store.entry(self.folder) is None:
                held.push(self._remove_new_folder)
            self.store.make_folder(self.folder)
            if isinstance(self.store, LocalStore):
                held.enter_context(locked(self.store.absolute(self._lock_in(self.folder)), self.shown))
            self._finish_earlier_commits()
            self._prepare()
            held.push(self._tidy)
            self._held = held.pop_all()
        return self

    def __exit__(self, *details: Any) -> None:
        self._held.__exit__(*details)

    def claim(self, members: str) -> None:
        """Change `members`, for a format that must look at the locked folder to know its names."""
        self.members = re.compile(members)
        self._existing()

    def keep_out_of(self, files: Sequence[DataFile], likely_names: Sequence[str] = ()) -> None:
        """Refuse to publish where the next read of these source files would find the output too.

        If that is so for all of `likely_names`, the refusal comes now, before the work is done.
        """
        if not files:
            return
        self._inputs = inputs = Inputs(files)
        if likely_names and all(inputs.search_finding(self.store, join(self.folder, name)) for name in likely_names):
            self.refuse_own_input(likely_names, self._existing())

    def temporary(self) -> str:
        """A new path in the store to write one file to."""
        return join(self.folder, f"{HIDDEN}{self._write_id}-{secrets.token_hex(8)}.tmp")

    def discard(self) -> None:
        """Remove this write's temporary files and, on local disk, those that a killed write of the set left."""
        self._remove([name for name in self._names("") if self._is_leftover(name)])

    def publish(self, files: Mapping[str, str]) -> list[str]:
        """Give closed temporary files (the values) their names (the keys). Returns the paths as users know them."""
        existing = self._existing()
        if not files:
            return []
        old = self._in_partitions(files, existing) if self.overwrite == "partitions" else existing
        self.refuse_own_input(files, old)
        change = self.commit_class({name: posixpath.basename(path) for name, path in files.items()}, sorted(old))
        is_one_rename = len(files) == 1 and old.keys() <= files.keys() and "/" not in next(iter(files))
        if not is_one_rename:
            self._check_commit(change)
        if old:
            self._ready_to_replace(files, old)
        if is_one_rename:
            [(name, path)] = files.items()
            self.store.move(path, join(self.folder, name))
        else:
            confirm = partial(self._confirm_alone, change, existing)
            commit.commit_files(self.store, self.folder, self._write_id, change, confirm)
        if old and not self.store.is_local:
            self._remove_receipt()
        return [self.store.shown(join(self.folder, name)) for name in files]

    def _prepare(self) -> None:
        self._existing()
        self.discard()

    def _finish_earlier_commits(self) -> None:
        """Finish the commits of killed writes. This write is probably their rerun, so it may replace their files."""
        for write_id in commit.unfinished_commits(self.store, self.folder, self.set_id):
            if not self._may_take_over:
                raise another_write(self.shown, "; if it was interrupted, pass overwrite=True (--overwrite)")
            given = commit.finish_commit(self.store, self.folder, write_id)
            self._recovered.update(given if self.store.is_local else ())

    def _lock_in(self, folder: str) -> str:
        return join(folder, f"{HIDDEN}{self.set_id}.lock")

    def _confirm_alone(self, change: Commit, existing: Mapping[str, Entry]) -> None:
        """Raise if another write got this far too, as it can without locks, or if its destination is a partition."""
        partitions = [join(self.folder, below) for below in change.by_folder() if below]
        if isinstance(self.store, LocalStore):
            for lock in filter(self.store.entry, map(self._lock_in, partitions)):
                with locked(self.store.absolute(lock), posixpath.dirname(lock)):
                    pass
        elif not commit.is_only_commit(self.store, self.folder, self._write_id):
            raise another_write(self.shown)
        if (partitions or not self.store.is_local) and self._existing() != existing:
            raise another_write(self.shown)

    def _tidy(self, failure: type[BaseException] | None, *details: object) -> None:
        # A failure to tidy up must not hide the failure that led to it.
        with suppress(OSError):
            if failure:  # A commit that has begun can only go forward.
                commit.finish_commit(self.store, self.folder, self._write_id)
            self.discard()

    def _remove_new_folder(self, failure: type[BaseException] | None, *details: object) -> None:
        if failure:
            with suppress(OSError):
                self.store.remove_if_empty(self.folder)

    def _name_destination(self, kind: object, error: BaseException | None, traceback: object) -> None:
        """Users never chose a hidden file's name, so an error about one, such as a full disk, names the destination."""
        if not isinstance(error, OSError):
            return
        if isinstance(self.store, StandardOutput):
            if str(error.filename).startswith(self.store.working_folder):
                error.filename = posixpath.dirname(self.store.working_folder)
        elif isinstance(self.store, LocalStore):
            is_folder = str(error.filename).rstrip("/") == self.store.absolute(self.folder).rstrip("/")
            if is_folder or (error.filename2 is None and f"{HIDDEN}{self.set_id}" in str(error.filename)):
                error.filename = self.shown
        elif error.errno is None and self._write_id in str(error):
            error.args = (f"cannot write {self.shown!r}: {error}",)

    def _is_leftover(self, name: str) -> bool:
        return name.startswith(self._prefix if self.store.is_local else f"{HIDDEN}{self._write_id}-")

    def _remove(self, names: Sequence[str]) -> None:
        self.store.each(self.store.remove, [join(self.folder, name) for name in names])

    def _remove_receipt(self) -> None:
        """Remove the journal of the job whose files were replaced, unless an unfinished job still has parts here."""
        hidden = [name for name in self._names("") if name.startswith(self._prefix)]
        if not any(name.endswith(".tmp") for name in hidden):
            self._remove(hidden)

    def _in_partitions(self, names: Collection[str], existing: Mapping[str, Entry]) -> dict[str, Entry]:
        """The existing files in the folders that these names go to, and below them."""
        written = {posixpath.dirname(name) for name in names}
        keys = _keys(min(written))
        for name in existing:
            if _keys(posixpath.dirname(name))[: len(keys)] != keys:
                raise ValueError(
                    f"{self.store.shown(join(self.folder, name))!r} is not partitioned by {', '.join(keys)}, so its "
                    "rows would stay beside their replacements; overwrite=True (--overwrite) replaces the whole output"
                )
        return {name: entry for name, entry in existing.items() if "/".join(name.split("/")[: len(keys)]) in written}

    def refuse_own_input(self, names: Collection[str], old: Mapping[str, Entry] | None = None) -> None:
        """Raise if the source would find one of these names, unless all its files are `old` ones being replaced."""
        if self._inputs is None or (old and self._inputs.are_among(self.store, old.values())):
            return
        for name in names:
            if search := self._inputs.search_finding(self.store, join(self.folder, name)):
                raise ValueError(
                    f"the next read of {search!r} would find the output {self.shown!r} among the source's files, and "
                    "read its rows twice; write it somewhere else, or name the source with a glob that leaves it out"
                )
            entry = self.store.entry(join(self.folder, name)) if old is None else old.get(name)
            if entry and self._inputs.includes(self.store, entry):
                raise ValueError(
                    f"{self.store.shown(entry.path)!r} is one of the source's files, and the next read of them would "
                    "find some rows twice; name another destination"
                )

    def _ready_to_replace(self, files: Mapping[str, str], existing: Collection[str]) -> None:
        for name, path in files.items():
            self.store.sync(path)
            if isinstance(self.store, LocalStore):  # A private file stays private.
                old = join(self.folder, name if name in existing else min(existing))
                with suppress(OSError):
                    shutil.copymode(self.store.absolute(old), self.store.absolute(path))

    def _check_commit(self, change: Commit) -> None:
        """Raise now for what would stop the commit half way, and stop every attempt to finish it."""
        if not set(change.renames.values()) <= set(self._names("")):
            raise OSError(f"the temporary files for {self.shown!r} were removed during the write; run it again")
        for name in change.renames if self.store.is_local else ():
            if len(os.fsencode(posixpath.basename(name))) > LONGEST_NAME:
                raise OSError(errno.ENAMETOOLONG, os.strerror(errno.ENAMETOOLONG), join(self.folder, name))

    def _names(self, below: str) -> list[str]:
        folder = join(self.folder, below)
        if not isinstance(self.store, LocalStore):
            return [posixpath.basename(entry.path) for entry in self.store.entries(folder)]
        try:  # A stat of each file in a crowded folder would take far longer than a small write.
            return os.listdir(self.store.absolute(folder))
        except (FileNotFoundError, NotADirectoryError):
            return []

    def _existing(self) -> dict[str, Entry]:
        existing = dict(self._members_below(""))
        if not self.overwrite and not existing.keys() <= self._recovered:
            raise FileExistsError(self._refusal(sorted(existing)))
        return existing

    def _refusal(self, names: list[str]) -> str:
        """Say all that `overwrite=True` would remove: by name or, where the names are too many, by folder."""
        first = self.store.shown(join(self.folder, names[0]))
        if len(names) == 1 and "/" not in names[0]:
            return f"{first!r} exists; pass overwrite=True (--overwrite) to replace it"
        folders = Counter(posixpath.dirname(name) for name in names)
        if len(names) <= MOST_NAMES_SHOWN:
            listed = ", ".join(names)
        elif len(folders) == 1:
            listed = f"{names[0]} to {names[-1]}"
        else:
            shown = [f"{count:,} in {folder or '.'}/" for folder, count in folders.items()][:MOST_NAMES_SHOWN]
            more = len(folders) - len(shown)
            listed = ", ".join(shown) + (f", and those in {more:,} more folders up to {max(folders)}/" if more else "")
        files = "its 1 file" if len(names) == 1 else f"all its {len(names):,} files"
        reason = f"{self.shown!r} exists; overwrite=True (--overwrite) would remove {files} ({listed})"
        if self.partition_by or any("=" in folder for folder in folders):
            reason += '; with partition_by, overwrite="partitions" (--overwrite-partitions) replaces only those written'
        return reason

    def _members_below(self, below: str) -> Iterator[tuple[str, Entry]]:
        names = self._names(below)
        yield from self._described([join(below, name) for name in names if self.members.fullmatch(name)])
        for name in () if self.name else names:
            if "=" in name:
                yield from self._members_below(join(below, name))

    def _described(self, members: list[str]) -> Iterator[tuple[str, Entry]]:
        paths = [join(self.folder, name) for name in members]
        for name, path, entry in zip(members, paths, self.store.each(self.store.entry, paths), strict=True):
            if entry and entry.is_folder:
                raise IsADirectoryError(self._folder_in_the_way(self.store.shown(path)))
            if entry and entry.size is None:
                raise OSError(f"{self.store.shown(path)!r} is a pipe or a device; write to a file")
            yield name, entry or Entry(path, False, 0, None)  # A broken link has no entry.

    def _folder_in_the_way(self, shown: str) -> str:
        return f"{shown!r} is a folder; end it with / to write into it"


def _keys(folder: str) -> list[str]:
    return [name.partition("=")[0] for name in folder.split("/")]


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
