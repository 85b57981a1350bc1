"""Arguments that several commands share. The reading options come from the fields of `ReadOptions`."""

import dataclasses
import inspect
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, redirect_stdout
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

import typer

from tfr_arrow._core.options import ReadOptions

Sources = Annotated[
    list[str],
    typer.Argument(
        metavar="SOURCE...", help="Files, folders, globs, name@N shard sets or manifests; - is standard input."
    ),
]
ColumnNames = Annotated[
    list[str] | None, typer.Option("--columns", "-c", metavar="A,B", help="Only these columns. May be repeated.")
]
Condition = Annotated[
    str | None,
    typer.Option(metavar="SQL", help='Keep the rows that meet a condition, such as "label = 1 and price > 3".'),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace an existing output.")]
PANEL = "Reading options"
PYTHON_ONLY = ("on_problem", "filesystem")


def source_of(sources: list[str]) -> Any:
    items = [sys.stdin.buffer if source == "-" else source for source in sources]
    return items[0] if len(items) == 1 else items


def messages_beside(dest: str | None) -> AbstractContextManager[Any]:
    """When the data has gone to standard output, what the command prints goes to standard error."""
    return redirect_stdout(sys.stderr) if dest == "-" else nullcontext()


def filter_of(where: str | None) -> Any:
    if where is None:
        return None
    from tfr_arrow._scan.filters.where import Where  # It loads pyarrow.compute, which is slow.

    return Where(where)


def names_in(lists: list[str] | None) -> list[str] | None:
    """Names separated by commas. One that holds a comma goes in double quotes."""
    import csv

    return [name for row in csv.reader(lists) for name in row] if lists else None


def _types(pairs: list[str] | None) -> dict[str, Any] | None:
    from tfr_arrow._cli.type_names import parse_type

    if not pairs:
        return None
    if bad := [pair for pair in pairs if "=" not in pair]:
        raise ValueError(f"expected NAME=TYPE, not {bad[0]!r}")
    return {pair.rpartition("=")[0]: parse_type(pair.rpartition("=")[2]) for pair in pairs}


def _sample_size(text: str) -> int | None:
    return None if text.lower() in ("none", "all") else int(text)


def _described_message(descriptor: Path | None, message: str | None, payload: str) -> Any:
    from tfr_arrow._payloads.message.descriptors import DescribedMessage

    if not descriptor or not message or payload != "auto":
        raise ValueError("--descriptor and --message go together, in place of --payload")
    return DescribedMessage(message, descriptor.read_bytes())


def _keyword(name: str, kind: Any, default: Any, help: str, metavar: str | None) -> inspect.Parameter:
    option = typer.Option(help=help, metavar=metavar, rich_help_panel=PANEL)
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=Annotated[kind, option])


_MESSAGE_PARAMETERS = [
    _keyword("descriptor", Path | None, None, "From protoc --include_imports --descriptor_set_out.", "SET.pb"),
    _keyword("message", str | None, None, "The records' message type, which --descriptor describes.", "pkg.Name"),
]
# Options that are typed differently in a shell: their type there, what to show for a value, and how to read one.
_TYPED: dict[str, tuple[Any, str | None, Callable[[Any], Any]]] = {
    "payload": (str, "KIND", str),
    "schema": (list[str] | None, "NAME=TYPE", _types),
    "schema_overrides": (list[str] | None, "NAME=TYPE", _types),
    "tensors": (list[str] | None, "NAME=uint8[28,28]", _types),
    "infer_schema_bytes": (str, "BYTES|all", _sample_size),
    "progress": (bool, None, lambda wanted: wanted and sys.stderr.isatty()),
}


def reads(compression_name: str = "compression") -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Give a command every reading option, which it takes as `**options`."""
    fields = {
        compression_name if field.name == "compression" else field.name: field
        for field in dataclasses.fields(ReadOptions)
        if field.name not in PYTHON_ONLY
    }

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @wraps(command)
        def run(descriptor: Path | None, message: str | None, **given: Any) -> None:
            given = {name: _TYPED[name][2](value) if name in _TYPED else value for name, value in given.items()}
            if descriptor or message:
                given["payload"] = _described_message(descriptor, message, given["payload"])
            command(**given)

        *own, _ = inspect.signature(command).parameters.values()
        parameters = [*own, *(_parameter(name, field) for name, field in fields.items()), *_MESSAGE_PARAMETERS]
        run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return run

    return decorate


def _parameter(name: str, field: dataclasses.Field) -> inspect.Parameter:
    kind, metavar, _ = _TYPED.get(name, (field.type, None, None))
    return _keyword(name, kind, True if name == "progress" else field.default, field.metadata["help"], metavar)
