"""Write the reference for functions and commands from the code: `python -m docs.make_reference`.

Each of the two pages begins with text that is written by hand. This replaces what follows the line `MARK`.

Signatures and docstrings are taken from the source text. So a module that needs an optional package is never imported,
and the pages do not depend on how one version of Python prints a type.
"""

import ast
import importlib
import re
import textwrap
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import typer

from tfr_arrow._cli.main import app
from tfr_arrow._cli.options import READING, WRITING
from tfr_arrow._core.options import ReadKeywords, WriteKeywords, declared_in

ROOT = Path(__file__).resolve().parent.parent
MARK = "<!-- The rest of this page is written from the code by `python -m docs.make_reference`. Do not edit it. -->"
SHARED = {READING: declared_in(ReadKeywords), WRITING: declared_in(WriteKeywords)}
MIB = 1 << 20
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
            (f"`{name}`", default_text(option.default, repr), f"{escaped(option.help)} {option.in_python}")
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
        yield from [code(signature(name, module, node)), docstring(node), options_taken(module, node)]
        return
    if name.endswith("Error"):
        yield docstring(node)
        return
    methods = {each.name: each for each in node.body if isinstance(each, ast.FunctionDef)}
    fields = [
        parameter(module, each.target.id, each.annotation, None if isinstance(each.value, ast.Call) else each.value)
        for each in node.body
        if isinstance(each, ast.AnnAssign) and not each.target.id.startswith("_")
    ]
    # Users never call the constructor of a class that a function makes for them.
    constructor = None if docstring(node).startswith("Made by") else methods.get("__init__")
    if constructor:
        yield from [code(signature(name, module, constructor)), docstring(node), options_taken(module, constructor)]
    else:
        yield from [code("\n    ".join([f"class {name}:", *fields])) if fields else "", docstring(node)]
    rows = [
        (f"`{member(module, method)}`", " ".join(docstring(method).split()))
        for method in methods.values()
        if docstring(method) and not method.name.startswith("_")
    ]
    yield table(("Member", "Meaning"), rows) if rows else ""


def docstring(node: Definition) -> str:
    return ast.get_docstring(node) or ""


def member(module: str, method: ast.FunctionDef) -> str:
    is_property = any(ast.unparse(decorator).endswith("property") for decorator in method.decorator_list)
    return method.name if is_property else f"{method.name}({', '.join(parameters(module, method))})"


def signature(name: str, module: str, function: ast.FunctionDef) -> str:
    listed = parameters(module, function)
    result = type_text(function.returns)
    ending = ")" if result in ("None", "Any") else f") -> {result}"
    line = f"{name}({', '.join(listed)}{ending}"
    if len(line) <= 100:
        return line
    # Lines are broken only between parameters, so the spaces within one are hidden while it is wrapped.
    wrapped = textwrap.fill(", ".join(each.replace(" ", "\0") for each in listed), 96, break_long_words=False)
    return f"{name}(\n{textwrap.indent(wrapped, '    ')}\n{ending}".replace("\0", " ")


def parameters(module: str, function: ast.FunctionDef) -> list[str]:
    given = function.args
    defaults = [None] * (len(given.args) - len(given.defaults)) + given.defaults
    positional, keywords = (
        [parameter(module, each.arg, each.annotation, default) for each, default in pairs if each.arg != "self"]
        for pairs in (zip(given.args, defaults, strict=True), zip(given.kwonlyargs, given.kw_defaults, strict=True))
    )
    star = [f"*{given.vararg.arg}"] if given.vararg else ["*"] if keywords else []
    return [*positional, *star, *keywords, *([f"**{given.kwarg.arg}"] if given.kwarg else [])]


def parameter(module: str, name: str, annotation: ast.expr | None, default: ast.expr | None) -> str:
    text = name if annotation is None or type_text(annotation) == "Any" else f"{name}: {type_text(annotation)}"
    if isinstance(default, ast.Name):  # The name of a private constant would tell the reader nothing.
        return f"{text} = {getattr(importlib.import_module(module), default.id)!r}"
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
    return shared_taken("`options` are", taken, SHARED)


def shared_taken(opening: str, taken: Collection[str], shared: Mapping[str, Collection[str]]) -> str:
    """A sentence that links to each table of shared options that applies, and names the exceptions."""
    in_both = {*shared[READING]} & {*shared[WRITING]}
    links = []
    for title, names in shared.items():
        if any(name in taken and name not in in_both for name in names):
            left_out = ", ".join(f"`{name}`" for name in names if name not in taken)
            link = f"the [{title.lower()}](#{title.lower().replace(' ', '-')})"
            links.append(f"{link} (except {left_out})" if left_out else link)
    return f"{opening} {' and '.join(links)}." if links else ""


def default_text(value: Any, spell: Callable[[Any], str]) -> str:
    if value is None or callable(value):
        return ""
    return f"`{value}` ({value // MIB:,} MiB)" if isinstance(value, int) and value >= MIB else f"`{spell(value)}`"


def commands_page() -> Iterator[str]:
    commands = typer.main.get_command(app).commands
    # `count` has every reading flag, and `pack` every writing flag.
    shared = {
        title: {each.opts[0]: each for each in commands[name].params if each.rich_help_panel == title}
        for title, name in ((READING, "count"), (WRITING, "pack"))
    }
    for name, command in commands.items():
        arguments = [each for each in command.params if each.param_type_name == "argument"]
        flags = {each.opts[0]: each for each in command.params if each not in arguments}
        taken = [flag for flag, each in flags.items() if flag in shared.get(each.rich_help_panel, ())]
        own = [*arguments, *(each for flag, each in flags.items() if flag not in taken)]
        usage = ["tfr-arrow", name, *(each.metavar for each in arguments), *(["[OPTIONS]"] if flags else [])]
        yield from [f"## {name}", code(" ".join(usage), "text"), escaped(command.help)]
        yield from [flag_table(own) if own else "", shared_taken("It also takes", taken, shared)]
    for title, flags in shared.items():
        yield from [f"## {title}", flag_table(flags.values())]


def flag_table(flags: Iterable[Any]) -> str:
    rows = []
    for flag in flags:
        names = ", ".join([*flag.opts, *flag.secondary_opts])
        if flag.param_type_name == "argument":
            spelled, default = flag.metavar, ""
        elif flag.is_flag:
            spelled, default = names, "on" if flag.default else ""
        else:
            spelled, default = f"{names} {flag.metavar}", default_text(flag.default, str)
        rows.append((f"`{spelled}`", default, escaped(flag.help)))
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
