"""Write the reference for functions and commands from the code: `python -m docs.make_reference`.

Each of the two pages begins with text that is written by hand. This replaces what follows the line `MARK`.

Signatures and docstrings are taken from the source text. So a module that needs an optional package is never imported,
and the pages do not depend on how one version of Python prints a type.
"""

import ast
import importlib
import re
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import typer

from tfr_arrow._cli.main import app
from tfr_arrow._cli.options import READING, WRITING
from tfr_arrow._core.options import Option, ReadKeywords, WriteKeywords, declared_in

ROOT = Path(__file__).resolve().parent.parent
MARK = "<!-- The rest of this page is written from the code by `python -m docs.make_reference`. Do not edit it. -->"
SHARED = {READING: declared_in(ReadKeywords), WRITING: declared_in(WriteKeywords)}
Definition = ast.FunctionDef | ast.ClassDef


def pages() -> dict[Path, str]:
    """The text that each page should have."""
    texts = {}
    for name, paragraphs in (("functions.md", functions_page()), ("commands.md", commands_page())):
        path = ROOT / "docs" / "reference" / name
        by_hand = path.read_text(encoding="utf-8").partition(MARK)[0]
        texts[path] = by_hand + "\n\n".join([MARK, *filter(None, paragraphs)]) + "\n"
    return texts


def functions_page() -> Iterator[str]:
    modules = ["tfr_arrow", *(f"tfr_arrow.{path.stem}" for path in sorted((ROOT / "tfr_arrow").glob("[a-z]*.py")))]
    found = [
        (f"{module}.{name}".removeprefix("tfr_arrow."), *definition(module, name))
        for module in modules
        for name in exported_by(module)
    ]
    sections: dict[str, list[str]] = {"Functions": [], "Classes": [], "Exceptions": []}
    for name, module, node in found:
        title = "Exceptions" if name.endswith("Error") else "Classes" if isinstance(node, ast.ClassDef) else "Functions"
        sections[title] += [f"### {name}", *described(f"tfr.{name}", module, node)]
    yield from ["## Functions", *sections.pop("Functions")]
    for title, options in SHARED.items():
        rows = [
            (f"`{name}`", python_default(option), f"{escaped(option.help)} {getattr(option, 'in_python', '')}")
            for name, option in options.items()
        ]
        yield from [f"## {title}", table(("Option", "Default", "Meaning"), rows)]
    for title, paragraphs in sections.items():
        yield from [f"## {title}", *paragraphs]


@cache
def parsed(module: str) -> ast.Module:
    path = ROOT.joinpath(*module.split("."))
    return ast.parse((path / "__init__.py" if path.is_dir() else path.with_suffix(".py")).read_bytes())


def exported_by(module: str) -> list[str]:
    for node in parsed(module).body:
        if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == "__all__":
            return ast.literal_eval(node.value)
    return []


def definition(module: str, name: str) -> tuple[str, Definition]:
    """The module that defines a name, found by following imports, and the definition."""
    for node in ast.walk(parsed(module)):
        if isinstance(node, Definition) and node.name == name:
            return module, node
        if isinstance(node, ast.ImportFrom) and name in [alias.name for alias in node.names]:
            return definition(node.module, name)
    raise LookupError(f"{module} neither defines nor imports {name}")


def described(name: str, module: str, node: Definition) -> Iterator[str]:
    if isinstance(node, ast.FunctionDef):
        yield from [code(signature(name, node)), docstring(node), options_taken(module, node)]
        return
    methods = {each.name: each for each in node.body if isinstance(each, ast.FunctionDef)}
    fields = [each for each in node.body if isinstance(each, ast.AnnAssign) and each.target.id[0] != "_"]
    # Users never call the constructor of a class that a function makes for them.
    constructor = None if docstring(node).startswith("Made by") else methods.get("__init__")
    if constructor:
        yield code(signature(name, constructor))
    elif fields:
        yield code("\n    ".join([f"class {name}:", *(parameter(f.target.id, f.annotation, f.value) for f in fields)]))
    yield docstring(node)
    yield options_taken(module, constructor) if constructor else ""
    yield "\n".join(
        f"- `{member(method)}`: {' '.join(docstring(method).split())}"
        for method in methods.values()
        if method.name[0] != "_" and docstring(method)
    )


def docstring(node: Definition) -> str:
    return ast.get_docstring(node) or ""


def member(method: ast.FunctionDef) -> str:
    is_property = any(ast.unparse(decorator).endswith("property") for decorator in method.decorator_list)
    return method.name if is_property else f"{method.name}({', '.join(parameters(method))})"


