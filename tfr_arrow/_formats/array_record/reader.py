"""One ArrayRecord file, read by Google's reader, which checks the hashes and decompresses.

That reader takes only a local path. For a file that is anywhere else it gets a sparse temporary file of the same size,
into which the bytes that it is about to need are copied. So an object is never downloaded whole to read a part of it.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from typing import IO

import pyarrow as pa

from tfr_arrow._formats.array_record.google import google_object
from tfr_arrow._formats.array_record.index import GroupIndex, footer_offset
from tfr_arrow._storage.files import DataFile
from tfr_arrow._storage.scratch import scratch_file
from tfr_arrow._storage.stores import LocalStore
from tfr_arrow.errors import CorruptRecordError

# Reading ahead would find holes in the sparse file, and the scan has threads of its own.
READER_OPTIONS = "readahead_buffer_size:0,max_parallelism:0,footer_prefetch_bytes:0"


class GroupReader:
    """Reads whole groups, for one thread at a time. Damage is a `CorruptRecordError`."""

    def __init__(self, file: DataFile, held: ExitStack) -> None:
        self.file = file
        self._footer_offset = footer_offset(file)
        self._tail = file.read(self._footer_offset, file.size)
        self._sparse: IO[bytes] | None = None
        if isinstance(file.origin, tuple) and isinstance(store := file.origin[0], LocalStore):
            local: str | IO[bytes] = store.absolute(file.origin[1].path)
        else:
            local = self._sparse = held.enter_context(scratch_file())
            self._show_only(self._footer_offset, self._tail)
        with self._checked("the index is damaged, so none of its records can be found"):
            self._call = held.enter_context(google_object("ArrayRecordReader", local, READER_OPTIONS))
            held.callback(self._close)
            if not self._call("ok", [()]):
                self._call("close", [()])  # This raises the reason.
        self.count: int = self._call("num_records", [()])

    @cached_property
    def index(self) -> GroupIndex:
        try:
            index = GroupIndex.parsed(self._tail, self._footer_offset)
        except (LookupError, ValueError, OSError, pa.ArrowException) as error:
            raise CorruptRecordError(f"the index cannot be understood ({error})", self.file.path) from None
        if index.count != self.count:
            reason = f"the index counts {self.count:,} records, but its groups hold {index.count:,}"
            raise CorruptRecordError(reason, self.file.path)
        return index

    def read(self, index: GroupIndex, groups: range) -> list[bytes]:
        if self._sparse:
            start, stop = int(index.offsets[groups.start]), int(index.offsets[groups.stop])
            self._show_only(start, self.file.read(start, stop - start))
        with self._checked("a group of records is damaged"):
            return self._call("read", [(int(index.rows[groups.start]), int(index.rows[groups.stop]))])

    def _show_only(self, offset: int, content: bytes) -> None:
        assert self._sparse
        self._sparse.truncate(0)
        self._sparse.truncate(self.file.size)
        self._sparse.seek(offset)
        self._sparse.write(content)
        self._sparse.flush()

    @contextmanager
    def _checked(self, reason: str) -> Iterator[None]:
        try:
            yield
        except RuntimeError as error:
            raise CorruptRecordError(f"{reason} ({error})", self.file.path) from None
        finally:
            if not self._sparse:  # Google's reader went around the store, whose reads notice a file that has changed.
                self.file.read(0, 1)

    def _close(self) -> None:
        with suppress(RuntimeError):  # It repeats a failure that has already been raised.
            self._call("close", [()])


@contextmanager
def group_reader(file: DataFile) -> Iterator[GroupReader]:
    with ExitStack() as held:
        yield GroupReader(file, held)
