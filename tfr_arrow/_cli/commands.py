"""The commands that call one public function and print its result."""

import dataclasses
import sys
from contextlib import AbstractContextManager, nullcontext, redirect_stdout
from typing import Annotated, Any

import typer

import tfr_arrow as tfr
from tfr_arrow._cli.options import AsJson, ColumnNames, Condition, Overwrite, Sources, names_in, reads, source_of
from tfr_arrow._cli.output import print_grid, print_json, print_table, print_text
from tfr_arrow._core.wording import counted
from tfr_arrow.errors import printable

DEST = "A file, name@N shards, or with a final / a folder of parts; - is standard output."
TO = "tfrecord, mindrecord, array_record, parquet or ipc. By default, from DEST's name."
PARTITIONS = "Replace only the partitions that are written."
RESUME = "Keep finished parts, so that running it again after a failure does only what is left. DEST must be a folder."


@reads(and_writes=True)
def convert(
    sources: Sources,
    dest: Annotated[str, typer.Argument(metavar="DEST", help=DEST)],
    to: Annotated[str | None, typer.Option(metavar="FORMAT", help=TO)] = None,
    columns: ColumnNames = None,
    where: Condition = None,
    overwrite: Overwrite = False,
    overwrite_partitions: Annotated[bool, typer.Option("--overwrite-partitions", help=PARTITIONS)] = False,
    resume: Annotated[bool, typer.Option("--resume", help=RESUME)] = False,
    engine: Annotated[str, typer.Option(help="threads, or ray to run on a Ray cluster.")] = "threads",
    as_json: AsJson = False,
    **options: Any,
) -> None:
    """Convert between TFRecord, MindRecord, ArrayRecord, Parquet and Arrow IPC."""
    if overwrite and overwrite_partitions:
        raise ValueError("pass --overwrite or --overwrite-partitions, not both")
    result = tfr.convert(
        source_of(sources),
        dest,
        to=to,
        columns=names_in(columns),
        filter=where,
        overwrite="partitions" if overwrite_partitions else overwrite,
        resume=resume,
        engine=engine,
        **options,
    )
    with _messages_beside(dest):
        if as_json:
            print_json(dataclasses.asdict(result))
        else:
            print(f"wrote {counted(result.rows, 'row')} to {_place(result.files)}")


@reads()
def inspect(
    sources: Sources,
    rows: Annotated[int | None, typer.Option("--rows", "-n", min=0, help="Read only this many rows.")] = None,
    columns: ColumnNames = None,
    as_json: AsJson = False,
    **options: Any,
) -> None:
    """Say what is in a source: its format, and each feature's type, presence, lengths, values and size."""
    report = tfr.inspect(source_of(sources), columns=names_in(columns), n_rows=rows, **options)
    if as_json:
        print_json(report.to_dict())
    else:
        print_text(str(report))


@reads()
def head(
    sources: Sources,
    rows: Annotated[int, typer.Option("--rows", "-n", min=0, help="How many rows.")] = 5,
    columns: ColumnNames = None,
    where: Condition = None,
    as_json: AsJson = False,
    **options: Any,
) -> None:
    """Show the first rows. With --json, one object a line: bytes as base64, NaN and infinities as strings."""
    if where is None:
        options["progress"] = False
    table = tfr.read_table(source_of(sources), columns=names_in(columns), filter=where, n_rows=rows, **options)
    print_table(table, as_json)


@reads()
def schema(
    sources: Sources,
    tensorflow: Annotated[bool, typer.Option("--tensorflow", help="Print TensorFlow's parse spec.")] = False,
    as_json: AsJson = False,
    **options: Any,
) -> None:
    """Show each column's type, inferred from every record."""
    from tfr_arrow._core.types import type_name

    if tensorflow:
        spec = tfr.feature_spec(source_of(sources), **options)
        print_json({"feature_spec": spec}) if as_json else print_text(spec.rstrip("\n"))
        return
    fields = [(field.name, type_name(field.type)) for field in tfr.infer_schema(source_of(sources), **options)]
    print_json(dict(fields)) if as_json else print_grid(fields)


@reads()
def count(sources: Sources, where: Condition = None, as_json: AsJson = False, **options: Any) -> None:
    """Count the rows, checking every CRC of TFRecord files."""
    rows = tfr.count(source_of(sources), filter=where, **options)
    print_json({"rows": rows} if as_json else rows)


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
    sources: Annotated[list[str], typer.Argument(metavar="SOURCE...", help="TFRecord files, folders or globs.")],
    dest: Annotated[str, typer.Argument(metavar="DEST", help="A file, or with a final / a folder of copies.")],
    overwrite: Overwrite = False,
    as_json: AsJson = False,
    **options: Any,
) -> None:
    """Copy every intact record, and list what was lost. The originals are never changed."""
    report = tfr.repair(source_of(sources), dest, overwrite=overwrite, **options)
    copied = f"copied {counted(report.records, 'record')} to {_place(report.files)}"
    with _messages_beside(dest):
        _show(report, as_json, f"{copied}; {counted(len(report.problems), 'problem')}")


@reads()
def index(
    source: Annotated[str, typer.Argument(metavar="SOURCE", help="TFRecord or MindRecord: a file, folder or glob.")],
    dest: Annotated[str | None, typer.Argument(metavar="[DEST]", help="By default NAME.idx beside each file.")] = None,
    overwrite: Overwrite = False,
    as_json: AsJson = False,
    **options: Any,
) -> None:
    """Write the text index that DALI and the tfrecord package read, or rebuild MindRecord's .db files."""
    result = tfr.write_index(source_of([source]), dest, overwrite=overwrite, **options)
    with _messages_beside(dest):
        if as_json:
            print_json(dataclasses.asdict(result))
        else:
            written = f"indexed {counted(result.rows, 'record')} in {_place(result.files)}"
            print(written if result.files else "every index is up to date")


def _show(report: "tfr.CheckReport", as_json: bool, summary: str) -> None:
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


def _messages_beside(dest: str | None) -> AbstractContextManager[Any]:
    """When the data has gone to standard output, what the command prints goes to standard error."""
    return redirect_stdout(sys.stderr) if dest == "-" else nullcontext()
