"""Read the files of a folder as rows of `path`, `folder` and `data`, a few megabytes at a time."""

from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from tfr_arrow._core.arrays import bounds_of
from tfr_arrow._core.options import MAX_RECORD_BYTES
from tfr_arrow._core.run import Run
from tfr_arrow._core.sizes import CHUNK_BYTES
from tfr_arrow._storage.files import DataFile
from tfr_arrow._storage.listing import natural_key
from tfr_arrow._storage.patterns import WILDCARD, glob
from tfr_arrow._storage.stores import Entry, Store, join
from tfr_arrow._threads.write_pool import map_shared
from tfr_arrow.errors import TFRecordError

SCHEMA = pa.schema({"path": pa.string(), "folder": pa.string(), "data": pa.binary()})
MOST_FILES_IN_BATCH = 2048
# A record holds a file's path twice beside its content, and readers refuse a record of more than MAX_RECORD_BYTES.
LARGEST_FILE_BYTES = MAX_RECORD_BYTES - (64 << 10)


@dataclass(frozen=True)
class Folder:
    """The files that `search`, a folder or a glob, found. Their paths begin with `root`."""

    store: Store
    search: str
    root: str
    entries: list[Entry]

    @classmethod
    def listed(cls, store: Store, search: str) -> Self:
        top, wildcard = store.entry(search) if search else None, WILDCARD.search(search)
        if top and top.is_folder:
            root, found = join(search, ""), store.files_below(top, _is_shown)
            entries = [entry for entry in found if _is_shown(entry.path.rpartition("/")[2])]
        elif top:
            raise NotADirectoryError(f"{store.shown(search)!r} is a file; name a folder, or a glob in quotes")
        elif wildcard:
            root = search[: search.rfind("/", 0, wildcard.start()) + 1]
            entries = glob(store, root, search[len(root) :], _is_shown)
        else:
            raise FileNotFoundError(f"no such folder: {store.shown(search)!r}")
        if not entries:
            raise FileNotFoundError(f"no files {'in' if top else 'match'} {store.shown(search)!r}")
        entries.sort(key=lambda entry: natural_key(entry.path))
        folder = cls(store, search, root, entries)
        for entry in entries:
            folder._check(entry)
        return folder

    def _check(self, entry: Entry) -> None:
        if entry.size is None:
            reason = "this is a pipe or a device, not a file; move it, or leave it out with a glob"
        elif entry.version is None and self.store.is_local:
            reason = "this link leads nowhere; remove it, or leave it out with a glob"
        elif entry.size > LARGEST_FILE_BYTES:
            reason = f"its {entry.size:,} bytes are too many for one record; cut it up, or leave it out with a glob"
        elif not entry.path.isascii() and any("\ud800" <= each <= "\udfff" for each in entry.path[len(self.root) :]):
            reason = "its name is not UTF-8, so it cannot be stored as text; rename it"
        else:
            return
        raise TFRecordError(reason, self.store.shown(entry.path))

    @property
    def files(self) -> list[DataFile]:
        """The files in the form that an output takes, to check that it will not lie among them."""
        return [DataFile("", entry.size or 0, (self.store, entry), search=self.search) for entry in self.entries]

    def batches(self, run: Run) -> Generator[pa.RecordBatch, None, None]:
        total = sum(entry.size or 0 for entry in self.entries)
        batches = map_shared(self._read, self._groups(), run.options.workers, spare=1)
        with run.showing_progress(total), closing(batches):
            for batch, size in batches:
                run.advance(size)
                yield batch

    def _groups(self) -> Iterator[list[Entry]]:
        group: list[Entry] = []
        size = 0
        for entry in self.entries:
            if group and (size + (entry.size or 0) > CHUNK_BYTES or len(group) == MOST_FILES_IN_BATCH):
                yield group
                group, size = [], 0
            group.append(entry)
            size += entry.size or 0
        yield group

    def _read(self, group: list[Entry]) -> tuple[pa.RecordBatch, int]:
        contents = self.store.each(lambda entry: self.store.read(entry, 0, entry.size) if entry.size else b"", group)
        paths = [entry.path[len(self.root) :].lstrip("/").encode() for entry in group]
        columns = paths, [path.rpartition(b"/")[0] for path in paths], contents
        return pa.record_batch(list(map(_array_of, columns, SCHEMA.types)), schema=SCHEMA), sum(map(len, contents))


def _is_shown(name: str, is_folder: bool = True) -> bool:
    """Sources pass over names that begin with `_` too, but a camera's _DSC0001.JPG is a picture like any other."""
    return not name.startswith(".")


def _array_of(values: list[bytes], kind: pa.DataType) -> pa.Array:
    """pa.array() would import pandas, which takes longer than packing a small folder."""
    offsets = bounds_of(np.array(list(map(len, values)))).astype(np.int32)
    return pa.Array.from_buffers(kind, len(values), [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(values))])
