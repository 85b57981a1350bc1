"""The options that every reading function and command takes, declared once."""

import math
import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from tfr_arrow.errors import TFRecordError

PAYLOADS = ("auto", "raw", "example", "sequence_example", "event")
COMPRESSIONS = ("auto", "none", "gzip", "zlib", "zstd", "snappy", "deflate")
# These are read, and never written.
READ_COMPRESSIONS = (*COMPRESSIONS, "bzip2", "hadoop_snappy")
# A batch's offsets are 32-bit, and it holds the largest record beside a chunk of others.
LARGEST_RECORD_LIMIT = 2**31 - 2**26


def compression_named(name: str, known: Sequence[str] = COMPRESSIONS) -> str:
    """The canonical spelling of a compression's name."""
    canonical = name.lower() or "none"
    if canonical not in known:
        raise ValueError(f"compression must be one of {', '.join(known)}, not {name!r}")
    return canonical


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return math.ceil(min(cores, cpu_quota()))


@cache
def cpu_quota(root: Path = Path("/")) -> float:
    """How many cores' worth of time Linux grants this process: the least that its cgroup, or any above it, allows."""
    quotas, lines = [math.inf], []
    with suppress(OSError):
        lines = (root / "proc/self/cgroup").read_text(errors="replace").splitlines()
    for line in lines:
        _, controllers, group = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        # Version 1 has a tree for each set of controllers. Version 2 has one tree, and names no controllers.
        names = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
        parts = Path(group).parts[1:]
        # A container often sees its own group as the top of the tree, whatever path it is told.
        for depth in range(len(parts) + 1):
            folder = root.joinpath("sys/fs/cgroup", controllers, *parts[:depth])
            with suppress(OSError, ValueError):  # No limit is written as "max", or as -1.
                quota, period = map(int, " ".join((folder / name).read_text() for name in names).split())
                quotas += [quota / period] if quota > 0 else []
    return min(quotas)


def warn_of_problem(problem: TFRecordError) -> None:
    warnings.warn(f"skipped {problem}", stacklevel=2)


def _option(default: Any, help: str) -> Any:
    return field(default=default, metadata={"help": help})


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """How to read a source. Each field is a keyword of every reading function; its help is the command's too."""

    payload: Any = _option("auto", "What the records hold: auto, raw, example, sequence_example or event.")
    compression: str = _option("auto", "The input's: auto, none, gzip, zlib, zstd, bzip2, snappy or deflate.")
    schema: Any = _option(None, "All the columns that are wanted, with their types.")
    schema_overrides: Any = _option(None, "Other types for some columns.")
    scalars: bool = _option(True, "Give single values as scalars and text as strings, not as lists of the wire type.")
    infer_schema_bytes: int | None = _option(64 << 20, "How many bytes of records a lazy reader samples.")
    include_file_paths: str | None = _option(None, "Name of an extra column with each row's file.")
    row_index_name: str | None = _option(None, "Name of an extra column with each row's number.")
    offset_name: str | None = _option(None, "Name of an extra column with each record's byte offset.")
    tensors: Mapping[str, Any] | None = _option(None, "Tensor types for bytes features that hold arrays.")
    split: str | None = _option(None, "The split of a TFDS folder to read.")
    on_error: str = _option("raise", "raise, or skip to pass over damaged and undecodable records.")
    max_errors: int | None = _option(None, "Stop after skipping this many problems.")
    on_problem: Callable[[TFRecordError], object] = _option(warn_of_problem, "Called with each problem skipped.")
    max_record_bytes: int = _option(1 << 30, "Refuse a longer record.")
    max_columns: int = _option(20_000, "Refuse a source with more features.")
    max_depth: int = _option(100, "Refuse a message that is nested deeper.")
    filesystem: Any = _option(None, "A pyarrow or fsspec file system that holds the paths.")
    threads: int | None = _option(None, "How many threads to use. By default, one for each usable core.")
    progress: bool | Callable[[int, int], object] = _option(False, "Show a progress bar.")

    def __post_init__(self) -> None:
        object.__setattr__(self, "compression", compression_named(self.compression, READ_COMPRESSIONS))
        if self.payload not in PAYLOADS and not hasattr(self.payload, "DESCRIPTOR"):
            raise ValueError(f"payload must be {', '.join(PAYLOADS)} or a protobuf message class, not {self.payload!r}")
        if self.on_error not in ("raise", "skip"):
            raise ValueError(f"on_error must be 'raise' or 'skip', not {self.on_error!r}")
        for name in ("infer_schema_bytes", "max_record_bytes", "max_columns", "max_depth", "threads"):
            require_at_least(1, name, getattr(self, name))
        require_at_least(0, "max_errors", self.max_errors)
        if self.max_record_bytes > LARGEST_RECORD_LIMIT:
            raise ValueError(f"max_record_bytes can be at most {LARGEST_RECORD_LIMIT}")

    @property
    def workers(self) -> int:
        return self.threads or usable_cores()


def require_at_least(least: int, name: str, value: int | None) -> None:
    if value is not None and value < least:
        raise ValueError(f"{name} must be at least {least}, not {value}")
