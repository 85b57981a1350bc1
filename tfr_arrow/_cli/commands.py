"""The commands that call one public function and print its result."""

import dataclasses
import os
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, redirect_stdout
from importlib import import_module
from typing import Annotated, Any

import typer

import tfr_arrow as tfr
from tfr_arrow._cli.options import (
    AsJson,
    ColumnNames,
    Condition,
    Overwrite,
    Sources,
    names_in,
    pairs_in,
    reads,
    source_of,
)
from tfr_arrow._cli.output import print_grid, print_json, print_table, print_text, saver
from tfr_arrow._core.options import ReadOptions
from tfr_arrow._core.wording import counted
from tfr_arrow.errors import printable

DEST = "A file, name@N for N shards, a folder if it ends in /, or - for standard output."
TO = (
    "The output's format: tfrecord, mindrecord, array_record, parquet, ipc, csv, jsonl or huggingface. "
    "By default it follows from the name of DEST."
)
PARTITIONS = "Replace the --partition-by folders that get rows, and keep the others."
RESUME = "Keep finished files, so that running again after a failure writes only the rest. DEST must be a folder."
ENGINE = "Where to run: threads on this machine, or ray or spark on a cluster."
SAMPLE = "Keep a random fraction of the rows, such as 0.1, or a whole number of them."
SPLITS = "Divide the rows at random, as in train=0.9,val=0.1. Each name replaces {split} in DEST."
HTML = "Write a page with histograms and pictures to this file, or - for standard output. Needs the report extra."
SPLIT_BY = "Put rows that have the same values in these columns in the same split."


@reads(and_writes=True)
def convert(
    sources: Sources,
    dest: Annotated[str, typer.Argument(metavar="DEST", help=DEST)],
    to: Annotated[str | None, typer.Option(metavar="FORMAT", help=TO)] = None,
    columns: ColumnNames = None,
    exclude: Annotated[list[str] | None, typer.Option(metavar="A,B", help="Leave these columns out.")] = None,
    rename: Annotated[list[str] | None, typer.Option(metavar="OLD=NEW", help="Give columns other names.")] = None,
    where: Condition = None,
    sample: Annotated[str | None, typer.Option(metavar="FRACTION|ROWS", help=SAMPLE)] = None,
    rows: Annotated[
        int | None, typer.Option("--rows", "--n-rows", "-n", min=0, metavar="N", help="Stop after this many rows.")
    ] = None,
    splits: Annotated[list[str] | None, typer.Option(metavar="NAME=FRACTION", help=SPLITS)] = None,
    split_by: Annotated[list[str] | None, typer.Option(metavar="A,B", help=SPLIT_BY)] = None,
    seed: Annotated[int, typer.Option(metavar="N", help="The same seed gives the same sample and splits.")] = 0,
    overwrite: Overwrite = False,
    overwrite_partitions: Annotated[bool, typer.Option("--overwrite-partitions", help=PARTITIONS)] = False,
    resume: Annotated[bool, typer.Option("--resume", help=RESUME)] = False,
    engine: Annotated[str, typer.Option(metavar="NAME", help=ENGINE)] = "threads",
    as_json: AsJson = False,
    **options: Any,
) -> None:
    """Convert between TFRecord, MindRecord, ArrayRecord, Parquet, Arrow IPC, CSV and JSON Lines."""
    if overwrite and overwrite_partitions:
        raise ValueError("pass --overwrite or --overwrite-partitions, not both")
    shares = pairs_in(names_in(splits), "NAME=FRACTION") or {}
    result = tfr.convert(
        source_of(sources),
        dest,
        to=to,
        columns=names_in(columns),
        exclude=names_in(exclude),
        rename=pairs_in(names_in(rename), "OLD=NEW"),
        filter=where,
        sample=None if sample is None else _number("--sample", sample),
        n_rows=rows,
        splits={name: _number("--splits", share) for name, share in shares.items()},
        split_by=names_in(split_by),
        seed=seed,
        overwrite="partitions" if overwrite_partitions else overwrite,
        resume=resume,
        engine=engine,
        **options,
    )
    print_written(result, dest, as_json)


