"""Polars LazyFrames over scans. The only module that uses Polars' unstable plugin hook."""

from collections.abc import Iterator

import polars as pl
import pyarrow as pa
from polars.io.plugins import register_io_source

from tfr_arrow._core.polars_frames import to_frame
from tfr_arrow._engines.handover import coalesced, guarded
from tfr_arrow._engines.tables import scan_label
from tfr_arrow._scan.filters.polars import PolarsFilter
from tfr_arrow._scan.plan import ScanPlan


def lazy_frame(plan: ScanPlan) -> pl.LazyFrame:
    schema = to_frame(pa.Table.from_batches([], plan.schema)).schema

    def frames(
        with_columns: list[str] | None, predicate: pl.Expr | None, n_rows: int | None, batch_size: int | None
    ) -> Iterator[pl.DataFrame]:
        columns = None if with_columns is None else tuple(with_columns)
        wanted = plan.schema_of(columns)
        if predicate is not None and not predicate.meta.is_row_separable(schema=schema):
            yield to_frame(pa.Table.from_batches(plan.batches(columns, n_rows=n_rows), wanted)).filter(predicate)
            return
        # Polars means its row limit to come before its predicate.
        early = PolarsFilter(predicate) if predicate is not None and n_rows is None else None
        for frame in map(to_frame, coalesced(plan.batches(columns, early, n_rows), wanted)):
            yield frame if predicate is None or early else frame.filter(predicate)

    return register_io_source(
        lambda *request: guarded(frames(*request)), schema=schema, is_pure=True, explain_name=scan_label(plan)
    )
