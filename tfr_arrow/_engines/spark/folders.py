"""A folder of parts that is written in one of Spark's save modes.

Spark plans a write, runs its tasks and commits it in separate processes, so none of them can hold the folder's lock
throughout. The lock is taken at the start and again for the commit. In between, a hidden file marks the write as open.
"""

import os
import posixpath
import time
from collections.abc import Mapping
from contextlib import suppress
from itertools import compress
from pathlib import Path
from typing import Self

from pyspark.errors import AnalysisException

from tfr_arrow._formats.registry import format_of_file
from tfr_arrow._storage.commit import HIDDEN
from tfr_arrow._storage.files import DataFile
from tfr_arrow._storage.outputs import OutputSet
from tfr_arrow._storage.patterns import is_visible
from tfr_arrow._storage.sidecars import data_among
from tfr_arrow._storage.stores import Entry, LocalStore, join
from tfr_arrow.errors import TFRecordError

SUCCESS = "_SUCCESS"
SECONDS_TO_WAIT = 30


class SparkFolder(OutputSet):
    """It shares its lock and its hidden names with `outputs`, the set that our other writers use for this folder."""

    def __init__(self, outputs: OutputSet, *, appends: bool) -> None:
        vars(self).update(vars(outputs))
        self.appends = appends
        self._open_mark = super().temporary()
        self._is_new = self._has_replaced = False

    def __enter__(self) -> Self:
        """Another of Spark's jobs holds the lock only briefly, so it is worth waiting for."""
        deadline = time.monotonic() + SECONDS_TO_WAIT
        while time.monotonic() < deadline:
            with suppress(FileExistsError):
                return super().__enter__()
            time.sleep(0.2)
        return super().__enter__()

    def begin(self) -> None:
        """Raises `AnalysisException`, as Spark does, if the folder is in use and may not be changed."""
        entry = self.store.entry(self.folder)
        if entry and not entry.is_folder:
            if not self.appends and not self.overwrite:
                raise self._in_use()
            raise NotADirectoryError(f"{self.store.shown(self.folder)!r} is a file, and Spark writes a folder of parts")
        self._is_new = entry is None
        with self:  # This finishes a commit that was interrupted.
            pass
        self.store.create(self._open_mark).close()

    @property
    def is_open(self) -> bool:
        return self.store.entry(self._open_mark) is not None

    def temporary(self) -> str:
        """A slow attempt at a task may outlast the write, and must then leave nothing behind."""
        if not self.is_open:
            reason = "the write has ended, or this machine does not share the folder with the driver"
            raise TFRecordError(reason, self.shown)
        return super().temporary()

    def discard(self) -> None:
        self.store.remove(self._open_mark)
        super().discard()

    def abandon(self) -> None:
        self._tidy(Exception)
        if self._is_new:
            self._remove_new_folder(Exception)

    def publish(self, files: Mapping[str, str]) -> list[str]:
        paths = super().publish(files)
        self._has_replaced = not self.appends and self.overwrite != "partitions"
        self.store.create(join(self.folder, SUCCESS)).close()
        return paths

    def _prepare(self) -> None:
        """Unlike other writes, this finds its own finished parts here when it takes the lock."""
        self._existing()

    def _is_leftover(self, name: str) -> bool:
        """Other hidden files may be those of a job that is running, until this one has replaced the whole output."""
        return super()._is_leftover(name) if self._has_replaced else name.startswith(f"{HIDDEN}{self._write_id}-")

    def _existing(self) -> dict[str, Entry]:
        """What an overwrite removes: the data files, whoever wrote them, and Hadoop's marks for those."""
        folder = None if self.appends else self.store.entry(self.folder)
        below = self.store.files_below(folder, is_visible) if folder else []
        entries = {entry.path[len(self.folder) :].lstrip("/"): entry for entry in below}
        visible = [name for name in entries if is_visible(posixpath.basename(name), is_folder=False)]
        if not self.overwrite and (visible or SUCCESS in entries):
            raise self._in_use()
        # The files are judged as a read will judge them, once there is a part of ours beside them.
        stand_in = DataFile.stored(self.store, Entry("part-0.tfrecord", False, 0, None))
        files = [*(DataFile.stored(self.store, entries[name]) for name in visible), stand_in]
        names = list(compress(visible, data_among(self.store, files, format_of_file)))
        self._refuse_linked(names)
        names += [SUCCESS] * (self.overwrite != "partitions")
        checksums = [join(above, f".{name}.crc") for above, name in map(posixpath.split, names)]
        return {name: entries[name] for name in (*names, *checksums) if name in entries}

    def _refuse_linked(self, names: list[str]) -> None:
        """Files behind a link are another dataset's. They must not be removed, and must not stay among the new rows."""
        if isinstance(self.store, LocalStore):
            top = os.path.realpath(self.store.absolute(self.folder))
            for below in set(map(posixpath.dirname, names)):
                if not Path(top, below).resolve().is_relative_to(top):
                    raise OSError(f"{join(self.shown, below)!r} is a link to other data; remove it before overwriting")

    def _in_use(self) -> Exception:
        advice = 'to change it, set the mode "overwrite" or "append"'
        return AnalysisException(f"[PATH_ALREADY_EXISTS] {self.store.shown(self.folder)!r} already exists; {advice}")
