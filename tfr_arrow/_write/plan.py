"""The write plan, for every format: encode rows, arrange them into hidden files, and publish those.

Writing and publishing are separate steps, so any process can write parts of an output that another then publishes.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, islice

import pyarrow as pa

from tfr_arrow._core.formats import Format
from tfr_arrow._core.options import WriteOptions
from tfr_arrow._core.outputs import Output, Part, Sink
from tfr_arrow._storage.destinations import Destination
from tfr_arrow._storage.outputs import OutputSet, WriteResult
from tfr_arrow._storage.stores import join
from tfr_arrow._threads.write_pool import map_shared
from tfr_arrow._write.arranging import Block, write_blocks
from tfr_arrow._write.folders import check_keys, folders_of


def output_at(format: Format, dest: Destination, options: WriteOptions) -> Output:
    options.refuse_all_but(format.write_keywords, f"writing {format.name}")
    return format.output_class().at(dest, options)


@contextmanager
def holding(output: Output) -> Iterator[tuple[Output, OutputSet, Sink]]:
    """Lock the destination for one write. Whatever has not been published when the block ends is removed."""
    with output.output_set() as outputs:
        yield output.claimed(outputs), outputs, Sink(output.store, outputs.temporary, output.options.workers)


def write_batches(
    output: Output, schema: pa.Schema, batches: Iterable[pa.RecordBatch], sink: Sink, rows: int | None = None
) -> list[Part]:
    """`rows` is how many the batches hold, if that is known."""
    keys = output.options.partition_by
    check_keys(schema, keys)
    filled = (_as_promised(batch, schema) for batch in batches if len(batch))
    head = list(islice(filled, 1))
    writer = output.writer(schema, head[0] if head else None, sink)

    def encode(piece: list[pa.RecordBatch]) -> Block:
        batch = piece[0] if len(piece) == 1 else pa.concat_batches(piece)
        return Block(writer.encode(batch), *folders_of(batch, keys)) if keys else Block(writer.encode(batch))

    pieces = writer.pieces(chain((head.pop() for _ in range(len(head))), filled))
    blocks = map_shared(encode, pieces, sink.threads if writer.encodes_in_threads else 1)
    return write_blocks(blocks, writer, output, sink, rows)


def _as_promised(batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    """Refuse a batch that does not match its stream's schema, because the kernels would misread its buffers."""
    if not batch.schema.equals(schema) and (batch.schema.names, batch.schema.types) != (schema.names, schema.types):
        raise ValueError(f"a batch has columns {batch.schema.names} of types {batch.schema.types}, unlike its stream")
    return batch


def publish(output: Output, outputs: OutputSet, parts: list[Part]) -> WriteResult:
    """Give the parts their names, numbered in this order within each folder."""
    if output.options.overwrite == "partitions":  # The one empty file of a table with no rows is in no partition.
        parts = [part for part in parts if part.folder]
    counts, named, files = Counter(part.folder for part in parts), Counter[str](), dict[str, str]()
    for part in parts:
        name = join(part.folder, output.file_name(named[part.folder], counts[part.folder]))
        files |= {name + suffix: path for suffix, path in {"": part.path, **part.sidecars}.items()}
        named[part.folder] += 1
    return WriteResult(output.publish(outputs, files), sum(part.rows for part in parts))
