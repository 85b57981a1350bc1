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
    """Write a table as TFRecord, with a record for each row. The output appears whole or not at all.

    - `data` is a pyarrow Table, RecordBatch, reader or Dataset, a Polars DataFrame or LazyFrame, a pandas DataFrame,
      anything with `__arrow_c_stream__`, a dict of columns, or any iterable of dicts, batches or frames.
    - `dest` is a file, `name@N` for N shards, a folder if it ends in `/`, or `-` for standard output.
    - `progress=True` shows a bar. It may also be a function, which is called with the bytes done and their total.
    - `compression` is "gzip", "zlib", "zstd" or "none". By default it follows from the ending of `dest`.
    """
    return _write_table("tfrecord", data, dest, WriteOptions(**options), progress)


@public
def write_mindrecord(
    data: Any, dest: str | os.PathLike[str], *, progress: Progress = False, **options: Unpack[MindRecordKeywords]
) -> WriteResult:
    """Write a table as MindRecord, with the `.db` index that MindSpore needs beside each file.

    `data` and `progress` are as for `write_tfrecord`. With `shards`, each file holds consecutive rows, and is named
    `dest` followed by its number. MindRecord cannot store nulls, so a column that has some needs a value in
    `fill_null`.
    """
    return _write_table("mindrecord", data, dest, WriteOptions(**options), progress)


@public
def write_array_record(
    data: Any, dest: str | os.PathLike[str], *, progress: Progress = False, **options: Unpack[RecordKeywords]
) -> WriteResult:
    """Write a table as ArrayRecord, which Grain and TFDS read. This needs the `array-record` extra.

    `compression` is "zstd" (the default), "brotli", "snappy" or "none". The other arguments are as for
    `write_tfrecord`.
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
    """Convert a source of any format to another, a little at a time. The output appears whole or not at all.

    - `dest` is as for `write_tfrecord`. It may replace the source, but may not lie where reading the source would find
      it.
    - `to` is the output's format: "tfrecord", "mindrecord", "array_record", "parquet", "ipc", "csv", "jsonl" or
      "huggingface". By default it follows from the name of `dest`.
    - `columns` names the columns to keep, or `exclude` those to leave out. `rename` maps old names to new ones.
    - `filter` keeps the rows that meet a condition. Then `sample` keeps a random fraction or number of those, and then
      `n_rows` keeps the first ones.
    - `splits`, such as `{"train": 0.9, "val": 0.1}`, divides the rows at random. Each name replaces `{split}` in
      `dest`. Rows that have the same values in the columns `split_by` go to the same split.
    - `seed` decides the sample and the splits, so the same seed gives the same rows.
    - `source_compression` is the source's compression, and `compression` is the output's. `payload` describes the
      source.
    - `resume=True` keeps finished files, so that calling again after an interruption writes only the rest.
    - `engine="ray"` or `"spark"` runs on a cluster. With that or `resume`, `dest` must be a folder.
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
