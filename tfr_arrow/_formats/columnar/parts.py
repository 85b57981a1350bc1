"""Cut a stream of batches into Parquet or Arrow IPC files."""

import math
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import replace

import pyarrow as pa

from tfr_arrow._formats.columnar.files import row_groups, write_columnar
from tfr_arrow._formats.columnar.folder_columns import without_folder_columns
from tfr_arrow.errors import SchemaError
from tfr_arrow._core.options import LARGEST_RECORD_LIMIT, ReadOptions
from tfr_arrow._core.types import has_dictionary
from tfr_arrow._scan.opening.sources import open_source
from tfr_arrow._scan.plan import ScanPlan
from tfr_arrow._formats.record_writer import encoded
from tfr_arrow._write.arranging import Part, Sink, write_records
from tfr_arrow._core.options_w import WriteOptions
from tfr_arrow._storage.scratch import scratch_file


def write_parts(
    to: str, schema: pa.Schema, batches: Iterable[pa.RecordBatch], options: WriteOptions, sink: Sink
) -> list[Part]:
    """At least one file. `max_bytes_per_file` counts the batches' bytes in memory."""
    rest = (batch for batch in batches if len(batch))
    waiting = next(rest, None)

    def one_file() -> Iterator[pa.RecordBatch]:
        nonlocal waiting
        rows, room, is_first = options.max_rows_per_file or math.inf, options.max_bytes_per_file or math.inf, True
        while waiting is not None:
            row_bytes = max(waiting.nbytes, 1) / len(waiting) if options.max_bytes_per_file else 1
            count = int(min(len(waiting), rows, max(room / row_bytes, is_first)))
            if not count:
                return
            yield waiting if count == len(waiting) else waiting.slice(0, count)
            rows, room, is_first = rows - count, room - count * row_bytes, False
            waiting = waiting.slice(count) if count < len(waiting) else next(rest, None)

    parts: list[Part] = []
    while waiting is not None or not parts:
        content = one_file()
        if to == "ipc" and any(map(has_dictionary, schema.types)):
            content = _with_one_dictionary(schema, content, sink.scratch_folder)
        groups, path = row_groups(content, schema), sink.temporary()
        rows = write_columnar(
            sink.store, path, to, groups, options.compression, options.compression_level, sink.threads
        )
        parts.append(Part("", path, rows))
    return parts


def write_arranged(
    to: str, schema: pa.Schema, batches: Iterable[pa.RecordBatch], options: WriteOptions, sink: Sink, rows: int | None
) -> list[Part]:
    """Shuffle, partition or shard the rows as records, and read each file of those back into its own parts."""
    arranging = WriteOptions(
        payload="sequence_example", shuffle=options.shuffle, partition_by=options.partition_by, shards=options.shards
    )
    reading = ReadOptions(
        payload="sequence_example", schema=schema, threads=sink.threads, max_record_bytes=LARGEST_RECORD_LIMIT
    )
    kept = without_folder_columns(schema, options.partition_by)
    parts = []
    for records in write_records(encoded(schema, batches, arranging, sink.threads, rows), arranging, sink):
        entry = sink.store.entry(records.path)
        assert entry
        with (
            sink.store.open(entry) as file,
            closing(ScanPlan.sampled(open_source(file, reading)).batches(tuple(kept.names))) as arranged,
        ):
            parts += [replace(part, folder=records.folder) for part in write_parts(to, kept, arranged, options, sink)]
        sink.store.remove(records.path)
    return parts


def _with_one_dictionary(
    schema: pa.Schema, batches: Iterable[pa.RecordBatch], folder: str | None
) -> Iterator[pa.RecordBatch]:
    """An IPC file has one dictionary for a column, known only at the end: the batches wait on disk till then."""

    def unified(known: pa.RecordBatch, batch: pa.RecordBatch) -> pa.RecordBatch:
        columns = []
        for field, first, later in zip(schema, known.columns, batch.columns, strict=True):
            try:
                columns.append(pa.chunked_array([first, later]).unify_dictionaries().chunks[-1])
            except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
                raise SchemaError(f"column {field.name!r} cannot be stored in an Arrow IPC file: {error}") from None
        return pa.RecordBatch.from_arrays(columns, schema=schema)

    known = None
    with scratch_file(folder) as file:
        with pa.ipc.new_stream(file, schema) as writer:
            for batch in batches:
                writer.write_batch(batch)
                known = batch.slice(0, 1) if known is None else unified(known, batch.slice(0, 1))
        file.seek(0)
        for batch in pa.ipc.open_stream(file):
            yield unified(known, batch)
