"""The commands that look after files: verify, repair and index."""

import dataclasses
from typing import TYPE_CHECKING, Annotated, Any

import typer

import tfr_arrow as tfr
from tfr_arrow._cli.options import AsJson, Overwrite, Sources, messages_beside, reads, source_of
from tfr_arrow._cli.output import print_json
from tfr_arrow._storage.wording import counted
from tfr_arrow.errors import printable

if TYPE_CHECKING:
    from tfr_arrow._api.checking import Report


@reads()
def verify(sources: Sources, as_json: AsJson = False, **options: Any) -> None:
    """List every damaged record, cut file, missing shard and wrong count. Exits with 1 if there is any."""
    report = tfr.verify(source_of(sources), **options)
    intact = f"{counted(report.records, 'intact record')} in {counted(len(report.files), 'file')}"
    _show(report, as_json, f"{'ok' if report.ok else counted(len(report.problems), 'problem')}: {intact}")
    if not report.ok:
        raise typer.Exit(1)


@reads()
def repair(
    sources: Sources,
    dest: Annotated[
        str, typer.Argument(metavar="DEST", help="A file, or with a final / a folder for each file's copy.")
    ],
    overwrite: Overwrite = False,
    as_json: AsJson = False,
    **options: Any,
) -> None:
    """Copy every intact record, and list what was lost. The originals are never changed."""
    report = tfr.repair(source_of(sources), dest, overwrite=overwrite, **options)
    copied = f"copied {counted(report.records, 'record')} to {_place(report.files)}"
    with messages_beside(dest):
        _show(report, as_json, f"{copied}; {counted(len(report.problems), 'problem')}")


@reads()
def index(
    source: Annotated[str, typer.Argument(metavar="SOURCE", help="A file, folder, glob, shard set or manifest.")],
    dest: Annotated[str | None, typer.Argument(metavar="[DEST]", help="By default NAME.idx beside each file.")] = None,
    overwrite: Overwrite = False,
    as_json: AsJson = False,
    **options: Any,
) -> None:
    """Write the text index that DALI and the tfrecord package read, or rebuild MindRecord's .db files."""
    result = tfr.write_index(source_of([source]), dest, overwrite=overwrite, **options)
    with messages_beside(dest):
        if as_json:
            print_json(dataclasses.asdict(result))
        else:
            written = f"indexed {counted(result.rows, 'record')} in {_place(result.files)}"
            print(written if result.files else "every index is up to date")


def _show(report: "Report", as_json: bool, summary: str) -> None:
    if as_json:
        problems = [{"kind": type(problem).__name__, **vars(problem)} for problem in report.problems]
        print_json({"ok": report.ok, **vars(report), "problems": problems})
        return
    for path in report.passed_over:
        print(f"passed over: {printable(path)}")
    for problem in report.problems:
        print(f"{problem} ({counted(problem.size, 'byte')} lost)" if problem.size else problem)
    print(summary)


def _place(files: list[str]) -> str:
    return printable(files[0]) if len(files) == 1 else counted(len(files), "file")


COMMANDS = [verify, repair, index]
