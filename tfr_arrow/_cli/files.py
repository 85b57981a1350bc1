"""The pack and extract commands, which put ordinary files into a dataset and take them out again."""

import dataclasses
import sys
from typing import Annotated, Any

import typer

import tfr_arrow as tfr
from tfr_arrow._cli.commands import DEST, TO, print_written
from tfr_arrow._cli.options import AsJson, Condition, Overwrite, Sources, reads, source_of, writes
from tfr_arrow._cli.output import print_json
from tfr_arrow._core.wording import counted
from tfr_arrow.errors import printable

COLUMN = "The column of bytes or text to save. Write parent/child for a field of a struct."
NAME_BY = "A column that names the files. By default, each is named after its row's number."


@writes()
def pack(
    folder: Annotated[str, typer.Argument(metavar="FOLDER", help="A folder, or a glob in quotes.")],
    dest: Annotated[str, typer.Argument(metavar="DEST", help=DEST)],
    to: Annotated[str | None, typer.Option(metavar="FORMAT", help=TO)] = None,
    overwrite: Overwrite = False,
    progress: Annotated[bool, typer.Option(help="Show a progress bar on a terminal.")] = True,
    as_json: AsJson = False,
    **options: Any,
) -> None:
    """Write a record for each file in a folder, such as pictures that are sorted into a subfolder for each class.

    The columns are path, folder and data.
    """
    result = tfr.pack(folder, dest, to=to, overwrite=overwrite, progress=progress and sys.stderr.isatty(), **options)
    print_written(result, dest, as_json)


@reads()
def extract(
    sources: Sources,
    dest: Annotated[str, typer.Argument(metavar="FOLDER", help="Where the files go.")],
    column: Annotated[str, typer.Option("--column", "-c", metavar="NAME", help=COLUMN)] = "data",
    name_by: Annotated[str | None, typer.Option(metavar="NAME", help=NAME_BY)] = None,
    where: Condition = None,
    rows: Annotated[
        int | None, typer.Option("--rows", "-n", min=0, metavar="N", help="Stop after this many rows.")
    ] = None,
    overwrite: Overwrite = False,
    as_json: AsJson = False,
    **options: Any,
) -> None:
    """Save each value of a column as a file, with the extension that suits its content, such as .jpg."""
    result = tfr.extract(
        source_of(sources), dest, column=column, name_by=name_by, filter=where, n_rows=rows, overwrite=overwrite,
        **options,
    )  # fmt: skip
    if as_json:
        print_json(dataclasses.asdict(result))
    else:
        print(f"saved {counted(len(result.files), 'file')} in {printable(dest)}")
