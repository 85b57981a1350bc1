"""Imports point one way, as docs/architecture.md says."""

import ast

from tests.support import ROOT

PACKAGE = ROOT / "tfr_arrow"
LAYERS = ["errors", "options", "kernels", "storage", "tfrecord", "payloads", "mindrecord", "plans", "engines"]


def layer(name):
    return LAYERS.index(name) if name in LAYERS else len(LAYERS) + (name in ("cli", "__main__"))


def test_no_module_imports_from_a_later_layer():
    backward = []
    for path in PACKAGE.rglob("*.py"):
        own = layer(path.relative_to(PACKAGE).with_suffix("").parts[0])
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("tfr_arrow."):
                backward += [f"{path.relative_to(PACKAGE)}: {node.module}"] * (layer(node.module.split(".")[1]) > own)
    # The public name tfr_arrow.mindrecord.page is only passed on there.
    assert [item.replace("\\", "/") for item in backward] == ["mindrecord/__init__.py: tfr_arrow.mindrecord.paging"]
