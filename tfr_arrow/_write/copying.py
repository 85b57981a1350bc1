"""Copy records without decoding them. Only the annex's schema moves, to the first record of each new file."""

from collections.abc import Generator
from contextlib import closing
from dataclasses import replace

import numpy as np
import pyarrow as pa

from tfr_arrow._core.decoder import RowFilter
from tfr_arrow._core.formats import Source
from tfr_arrow._core.options import WriteOptions
from tfr_arrow._core.outputs import Output
from tfr_arrow._core.passes import Outcome, Pass
from tfr_arrow._core.records import Records, Rows
from tfr_arrow._payloads.example.decoder import stored_hints, stored_schemas
from tfr_arrow._payloads.example.hints import NO_HINTS, Hints, schema_field
from tfr_arrow._payloads.example.survey import Keys, Survey
from tfr_arrow._payloads.example.tape import Locator
from tfr_arrow._payloads.framed import Framed
from tfr_arrow._payloads.layouts import take_rows
from tfr_arrow._scan.decoding import SampleMisled
from tfr_arrow._scan.extras import Extras
from tfr_arrow._scan.plan import ScanPlan
from tfr_arrow._write.folders import check_keys
from tfr_arrow._write.projection import Projection
from tfr_arrow.errors import SchemaError


def changes_columns(source: Source, projection: Projection, options: WriteOptions) -> bool:
    read = source.options
    changes = [read.schema, read.schema_overrides, read.tensors, read.messages]
    changes += [read.include_file_paths, read.row_index_name, read.offset_name]
    return any(change is not None for change in changes) or bool(options.feature_lists) or not projection.keeps_all


def keeps_records(source: Source, projection: Projection, output: Output) -> bool:
    """Whether the records can be copied as they are, because no option changes their columns."""
    read, decoder, options = source.options, source.decoder, output.options
    if changes_columns(source, projection, options) or not (source.format.holds_records and output.holds_records):
        return False
    if not decoder.one_row_per_record:  # An event's run is not in its record.
        return False
    # Folders' values become features, and payload="example" leaves feature lists out.
    alters_examples = bool(source.partitions.types) or options.plain or not read.scalars or read.payload == "example"
    return not (decoder.reads_examples and alters_examples)


def copied(
    plan: ScanPlan, row_filter: RowFilter | None, keys: tuple[str, ...], beside: tuple[str, ...], n_rows: int | None
) -> tuple[Generator[pa.RecordBatch, None, None], bytes]:
    """Batches of framed records, followed by the columns `keys` and `beside`, and the schema for each new file.

    `keys` name the output's folders. Reading may stop after `n_rows`.
    Raises `SampleMisled`, as the records are drawn, if the plan's schema or annex proves incomplete.
    """
    source, decoder = plan.source, plan.source.decoder
    needed = tuple(dict.fromkeys([*keys, *beside, *(row_filter.columns if row_filter else ())]))
    check_keys(plan.schema_of(needed), keys)
    if source.options.payload != "raw" and (lost := [key for key in source.partitions.types if key not in keys]):
        raise SchemaError(
            f"the column {lost[0]!r} is in the folders' names only, and these records have no place for it; keep the "
            f"folders with partition_by={lost[0]!r} (--partition-by), or pass payload='raw' to copy the records alone"
        )
    hints = decoder.findings.hints if isinstance(decoder.findings, Survey) else NO_HINTS
    for clash in hints.clashes.values():
        raise clash

    def work(rows: Rows) -> Outcome:
        assert isinstance(rows, Records)
        outcome, added = Outcome(0, problems=[]), []
        if decoder.reads_examples:
            rows = _without_schemas(rows, hints, outcome)
        if needed:
            located = decoder.locate(rows, needed)
            fitted = decoder.learn(located.findings)
            if fitted.schema(needed) != decoder.schema(needed):
                raise SampleMisled("a record does not fit the schema of the first ones")
            rows, outcome.problems = as_stored(rows, located.rows), [*outcome.problems, *located.problems]
            batch = Extras.of(source, fitted.schema(needed), needed).added_to(fitted.build(located, needed), rows)
            passing = row_filter.passing(batch.select(row_filter.columns)) if row_filter else np.arange(len(rows))
            rows = rows.take(passing)
            added = take_rows(batch.select([*keys, *beside]), passing).columns
        records = Framed.of_spans(rows.data, rows.starts, rows.ends, frame=True)
        value = pa.RecordBatch.from_arrays([records.to_batch().column(0), *added], ["", *keys, *beside])
        return replace(outcome, rows=len(rows), value=value, size=len(records.data))

    def chunks() -> Generator[pa.RecordBatch, None, None]:
        scan_pass = replace(plan.scan_pass(needed, row_filter, n_rows), chunk_bytes=Pass.chunk_bytes)
        with closing(scan_pass.run(work)) as outcomes:
            yield from (outcome.value for outcome in outcomes)

    return chunks(), schema_field(hints.stored()) if hints.columns else b""


def as_stored(rows: Records, kept: Rows) -> Records:
    """The original bytes of the records that a decoder `kept`. Its own copies may have been rewritten."""
    if len(kept) == len(rows):
        return rows
    return rows.take(
        np.flatnonzero(np.isin(rows.file_numbers << 32 | rows.numbers, kept.file_numbers << 32 | kept.numbers))
    )


def _without_schemas(rows: Records, hints: Hints, outcome: Outcome) -> Records:
    keys = Keys()
    tape = Locator(keys, np.zeros(len(keys), np.int64), False, True, len(keys)).tape(rows)
    if hints.merged(stored_hints(tape)) is not hints:
        raise SampleMisled("a record carries a schema that the first ones did not")
    rows, outcome.problems = as_stored(rows, tape.records), tape.problems
    ends = rows.ends.copy()
    for row, stored in stored_schemas(tape):
        # If another tool has moved the schema from the record's end, it stays. It agrees with the one that we add.
        if rows.payload(row).endswith(field := schema_field(stored)):
            ends[row] -= len(field)
    return replace(rows, ends=ends)
