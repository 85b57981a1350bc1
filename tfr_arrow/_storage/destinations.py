"""What a user's destination means: a file, a folder, the shards `name@N`, or `-` for standard output."""

import os
import posixpath
import re
import shutil
import sys
import tempfile
from typing import Any, BinaryIO, NamedTuple

from tfr_arrow._storage.locating import store_for
from tfr_arrow._storage.scratch import naming
from tfr_arrow._storage.stores import LocalStore, Store

# This is stricter than the pattern for sources, so that `icon@2x.tfrecord` names one file.
SHARD_SET = re.compile(r"(?P<stem>.+)@(?P<count>[0-9]{1,18})(?P<suffix>\..*|)", re.DOTALL)
STANDARD_OUTPUT = "-"


class StandardOutput(LocalStore):
    """A temporary folder, in which the name `-` is standard output.

    A conversion may start again, and what was sent cannot be taken back, so output waits here until it is whole.
    """

    def __init__(self) -> None:
        if sys.stdout.isatty():
            raise ValueError("standard output is a terminal, and the output is binary; pipe it, or name a file")
        self._folder = tempfile.TemporaryDirectory(prefix="tfr_arrow-")
        self.working_folder = self._folder.name

    def create(self, path: str) -> BinaryIO:
        if path != STANDARD_OUTPUT:
            return super().create(path)
        sys.stdout.flush()
        return open(sys.stdout.fileno(), "wb", closefd=False)

    def move(self, path: str, new_path: str) -> None:
        sys.stdout.flush()
        with open(self.absolute(path), "rb") as file, naming("standard output"):
            shutil.copyfileobj(file, sys.stdout.buffer)
            sys.stdout.buffer.flush()


def destination_store(dest: str | os.PathLike[str], filesystem: Any = None) -> tuple[Store, str]:
    """The store to write to, and the path within it. Only the string `-` is standard output, so `./-` is a file."""
    if dest == STANDARD_OUTPUT:
        return StandardOutput(), STANDARD_OUTPUT
    store, path = store_for(dest, filesystem)
    if not path:
        raise ValueError("the destination is empty; name a file, or a folder with a final /")
    return store, path + "/" if posixpath.basename(path) in (".", "..") else path


class Destination(NamedTuple):
    """`path` has no `@N`. If there was one, `shards` is the N, and `stem` is the part of the name before it."""

    store: Store
    path: str
    shards: int | None = None
    stem: str = ""

    def agreed_shards(self, shards: int | None) -> int | None:
        """The number of shards, which the name and the option may both give."""
        if self.shards and shards not in (None, self.shards):
            raise ValueError(f"the destination says @{self.shards}, but shards={shards}; leave one of them out")
        return self.shards or shards

    def refuse_standard_output(self, several_files: str) -> None:
        if isinstance(self.store, StandardOutput):
            raise ValueError(f"standard output takes one file, and {several_files} makes several; name a destination")


def destination(dest: str | os.PathLike[str], filesystem: Any = None) -> Destination:
    store, path = destination_store(dest, filesystem)
    name = posixpath.basename(path)
    # As for a source, a name that exists is taken literally.
    if not (wanted := SHARD_SET.fullmatch(name)) or store.entry(path):
        return Destination(store, path)
    if not int(wanted["count"]):
        raise ValueError(f"{store.shown(path)!r} names no shards; the number after @ must be at least 1")
    plain = path.removesuffix(name) + wanted["stem"] + wanted["suffix"]
    return Destination(store, plain, int(wanted["count"]), wanted["stem"])
