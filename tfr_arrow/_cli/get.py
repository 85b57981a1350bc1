"""The get command, which saves one value, such as an image."""

import re
import sys
from typing import Annotated, Any

import typer

from tfr_arrow._cli.options import AsJson, Overwrite, Sources, reads, source_of
from tfr_arrow._cli.output import json_line, print_text, saver
from tfr_arrow._core.options import ReadOptions
from tfr_arrow._core.wording import counted
from tfr_arrow.errors import printable

STEP = re.compile(r"[./]")


@reads()
def get(
    sources: Sources,
    row: Annotated[int, typer.Option("--row", "-r", min=0, metavar="N", help="The row's number, from 0.")] = 0,
    column: Annotated[
        str | None,
        typer.Option(
            "--column", "-c", metavar="NAME", help="A column, or parent/child in a struct. By default, the whole row."
        ),
    ] = None,
    items: Annotated[
        list[int] | None,
        typer.Option("--item", "-i", metavar="N", help="An item of a list, from 0. Repeat it for a list of lists."),
    ] = None,
    output: Annotated[
        str | None,
        typer.Option("--output", "-o", metavar="FILE", help="Where to save it. By default, standard output."),
    ] = None,
    overwrite: Overwrite = False,
    as_json: AsJson = False,
    **options: Any,
) -> None:
    """Save one value, such as an image. Bytes and text are written as they are, and other values as JSON."""
    value = _value(source_of(sources), row, column, ReadOptions(**options))
    where = f"row {row:,}" + f" of {column!r}" * (column is not None)
    for item in items or ():
        if not isinstance(value, list) or not -len(value) <= item < len(value):
            held = f"has {counted(len(value), 'item')}" if isinstance(value, list) else "is not a list"
            raise ValueError(f"there is no item {item}: {where} {held}")
        value = value[item]
    content = (json_line(value) + "\n").encode() if as_json else _content(value, where)
    if output not in (None, "-"):
        saver("--output", output, overwrite)(content)
    elif sys.stdout.isatty():
        _show(content, where)
    else:
        sys.stdout.buffer.write(content)
        sys.stdout.buffer.flush()


def _value(source: Any, row: int, name: str | None, options: ReadOptions) -> Any:
    from tfr_arrow._inspect.display import plain
    from tfr_arrow._scan.opening.sources import open_source
    from tfr_arrow._scan.plan import ScanPlan
    from tfr_arrow._scan.rows.reading import read_row

    # A column's own name may hold dots and slashes, so each start of the name is looked for, longest first.
    starts = None if name is None else (name, *reversed([name[: found.start()] for found in STEP.finditer(name)]))
    plan = ScanPlan.sampled(open_source(source, options), starts)
    batch = read_row(plan, starts, row)
    if name is None:
        return {key: plain(values[0]) for key, values in zip(batch.schema.names, batch.columns, strict=True)}
    for key, values in zip(batch.schema.names, batch.columns, strict=True):
        if key == name or values.type.num_fields:
            try:
                return _field(plain(values[0]), STEP.split(name[len(key) :])[1:])
            except KeyError:
                continue
    return plan.schema_of((name,))  # It raises, and suggests near names.


def _field(value: Any, path: list[str]) -> Any:
    if not path or value is None:
        return value
    if isinstance(value, list):
        return [_field(item, path) for item in value]
    if not isinstance(value, dict):
        raise KeyError(path[0])
    return _field(value[path[0]], path[1:])


def _content(value: Any, where: str) -> bytes:
    inner = value
    while isinstance(inner, list) and inner:
        if len(inner) > 1 and _holds_bytes(inner):
            raise ValueError(f"{where} has {len(inner):,} values; choose one with --item, or pass --json")
        inner = inner[0]
    if isinstance(inner, bytes):
        return inner
    if value is None:
        raise ValueError(f"{where} has no value")
    return value.encode() if isinstance(value, str) else (json_line(value) + "\n").encode()


def _holds_bytes(value: Any) -> bool:
    return isinstance(value, bytes) or (isinstance(value, list) and any(map(_holds_bytes, value)))


def _show(content: bytes, where: str) -> None:
    try:
        text = content.decode()
    except UnicodeDecodeError:
        raise ValueError(f"{where} is {counted(len(content), 'byte')} of binary data; save it with -o FILE") from None
    print_text("\n".join(map(printable, text.removesuffix("\n").split("\n"))))
