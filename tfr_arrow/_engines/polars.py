"""Polars LazyFrames over scans. The only module that uses Polars' unstable plugin hook."""

from collections.abc import Iterator, Sequence
from typing import Any, Unpack

import polars as pl
import pyarrow as pa
from polars.io.plugins import register_io_source

from tfr_arrow._core.options import ReadKeywords, ReadOptions, public
from tfr_arrow._core.polars_frames import to_frame
from tfr_arrow._engines.handover import coalesced, guarded
from tfr_arrow._engines.tables import scan_label
from tfr_arrow._formats.mindrecord.format import require_mindrecord
from tfr_arrow._scan.filters.polars import PolarsFilter
from tfr_arrow._scan.opening.sources import open_source
from tfr_arrow._scan.plan import ScanPlan, as_columns


@public
def scan_tfrecord(
    source: Any, *, columns: Sequence[str] | None = None, **options: Unpack[ReadKeywords]
) -> pl.LazyFrame:
    """A Polars LazyFrame over a source. Only the columns and rows that a query needs are decoded.

    The schema comes from a sample of `infer_schema_bytes`; a later record that does not fit it is a `SchemaError`.
    With `columns`, only those exist, and other features are no concern. `options` are the fields of `ReadOptions`.
    """
    return lazy_frame(ScanPlan.for_engine(open_source(source, ReadOptions(**options)), as_columns(columns)))


@public
def scan_mindrecord(
    source: Any, *, columns: Sequence[str] | None = None, **options: Unpack[ReadKeywords]
) -> pl.LazyFrame:
    """A Polars LazyFrame over MindRecord files. See `scan_tfrecord`."""
    opened = require_mindrecord(open_source(source, ReadOptions(**options)))
    return lazy_frame(ScanPlan.for_engine(opened, as_columns(columns)))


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
