"""What the write plan needs from a format: the names of an output's files, and a writer for their content.

The plan shuffles, partitions, shards and publishes Arrow batches, whatever they hold. A writer may first encode the
rows, so that the plan moves finished records.
"""

import posixpath
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field, replace
from itertools import groupby
from operator import itemgetter
from typing import Any, ClassVar, NamedTuple, Self, TypeVar

import numpy as np
import pyarrow as pa

from tfr_arrow._core.options import WriteOptions, require_at_least
from tfr_arrow._core.sizes import FILE_BYTES
from tfr_arrow._storage.destinations import Destination
from tfr_arrow._storage.outputs import OutputSet
from tfr_arrow._storage.patterns import shard_name
from tfr_arrow._storage.stores import LocalStore, Store, join
from tfr_arrow._threads.write_pool import map_shared

Item = TypeVar("Item")
Result = TypeVar("Result")

# Spark names a part by its task, the job's UUID, a counter and, for some formats, the codec.
SPARK_PART = r"part-[0-9]+-[0-9a-f-]{36}[-.]c[0-9]+(\.\w+)?"


class Sink(NamedTuple):
    """Where a write's files go until they are published. Each call of `temporary` gives a new hidden path."""

    store: Store
    temporary: Callable[[], str]
    threads: int

    @property
    def scratch_folder(self) -> str | None:
        """Beside the output, where there must be room, unless that is not on this machine."""
        return posixpath.dirname(self.store.absolute(self.temporary())) if isinstance(self.store, LocalStore) else None


@dataclass(eq=False)
class Part:
    """One file of an output: its `key=value` folders or "", its hidden path, its rows, and its number in its folder.

    `sidecars` has the hidden paths of the files that go with it, each under the suffix that is added to its name.
    """

    folder: str
    path: str
    rows: int = 0
    number: int = 0
    sidecars: dict[str, str] = field(default_factory=dict)


Files = Iterator[tuple[Part, Iterator[Item]]]


def by_part(pairs: Iterable[tuple[Part, Item | None]]) -> Files[Item]:
    """Each part with its items. An item of None only announces its part, which may have no others."""
    for part, own in groupby(pairs, itemgetter(0)):
        yield part, (item for _, item in own if item is not None)


def map_files(work: Callable[[Item], Result], files: Files[Item], threads: int) -> Generator[Any, None, None]:
    """The same files, with `work(item)` in place of each item.

    The threads run ahead into the next files, so that small files keep them all busy too.
    """

    def pairs() -> Iterator[tuple[Part, Item | None]]:
        for part, items in files:
            is_empty = True
            for item in items:
                is_empty = False
                yield part, item
            if is_empty:
                yield part, None

    def worked(pair: tuple[Part, Item | None]) -> tuple[Part, Result | None]:
        return pair[0], None if pair[1] is None else work(pair[1])

    with closing(map_shared(worked, pairs(), threads)) as results:
        yield from by_part(results)


