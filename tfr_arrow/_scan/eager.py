"""Read a whole table with an exact schema, in one pass where the schema settles early.

Each chunk is decoded with the schema that fits everything so far. If a later one widens it, the chunks up to the last
one that came out too narrow are read again.
"""

import math
from contextlib import closing, suppress
from dataclasses import replace
from itertools import islice
from typing import Any

import pyarrow as pa

from tfr_arrow.errors import SchemaError
from tfr_arrow._core.decoder import Columns
from tfr_arrow._scan.decoding import Decoding
from tfr_arrow._scan.filters.arrow import RowFilter, bound_filter
from tfr_arrow._scan.inference import Inference
from tfr_arrow._scan.plan import ScanPlan, first_rows
from tfr_arrow._core.source import Source

FILTER_SAMPLE_BYTES = 256 << 10


def read_whole(source: Source, columns: Columns, expression: Any, n_rows: int | None) -> pa.Table:
    if expression is None:
        return _read_widening(ScanPlan(source, exact=False), columns, None, n_rows)
    plan = ScanPlan.of(Inference(source, None).head(FILTER_SAMPLE_BYTES))
    if not plan.exact:
        # The filter may suit only what the sample missed; if it suits nothing, the exact plan says so.
        with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError, pa.ArrowTypeError):
            row_filter = bound_filter(expression, plan.schema)
            if source.options.row_index_name not in row_filter.columns:
                return _read_widening(ScanPlan(plan.source, exact=False), columns, row_filter, n_rows)
        plan = ScanPlan.of(Inference(plan.source, None).sample(None))
    batches = plan.batches(columns, bound_filter(expression, plan.schema), n_rows)
    return pa.Table.from_batches(batches, plan.schema_of(columns))


def _read_widening(plan: ScanPlan, columns: Columns, row_filter: RowFilter | None, n_rows: int | None) -> pa.Table:
    scan_pass = plan.scan_pass(columns, row_filter, n_rows)
    if n_rows is None:
        scan_pass = replace(scan_pass, keeps_all=True, most_rows=math.inf, chunk_bytes=plan.source.largest_chunk)
    decoding = Decoding(plan.source, columns, row_filter, widen=True, puts_off=n_rows is None)
    batches: list[pa.RecordBatch] = []
    rows = stale = 0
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
        again = Decoding(final.source, columns, row_filter, widen=False)
        with closing(again.run(replace(scan_pass, quiet=True, keeps_all=False))) as results:
            fresh = list(islice(results, stale))
        if len(fresh) < stale:
            raise SchemaError("the source changed while it was being read")
        batches[:0] = [decoded.batch for decoded in fresh]
    return pa.Table.from_batches(first_rows(batches, n_rows), schema)
