"""The convert command."""

import dataclasses
from typing import Annotated, Any

import typer

import tfr_arrow as tfr
from tfr_arrow._cli.options import (
    AsJson,
    ColumnNames,
    Condition,
    Overwrite,
    Sources,
    messages_beside,
    names_in,
    reads,
    source_of,
)
from tfr_arrow._cli.output import print_json
from tfr_arrow._storage.wording import counted
from tfr_arrow.errors import printable

DEST = "A file, name@N shards, or with a final / a folder of parts; - is standard output."
PARTITIONS = "Replace only the partitions that are written."
RESUME = "Keep finished parts, so that running it again after a failure does only what is left. DEST must be a folder."


@reads(and_writes=True)
def convert(
    sources: Sources,
    dest: Annotated[str, typer.Argument(metavar="DEST", help=DEST)],
    to: Annotated[
        str | None, typer.Option(help="A format, such as parquet, ipc or tfrecord. By default, from DEST's name.")
    ] = None,
    columns: ColumnNames = None,
    where: Condition = None,
    overwrite: Overwrite = False,
    overwrite_partitions: Annotated[bool, typer.Option("--overwrite-partitions", help=PARTITIONS)] = False,
    resume: Annotated[bool, typer.Option("--resume", help=RESUME)] = False,
    engine: Annotated[str, typer.Option(help="threads, or ray to run on a Ray cluster.")] = "threads",
    as_json: AsJson = False,
    **options: Any,
) -> None:
    """Convert between TFRecord, MindRecord, Parquet and Arrow IPC, with a schema that fits every record."""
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
    with messages_beside(dest):
        if as_json:
            print_json(dataclasses.asdict(result))
        else:
            written = result.files[0] if len(result.files) == 1 else f"{len(result.files)} files"
            print(f"wrote {counted(result.rows, 'row')} to {printable(written)}")


COMMANDS = [convert]
