"""`verify`, `repair` and `write_index`. Each takes a source and options as the reading functions do."""

import os
from dataclasses import dataclass, field
from typing import Any, Unpack

from tfr_arrow._core.formats import Source
from tfr_arrow._core.options import ReadKeywords, ReadOptions, public
from tfr_arrow._core.passes import Outcome, Pass
from tfr_arrow._core.records import Rows
from tfr_arrow._core.run import Run
from tfr_arrow._scan.opening.sources import list_files, open_listed, raw_source
from tfr_arrow._storage.destinations import destination
from tfr_arrow._storage.listing import Listing
from tfr_arrow._storage.outputs import WriteResult
from tfr_arrow.errors import TFRecordError


@dataclass(frozen=True)
class CheckReport:
    """The result of `verify` or `repair`. It is true if there are no problems.

    - `files` are the files that `verify` checked, or that `repair` wrote.
    - `records` is the number of intact records.
    - `problems` has an error for each problem, which says where it is.
    - `passed_over` has the files in the source's folders or globs that are not data, and were ignored.
    """

    files: list[str]
    records: int
    problems: list[TFRecordError]
    passed_over: list[str] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        """Whether there are no problems."""
        return not self.problems

    def __bool__(self) -> bool:
        return self.ok


@public
def verify(source: Any, **options: Unpack[ReadKeywords]) -> CheckReport:
    """Check a source for damage, and report every problem instead of raising the first.

    It checks every CRC and compressed stream, that no shard is missing, and the number of records if a manifest states
    one. If you give `payload` or `messages`, each record must also parse as that. MindRecord has no CRCs, so each row's
    lengths and values are checked.
    """
    listing, run = _listed(source, options)
    records = 0
    for opened in _openable(listing, run):

        def check(rows: Rows, opened: Source = opened) -> Outcome:
            located = opened.decoder.locate(rows, None)
            return Outcome(len(located.rows), problems=located.problems)

        records += sum(outcome.rows for outcome in Pass(opened, keeps_all=True).run(check))
    return CheckReport([file.path for file in listing.files], records, run.problems, listing.paths_passed_over)


@public
def repair(
    source: Any, dest: str | os.PathLike[str], *, overwrite: bool = False, **options: Unpack[ReadKeywords]
) -> CheckReport:
    """Copy the intact records of damaged TFRecord files, unchanged. The report's `problems` say what was lost.

    `dest` is one file, which is compressed as its name says. If it ends in `/`, it is a folder with a copy of each file
    under the same name. It may also be `name@N`, for a shard from each of N files, or `-` for standard output. It may
    not lie where reading the source would find it.
    """
    from tfr_arrow._write.repairing import copy_intact

    listing, run = _listed(source, options)
    opened = raw_source(listing, run.options).within(run)
    if not opened.format.is_sequential:
        reason = f"this is a {opened.format.title} file; to copy its intact rows, use convert with on_error='skip'"
        raise TFRecordError(reason, listing.files[0].path)
    written = copy_intact(opened, destination(dest, run.options.filesystem), overwrite)
    return CheckReport(written.files, written.rows, run.problems, listing.paths_passed_over)


@public
def write_index(
    path: Any, dest: str | os.PathLike[str] | None = None, *, overwrite: bool = False, **options: Unpack[ReadKeywords]
) -> WriteResult:
    """Write the text index that DALI and the `tfrecord` package read, with a line for each record's offset and size.

    `path` is a source. The index goes to `dest` or, by default, beside each file with `.idx` added to its name. For
    MindRecord, this rebuilds each shard's `.db` file.
    """
    read = ReadOptions(**options)
    source = raw_source(list_files(path, read).without_gaps(), read)
    return source.format.write_indexes(source, dest, overwrite)


def _listed(source: Any, options: ReadKeywords) -> tuple[Listing, Run]:
    """The source's files, and a run that skips damage and keeps each problem."""
    read = ReadOptions(**{"on_problem": lambda problem: None} | options | {"on_error": "skip", "catalog": False})
    listing, run = list_files(source, read), Run(read, keeps=True)
    for gap in listing.gaps:
        run.tell(gap if isinstance(gap, TFRecordError) else TFRecordError(str(gap)))
    return listing, run


def _openable(listing: Listing, run: Run) -> list[Source]:
    """The source or, if its files cannot be opened together, each that can be opened alone."""
    if run.options.payload != "auto" or run.options.messages:
        return [open_listed(listing, run.options).within(run)]
    try:
        return [raw_source(listing, run.options).within(run)]
    except TFRecordError as error:
        if all(str(error) != str(known) for known in run.problems):
            run.tell(error)
    if [found.by for found in listing.found] == ["list"]:
        return []
    alone = (Listing([found._replace(by="list")]) for found in listing.found)
    return [source for shard in alone for source in _openable(shard, run)]
