"""The convert command."""

import dataclasses
import json
from typing import Annotated, Any

import typer

import tfr_arrow as tfr
from tfr_arrow._cli.options import AsJson, ColumnNames, Condition, Overwrite, Sources, filter_of, messages_beside, names_in, reads, source_of
from tfr_arrow._cli.output import print_json
from tfr_arrow.errors import printable
from tfr_arrow._inspect.grids import counted

DEST = "A file, name@N shards, or with a final / a folder of parts; - is standard output."
PARTITIONS = "Replace only the partitions that are written."
RESUME = "Keep finished parts, so that running it again after a failure does only what is left. DEST must be a folder."


def _writing(help: str, metavar: str | None = None) -> Any:
    return typer.Option(help=help, metavar=metavar, rich_help_panel="Writing options")


def _mindrecord(help: str, metavar: str | None = None) -> Any:
    return typer.Option(help=help, metavar=metavar, rich_help_panel="Options for writing MindRecord")


@reads("source_compression")
def convert(
    sources: Sources,
    dest: Annotated[str, typer.Argument(metavar="DEST", help=DEST)],
    to: Annotated[
        str | None, typer.Option(help="parquet, ipc, tfrecord or mindrecord. By default, from DEST's name.")
    ] = None,
    columns: ColumnNames = None,
    where: Condition = None,
    shuffle: Annotated[int | None, _writing("Shuffle all rows, through the disk.", "SEED")] = None,
    compression: Annotated[str | None, _writing("The output's. For TFRecord, by default from DEST's name.")] = None,
    compression_level: Annotated[int | None, _writing("Its level.")] = None,
    shards: Annotated[int | None, _writing("Write this many files, of even length.")] = None,
    max_rows_per_file: Annotated[int | None, _writing("Start a new file after this many rows.")] = None,
    max_bytes_per_file: Annotated[int | None, _writing("The same, in bytes before compression.")] = None,
    partition_by: Annotated[list[str] | None, _writing("Write key=value folders for these columns.", "A,B")] = None,
    feature_lists: Annotated[list[str] | None, _writing("Store these lists a value a step.", "A,B")] = None,
    plain: Annotated[bool, _writing("Write no annex: types are not kept, and float64 is rounded.")] = False,
    index_fields: Annotated[list[str] | None, _mindrecord("The fields to index.", "A,B")] = None,
    page_size: Annotated[int | None, _mindrecord("The size of a page.", "BYTES")] = None,
    header_size: Annotated[int | None, _mindrecord("The room for the header.", "BYTES")] = None,
    description: Annotated[str | None, _mindrecord("The schema's description.")] = None,
    statistics: Annotated[str | None, _mindrecord("Statistics to keep in the header.", "JSON")] = None,
    fill_null: Annotated[list[str] | None, _mindrecord("What to write for a column's nulls.", "NAME=VALUE")] = None,
    append: Annotated[bool, _mindrecord("Add to an existing set.")] = False,
    overwrite: Overwrite = False,
    overwrite_partitions: Annotated[bool, typer.Option("--overwrite-partitions", help=PARTITIONS)] = False,
    resume: Annotated[bool, typer.Option("--resume", help=RESUME)] = False,
    engine: Annotated[str, typer.Option(help="threads, or ray to run on a Ray cluster.")] = "threads",
    as_json: AsJson = False,
    **options: Any,
) -> None:
    """Convert between TFRecord, MindRecord, Parquet and Arrow IPC, with a schema that fits every record."""
    if bad := [pair for pair in fill_null or () if "=" not in pair]:
        raise ValueError(f"expected NAME=VALUE, not {bad[0]!r}")
    if overwrite and overwrite_partitions:
        raise ValueError("pass --overwrite or --overwrite-partitions, not both")
    result = tfr.convert(
        source_of(sources),
        dest,
        to=to,
        columns=names_in(columns),
        filter=filter_of(where),
        shuffle=shuffle,
        compression=compression,
        compression_level=compression_level,
        shards=shards,
        max_rows_per_file=max_rows_per_file,
        max_bytes_per_file=max_bytes_per_file,
        partition_by=names_in(partition_by),
        feature_lists=names_in(feature_lists),
        plain=plain,
        index_fields=names_in(index_fields),
        page_size=page_size,
        header_size=header_size,
        description=description,
        statistics=None if statistics is None else json.loads(statistics),
        fill_null=dict(pair.split("=", 1) for pair in fill_null) if fill_null else None,
        append=append,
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
