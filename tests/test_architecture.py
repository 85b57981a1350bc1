"""Imports point one way, as docs/architecture.md says."""

import ast
import graphlib

from tests.support import ROOT

PACKAGE = ROOT / "tfr_arrow"
LAYERS = [
    "errors",
    "_threads",
    "_kernels",
    "_storage",
    "_core",
    "_payloads",
    "_formats",
    "_scan",
    "_write",
    "_engines",
    "_inspect",
    "_api",
]


def layer(module):
    name = module.partition(".")[0]
    return LAYERS.index(name) if name in LAYERS else len(LAYERS) + (name in ("_cli", "__main__"))


def imports():
    """The package's modules that each one imports from, at its top or inside a function."""
    paths = {".".join(path.relative_to(PACKAGE).with_suffix("").parts): path for path in PACKAGE.rglob("*.py")}
    graph = {}
    for module, path in paths.items():
        nodes = [node for node in ast.walk(ast.parse(path.read_bytes())) if isinstance(node, ast.ImportFrom)]
        names = {name for node in nodes for item in node.names for name in (node.module, f"{node.module}.{item.name}")}
        graph[module] = paths.keys() & {name.removeprefix("tfr_arrow.") for name in names if "tfr_arrow." in name}
    return graph


def test_no_module_imports_from_a_later_layer():
    pairs = [(module, other) for module, others in imports().items() for other in others]
    assert len(pairs) > 500
    assert [(module, other) for module, other in pairs if layer(other) > layer(module)] == []


def test_no_modules_import_each_other_in_a_circle():
    graph = imports()
    assert set(graphlib.TopologicalSorter(graph).static_order()) == set(graph)
