"""`convert`: from one format to another, streaming, with an exact schema."""

import os
import re
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import fields, replace
from typing import Any

import pyarrow as pa

from tfr_arrow._formats.columnar.sources import ColumnarSource, open_convertible
from tfr_arrow._write.plan import Target, scanned
from tfr_arrow._core.options import ReadOptions
from tfr_arrow._core.decoder import Columns
from tfr_arrow._scan.exact import with_exact_plan
from tfr_arrow._scan.plan import ScanPlan
from tfr_arrow._write.copying import keeps_records
from tfr_arrow._write.arranging import Sink
from tfr_arrow._core.options_w import WriteOptions
from tfr_arrow._api.reading import as_columns
from tfr_arrow._storage.destinations import destination
from tfr_arrow._storage.outputs import OutputSet, Overwrite, WriteResult

FORMAT_BY_NAME = {
    "parquet": r"\.(parquet|pq)/?$",
    "ipc": r"\.(arrow|ipc|feather)/?$",
    "mindrecord": r"\.(mindrecord|mr)/?$",
    "tfrecord": r"\.(tfrecords?|tfrec|tfr|records?)([-.][^/]*)?/?$|tfevents[^/]*$",
}
WRITE_OPTIONS = [field.name for field in fields(WriteOptions) if field.name != "payload"]
MINDRECORD_OPTIONS = ("index_fields", "page_size", "header_size", "description", "statistics", "fill_null", "append")


def convert(
    source: Any,
    dest: str | os.PathLike[str],
    *,
    to: str | None = None,
    columns: Sequence[str] | None = None,
    filter: Any = None,
    source_compression: str = "auto",
    overwrite: Overwrite = False,
    resume: bool = False,
    engine: str = "threads",
    **options: Any,
) -> WriteResult:
    """Convert a source in bounded memory, with a schema that fits every row. The output appears whole or not at all.

    The source is TFRecord, MindRecord, Parquet or Arrow IPC. `dest` is as for `write_tfrecord`. A place where the next
    read of the source would find it is refused, unless it replaces the whole source.

    `to` is "parquet", "ipc", "tfrecord" or "mindrecord", by default from its name. `options` are the keywords of
    `write_tfrecord` or `write_mindrecord`, and the fields of `ReadOptions`. Of those that both sides have, `payload` is
    the input's and `compression` the output's.
    """
    mindrecord = {name: value for name in MINDRECORD_OPTIONS if (value := options.pop(name, None)) not in (None, False)}
    writing = WriteOptions(**{name: options.pop(name) for name in WRITE_OPTIONS if name in options})
    reading = ReadOptions(compression=source_compression, **options)
    place = destination(dest, reading.filesystem)
    to, wanted, in_parts = _format_of(to, place.path), as_columns(columns), resume or engine != "threads"
    if in_parts:
        place.refuse_standard_output("resume or Ray")
    if in_parts and (writing.shuffle is not None or place.agreed_shards(writing.shards) or to == "mindrecord"):
        raise ValueError("resume and engine cannot be combined with shuffle, shards or writing MindRecord")
    if to == "mindrecord":
        writing.refuse_all_but(("shards",), to)
        return _to_mindrecord(
            source, dest, wanted, filter, reading, {**mindrecord, "shards": writing.shards, "overwrite": overwrite}
        )
    for name in mindrecord:
        raise ValueError(f"{name} does not apply to writing {to}")
    if to == "tfrecord" and reading.payload in ("raw", "example", "sequence_example"):
        # The payload also settles what a table is written as. Its columns may need feature lists.
        writing = replace(writing, payload="raw" if reading.payload == "raw" else "sequence_example")
    target = Target.of(to, place, writing)
    if in_parts:
        from tfr_arrow._write.tasks import convert_in_parts

        return convert_in_parts(
            source, reading, place.store, target, wanted, filter, resume=resume, engine=engine, overwrite=overwrite
        )
    # This comes first because it finishes an interrupted write, whose files may be the source too.
    with target.outputs(place.store, overwrite) as outputs:
        return _to_target(source, target, outputs, wanted, filter, reading)


def _format_of(to: str | None, path: str) -> str:
    named = (to for to, pattern in FORMAT_BY_NAME.items() if re.search(pattern, path, re.IGNORECASE))
    to = next(named, "parquet" if path.endswith("/") else None) if to is None else to.lower()
    if to is None or to not in FORMAT_BY_NAME:
        raise ValueError(f"cannot tell what to write to {path!r}: pass to= (--to), one of {', '.join(FORMAT_BY_NAME)}")
    return to


def _to_target(
    source: Any, target: Target, outputs: OutputSet, columns: Columns, expression: Any, options: ReadOptions
) -> WriteResult:
    sink = Sink(outputs.store, outputs.temporary, options.workers)
    opened = open_convertible(source, options)
    outputs.keep_out_of(opened.files, target.likely_names)
    if isinstance(opened, ColumnarSource):
        with closing(opened.batches(columns, expression)) as batches:
            rows = opened.rows if expression is None else None
            return target.publish(outputs, target.write(opened.schema_of(columns), batches, sink, rows))

    def write(plan: ScanPlan) -> WriteResult:
        outputs.discard()
        return target.publish(outputs, target.write_scan(plan, columns, expression, sink))

    copies = target.to == "tfrecord" and keeps_records(opened, columns, target.options)
    return with_exact_plan(opened, target.options.partition_by if copies else columns, expression, write)


def _to_mindrecord(
    source: Any, dest: Any, columns: Columns, expression: Any, options: ReadOptions, keywords: Mapping[str, Any]
) -> WriteResult:
    from tfr_arrow._formats.mindrecord.output import write_mindrecord_batches

    def write(schema: pa.Schema, batches: Any) -> WriteResult:
        with closing(batches):
            return write_mindrecord_batches(
                schema, batches, dest, opened.files, filesystem=options.filesystem, threads=options.threads, **keywords
            )

    opened = open_convertible(source, options)
    if isinstance(opened, ColumnarSource):
        return write(opened.schema_of(columns), opened.batches(columns, expression))
    return with_exact_plan(
        opened, columns, expression, lambda plan: write(plan.schema_of(columns), scanned(plan, columns, expression))
    )
