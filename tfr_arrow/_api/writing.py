"""The functions that write: one for each format that a table can be written as, and `convert` for a source."""

import os
from collections.abc import Mapping, Sequence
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
from tfr_arrow._engines.tables import Progress, scanned_files, streamed
from tfr_arrow._formats.registry import format_named, format_to_write
from tfr_arrow._scan.dividing.tasks import Runner, ThreadRunner, open_for_tasks
from tfr_arrow._scan.filters.conditions import Filter, check_filter
from tfr_arrow._scan.plan import as_columns
from tfr_arrow._storage.destinations import destination
from tfr_arrow._storage.outputs import WriteResult
from tfr_arrow._write.converting import Targets, convert_in_turn
from tfr_arrow._write.plan import holding, output_at, publish, write_batches
from tfr_arrow._write.projection import Projection
from tfr_arrow._write.subsets import Subset

ENGINES = ("threads", "ray", "spark")


class ConvertKeywords(ReadKeywords, WriteKeywords, total=False):
    """Of the names that both sides have, `payload` is the input's and `compression` is the output's."""


@public
def write_tfrecord(
    data: Any, dest: str | os.PathLike[str], *, progress: Progress = False, **options: Unpack[RecordKeywords]
) -> WriteResult:
    """Write a record for each row. The output appears whole or not at all.

    `data` is a pyarrow Table, RecordBatch, reader or Dataset, a Polars DataFrame or LazyFrame, a pandas DataFrame,
    anything with `__arrow_c_stream__`, a dict of columns, or any iterable of dicts, batches or frames. `progress` shows
    a bar, or is a function to call with the bytes done and their total.

    `dest` is a file, `name@N` for N shards, `-` for standard output, or if it ends in `/` a folder of parts.
    `overwrite=True` replaces all of it, and "partitions" only the folders that are written.

    `compression` is "gzip", "zlib", "zstd" or "none", by default from the name. `shards` makes that many files of even
    length; `max_rows_per_file` and `max_bytes_per_file` (before compression) make as many as it takes. `partition_by`
    names columns for `key=value` folders, and `shuffle` is the seed of a full shuffle.

    `feature_lists` names list columns to store a value a step. `payload="raw"` frames a `record` column unchanged.
    Records that we read raw are written so by default; `payload="example"` makes features of them.
    `plain=True` leaves out the annex, so that types are not kept and float64 is rounded.
    """
    return _write_table("tfrecord", data, dest, WriteOptions(**options), progress)


@public
def write_mindrecord(
    data: Any, dest: str | os.PathLike[str], *, progress: Progress = False, **options: Unpack[MindRecordKeywords]
) -> WriteResult:
    """Write any data that `write_tfrecord` takes as MindRecord, with the `.db` index that MindSpore needs.

    With `shards`, each holds consecutive rows and has its number added to `dest`. `index_fields` are by default the
    integer columns. MindRecord has no nulls: `fill_null` gives, by column, the value to write in their place.
    `append` adds the rows after those of the set at `dest`, if there is one. `shuffle` and `partition_by` are as for
    `write_tfrecord`. The result lists the shards written.
    """
    return _write_table("mindrecord", data, dest, WriteOptions(**options), progress)


@public
def write_array_record(
    data: Any, dest: str | os.PathLike[str], *, progress: Progress = False, **options: Unpack[RecordKeywords]
) -> WriteResult:
    """Write a record for each row as ArrayRecord, which Grain and TFDS read. It needs the `array-record` extra.

    `compression` is "zstd" (the default), "brotli", "snappy" or "none". All else is as for `write_tfrecord`.
    """
    return _write_table("array_record", data, dest, WriteOptions(**options), progress)


def _write_table(
    to: str, data: Any, dest: str | os.PathLike[str], options: WriteOptions, progress: Progress
) -> WriteResult:
    output = output_at(format_named(to), destination(dest, options.filesystem), options)
    with holding(output) as (output, outputs, sink):
        outputs.keep_out_of(scanned_files(data), output.likely_names)
        with streamed(data, sink, progress, options.feature_lists) as (schema, batches, rows):
            return publish(output, outputs, write_batches(output, schema, batches, sink, rows))


@public
def convert(
    source: Any,
    dest: str | os.PathLike[str],
    *,
    to: str | None = None,
    columns: Sequence[str] | None = None,
    exclude: Sequence[str] | None = None,
    rename: Mapping[str, str] | None = None,
    filter: "Filter | None" = None,
    sample: float | None = None,
    n_rows: int | None = None,
    splits: Mapping[str, float] | None = None,
    split_by: str | Sequence[str] | None = None,
    seed: int = 0,
    source_compression: str = "auto",
    resume: bool = False,
    engine: str = "threads",
    **options: Unpack[ConvertKeywords],
) -> WriteResult:
    """Convert a source in bounded memory, with a schema that fits every row. The output appears whole or not at all.

    The source is of any format that we read. `dest` is as for `write_tfrecord`. A place where the next read of the
    source would find it is refused, unless it replaces the whole source.

    `columns` or `exclude` chooses the columns, and `rename` maps old names to new ones. The rows are narrowed by
    `filter`, then by `sample` (a fraction, or a whole number of rows), and then by `n_rows`. `splits` maps names to
    fractions, and each name takes the place of `{split}` in `dest`. `split_by` names columns whose equal values stay in
    one split. The same `seed` gives the same sample and splits.

    `to` names the output's format, which by default follows from its name. `options` are the keywords of the writing
    and the reading functions. Of those that both have, `payload` is the input's and `compression` the output's.

    With `resume`, calling again after a kill writes only what is missing. `engine` may be "ray" or "spark", to run on
    a cluster. Both write a folder of parts.
    """
    check_engine(engine)
    check_filter(filter)
    reading = ReadOptions(**_among(ReadKeywords, options, compression=source_compression))
    projection = Projection(as_columns(columns), as_columns(exclude) or (), rename or {})
    subset = Subset(sample, n_rows, splits or {}, as_columns(split_by) or (), seed)
    place = destination(dest, reading.filesystem)
    format, payload = format_to_write(to, place.path), "auto"
    if format.holds_records and reading.payload in ("raw", "example", "sequence_example"):
        # The payload also settles what a table is written as. Its columns may need feature lists.
        payload = "raw" if reading.payload == "raw" else "sequence_example"
    writing = WriteOptions(**_among(WriteKeywords, options, payload=payload))
    targets = Targets.of(format, dest, subset.splits, writing)
    if not resume and engine == "threads":
        return convert_in_turn(source, reading, targets, projection, filter, subset)
    from tfr_arrow._write.tasks import convert_in_tasks

    if not subset.keeps_all:
        raise ValueError("resume and engine cannot be combined with n_rows, sample or splits, which count rows")
    [output] = targets.outputs
    output.refuse_tasks(place)
    opened = open_for_tasks(source, reading)
    return convert_in_tasks(opened, output, projection, filter, runner_for(engine, reading), resume=resume)


def check_engine(engine: str) -> None:
    if engine not in ENGINES:
        raise ValueError(f"engine must be one of {', '.join(ENGINES)}, not {engine!r}")


def runner_for(engine: str, options: ReadOptions) -> Runner:
    if engine == "threads":
        return ThreadRunner(options.workers)
    if engine == "spark":
        from tfr_arrow._engines.spark.tasks import SparkRunner

        return SparkRunner(options.threads)
    from tfr_arrow._engines.ray.tasks import RayRunner

    return RayRunner(options.threads)


def _among(keywords: type, options: Any, **changes: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if name in keywords.__annotations__} | changes
