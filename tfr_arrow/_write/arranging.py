"""The write plan: records to hidden files, shuffled, grouped, cut and compressed as the options say.

Nothing here names or publishes a file, so any process can write parts of a set that another then publishes.
"""

import math
import posixpath
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass
from itertools import chain, groupby, repeat
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from tfr_arrow.errors import TFRecordError
from tfr_arrow._threads.write_pool import map_shared
from tfr_arrow._core.options_w import WriteOptions
from tfr_arrow._storage.compress import Compressor, in_blocks
from tfr_arrow._storage.listing import natural_key
from tfr_arrow._storage.stores import LocalStore, Store
from tfr_arrow._payloads.framed import Framed
from tfr_arrow._write.spool import Spool

LARGE_OPENING_BYTES = 64 << 10


class Sink(NamedTuple):
    """Where parts go: each call of `temporary` gives a new hidden path in the store."""

    store: Store
    temporary: Callable[[], str]
    threads: int

    @property
    def scratch_folder(self) -> str | None:
        """Beside the output, where there must be room, unless that is not on this machine."""
        return posixpath.dirname(self.store.absolute(self.temporary())) if isinstance(self.store, LocalStore) else None


@dataclass(eq=False)
class Part:
    """A written file: its `key=value` folders or "", its hidden path, and its number of rows."""

    folder: str
    path: str
    rows: int = 0


class Feed(NamedTuple):
    """Records to write, each chunk with the folders that its `groups` number.

    `opening` is appended to the first record of each file. `rows` is their number, if that is known beforehand.
    """

    chunks: Generator[tuple[Framed, list[str]], None, None]
    opening: bytes
    rows: int | None = None


def write_records(feed: Feed, options: WriteOptions, sink: Sink) -> list[Part]:
    compressor = Compressor(options.compression or "none", options.compression_level)
    with ExitStack() as stack:
        stack.enter_context(closing(feed.chunks))
        folders = _arranged(feed, options, lambda: stack.enter_context(Spool(sink.scratch_folder)))
        pieces = (
            piece
            for folder, rows, chunks in folders
            for piece in _cut(chunks, rows, feed.opening, options, lambda: Part(folder, sink.temporary()))  # noqa: B023
        )
        files: Iterator[tuple[Part, Iterable[Any]]] = _by_part(pieces)
        if compressor.compression != "none":
            blocks = ((part, block) for part, content in files for block in in_blocks(content))
            packed = map_shared(lambda item: (item[0], compressor.block(item[1])), blocks, sink.threads)
            files = (
                (part, compressor.stream(blocks)) for part, blocks in _by_part(stack.enter_context(closing(packed)))
            )
        parts = []
        for part, content in files:
            with sink.store.create(part.path) as file:
                for piece in content:
                    file.write(piece)
            parts.append(part)
        return parts


def _by_part(pairs: Iterable[tuple[Part, Any]]) -> Iterator[tuple[Part, Iterator[Any]]]:
    return ((part, map(itemgetter(1), own)) for part, own in groupby(pairs, itemgetter(0)))


def _arranged(
    feed: Feed, options: WriteOptions, spool: Callable[[], Spool]
) -> Iterator[tuple[str, int | None, Iterator[Framed]]]:
    """Each folder, its number of records if that is needed, and its records."""
    numbers: dict[str, int] = {}

    def numbered() -> Iterator[Framed]:
        for chunk, folders in feed.chunks:
            if chunk.groups is not None:
                chunk.groups = np.array([numbers.setdefault(folder, len(numbers)) for folder in folders])[chunk.groups]
            yield chunk

    rows, chunks = feed.rows, numbered()
    if options.shuffle is not None:
        rows, chunks = spool().shuffled(chunks, int(options.shuffle))
    if not options.partition_by and (rows is not None or (options.shards or 1) == 1):
        yield "", rows, chunks
        return
    spooled = spool()
    counts = spooled.grouped(chunks)
    for folder in sorted(numbers, key=natural_key) or [""]:
        yield folder, counts[numbers.get(folder, 0)], spooled.group(numbers.get(folder, 0))


def _cut(
    chunks: Iterator[Framed], rows: int | None, opening: bytes, options: WriteOptions, new_part: Callable[[], Part]
) -> Iterator[tuple[Part, Any]]:
    """The uncompressed bytes of each file in turn. Every file has at least one piece, if an empty one."""
    shards = options.shards or 1
    quotas: Iterator[float] = repeat(options.max_rows_per_file or math.inf)
    if rows is not None and shards > 1:
        quotas = chain(repeat(rows // shards + 1, rows % shards), repeat(rows // shards, shards - rows % shards))
    most_bytes = options.max_bytes_per_file or 2**62
    if options.compression not in (None, "none"):  # What cannot be compressed grows a little.
        most_bytes -= most_bytes // 256 + 64
    if len(opening) > max(most_bytes, LARGE_OPENING_BYTES):  # Each row would get a file of that size.
        raise ValueError(
            f"the schema and its categories take {len(opening):,} bytes in each file; raise max_bytes_per_file, or "
            "cast the dictionary columns to the type of their values"
        )
    chunk = next(filter(len, chunks), None)
    for number, quota in enumerate(quotas):
        if chunk is None and number >= shards:
            return
        part, room = new_part(), most_bytes - len(opening)
        yield part, b""
        while chunk is not None and part.rows < quota:
            fitting = int(chunk.bounds.searchsorted(int(chunk.bounds[0]) + room, "right")) - 1
            count = int(min(quota - part.rows, max(fitting, not part.rows)))
            if count <= 0:
                break
            piece, chunk = chunk.slice(0, count), chunk.slice(count, len(chunk))
            room -= len(piece.content)
            if opening and not part.rows:
                yield from ((part, content) for content in piece.first_with(opening))
                piece = piece.slice(1, count)
            part.rows += count
            yield part, piece.content
            chunk = chunk if len(chunk) else next(filter(len, chunks), None)
    if chunk is not None:
        raise TFRecordError(f"the source has more than the {rows:,} rows that it claimed")
