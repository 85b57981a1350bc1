"""Read the first rows of a pipe without waiting for its end.

A scan needs a file of known size. So the start of the pipe is copied to a temporary file and read as a file that is
still growing, and more is copied only if that gave too few rows.
"""

import os
import select
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any, BinaryIO, cast

import pyarrow as pa

from tfr_arrow._core.formats import Source
from tfr_arrow._core.options import ReadOptions
from tfr_arrow._core.run import Run
from tfr_arrow._formats.registry import LOOK_BYTES, format_of_file
from tfr_arrow._kernels.frame_layout import HEADER
from tfr_arrow._scan.opening.sources import open_source
from tfr_arrow._storage.files import Borrowed, DataFile, can_be_read_in_place, name_of
from tfr_arrow._storage.locating import store_for
from tfr_arrow._storage.manifests import is_manifest
from tfr_arrow._storage.scratch import scratch_file
from tfr_arrow._storage.stores import URI
from tfr_arrow.errors import SchemaError

BLOCK_BYTES = 1 << 20
PAUSE_SECONDS = 0.2

Reader = Callable[[Source], pa.Table]


def read_head(source: Any, options: ReadOptions, n_rows: int | None, read: Reader) -> pa.Table:
    """Open the source and return `read` of it, which must give at most `n_rows` rows unless that is None."""
    with ExitStack() as stack:
        if n_rows is None or (found := _pipe_in(source, options, stack)) is None:
            return read(open_source(source, options))
        pipe, path = found
        spool = cast(BinaryIO, stack.enter_context(scratch_file()))
        while True:
            has_more = _copy_more(pipe, spool)
            spool.seek(0)
            origin = Borrowed(spool)
            file = DataFile(path, origin.size, origin, may_grow=has_more)
            if not has_more:
                return read(open_source(file, options))
            if _is_worth_an_attempt(file) and (table := _attempt(file, options, n_rows, read)) is not None:
                return table


def _pipe_in(source: Any, options: ReadOptions, stack: ExitStack) -> tuple[Any, str] | None:
    """The open stream and its name, if the source is a single one that cannot be read in place."""
    if hasattr(source, "read"):
        return None if can_be_read_in_place(source) else (source, name_of(source))
    if not isinstance(source, str | os.PathLike) or options.filesystem is not None or URI.match(os.fsdecode(source)):
        return None
    store, path = store_for(source)
    entry = store.entry(path) if "\0" not in path else None
    if entry is None or entry.is_folder or entry.size is not None or is_manifest(path):
        return None
    return stack.enter_context(store.open(entry)), store.shown(path)


def _copy_more(pipe: Any, spool: BinaryIO) -> bool:
    """Double the copy, or stop short of that if the writer pauses. Returns False at the end of the pipe."""
    wanted = 2 * spool.seek(0, os.SEEK_END) + BLOCK_BYTES
    read_available = getattr(pipe, "read1", pipe.read)
    while block := read_available(BLOCK_BYTES):
        spool.write(block)
        if spool.tell() >= wanted or _has_paused(pipe):
            return True
    return False


def _has_paused(pipe: Any) -> bool:
    with suppress(AttributeError, OSError, TypeError, ValueError):  # Not every stream can be waited on.
        return not select.select([pipe], [], [], PAUSE_SECONDS)[0]
    return False


def _is_worth_an_attempt(file: DataFile) -> bool:
    """Whether to read the copy so far. Some formats need their end, and input of no format should fail early."""
    format = format_of_file(file) if file.size >= HEADER else None
    return format.is_sequential if format else file.size >= LOOK_BYTES


def _attempt(file: DataFile, options: ReadOptions, n_rows: int, read: Reader) -> pa.Table | None:
    """The rows, or None if they need more of the pipe. Problems are reported only by the attempt that succeeds."""
    run = Run(options, quiet=True, keeps=True)
    try:
        table = read(open_source(file, options).within(run))
    except (SchemaError, pa.ArrowException):  # A column that the query names may be yet to come.
        return None
    if len(table) < n_rows:
        return None
    for problem in run.problems:
        Run(options).tell(problem)
    return table
