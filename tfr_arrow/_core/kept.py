"""The chunks that were read to infer a lazy reader's schema, kept so that its first query need not read them again.

Each chunk serves once, and only if its files have not changed since. A process keeps the chunks of one source at a
time, the one opened last, so that many open sources take no more memory than one.
"""

import weakref
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain
from typing import Any, ClassVar, NamedTuple

from tfr_arrow._core.decoder import Columns
from tfr_arrow._core.formats import Container
from tfr_arrow._core.records import Chunk, Read, Split, as_read
from tfr_arrow._storage.files import DataFile


class _Entry(NamedTuple):
    """Chunks in order. If they are `complete` they hold all of the `files`, and otherwise byte ranges of the one."""

    files: Sequence[DataFile]
    chunks: deque[Chunk]
    complete: bool
    is_unchanged: Callable[[], bool]


class KeptChunks:
    _latest: ClassVar[Callable[[], "KeptChunks | None"]] = staticmethod(lambda: None)

    def __init__(self) -> None:
        self._entries: dict[int, _Entry] = {}
        if earlier := KeptChunks._latest():
            earlier._entries.clear()
        KeptChunks._latest = weakref.ref(self)

    def add(
        self, files: Sequence[DataFile], chunks: Sequence[Chunk], complete: bool, is_unchanged: Callable[[], bool]
    ) -> None:
        if KeptChunks._latest() is self:
            self._entries[files[0].number] = _Entry(files, deque(chunks), complete, is_unchanged)

    def streams(
        self, container: Container, splits: Sequence[Split], chunk_bytes: int, columns: Columns
    ) -> Iterator[Iterator[Read]]:
        """As `container.streams`, but with kept chunks in place of the reads that would give them."""
        done = index = 0
        while index < len(splits) and self._entries:
            entry = self._entries.pop(splits[index].file.number, None) if splits[index].is_whole else None
            own = splits[index : index + len(entry.files)] if entry else ()
            if entry and [split.file.number for split in own if split.is_whole] == [f.number for f in entry.files]:
                yield from container.streams(splits[done:index], chunk_bytes, columns)
                yield _reads(entry, container, chunk_bytes, columns)
                done = index = index + len(own)
            else:
                index += 1
        yield from container.streams(splits[done:], chunk_bytes, columns)

    def __reduce__(self) -> tuple[Any, ...]:
        """A plan that goes to another process leaves this behind."""
        return type(None), ()


def _reads(entry: _Entry, container: Container, chunk_bytes: int, columns: Columns) -> Iterator[Read]:
    if not entry.is_unchanged():
        entry.chunks.clear()
        yield from chain.from_iterable(container.streams(list(map(Split.whole, entry.files)), chunk_bytes, columns))
    elif entry.complete:
        yield as_read(entry.chunks.popleft())
        while entry.chunks:
            yield partial(_confirmed, entry.files[0], entry.chunks.popleft())
    else:
        yield from container.reads_around(entry.files[0], entry.chunks, chunk_bytes)


def _confirmed(file: DataFile, chunk: Chunk) -> Chunk:
    file.confirm()
    return chunk
