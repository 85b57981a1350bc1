"""One module for each section of the page. Its `run(bench)` gives the figures, and its docstring is the text."""

import importlib
from types import ModuleType

NAMES = [
    *("reading", "querying", "converting", "writing", "training"),
    *("formats", "buckets", "clusters", "small_jobs", "memory"),
]


def load(name: str) -> ModuleType:
    return importlib.import_module(f"benchmarks.suites.{name}")
