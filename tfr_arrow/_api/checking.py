"""File care: `verify`, `repair` and `write_index`. Each takes a source and options as the reading functions do."""

import os
import posixpath
from collections import defaultdict
from dataclasses import dataclass, field, replace
from typing import Any

from tfr_arrow.errors import TFRecordError
from tfr_arrow._core.options import ReadOptions
from tfr_arrow._formats.mindrecord.format import mindrecord_source
from tfr_arrow._scan.opening.sources import list_files, open_listed, raw_source
from tfr_arrow._core.passes import Outcome, Pass
from tfr_arrow._core.source import Source
from tfr_arrow._storage.destinations import destination_store
from tfr_arrow._storage.files import Borrowed, DataFile
from tfr_arrow._storage.listing import Listing
from tfr_arrow._storage.named_outputs import named_outputs
from tfr_arrow._storage.outputs import WriteResult
from tfr_arrow._storage.stores import Store
from tfr_arrow._core.records import Records, Rows, Split


@dataclass(frozen=True)
class Report:
    """The files that were checked, or by `repair` written; their intact records; and an error for each problem.

    `passed_over` has the files in the source's folders, or matched by its globs, that are not data.
    """

    files: list[str]
    records: int
    problems: list[TFRecordError]
    passed_over: list[str] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        return not self.problems

    def __bool__(self) -> bool:
        return self.ok


def verify(source: Any, **options: Any) -> Report:
    """Check every CRC and compressed stream, that no shard is missing, and any count that a manifest claims.

    With `payload` named, records must also parse as that. In MindRecord, each row's lengths and values are checked.
    """
    listing, read, problems = _surveyed(source, options)
    records = 0
    for opened in _openable(listing, read, problems):

        def check(rows: Rows, opened: Source = opened) -> Outcome:
            located = opened.decoder.locate(rows, None)
            return Outcome(len(located.rows), problems=located.problems)

        records += sum(outcome.rows for outcome in Pass(opened, keeps_all=True).run(check))
    return Report([file.path for file in listing.files], records, problems, listing.paths_passed_over)


def repair(source: Any, dest: str | os.PathLike[str], *, overwrite: bool = False, **options: Any) -> Report:
    """Copy every intact record, unchanged. The report's problems are what was left behind.

    `dest` is one file, compressed as its name says. If it ends in `/`, it is a folder in which each file keeps its name
    and compression. `name@N` is a shard for each of N files, and `-` is standard output. It is never where the next
    read of the source would find it.
    """
    from tfr_arrow._write.repairing import copy_intact

    listing, read, problems = _surveyed(source, options)
    if mindrecord_source(listing, read):
        reason = "this is a MindRecord file; to copy its intact rows, use convert with on_error='skip'"
        raise TFRecordError(reason, listing.files[0].path)
    written = copy_intact(listing, read, *destination_store(dest, read.filesystem), overwrite)
    return Report(written.files, written.rows, problems, listing.paths_passed_over)


def write_index(
    path: Any, dest: str | os.PathLike[str] | None = None, *, overwrite: bool = False, **options: Any
) -> WriteResult:
    """Write the text index that DALI and the `tfrecord` package read: each record's offset and size, a line each.

    It goes to `dest`, or beside each file of the source with `.idx` added. MindRecord shards get their `.db` rebuilt.
    """
    read = ReadOptions(**options)
    listing = list_files(path, read).without_gaps()
    if mindrecord := mindrecord_source(listing, read):
        from tfr_arrow._formats.mindrecord.indexing import rebuild_indexes

        if dest is not None:
            raise ValueError("a MindRecord index goes beside its shard; leave the destination out")
        return rebuild_indexes(mindrecord, overwrite)
    source = raw_source(listing, read)
    for file in source.files:
        if not source.container.can_split(file):
            raise TFRecordError("a compressed file cannot be read at an offset, so it has no index", file.path)
    paths, rows = [], 0
    for store, folder, files in _index_places(source, dest):
        with named_outputs(store, folder, list(files), source.files, overwrite) as outputs:
            drafts = {name: outputs.temporary() for name in files}
            rows += sum(_write_index(source, file, store, drafts[name]) for name, file in files.items())
            paths += outputs.publish(drafts)
    return WriteResult(paths, rows)


def _surveyed(source: Any, options: dict[str, Any]) -> tuple[Listing, ReadOptions, list[TFRecordError]]:
    """The files, options that skip damage, and the list in which problems gather."""
    problems: list[TFRecordError] = []
    also_tell = options.get("on_problem", lambda problem: None)

    def note(problem: TFRecordError) -> None:
        problems.append(problem)
        also_tell(problem)

    read = replace(ReadOptions(**options), on_error="skip", on_problem=note)
    listing = list_files(source, read)
    for gap in listing.gaps:
        note(gap if isinstance(gap, TFRecordError) else TFRecordError(str(gap)))
    return listing, read, problems


def _openable(listing: Listing, options: ReadOptions, problems: list[TFRecordError]) -> list[Source]:
    """The source or, if it is MindRecord that cannot be opened as a set, each shard that can be opened alone."""
    if options.payload != "auto":
        return [open_listed(listing, options)]
    try:
        return [mindrecord_source(listing, options) or raw_source(listing, options)]
    except TFRecordError as error:
        if all(str(error) != str(known) for known in problems):
            options.on_problem(error)
    if [found.by for found in listing.found] == ["list"]:
        return []
    alone = (Listing([found._replace(by="list")]) for found in listing.found)
    return [source for shard in alone for source in _openable(shard, options, problems)]


def _index_places(source: Source, dest: Any) -> list[tuple[Store, str, dict[str, DataFile]]]:
    """Each folder that gets indexes, with the file that each name there is for."""
    if dest is not None:
        store, path = destination_store(dest, source.options.filesystem)
        folder, name = posixpath.split(path)
        if len(source.files) != 1 or not name:
            raise ValueError("a destination names one file's index; leave it out to write each beside its file")
        return [(store, folder, {name: source.files[0]})]
    stores, places = {}, defaultdict[tuple[str, str], dict[str, DataFile]](dict)
    for file in source.files:
        if isinstance(file.origin, Borrowed):
            raise ValueError("the index of a file object needs a destination")
        store, entry = file.origin
        folder, name = posixpath.split(entry.path)
        stores[store.shown("")] = store
        places[store.shown(""), folder][f"{name}.idx"] = file
    return [(stores[root], folder, files) for (root, folder), files in places.items()]


def _write_index(source: Source, file: DataFile, store: Store, path: str) -> int:
    from tfr_arrow._formats.tfrecord.index import lines_of

    def work(rows: Rows) -> Outcome:
        assert isinstance(rows, Records)
        return Outcome(len(rows), lines_of(rows))

    rows = 0
    with store.create(path) as out:
        for outcome in Pass(replace(source, claims=()), [Split.whole(file)]).run(work):
            out.write(outcome.value)
            rows += outcome.rows
    return rows
