"""Write a scan as TFRecord: by copying its records where their columns stay the same, and otherwise by encoding."""

from contextlib import closing
from dataclasses import replace
from typing import Any

from tfr_arrow._core.decoder import Columns
from tfr_arrow._scan.filters.arrow import bound_filter
from tfr_arrow._scan.plan import ScanPlan
from tfr_arrow._write.copying import changes_columns, copied, keeps_records
from tfr_arrow._formats.record_writer import encoded
from tfr_arrow._write.arranging import Part, Sink, write_records
from tfr_arrow._core.options_w import WriteOptions
from tfr_arrow._payloads.origins import writes_raw


def write_scan(
    plan: ScanPlan, columns: Columns, expression: Any, options: WriteOptions, sink: Sink, name: str = ""
) -> list[Part]:
    """`name` is the output file's."""
    source = plan.source
    if keeps_records(source, columns, options):
        return write_records(copied(plan, expression, options.partition_by), options, sink)
    row_filter = None if expression is None else bound_filter(expression, plan.schema)
    stays_a_log = source.decoder.payload == "event" and (row_filter is not None or "tfevents" in name)
    if stays_a_log and not changes_columns(source, columns, options):
        from tfr_arrow._write.event_logs import write_log  # pyarrow.compute is slow to load.

        return write_log(plan, row_filter, options, sink)
    schema = plan.schema_of(columns)
    is_raw = writes_raw(schema, options, from_features=source.decoder.payload != "raw")
    options = replace(options, payload="raw" if is_raw else "sequence_example")
    with closing(plan.batches(columns, row_filter)) as batches:
        return write_records(encoded(schema, batches, options, sink.threads), options, sink)
