"""The functions that write: one for each format that a table can be written as, and `convert` for a source."""

import os
from collections.abc import Sequence
from typing import Any, Unpack

from tfr_arrow._core.options import (
    MindRecordKeywords,
    ReadKeywords,
    ReadOptions,
    RecordKeywords,
    WriteKeywords,
    WriteOptions,
    public,
)
from tfr_arrow._engines.tables import as_reader, known_rows, scanned_files
from tfr_arrow._formats.registry import format_named, format_to_write
from tfr_arrow._scan.dividing.tasks import Runner, ThreadRunner, open_for_tasks
from tfr_arrow._scan.exact import with_exact_plan
from tfr_arrow._scan.filters.conditions import Filter, check_filter
from tfr_arrow._scan.opening.sources import open_source
from tfr_arrow._scan.plan import ScanPlan, as_columns
from tfr_arrow._storage.destinations import destination
from tfr_arrow._storage.outputs import WriteResult
from tfr_arrow._write.plan import columns_to_decode, holding, output_at, publish, write_batches, write_scan

ENGINES = ("threads", "ray")


class ConvertKeywords(ReadKeywords, WriteKeywords, total=False):
    """Of the names that both sides have, `payload` is the input's and `compression` is the output's."""


@public
def write_tfrecord(data: Any, dest: str | os.PathLike[str], **options: Unpack[RecordKeywords]) -> WriteResult:
    """Write a record for each row. The output appears whole or not at all.

    `data` is a pyarrow Table, RecordBatch, reader or Dataset, a Polars DataFrame or LazyFrame, a pandas DataFrame, or
    anything with `__arrow_c_stream__`. `dest` is a file, `name@N` for N shards, `-` for standard output, or if it ends
    in `/` a folder of parts. `overwrite=True` replaces all of it, and "partitions" only the folders that are written.

    `compression` is "gzip", "zlib", "zstd" or "none", by default from the name. `shards` makes that many files of even
    length; `max_rows_per_file` and `max_bytes_per_file` (before compression) make as many as it takes. `partition_by`
    names columns for `key=value` folders, and `shuffle` is the seed of a full shuffle.

    `feature_lists` names list columns to store a value a step. `payload="raw"` frames a `record` column unchanged.
    Records that we read raw are written so by default; `payload="example"` makes features of them.
    `plain=True` leaves out the annex, so that types are not kept and float64 is rounded.
    """
    return _write_table("tfrecord", data, dest, WriteOptions(**options))


@public
def write_mindrecord(data: Any, dest: str | os.PathLike[str], **options: Unpack[MindRecordKeywords]) -> WriteResult:
    """Write an Arrow, Polars or pandas table or stream as MindRecord, with the `.db` index that MindSpore needs.

    With `shards`, each holds consecutive rows and has its number added to `dest`. `index_fields` are by default the
    integer columns. MindRecord has no nulls: `fill_null` gives, by column, the value to write in their place.
    `append` adds the rows after those of the set at `dest`, if there is one. `shuffle` and `partition_by` are as for
    `write_tfrecord`. The result lists the shards written.
    """
    return _write_table("mindrecord", data, dest, WriteOptions(**options))


@public
def write_array_record(data: Any, dest: str | os.PathLike[str], **options: Unpack[RecordKeywords]) -> WriteResult:
    """Write a record for each row as ArrayRecord, which Grain and TFDS read. It needs the `array-record` extra.

    `compression` is "zstd" (the default), "brotli", "snappy" or "none". All else is as for `write_tfrecord`.
    """
    return _write_table("array_record", data, dest, WriteOptions(**options))


def _write_table(to: str, data: Any, dest: str | os.PathLike[str], options: WriteOptions) -> WriteResult:
    output, reader = output_at(format_named(to), destination(dest, options.filesystem), options), as_reader(data)
    with holding(output) as (output, outputs, sink):
        outputs.keep_out_of(scanned_files(data), output.likely_names)
        return publish(output, outputs, write_batches(output, reader.schema, reader, sink, known_rows(data)))


@public
def convert(
    source: Any,
    dest: str | os.PathLike[str],
    *,
    to: str | None = None,
    columns: Sequence[str] | None = None,
    filter: "Filter | None" = None,
    source_compression: str = "auto",
    resume: bool = False,
    engine: str = "threads",
    **options: Unpack[ConvertKeywords],
) -> WriteResult:
    """Convert a source in bounded memory, with a schema that fits every row. The output appears whole or not at all.

    The source is of any format that we read. `dest` is as for `write_tfrecord`. A place where the next read of the
    source would find it is refused, unless it replaces the whole source.

    `to` names the output's format, which by default follows from its name. `options` are the keywords of the writing
    and the reading functions. Of those that both have, `payload` is the input's and `compression` the output's.
    """
    if engine not in ENGINES:
        raise ValueError(f"engine must be {' or '.join(map(repr, ENGINES))}, not {engine!r}")
    check_filter(filter)
    reading = ReadOptions(**_among(ReadKeywords, options, compression=source_compression))
    place, wanted = destination(dest, reading.filesystem), as_columns(columns)
    format, payload = format_to_write(to, place.path), "auto"
    if format.holds_records and reading.payload in ("raw", "example", "sequence_example"):
        # The payload also settles what a table is written as. Its columns may need feature lists.
        payload = "raw" if reading.payload == "raw" else "sequence_example"
    output = output_at(format, place, WriteOptions(**_among(WriteKeywords, options, payload=payload)))
    if resume or engine != "threads":
        from tfr_arrow._write.tasks import convert_in_tasks

        output.refuse_tasks(place)
        return convert_in_tasks(
            open_for_tasks(source, reading), output, wanted, filter, _runner(engine, reading), resume=resume
        )
    # The lock comes first because taking it finishes an interrupted write, whose files may be the source too.
    with holding(output) as (output, outputs, sink):
        opened = open_source(source, reading)
        outputs.keep_out_of(opened.files, output.likely_names)

        def write(plan: ScanPlan) -> WriteResult:
            outputs.discard()
            return publish(output, outputs, write_scan(output, plan, wanted, filter, sink))

        return with_exact_plan(opened, columns_to_decode(output, opened, wanted), filter, write)


def _runner(engine: str, options: ReadOptions) -> Runner:
    if engine == "threads":
        return ThreadRunner(options.workers)
    from tfr_arrow._engines.ray.tasks import RayRunner

    return RayRunner(options.threads)


def _among(keywords: type, options: Any, **changes: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if name in keywords.__annotations__} | changes
