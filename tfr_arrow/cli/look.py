"""The commands that show what a source holds: head, schema and count."""

from typing import Annotated, Any

import typer

import tfr_arrow as tfr
from tfr_arrow.cli.options import AsJson, ColumnNames, Sources, names_in, reads, source_of
from tfr_arrow.cli.output import print_grid, print_json, print_table


@reads()
def head(
    sources: Sources,
    rows: Annotated[int, typer.Option("--rows", "-n", min=0, help="How many rows.")] = 5,
    columns: ColumnNames = None,
    as_json: AsJson = False,
    **options: Any,
) -> None:
    """Show the first rows. With --json, one object a line: bytes as base64, NaN and infinities as strings."""
    options["progress"] = False
    print_table(tfr.read_table(source_of(sources), columns=names_in(columns), n_rows=rows, **options), as_json)


@reads()
def schema(sources: Sources, as_json: AsJson = False, **options: Any) -> None:
    """Show each column's type, inferred from every record."""
    fields = [(field.name, str(field.type)) for field in tfr.infer_schema(source_of(sources), **options)]
    if as_json:
        print_json(dict(fields))
    else:
        print_grid(fields)


@reads()
def count(sources: Sources, as_json: AsJson = False, **options: Any) -> None:
    """Count the rows, checking every CRC."""
    rows = tfr.count(source_of(sources), **options)
    print_json({"rows": rows} if as_json else rows)


COMMANDS = [head, schema, count]
