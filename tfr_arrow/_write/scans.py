"""Write the rows of a scan: choose columns and rows, and give each split to the write plan.

Records are copied where their columns stay the same. Otherwise the rows are decoded and encoded again.
"""

from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from itertools import cycle
from typing import Any, NamedTuple
from urllib.parse import quote

import pyarrow as pa

from tfr_arrow._core.arrays import batch_of
from tfr_arrow._core.decoder import Columns, RowFilter
from tfr_arrow._core.formats import Source
from tfr_arrow._core.outputs import Output, Part, Sink
from tfr_arrow._payloads.origins import writes_raw
from tfr_arrow._scan.decoding import KindConflict, SampleMisled
from tfr_arrow._scan.plan import ScanPlan
from tfr_arrow._threads.write_pool import map_shared
from tfr_arrow._write.arranging import Block, write_blocks
from tfr_arrow._write.copying import changes_columns, copied, keeps_records
from tfr_arrow._write.folders import folders_of
from tfr_arrow._write.plan import write_batches
from tfr_arrow._write.projection import Projection
from tfr_arrow._write.spool import Spool
from tfr_arrow._write.subsets import Subset
from tfr_arrow.errors import SchemaError

ALL_ROWS = Subset()


class _Stream(NamedTuple):
    """Batches that end with the columns of `split_by`, and the function that writes them once those are removed."""

    batches: Generator[pa.RecordBatch, None, None]
    write: Callable[[Output, Iterable[pa.RecordBatch], Sink, int | None], list[Part]]
    rows: int | None = None


def columns_to_decode(output: Output, source: Source, projection: Projection, subset: Subset = ALL_ROWS) -> Columns:
    """Records that are copied need only the columns that choose their folders and splits."""
    columns = output.options.partition_by if keeps_records(source, projection, output) else projection.columns
    return _with_keys(columns, subset)


def write_scan(
    targets: Sequence[tuple[Output, Sink]], plan: ScanPlan, projection: Projection, condition: Any,
    subset: Subset = ALL_ROWS, *, is_one_set: bool = False,
) -> list[list[Part]]:  # fmt: skip
    """The parts of each output. There is an output for each split, unless all the splits form one set of files."""
    (output, sink), source, row_filter = targets[0], plan.source, plan.bound(condition)
    subset.check_keys(plan)
    limit = subset.n_rows if subset.sample is None else None
    stays_a_log = source.decoder.reads_events and (row_filter is not None or "tfevents" in output.name)
    if keeps_records(source, projection, output):
        records, opening = copied(plan, row_filter, output.options.partition_by, subset.split_by, limit)
        stream = _Stream(records, partial(_write_copies, opening))
    elif output.holds_records and stays_a_log and not changes_columns(source, projection, output.options):
        from tfr_arrow._write.event_logs import AS_EXAMPLES, write_log  # pyarrow.compute is slow to load.

        if not subset.keeps_all:
            raise SchemaError(f"a TensorBoard log takes no n_rows, sample or splits; use a filter, {AS_EXAMPLES}")
        return [write_log(plan, row_filter, output, sink)]
    else:
        stream = _decoded(plan, projection, row_filter, subset, limit)
    with closing(stream.batches), ExitStack() as stack:
        if subset.keeps_all:
            return [stream.write(output, stream.batches, sink, stream.rows)]

        def new_spool() -> Spool:
            return stack.enter_context(closing(Spool(sink.scratch_folder, sink.threads)))

        batches = subset.chosen(stream.batches, new_spool)
        if not subset.splits:
            return [stream.write(output, batches, sink, None)]
        splits = subset.divided(batches, new_spool())
        written = [stream.write(output, own, sink, rows) for (output, sink), (rows, own) in zip(cycle(targets), splits)]
    if not is_one_set:
        return written
    named = zip(subset.splits, written, strict=True)
    return [[replace(part, folder=f"{output.split_column}={quote(name)}") for name, own in named for part in own]]


def _with_keys(columns: Columns, subset: Subset) -> Columns:
    return None if columns is None else tuple(dict.fromkeys([*columns, *subset.split_by]))


def _write_copies(
    opening: bytes, output: Output, batches: Iterable[pa.RecordBatch], sink: Sink, rows: int | None
) -> list[Part]:
    keys = output.options.partition_by

    def block(batch: pa.RecordBatch) -> Block:
        return Block(batch.select([0]), *folders_of(batch, keys)) if keys else Block(batch)

    blocks = map_shared(block, filter(len, batches), sink.threads if keys else 1)
    return write_blocks(blocks, output.copier(opening, sink), output, sink, rows)


def _decoded(
    plan: ScanPlan, projection: Projection, row_filter: RowFilter | None, subset: Subset, limit: int | None
) -> _Stream:
    columns = projection.to_read(plan)
    read = plan.schema_of(columns)
    is_reshaped = bool(projection.exclude or projection.rename or subset.split_by)
    kept, schema = projection.schema(read) if is_reshaped else (read.names, read)
    keys = [plan.schema_of((key,)).field(key) for key in subset.split_by]
    with_keys = pa.schema([*schema, *keys], schema.metadata)

    def batches() -> Generator[pa.RecordBatch, None, None]:
        try:
            with closing(plan.batches(_with_keys(columns, subset), row_filter, limit)) as decoded:
                for batch in decoded:
                    if is_reshaped:
                        batch = batch_of(batch.select([*kept, *subset.split_by]).columns, with_keys, len(batch))
                    yield batch
        except KindConflict:
            if columns is None and projection.exclude:  # The exact plan will not read the excluded columns.
                raise SampleMisled("the column may be one that is excluded") from None
            raise

    def write(output: Output, own: Iterable[pa.RecordBatch], sink: Sink, rows: int | None) -> list[Part]:
        if output.holds_records:
            is_raw = writes_raw(schema, output.options, from_features=plan.source.decoder.from_features)
            output = replace(output, options=output.options.changed(payload="raw" if is_raw else "sequence_example"))
        return write_batches(output, schema, own, sink, rows)

    return _Stream(batches(), write, None if row_filter else plan.known_rows)