def signature(name: str, function: ast.FunctionDef) -> str:
    listed = parameters(function)
    result = "" if function.name == "__init__" else f" -> {type_text(function.returns)}"
    line = f"{name}({', '.join(listed)}){result}"
    if len(line) <= 100:
        return line
    # Lines are broken only between parameters, so the spaces within one are hidden while it is wrapped.
    wrapped = textwrap.fill(", ".join(each.replace(" ", "\0") for each in listed), 96, break_long_words=False)
    return f"{name}(\n{textwrap.indent(wrapped, '    ')}\n){result}".replace("\0", " ")


def parameters(function: ast.FunctionDef) -> list[str]:
    given = function.args
    defaults = [None] * (len(given.args) - len(given.defaults)) + given.defaults
    positional, keywords = (
        [parameter(each.arg, each.annotation, default) for each, default in pairs if each.arg != "self"]
        for pairs in (zip(given.args, defaults, strict=True), zip(given.kwonlyargs, given.kw_defaults, strict=True))
    )
    star = [f"*{given.vararg.arg}"] if given.vararg else ["*"] if keywords else []
    return [*positional, *star, *keywords, *([f"**{given.kwarg.arg}"] if given.kwarg else [])]


def parameter(name: str, annotation: ast.expr | None, default: ast.expr | None) -> str:
    text = name if annotation is None or type_text(annotation) == "Any" else f"{name}: {type_text(annotation)}"
    return text if default is None else f"{text} = {ast.unparse(default)}"


def type_text(annotation: ast.expr) -> str:
    is_quoted = isinstance(annotation, ast.Constant) and isinstance(annotation.value, str)
    return (annotation.value if is_quoted else ast.unparse(annotation)).replace("os.PathLike[str]", "PathLike")


def options_taken(module: str, function: ast.FunctionDef) -> str:
    """A sentence that says which of the shared options a function's `**options: Unpack[Group]` stands for."""
    if not function.args.kwarg or not isinstance(function.args.kwarg.annotation, ast.Subscript):
        return ""
    home, group = definition(module, function.args.kwarg.annotation.slice.id)
    taken = declared_in(getattr(importlib.import_module(home), group.name))
    in_both = SHARED[READING].keys() & SHARED[WRITING].keys()
    links = [
        link_to_shared(title, [name for name in options if name not in taken])
        for title, options in SHARED.items()
        if taken.keys() & options.keys() - in_both
    ]
    return f"`options` are {' and '.join(links)}."


def link_to_shared(title: str, left_out: Sequence[str]) -> str:
    link = f"the [{title.lower()}](#{title.lower().replace(' ', '-')})"
    return f"{link} (except {', '.join(f'`{name}`' for name in left_out)})" if left_out else link


def python_default(option: Option) -> str:
    return "" if callable(option.default) else f"`{option.default!r}`"


def commands_page() -> Iterator[str]:
    commands = typer.main.get_command(app).commands
    # `convert` has every shared flag, so the tables of those are made from it.
    shared = {
        title: {each.opts[0]: each for each in commands["convert"].params if each.rich_help_panel == title}
        for title in SHARED
    }
    yield "## Commands"
    for name, command in commands.items():
        arguments = [each for each in command.params if each.param_type_name == "argument"]
        flags = [each for each in command.params if each not in arguments]
        own = [each for each in flags if each.rich_help_panel not in SHARED]
        yield f"### {name}"
        usage = ["tfr-arrow", name, *(each.metavar for each in arguments), *(["[OPTIONS]"] if flags else [])]
        yield code(" ".join(usage), "text")
        yield escaped(command.help)
        yield flag_table([*arguments, *own]) if command.params else ""
    for title, flags in shared.items():
        yield from [f"## {title}", flag_table(flags.values())]


def flag_table(flags: Iterable[Any]) -> str:
    rows = []
    for flag in flags:
        if flag.param_type_name == "argument":
            rows.append((f"`{flag.metavar}`", "", escaped(flag.help)))
            continue
        names = ", ".join([*flag.opts, *flag.secondary_opts])
        default = "on" if flag.default is True else "" if flag.default is None or flag.default is False else None
        default = f"`{flag.default}`" if default is None else default
        rows.append(
            (f"`{names}`" if flag.is_flag else f"`{names} {flag.metavar or 'VALUE'}`", default, escaped(flag.help))
        )
    return table(("Argument", "Default", "Meaning"), rows)


def escaped(help_text: str) -> str:
    """Help is plain text, in which Markdown would take some signs for its own."""
    return re.sub(r"([*<])", r"\\\1", help_text)


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = ["| " + " | ".join(cell.strip().replace("|", r"\|") for cell in row) + " |" for row in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])


def code(text: str, language: str = "py") -> str:
    """The manual's tests run each block that is marked `python`, so a signature is marked `py`."""
    return f"```{language}\n{text}\n```"


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8", newline="\n")
