"""The convert command."""

import dataclasses
from typing import Annotated, Any

import typer

import tfr_arrow as tfr
from tfr_arrow.cli.options import AsJson, ColumnNames, Overwrite, Sources, names_in, reads, source_of
from tfr_arrow.cli.output import print_json
from tfr_arrow.errors import printable


@reads("source_compression")
def convert(
    sources: Sources,
    dest: Annotated[str, typer.Argument(metavar="DEST", help="A file, or with a final / a folder of parts.")],
    to: Annotated[str | None, typer.Option(help="parquet or ipc. By default, from DEST's name.")] = None,
    columns: ColumnNames = None,
    compression: Annotated[str | None, typer.Option(help="The output's compression.")] = None,
    compression_level: Annotated[int | None, typer.Option(help="Its level.")] = None,
    overwrite: Overwrite = False,
    as_json: AsJson = False,
    **options: Any,
) -> None:
    """Convert to Parquet or Arrow IPC, with a schema that fits every record."""
    result = tfr.convert(
        source_of(sources),
        dest,
        to=to,
        columns=names_in(columns),
        compression=compression,
        compression_level=compression_level,
        overwrite=overwrite,
        **options,
    )
    if as_json:
        print_json(dataclasses.asdict(result))
    else:
        where = result.files[0] if len(result.files) == 1 else f"{len(result.files)} files"
        print(f"wrote {result.rows:,} rows to {printable(where)}")


COMMANDS = [convert]
