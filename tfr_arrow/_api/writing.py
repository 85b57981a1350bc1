"""`write_tfrecord`: any table as TFRecord files that TensorFlow reads and that come back exactly."""

import os
from collections.abc import Sequence
from typing import Any

from tfr_arrow._engines.scanned_files import scanned_files
from tfr_arrow._engines.tables import as_reader, known_rows
from tfr_arrow._write.plan import Target
from tfr_arrow._core.options import require_at_least, usable_cores
from tfr_arrow._write.arranging import Sink
from tfr_arrow._core.options_w import WriteOptions
from tfr_arrow._storage.destinations import destination
from tfr_arrow._storage.outputs import Overwrite, WriteResult


def write_tfrecord(
    data: Any,
    dest: str | os.PathLike[str],
    *,
    compression: str | None = None,
    compression_level: int | None = None,
    shards: int | None = None,
    max_rows_per_file: int | None = None,
    max_bytes_per_file: int | None = None,
    partition_by: str | Sequence[str] | None = None,
    feature_lists: str | Sequence[str] | None = None,
    payload: str = "auto",
    plain: bool = False,
    shuffle: int | None = None,
    overwrite: Overwrite = False,
    filesystem: Any = None,
    threads: int | None = None,
) -> WriteResult:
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
    require_at_least(1, "threads", threads)
    options = WriteOptions(
        compression=compression,
        compression_level=compression_level,
        shards=shards,
        max_rows_per_file=max_rows_per_file,
        max_bytes_per_file=max_bytes_per_file,
        partition_by=partition_by,
        feature_lists=feature_lists,
        payload=payload,
        plain=plain,
        shuffle=shuffle,
    )
    place = destination(dest, filesystem)
    target = Target.of("tfrecord", place, options)
    reader = as_reader(data)
    with target.outputs(place.store, overwrite) as outputs:
        outputs.keep_out_of(scanned_files(data), target.likely_names)
        sink = Sink(place.store, outputs.temporary, threads or usable_cores())
        return target.publish(outputs, target.write(reader.schema, reader, sink, known_rows(data)))
