"""Notes of finished work that outlive a kill. docs/reference/clusters.md describes the stored form.

Object storage cannot append, so a journal is a series of small files, its pages. A page that is cut short or damaged is
passed over, which only costs doing its work again.
"""

import hashlib
import json
import re
import time
from collections import UserDict
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from tfr_arrow._storage.files import DataFile
from tfr_arrow._storage.stores import Entry, Store, join
from tfr_arrow.errors import TFRecordError

VERSION = 1
# Notes stay unsaved for this fraction of the time so far, so that a long job has few pages and a kill loses little.
WAITING_SHARE = 0.005


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]


class Journal(UserDict[str, Any]):
    """A dict of JSON values, stored in the files `<prefix>journal-<n>.json` of a folder.

    `job` has a digest for each thing that the notes depend on. If pages of another job are found, they go to
    `other_pages` and their notes to `other_notes`, and `changed` names the digests that differ.
    """

    def __init__(self, store: Store, folder: str, prefix: str, job: Mapping[str, str]) -> None:
        super().__init__()
        self.job = job
        self.changed: list[str] = []
        self.other_pages: list[str] = []
        self.other_notes: dict[str, Any] = {}
        self.store = store
        self.folder = folder
        self.prefix = prefix
        self.pages: list[str] = []
        self._next_page = 0
        self._unsaved: dict[str, Any] = {}
        self._began = self._saved = time.monotonic()

    def load(self, entries: Mapping[str, Entry]) -> None:
        """Read the pages among the folder's entries, which are given by name."""
        pattern = re.compile(re.escape(self.prefix) + r"journal-([0-9]+)\.json")
        other_job = None
        for number, name in sorted((int(match[1]), name) for name in entries if (match := pattern.fullmatch(name))):
            job, notes = self._page_in(DataFile.stored(self.store, entries[name]))
            if job == self.job:
                self.data.update(notes)
                self.pages.append(name)
            elif job:
                self.changed = sorted(key for key in {*job, *self.job} if job.get(key) != self.job.get(key))
                self.other_notes = (self.other_notes if job == other_job else {}) | notes
                self.other_pages.append(name)
                other_job = job
            self._next_page = number + 1

    def __setitem__(self, key: str, value: Any) -> None:
        self.data[key] = self._unsaved[key] = value
        now = time.monotonic()
        if now - self._saved >= WAITING_SHARE * (now - self._began):
            self.save()

    def save(self) -> None:
        if self._unsaved:
            name = f"{self.prefix}journal-{self._next_page}.json"
            self._next_page += 1
            notes = self._unsaved
            page = {"version": VERSION, "job": self.job, "notes": notes, "digest": digest([self.job, notes])}
            with self.store.create(join(self.folder, name)) as file:
                file.write(json.dumps(page).encode())
            self.pages.append(name)
            self._unsaved, self._saved = {}, time.monotonic()

    def restart(self, notes: Mapping[str, Any]) -> None:
        """Keep only these notes, on one new page. The caller removes the files that are no longer in `pages`."""
        self.data, self._unsaved, self.pages = dict(notes), dict(notes), []
        self.save()

    @staticmethod
    def _page_in(file: DataFile) -> tuple[dict[str, str], dict[str, Any]]:
        with suppress(ValueError, TypeError, KeyError, RecursionError):
            page = json.loads(file.read(0, file.size))
            if page["version"] > VERSION:
                raise TFRecordError("a later version of tfr_arrow wrote this journal; resume with that one", file.path)
            if page["digest"] == digest([page["job"], page["notes"]]):
                return dict(page["job"]), dict(page["notes"])
        return {}, {}
