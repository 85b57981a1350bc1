"""Open a TensorBoard log folder: choose its event files, name their runs, and recall each tag's plugin."""

import os
import re
import threading
import warnings
from collections.abc import Callable, Collection, Mapping
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import Any

from tfr_arrow._core.formats import Source
from tfr_arrow._core.options import ReadOptions
from tfr_arrow._core.partitions import Partitions
from tfr_arrow._core.passes import Outcome, Pass
from tfr_arrow._core.records import Records, Rows
from tfr_arrow._payloads.declared import Declared
from tfr_arrow._payloads.detect import with_declared
from tfr_arrow._storage.files import DataFile
from tfr_arrow._storage.listing import Found, Listing

# Unlike an Example, an Event begins with its time or its step. A file's first Event then names the version.
WALL_TIME = b"\x09"
FIRST_EVENT = re.compile(rb"(\x09.{8})?(\x10[\x80-\xff]*.)?\x1a.brain\.Event:", re.DOTALL)
FirstPayload = Callable[[DataFile], bytes | None]


class LogListing(Listing):
    """A listing of event files only."""


def skipping_damage(options: ReadOptions) -> ReadOptions:
    """The options for a look ahead. The real read will report any damage."""
    return options.changed(on_error="skip", max_errors=None)


def has_log_name(file: DataFile) -> bool:
    return "tfevents" in file.path.rpartition("/")[2]


def holds_named_log(listing: Listing, first_payload: FirstPayload) -> bool:
    """Whether a file is an event file by its name and, unless no file has been written to yet, by its content."""
    named = list(filter(has_log_name, listing.files))
    payload = next(filter(None, map(first_payload, named)), None)
    if payload is None:
        return bool(named) and not any(map(first_payload, listing.files))
    return _is_event(payload)


def _is_event(payload: bytes) -> bool:
    return payload.startswith(WALL_TIME) or bool(FIRST_EVENT.match(payload))


def log_listing(listing: Listing, first_payload: FirstPayload, *, was_asked_for: bool) -> LogListing:
    """Pass over the checkpoints, settings and so on that a folder or a glob brought along."""
    kept: list[Found] = []
    other_records: list[Found] = []
    other_files: list[Found] = []
    for found in listing.found:
        if found.by in ("path", "list") or has_log_name(found.file):
            kept.append(found)
        elif (payload := first_payload(found.file)) is None:
            other_files.append(found)
        else:
            (kept if _is_event(payload) else other_records).append(found)
    if not kept:
        raise FileNotFoundError("the source has no TensorBoard event files")
    if other_records and not was_asked_for:
        warnings.warn(
            f"read as TensorBoard logs, passing over {other_records[0].file.path!r} and any other TFRecords; "
            "name those by a glob to read them, or pass payload='event'",
            stacklevel=2,
        )
    return LogListing(kept, [*listing.passed_over, *other_records, *other_files], listing.claims)


def _runs(listed: list[Found]) -> list[str]:
    """Each file's folder, relative to the deepest folder that holds all the sources."""
    places = [(file.path[: file.path.rfind("/") + 1], file.is_local, below.count("/")) for file, _, below in listed]
    folders, roots = {}, []
    for folder, is_local, depth in set(places):
        whole = os.path.abspath(folder).replace(os.sep, "/") if is_local else folder
        folders[folder] = whole.removesuffix("/").split("/")
        roots.append(folders[folder][: len(folders[folder]) - depth])
    shared = len(os.path.commonprefix(roots))  # noqa: RUF071 (these are lists of names, not strings)
    return ["/".join(folders[folder][shared:]) or "." for folder, _, _ in places]


def log_source(listing: LogListing, raw: Source) -> Source:
    from tfr_arrow._payloads.events.decoder import RUN, SCHEMA, EventDecoder

    for found, run in zip(listing.found, _runs(listing.found), strict=True):
        # A run may well be called "step=5", which says nothing of the `step` column.
        from_folders = {key: value for key, value in found.file.partition.items() if key not in SCHEMA.names}
        found.file.partition, found.file.may_grow = {RUN: run, **from_folders}, True
    source = replace(raw, partitions=Partitions.of(raw.files, text_keys=[RUN]))
    decoder = EventDecoder(PluginFinder(source), raw.options.max_depth)
    return replace(source, decoder=with_declared(decoder, Declared.of(raw.options)))


@dataclass
class _PluginsFound:
    """What has been found in the first `bytes_read` of a run."""

    plugins: Mapping[str, str] = field(default_factory=dict)
    bytes_read: int = 0
    finished: bool = False


class PluginFinder:
    """Finds a tag's plugin by reading its run from the start, so that the answer is the same for every chunk and split.

    A search goes at least twice as far as the last one, which keeps them all together to a few reads of the run.
    """

    def __init__(self, raw: Source) -> None:
        self._raw = replace(raw, options=skipping_damage(raw.options), claims=())
        self._searches: dict[str, _PluginsFound] = {}
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return PluginFinder, (self._raw,)

    def __call__(self, run: str, tags: Collection[str]) -> Mapping[str, str]:
        with self._lock:
            search = self._searches.get(run, _PluginsFound())
            if not search.finished and not search.plugins.keys() >= set(tags):
                search = self._searches[run] = self._search(run, set(tags), 2 * search.bytes_read)
            return search.plugins

    def _search(self, run: str, tags: set[str], least_bytes: int) -> _PluginsFound:
        from tfr_arrow._payloads.events.decoder import RUN, Events

        def look(rows: Rows) -> Outcome:
            assert isinstance(rows, Records)
            return Outcome(len(rows), Events(rows, self._raw.options.max_depth).first_plugins())

        plugins: dict[str, str] = {}
        bytes_read = 0
        splits = [split for split in self._raw.splits if split.file.partition[RUN] == run]
        with closing(Pass(self._raw.quietly(), splits, chunk_bytes=1 << 20, threads=1).run(look)) as outcomes:
            for outcome in outcomes:
                plugins = outcome.value | plugins
                bytes_read += outcome.stream_bytes
                if plugins.keys() >= tags and bytes_read >= least_bytes:
                    return _PluginsFound(plugins, bytes_read)
        return _PluginsFound(plugins, bytes_read, finished=True)
