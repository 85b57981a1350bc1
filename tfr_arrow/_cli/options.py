"""Arguments that several commands share. The flags for options are made from their declarations."""

import csv
import inspect
import json
import re
import sys
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

import typer

from tfr_arrow._core.options import ReadKeywords, WriteKeywords, declared_in

SOURCES = (
    "Files, folders, globs, URIs, name@N shard sets or manifests, or - for standard input. "
    "They may be TFRecord, MindRecord, ArrayRecord, Parquet, Arrow IPC, CSV or JSON Lines."
)
DESCRIPTOR = "The types for --message and --messages, as a file from protoc --include_imports --descriptor_set_out."
MESSAGE = "Read the records as protobuf messages of this type, which --descriptor describes."
Sources = Annotated[list[str], typer.Argument(metavar="SOURCE...", help=SOURCES)]
ColumnNames = Annotated[
    list[str] | None, typer.Option("--columns", "-c", metavar="A,B", help="Use only these columns. May be repeated.")
]
Condition = Annotated[
    str | None,
    typer.Option(metavar="SQL", help='Keep the rows that meet a condition, such as "label = 1 and price > 3".'),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace an existing output.")]
Decorator = Callable[[Callable[..., None]], Callable[..., None]]
READING, WRITING = "Reading options", "Writing options"
# A value may hold any number of "=". In a type the only one is that of "tz=", so there the name may hold them too.
NAME_AND_VALUE, NAME_AND_TYPE = r"(.*?)=(.*)", r"(.*?)=((?:[^=]*timestamp\[\w+, *tz=)?[^=]*)"


def source_of(sources: list[str]) -> Any:
    items = [sys.stdin.buffer if source == "-" else source for source in sources]
    return items[0] if len(items) == 1 else items


def names_in(lists: list[str] | None) -> list[str] | None:
    """Names separated by commas. One that holds a comma goes in double quotes."""
    try:
        return [name for row in csv.reader(lists, strict=True) for name in row] if lists else None
    except csv.Error:
        advice = "put a name that holds a comma or a line break in double quotes"
        raise ValueError(f"cannot read {' '.join(lists or ())!r} as names between commas; {advice}") from None


def _type(text: str) -> Any:
    """Check a type's name. One with a -1 stays text, because its Arrow type would not show that it is a tensor."""
    from tfr_arrow._core.type_names import type_named

    kind = type_named(text)
    return text if re.search(r"[\[, ]-1\b", text) else kind


def _types(pairs: list[str] | None) -> dict[str, Any] | None:
    named = pairs_in(pairs, "NAME=TYPE", NAME_AND_TYPE)
    return named and {name: _type(text) for name, text in named.items()}


def _sample_size(text: str) -> int | None:
    try:
        return None if text.lower() in ("none", "all") else int(text)
    except ValueError:
        raise ValueError(f"--infer-schema-bytes needs a whole number or 'all', not {text!r}") from None


def _statistics(text: str | None) -> Any:
    try:
        return None if text is None else json.loads(text)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"--statistics needs JSON: {error}") from None


def _described(descriptor: Path | None, message: str | None, given: dict[str, Any]) -> dict[str, Any]:
    """The options `payload` and `messages`, with the descriptor set's types in place of their names."""
    from tfr_arrow._payloads.message.descriptors import DescribedMessage

    if not descriptor and not message:
        raise ValueError("--messages needs --descriptor, from protoc --include_imports --descriptor_set_out")
    if not descriptor or not (message or given["messages"]) or (message and given["payload"] != "auto"):
        raise ValueError("--descriptor and --message go together, in place of --payload; for bytes, use --messages")
    content = descriptor.read_bytes()
    inner = {name: DescribedMessage(kind, content) for name, kind in (given["messages"] or {}).items()}
    return {"payload": DescribedMessage(message, content) if message else given["payload"], "messages": inner or None}


def pairs_in(pairs: list[str] | None, form: str = "NAME=VALUE", pattern: str = NAME_AND_VALUE) -> dict[str, str] | None:
    found: dict[str, str] = {}
    for pair in pairs or ():
        if not (match := re.fullmatch(pattern, pair, re.DOTALL)):
            raise ValueError(f"expected {form}, not {pair!r}")
        name, value = match.groups()
        if found.setdefault(name, value) != value:
            raise ValueError(f"{name!r} is given twice, as {found[name]!r} and as {value!r}")
    return found or None


def _flag(name: str, kind: Any, default: Any, help: str, metavar: str | None, panel: str) -> inspect.Parameter:
    option = typer.Option(help=help, metavar=metavar, rich_help_panel=panel)
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=Annotated[kind, option])


_MESSAGE_FLAGS = [
    _flag("descriptor", Path | None, None, DESCRIPTOR, "SET.pb", READING),
    _flag("message", str | None, None, MESSAGE, "pkg.Name", READING),
]
# Options whose flags have another type than in Python: that type, and a function that converts the flag's value.
_TYPED: dict[str, tuple[Any, Callable[[Any], Any]]] = {
    **dict.fromkeys(["schema", "schema_overrides", "tensors"], (list[str] | None, _types)),
    **dict.fromkeys(["partition_by", "feature_lists", "index_fields", "column_names"], (list[str] | None, names_in)),
    "payload": (str, str),
    "messages": (list[str] | None, lambda pairs: pairs_in(pairs, "NAME=pkg.Type")),
    "catalog": (str, lambda text: text.lower() not in ("none", "false") and text),
    "infer_schema_bytes": (str, _sample_size),
    "progress": (bool, lambda wanted: wanted and sys.stderr.isatty()),
    "statistics": (str | None, _statistics),
    "fill_null": (list[str] | None, pairs_in),
}


def _flags(keywords: type, panel: str) -> dict[str, inspect.Parameter]:
    flags = {}
    for name, option in declared_in(keywords).items():
        if option.help:
            kind = _TYPED[name][0] if name in _TYPED else keywords.__annotations__[name].__origin__
            default = True if name == "progress" else None if option.default == () else option.default
            flags[name] = _flag(name, kind, default, option.help, option.metavar, panel)
    return flags


def reads(*, and_writes: bool = False, keywords: type = ReadKeywords) -> Decorator:
    """Give a command a flag for each reading option, and perhaps each writing option. It takes them as `**options`."""
    flags = _flags(keywords, READING)
    if and_writes:
        flags["source_compression"] = flags.pop("compression").replace(name="source_compression")
        flags = _flags(WriteKeywords, WRITING) | flags
    return _with_flags([*flags.values(), *_MESSAGE_FLAGS])


def writes() -> Decorator:
    """Give a command a flag for each writing option. It takes them as `**options`."""
    return _with_flags(list(_flags(WriteKeywords, WRITING).values()))


def _with_flags(flags: list[inspect.Parameter]) -> Decorator:
    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @wraps(command)
        def run(descriptor: Path | None = None, message: str | None = None, **given: Any) -> None:
            given = {name: _TYPED[name][1](value) if name in _TYPED else value for name, value in given.items()}
            if descriptor or message or given.get("messages"):
                given |= _described(descriptor, message, given)
            command(**given)

        *own, _ = inspect.signature(command).parameters.values()
        parameters = [*own, *flags]
        run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return run

    return decorate
