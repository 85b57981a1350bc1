"""An output set that keeps its finished parts when a write fails, so that the next write can resume.

A job that succeeds leaves a receipt: one note in the journal, which lists the published parts by their final names.
"""

import posixpath
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from tfr_arrow._storage.journal import Journal
from tfr_arrow._storage.outputs import OutputSet, WriteResult
from tfr_arrow._storage.stores import Entry, Store, join
from tfr_arrow.errors import TFRecordError


class FinishedPart(NamedTuple):
    """A closed hidden file in the set's folder, by name. `below` is the `key=value` folder that it goes to, or ""."""

    below: str
    temporary: str
    rows: int
    size: int

    def is_among(self, entries: Mapping[str, Entry], name: str | None = None) -> bool:
        """Whether a folder's entries have it whole, under its hidden name or another."""
        entry = entries.get(name or self.temporary)
        return entry is not None and entry.size == self.size


class ResumableOutputs(OutputSet):
    """`job` has a digest for each thing that must not change between runs, and `journal` lists the finished parts.

    After entering, `finished` is the result of an earlier run, if that left nothing to do.
    """

    def __init__(self, outputs: OutputSet, job: Mapping[str, str]) -> None:
        # Taking over the write id of `outputs` makes the temporary files that tasks get from it this set's own.
        vars(self).update(vars(outputs))
        self.journal = Journal(self.store, self.folder, self._prefix, job)
        self.finished: WriteResult | None = None
        self._may_take_over = True
        self._superseded: set[str] = set()

    def _prepare(self) -> None:
        entries = entries_by_name(self.store, self.folder)
        journal = self.journal
        journal.load(entries)
        self._superseded = {*journal.pages, *journal.other_pages}
        if self.overwrite:
            self._superseded |= {part.temporary for part in _parts_in(journal.other_notes.values())}
        if journal.changed and not self.overwrite and not _receipt_in(journal.other_notes, entries):
            reason = f"cannot resume: {' and '.join(journal.changed)} changed since the interrupted run"
            advice = "pass overwrite=True (--overwrite) to start again"
            raise TFRecordError(f"{reason}; {advice}", self.store.shown(self.folder))
        if (receipt := _receipt_in(journal, entries)) and self._are_there(receipt):
            files = [self.store.shown(join(self.folder, name)) for name in receipt]
            self.finished = WriteResult(files, sum(part.rows for part in receipt.values()))
            return
        for key, note in list(journal.items()):
            if not all(self._is_sound(part, entries) for part in _parts_in([note])):
                del journal[key]
        super()._prepare()

    def _tidy(self, failure: type[BaseException] | None, *details: object) -> None:
        with suppress(OSError):
            self.journal.save()
        super()._tidy(failure, *details)

    def discard(self) -> None:
        kept = {*self.journal.pages, *(part.temporary for part in _parts_in(self.journal.values()))}
        self._remove([name for name in self._names("") if self._is_leftover(name) and name not in kept])

    def _is_leftover(self, name: str) -> bool:
        return super()._is_leftover(name) or (name in self._superseded and name.startswith(self._prefix))

    def _remove_receipt(self) -> None:
        """This job's own receipt takes the place of the old one."""

    def publish(self, files: Mapping[str, str]) -> list[str]:
        """Publish parts that the journal lists, and leave a receipt, so that running the job once more does nothing."""
        noted = {part.temporary: part for part in _parts_in(self.journal.values())}
        receipt = self.journal["published"] = {name: noted[posixpath.basename(path)] for name, path in files.items()}
        self.journal.save()
        paths = super().publish(files)
        self._superseded |= {*self.journal.pages, *noted}
        self.journal.restart({"published": receipt})
        return paths

    def _is_sound(self, part: FinishedPart, entries: Mapping[str, Entry]) -> bool:
        stays_inside = not part.below or all("=" in name for name in part.below.split("/"))
        return stays_inside and part.temporary.startswith(self._prefix) and part.is_among(entries)

    def _are_there(self, parts: Mapping[str, FinishedPart]) -> bool:
        listings = {part.below for part in parts.values()}
        entries = {below: entries_by_name(self.store, join(self.folder, below)) for below in listings}
        return all(part.is_among(entries[part.below], posixpath.basename(name)) for name, part in parts.items())


def _receipt_in(notes: Mapping[str, Any], entries: Mapping[str, Entry]) -> dict[str, FinishedPart]:
    """The published parts by name. A receipt is written before the commit, so it counts once its parts are renamed."""
    parts = {name: FinishedPart(*part) for name, part in notes.get("published", {}).items()}
    return {} if any(part.temporary in entries for part in parts.values()) else parts


def _parts_in(notes: Iterable[Any]) -> list[FinishedPart]:
    return [FinishedPart(*part) for note in notes if isinstance(note, dict) for part in note.get("parts", ())]


def entries_by_name(store: Store, folder: str) -> dict[str, Entry]:
    return {posixpath.basename(entry.path): entry for entry in store.entries(folder)}
