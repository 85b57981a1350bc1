"""Hadoop's ways of naming files, as ours."""

import re
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from tfr_arrow._storage.listing import list_source
from tfr_arrow._storage.stores import URI


class Paths(NamedTuple):
    """A path with no scheme is in `default`, Hadoop's `fs.defaultFS`. A relative one starts at `user`'s home."""

    default: str = "file:///"
    user: str = ""

    def qualified(self, path: Any, filesystem: Any) -> Any:
        if not isinstance(path, str):
            return path
        if re.match(r"file:/(?!/)", path):
            return path.replace("file:", "file://", 1)
        if URI.match(path) or filesystem is not None or self.default.startswith("file:"):
            return path
        return self.default.rstrip("/") + (path if path.startswith("/") else f"/user/{self.user}/{path}")

    def source(self, given: Any, filesystem: Any) -> Any:
        items = given if isinstance(given, list | tuple) else [given]
        paths = [path for item in items for path in _globs(self.qualified(item, filesystem), filesystem)]
        return paths[0] if len(paths) == 1 else paths


def has_braces(given: Any) -> bool:
    items = given if isinstance(given, list | tuple) else [given]
    return any(isinstance(item, str) and "{" in item for item in items)


def name_fits(name: str, glob: str) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in _alternatives(glob.replace("[^", "[!")))


def _globs(path: Any, filesystem: Any) -> list[Any]:
    """Hadoop's globs also have `{a,b}` and `[^a]`. As in Hadoop, an alternative that matches nothing is no error."""
    if not isinstance(path, str) or not re.search(r"\{.*\}|\[\^", path):
        return [path]
    found = []
    for pattern in _alternatives(path.replace("[^", "[!")):
        with suppress(FileNotFoundError):
            list_source(pattern, filesystem, lambda file: True, partial=True)
            found.append(pattern)
    return found or [path]


def _alternatives(pattern: str) -> list[str]:
    if not (braces := re.search(r"\{([^{}]*)\}", pattern)):
        return [pattern]
    filled = (pattern[: braces.start()] + choice + pattern[braces.end() :] for choice in braces[1].split(","))
    return list(dict.fromkeys(each for choice in filled for each in _alternatives(choice)))