def _number(flag: str, text: str) -> float:
    try:
        return int(text) if text.strip().isdecimal() else float(text)
    except ValueError:
        raise ValueError(f"{flag} needs a number such as 0.1, not {text!r}") from None


def print_written(result: "tfr.WriteResult", dest: str, as_json: bool) -> None:
    with _messages_beside(dest):
        if as_json:
            print_json(dataclasses.asdict(result))
        else:
            print(f"wrote {counted(result.rows, 'row')} to {_place(result.files)}")


@reads()
def inspect(
    sources: Sources,
    rows: Annotated[
        int | None, typer.Option("--rows", "-n", min=0, metavar="N", help="Read only the first N rows.")
    ] = None,
    columns: ColumnNames = None,
    html: Annotated[str | None, typer.Option(metavar="FILE", help=HTML)] = None,
    overwrite: Overwrite = False,
    as_json: AsJson = False,
    **options: Any,
) -> None:
    """Describe a source: its format, and each feature's type, values and size, and how many rows have it."""
    from tfr_arrow._api.inspecting import report_of

    save_page = None if html is None else _page_saver(html, sources, overwrite, as_json)
    report = report_of(source_of(sources), names_in(columns), rows, ReadOptions(**options), for_page=html is not None)
    if save_page:
        save_page(report.to_html().encode())
    if as_json:
        print_json(report.to_dict())
    elif html is None:
        print_text(str(report))


def _page_saver(dest: str, sources: list[str], overwrite: bool, as_json: bool) -> Callable[[bytes], object]:
    """A function that saves the page. Whatever would prevent that is an error now, before a long read."""
    import_module("tfr_arrow._inspect.page.render")  # If the extra is missing, this says how to install it.
    if dest == "-":
        if as_json:
            raise ValueError("--html - and --json cannot both have standard output; give --html a file")
        return sys.stdout.buffer.write
    if os.path.realpath(dest) in map(os.path.realpath, sources):
        raise ValueError(f"--html {dest!r} is the source; give the page a name of its own")
    return saver("--html", dest, overwrite)


@reads()
def head(
    sources: Sources,
    rows: Annotated[int, typer.Option("--rows", "-n", min=0, metavar="N", help="How many rows to show.")] = 5,
    columns: ColumnNames = None,
    where: Condition = None,
    as_json: AsJson = False,
    **options: Any,
) -> None:
    """Show the first rows.

    With --json, each row is printed as an object on its own line.
    """
    if where is None:
        options["progress"] = False
    table = tfr.read_table(source_of(sources), columns=names_in(columns), filter=where, n_rows=rows, **options)
    print_table(table, as_json)


@reads()
def schema(
    sources: Sources,
    tensorflow: Annotated[bool, typer.Option("--tensorflow", help="Print a feature spec for TensorFlow.")] = False,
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
    """Count the rows. The CRCs of every record that is read are checked."""
    rows = tfr.count(source_of(sources), filter=where, **options)
    print_json({"rows": rows} if as_json else rows)


@reads()
def verify(sources: Sources, as_json: AsJson = False, **options: Any) -> None:
    """List every damaged record, truncated file, missing shard and wrong record count.

    The exit status is 1 if there is any.
    """
    report = tfr.verify(source_of(sources), **options)
    intact = f"{counted(report.records, 'intact record')} in {counted(len(report.files), 'file')}"
    _show(report, as_json, f"{'ok' if report.ok else counted(len(report.problems), 'problem')}: {intact}")
    if not report.ok:
        raise typer.Exit(1)


@reads()
def repair(
    sources: Annotated[list[str], typer.Argument(metavar="SOURCE...", help="TFRecord files, folders or globs.")],
    dest: Annotated[str, typer.Argument(metavar="DEST", help="A file, or a folder if it ends in /.")],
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
    dest: Annotated[
        str | None, typer.Argument(metavar="[DEST]", help="The index. By default, NAME.idx beside each file.")
    ] = None,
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
