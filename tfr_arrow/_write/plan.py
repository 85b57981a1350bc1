"""The write plan, for every format: encode rows, arrange them into hidden files, and publish those.

Writing and publishing are apart, so any process can write parts of an output that another then publishes.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from itertools import chain, islice
from typing import Any

import pyarrow as pa

from tfr_arrow._core.decoder import Columns
from tfr_arrow._core.formats import Format, Source
from tfr_arrow._core.options import WriteOptions
from tfr_arrow._core.outputs import Output, Part, Sink
from tfr_arrow._payloads.origins import writes_raw
from tfr_arrow._scan.plan import ScanPlan
from tfr_arrow._storage.destinations import Destination
from tfr_arrow._storage.outputs import OutputSet, WriteResult
from tfr_arrow._storage.stores import join
from tfr_arrow._threads.write_pool import map_shared
from tfr_arrow._write.arranging import Block, write_blocks
from tfr_arrow._write.copying import changes_columns, copied, keeps_records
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
    """The kernels take each buffer to be of its column's type."""
    if not batch.schema.equals(schema) and (batch.schema.names, batch.schema.types) != (schema.names, schema.types):
        raise ValueError(f"a batch has columns {batch.schema.names} of types {batch.schema.types}, unlike its stream")
    return batch


def columns_to_decode(output: Output, source: Source, columns: Columns) -> Columns:
    """Records that are copied need only the columns that name their folders."""
    return output.options.partition_by if keeps_records(source, columns, output) else columns


def write_scan(output: Output, plan: ScanPlan, columns: Columns, condition: Any, sink: Sink) -> list[Part]:
    """Records are copied where their columns stay the same. Otherwise the rows are decoded and encoded again."""
    source, options, row_filter = plan.source, output.options, plan.bound(condition)
    if keeps_records(source, columns, output):
        blocks, opening = copied(plan, row_filter, options.partition_by)
        return write_blocks(blocks, output.copier(opening, sink), output, sink)
    schema = plan.schema_of(columns)
    if output.holds_records:
        stays_a_log = source.decoder.payload == "event" and (row_filter is not None or "tfevents" in output.name)
        if stays_a_log and not changes_columns(source, columns, options):
            from tfr_arrow._write.event_logs import write_log  # pyarrow.compute is slow to load.

            return write_log(plan, row_filter, output, sink)
        is_raw = writes_raw(schema, options, from_features=source.decoder.payload not in ("raw", "table"))
        output = replace(output, options=options.changed(payload="raw" if is_raw else "sequence_example"))
    with closing(plan.batches(columns, row_filter)) as batches:
        return write_batches(output, schema, batches, sink, None if row_filter else plan.known_rows)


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
