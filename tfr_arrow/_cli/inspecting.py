"""The commands that show what a source holds."""

from typing import Annotated, Any

import typer

import tfr_arrow as tfr
from tfr_arrow._cli.get import get
from tfr_arrow._cli.options import AsJson, ColumnNames, Condition, Sources, names_in, reads, source_of
from tfr_arrow._cli.output import print_grid, print_json, print_table, print_text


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
    """Count the rows, checking every CRC."""
    rows = tfr.count(source_of(sources), filter=where, **options)
    print_json({"rows": rows} if as_json else rows)


COMMANDS = [inspect, head, schema, count, get]