class Writer(ABC):
    """Writes batches of one schema. One that `encodes_in_threads` has `encode` called on all cores."""

    encodes_in_threads = False

    def pieces(self, batches: Iterable[pa.RecordBatch]) -> Iterator[list[pa.RecordBatch]]:
        """The batches, cut or grouped so that each list is worth one call of `encode`."""
        return ([batch] for batch in batches)

    def encode(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """The same number of rows, in the form that `write` takes."""
        return batch

    def room(self, most_bytes: int) -> int:
        """How many bytes of rows fit in a file of at most `most_bytes`."""
        return most_bytes

    def byte_bounds(self, batch: pa.RecordBatch) -> np.ndarray:
        """Rising numbers, one more than the encoded rows, whose differences are the rows' sizes."""
        return np.linspace(0, max(batch.nbytes, 1), len(batch) + 1)

    @abstractmethod
    def write(self, files: Files[pa.RecordBatch]) -> None:
        """Write each part's encoded batches to its path."""


@dataclass(frozen=True)
class Output(ABC):
    """The files of one format at one destination. It can be pickled, so other processes can write parts of it.

    `name` is that of the file or the shard set, or "" for a folder of parts. `stem` is what came before the `@N` in a
    destination that had one.
    """

    store: Store
    folder: str
    name: str
    stem: str
    options: WriteOptions

    suffix: ClassVar[str]
    holds_records: ClassVar[bool] = False
    can_be_written_in_tasks: ClassVar[bool] = True

    @classmethod
    def at(cls, dest: Destination, options: WriteOptions) -> Self:
        if dest.shards and (options.partition_by or options.limits_files):
            raise ValueError("name@N is exactly N files: it cannot be combined with partition_by or a limit for each")
        options = options.changed(shards=dest.agreed_shards(options.shards)) if dest.shards else options
        for option in ("shards", "max_rows_per_file", "max_bytes_per_file", "partition_by"):
            if getattr(options, option):
                dest.refuse_standard_output(option)
        folder, name = (dest.path.rstrip("/") or "/", "") if options.partition_by else posixpath.split(dest.path)
        return cls(dest.store, folder, name, dest.stem, options).checked(dest)

    def checked(self, dest: Destination) -> Self:
        """Refuse options that the format cannot take, and fill in its defaults."""
        require_at_least(1, "shards", self.options.shards)
        if self.name or self.is_sharded:
            return self
        return replace(self, options=self.options.changed(max_bytes_per_file=FILE_BYTES))

    @abstractmethod
    def writer(self, schema: pa.Schema, first: pa.RecordBatch | None, sink: Sink) -> Writer:
        """`first` is the first batch that has rows, if there is one."""

    def copier(self, opening: bytes, sink: Sink) -> Writer:
        """For an output that `holds_records`: a writer of framed records, with `opening` added to each file's first."""
        raise NotImplementedError

    def refuse_tasks(self, dest: Destination) -> None:
        """Raise unless tasks that know nothing of each other can write this output."""
        dest.refuse_standard_output("resume or a cluster")
        if self.options.shuffle is not None or self.options.shards or not self.can_be_written_in_tasks:
            raise ValueError("resume and engine cannot be combined with shuffle, shards or writing MindRecord")
        if self.name:
            raise ValueError(f"clusters and resume write a folder of parts: end {self.name!r} with /")

    @property
    def split_column(self) -> str | None:
        """For an output that holds all the splits of a dataset: the key in its parts' folders that names a split."""
        return None

    def with_splits(self, column: str | None, only: str | None = None) -> Self:
        """For an output that holds splits: `column` names each row's split, or all rows are of the split `only`."""
        return self

    @property
    def is_sharded(self) -> bool:
        return bool(self.options.shards) or self.options.limits_files

    def shard_sizes(self, rows: int, shards: int) -> list[int]:
        return [rows // shards + (number < rows % shards) for number in range(shards)]

    def file_name(self, number: int, count: int) -> str:
        """The name of one of the `count` files in a folder."""
        if not self.name:
            return f"part-{number:05d}{self.suffix}"
        stem, suffix = self.stem_and_suffix
        return shard_name(stem, number, count, suffix) if self.is_sharded else self.name

    @property
    def stem_and_suffix(self) -> tuple[str, str]:
        """The name, cut where a shard's number goes: where an `@N` stood inside it, or else before its extension."""
        if self.stem and self.stem != self.name:
            return self.stem, self.name.removeprefix(self.stem)
        return posixpath.splitext(self.name) if self.is_numbered_before_extension else (self.name, "")

    @property
    def is_numbered_before_extension(self) -> bool:
        return True

    @property
    def suffix_pattern(self) -> str:
        return re.escape(self.suffix)

    @property
    def members(self) -> str:
        """A pattern for the names of this output's files, and of those that an earlier write of it left.

        The set's id is a hash of this text and is stored on disk, so new names belong in `also_replaces`.
        """
        if not self.name:
            return rf"part-[0-9]+(-of-[0-9]+)?{self.suffix_pattern}"
        return _shards_pattern(*replace(self, stem="").stem_and_suffix) if self.is_sharded else re.escape(self.name)

    @property
    def also_replaces(self) -> list[str]:
        """Patterns for other names that a reader would take to be a part of this output."""
        if not self.name:
            return [SPARK_PART + self.suffix_pattern]
        if not (self.stem and self.is_sharded):
            return []
        # As a source, `name@N` finds the shard's number before any of the name's suffixes.
        cuts = [found.start() for found in re.finditer(r"(?<=.)\.|$", self.name)]
        forms = [self.stem_and_suffix, *((self.name[:cut], self.name[cut:]) for cut in cuts)]
        return [_shards_pattern(stem, suffix) for stem, suffix in forms]

    @property
    def likely_names(self) -> list[str]:
        """Two examples of the files' names, since the true ones depend on the rows. A glob that fits both fits any."""
        keys = self.options.partition_by
        return [
            join("/".join(f"{key}={value}" for key in keys), self.file_name(0, self.options.shards or count))
            for count, value in ((1, "0"), (2, "x"))
        ]

    def output_set(self) -> OutputSet:
        """The set that locks, replaces and publishes the files."""
        return OutputSet(
            self.store, self.folder, self.name, "|".join([self.members, *self.also_replaces]),
            overwrite=self.options.overwrite, partition_by=self.options.partition_by, known_as=self.members,
        )  # fmt: skip

    def claimed(self, outputs: OutputSet) -> Self:
        """The output as it is to be written, now that the lock is held and the folder can be looked at."""
        return self

    def publish(self, outputs: OutputSet, files: dict[str, str]) -> list[str]:
        """Give the hidden files (the values) their names (the keys). Returns the paths as users know them."""
        return outputs.publish(files)


def _shards_pattern(stem: str, suffix: str) -> str:
    return rf"{re.escape(stem)}-[0-9]{{5,}}-of-[0-9]{{5,}}{re.escape(suffix)}"
