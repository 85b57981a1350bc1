"""Read with a schema that fits every row, though only the first records are looked at beforehand.

A writer can start again, so `with_exact_plan` tries the first records' schema and, if a later one proves that too
narrow, infers from them all. A table in memory can do better: `read_whole` widens the schema as it goes, and then reads
again only the chunks up to the last one that came out too narrow.
"""

import math
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import TypeVar

import pyarrow as pa

from tfr_arrow._core.decoder import Columns, RowFilter
from tfr_arrow._core.formats import Source
from tfr_arrow._core.run import Run
from tfr_arrow._scan.decoding import Decoding, SampleMisled
from tfr_arrow._scan.filters.conditions import Filter
from tfr_arrow._scan.inference import infer
from tfr_arrow._scan.plan import ScanPlan, first_rows
from tfr_arrow.errors import SchemaError

Result = TypeVar("Result")
FIRST_GUESS_BYTES, FILTER_SAMPLE_BYTES = 4 << 20, 256 << 10
# Rows that grow more when decoded are sparse. A guess would likely fail, and full inference is cheap by comparison.
MOST_GUESSED_GROWTH = 16
FILTER_ERRORS = pa.ArrowInvalid, pa.ArrowNotImplementedError, pa.ArrowTypeError
# The first records may lack a column that a request names. If no record has it, the exact plan raises the error.
MAY_COME_LATER = SchemaError, *FILTER_ERRORS


def with_exact_plan(
    source: Source, columns: Columns, condition: "Filter | None", consume: Callable[[ScanPlan], Result]
) -> Result:
    """Call `consume` with a plan from the first records. If that proves too narrow, infer in full and call it again."""
    run = source.run or Run(source.options)
    inference = infer(source.within(run), columns if condition is None else None, first=FIRST_GUESS_BYTES)
    if not inference.exact:
        # A writer holds much of its own, and is the slower side, so large chunks would cost memory and gain nothing.
        guess = ScanPlan.of(inference).in_small_chunks()
        if inference.growth < MOST_GUESSED_GROWTH and _suits(guess, inference.columns, columns, condition):
            with suppress(SampleMisled):
                return consume(guess)
        run.start_again()
        inference = infer(inference.source, inference.columns)
    return consume(ScanPlan.of(inference).in_small_chunks())


def _suits(plan: ScanPlan, inferred: Columns, columns: Columns, condition: "Filter | None") -> bool:
    with suppress(*MAY_COME_LATER):
        plan.check_overrides(inferred)
        plan.bound(condition)
        plan.schema_of(columns)
        return True
    return False


def read_whole(source: Source, columns: Columns, condition: "Filter | None", n_rows: int | None) -> pa.Table:
    may_stop_early = n_rows is not None or (condition is not None and bool(source.partitions.types))
    shown = columns if condition is None else None
    source, is_catalogued = source.container.for_reading_whole(source, shown, may_stop_early=may_stop_early)
    if is_catalogued:
        return with_exact_plan(source, columns, condition, partial(_table, columns, condition, n_rows))
    if condition is None:
        return _read_widening(ScanPlan(source), columns, None, n_rows)
    plan = ScanPlan.of(infer(source, None, first=FILTER_SAMPLE_BYTES))
    if not plan.exact:
        with suppress(*FILTER_ERRORS):
            row_filter = plan.bound(condition)
            if row_filter and source.options.row_index_name not in row_filter.columns:
                return _read_widening(ScanPlan(plan.source), columns, row_filter, n_rows)
        plan = ScanPlan.of(infer(plan.source, None))
    return _table(columns, condition, n_rows, plan)


def _table(columns: Columns, condition: "Filter | None", n_rows: int | None, plan: ScanPlan) -> pa.Table:
    batches = plan.batches(columns, plan.bound(condition), n_rows, keeps_all=n_rows is None)
    return pa.Table.from_batches(batches, plan.schema_of(columns))


def _read_widening(plan: ScanPlan, columns: Columns, row_filter: RowFilter | None, n_rows: int | None) -> pa.Table:
    scan_pass = plan.scan_pass(columns, row_filter, n_rows)
    if n_rows is None:
        scan_pass = replace(scan_pass, keeps_all=True, most_rows=math.inf, chunk_bytes=plan.source.largest_chunk)
    decoding = Decoding(plan.source, columns, row_filter, widen=True, defers=n_rows is None, most_passing=n_rows)
    batches: list[pa.RecordBatch] = []
    rows = stale = 0  # The first `stale` chunks were decoded with too narrow a schema.
    basis = decoding.basis
    with closing(decoding.run(scan_pass)) as results:
        for decoded in results:
            if decoding.basis != basis:
                stale, batches = stale + len(batches), []
            basis = decoding.basis
            if decoded.batch is not None and decoded.basis == basis:
                batches.append(decoded.batch)
            else:
                stale, batches = stale + len(batches) + 1, []
            rows += len(decoded.batch or ())
            if n_rows is not None and rows >= n_rows:
                break
    final = ScanPlan(replace(plan.source, decoder=decoding.decoder), exact=n_rows is None and row_filter is None)
    schema = final.schema_of(columns)
    if final.exact:
        final.check_overrides(columns)
    if stale:
        again = Decoding(final.source, columns, row_filter, widen=False, most_passing=n_rows)
        with closing(again.run(replace(scan_pass, source=plan.source.quietly(), keeps_all=False))) as results:
            fresh = list(islice(results, stale))
        if len(fresh) < stale:
            raise SchemaError("the source changed while it was being read")
        batches[:0] = [decoded.batch for decoded in fresh]
    return pa.Table.from_batches(first_rows(batches, n_rows), schema)
