"""The rewrite command."""

from typing import Annotated, Any

import typer

import tfr_arrow as tfr
from tfr_arrow._cli.commands import ENGINE, print_written
from tfr_arrow._cli.options import AsJson, Condition, Overwrite, names_in, pairs_in, reads, source_of
from tfr_arrow._core.options import RowKeywords

SOURCES = "TFRecord or ArrayRecord: files, folders, globs or name@N shard sets."
DEST = "A folder, or a file if the source is one. With --overwrite it may be the source."
SET = 'Give a column a new value, as in "label=label + 1". May be repeated.'
RESUME = "Keep finished files, so that running it again after a failure does only what is left."


@reads(keywords=RowKeywords)
def rewrite(
    sources: Annotated[list[str], typer.Argument(metavar="SOURCE...", help=SOURCES)],
    dest: Annotated[str, typer.Argument(metavar="DEST", help=DEST)],
    values: Annotated[list[str] | None, typer.Option("--set", metavar="NAME=SQL", help=SET)] = None,
    drop: Annotated[list[str] | None, typer.Option(metavar="A,B", help="Remove these columns.")] = None,
    where: Condition = None,
    overwrite: Overwrite = False,
    resume: Annotated[bool, typer.Option("--resume", help=RESUME)] = False,
    engine: Annotated[str, typer.Option(metavar="NAME", help=ENGINE)] = "threads",
    as_json: AsJson = False,
    **options: Any,
) -> None:
    """Set or drop some features, or filter rows, and leave everything else as it was."""
    result = tfr.rewrite(
        source_of(sources),
        dest,
        set={name.strip(): text for name, text in (pairs_in(values, "NAME=SQL") or {}).items()},
        drop=names_in(drop),
        filter=where,
        overwrite=overwrite,
        resume=resume,
        engine=engine,
        **options,
    )
    print_written(result, dest, as_json)
