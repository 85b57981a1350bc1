"""Shuffle encoded rows, group them by folder, and cut them into files. This is the same for every format."""

import math
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing
from functools import partial
from itertools import repeat
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tfr_arrow._core.outputs import Output, Part, Sink, Writer, by_part
from tfr_arrow._storage.listing import natural_key
from tfr_arrow._write.spool import Spool
from tfr_arrow.errors import TFRecordError


class Block(NamedTuple):
    """Encoded rows. When partitioning, `groups` has each row's place in `folders`."""

    rows: pa.RecordBatch
    folders: list[str] | None = None
    groups: np.ndarray | None = None


def write_blocks(
    blocks: Generator[Block, None, None], writer: Writer, output: Output, sink: Sink, rows: int | None = None
) -> list[Part]:
    """Write hidden files. If `rows` is not known beforehand, cutting even shards takes a pass through a spool."""
    parts: list[Part] = []

    def new_part(folder: str, number: int) -> Part:
        parts.append(Part(folder, sink.temporary(), number=number))
        return parts[-1]

    with closing(blocks), ExitStack() as stack:
        new_spool = partial(Spool, sink.scratch_folder, output.options.workers)
        folders = _by_folder(blocks, rows, output, lambda: stack.enter_context(closing(new_spool())))
        writer.write(by_part(piece for folder in folders for piece in _cut(*folder, writer, output, new_part)))
    return parts


def _by_folder(
    blocks: Iterator[Block], rows: int | None, output: Output, new_spool: Callable[[], Spool]
) -> Iterator[tuple[str, int | None, Iterator[pa.RecordBatch]]]:
    """Each folder, its number of rows if that is needed, and its batches."""
    numbers: dict[str, int] = {}

    def numbered(block: Block) -> tuple[pa.RecordBatch, np.ndarray | None]:
        known = [numbers.setdefault(folder, len(numbers)) for folder in block.folders or ()]
        return block.rows, np.array(known)[block.groups] if known else None

    options, grouped = output.options, map(numbered, blocks)
    if options.shuffle is not None:
        rows, grouped = new_spool().shuffled(grouped, int(options.shuffle))  # type: ignore[assignment]
    if not options.partition_by and (rows is not None or (options.shards or 1) == 1):
        yield "", rows, (batch for batch, _ in grouped)
        return
    spool = new_spool()
    counts = spool.grouped(grouped)
    for folder in sorted(numbers, key=natural_key) or [""]:
        yield folder, counts[numbers.get(folder, 0)], spool.group(numbers.get(folder, 0))


def _cut(
    folder: str, rows: int | None, batches: Iterator[pa.RecordBatch], writer: Writer, output: Output,
    new_part: Callable[[str, int], Part],
) -> Iterator[tuple[Part, pa.RecordBatch | None]]:  # fmt: skip
    """The batches of each of a folder's files in turn. None announces a file, which may stay empty."""
    options, shards = output.options, output.options.shards or 1
    quotas = output.shard_sizes(rows, shards) if rows and shards > 1 else repeat(options.max_rows_per_file or math.inf)
    most_bytes = writer.room(options.max_bytes_per_file) if options.max_bytes_per_file else None
    batch = next(filter(len, batches), None)
    for number, quota in enumerate(quotas):
        if batch is None and number >= shards:
            return
        part, room = new_part(folder, number), most_bytes
        yield part, None
        while batch is not None and part.rows < quota:
            count = int(min(quota - part.rows, len(batch)))
            if room is not None:
                bounds = writer.byte_bounds(batch)
                # A row that is too large for any file gets one to itself.
                count = min(count, max(int(bounds.searchsorted(bounds[0] + room, "right")) - 1, int(not part.rows)))
                if count <= 0:
                    break
                room -= bounds[count] - bounds[0]
            part.rows += count
            yield part, batch if count == len(batch) else batch.slice(0, count)
            batch = batch.slice(count, len(batch) - count) if count < len(batch) else next(filter(len, batches), None)
    if batch is not None:
        raise TFRecordError(f"the source has more than the {rows:,} rows that it claimed")
