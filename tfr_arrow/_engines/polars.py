"""Polars LazyFrames over scans. The only module that uses Polars' unstable plugin hook."""

from collections.abc import Iterator

import polars as pl
import pyarrow as pa
from polars.io.plugins import register_io_source

from tfr_arrow._core.decoder import Columns
from tfr_arrow._core.polars_frames import to_frame
from tfr_arrow._engines.handover import coalesced, guarded
from tfr_arrow._engines.tables import scan_label
from tfr_arrow._scan.filters.polars import PolarsFilter
from tfr_arrow._scan.plan import ScanPlan

# Each query that Polars runs takes a moment to plan, so small scans are run as one.
MOST_CELLS_AT_ONCE = 4 << 20
# The types that Polars reads from Parquet just as it takes them from Arrow.
READ_ALIKE = (
    pa.bool_(),
    pa.int8(),
    pa.int16(),
    pa.int32(),
    pa.int64(),
    pa.float32(),
    pa.float64(),
    pa.string(),
    pa.binary(),
)


def lazy_frame(plan: ScanPlan) -> pl.LazyFrame:
    """A LazyFrame that pushes each query's columns, filter and row limit down to the plan.

    A query that only counts rows still asks for a column, the one that Polars thinks cheapest. So the source has one
    more column, of nulls, which the LazyFrame drops. A request for it alone needs no decoding.
    """
    schema = to_frame(pa.Table.from_batches([], plan.schema)).schema
    blank = "tfr_arrow.row"
    while blank in schema:
        blank += "_"

    def decoded(columns: Columns, predicate: pl.Expr | None, n_rows: int | None) -> Iterator[pl.DataFrame]:
        wanted = plan.schema_of(columns)
        if predicate is not None and not predicate.meta.is_row_separable(schema=schema):
            yield to_frame(pa.Table.from_batches(plan.batches(columns, n_rows=n_rows), wanted)).filter(predicate)
            return
        if n_rows is None and (copies := _catalogued(plan, wanted)) is not None:
            yield from ((copy if predicate is None else copy.filter(predicate)).collect() for copy in copies)
            return
        # Polars means its row limit to come before its predicate.
        early = PolarsFilter(predicate) if predicate is not None and n_rows is None else None
        for frame in map(to_frame, coalesced(plan.batches(columns, early, n_rows), wanted)):
            yield frame if predicate is None or early else frame.filter(predicate)

    def frames(
        with_columns: list[str] | None, predicate: pl.Expr | None, n_rows: int | None, batch_size: int | None
    ) -> Iterator[pl.DataFrame]:
        names = [*schema, blank] if with_columns is None else with_columns
        columns = tuple(name for name in names if name != blank)
        if not columns:
            count = plan.count() if n_rows is None else sum(map(len, plan.batches((), n_rows=n_rows)))
            frame = pl.repeat(None, count, eager=True).to_frame(blank)
            yield frame if predicate is None else frame.filter(predicate)
            return
        # A query of every column also wants any feature that the sample missed, and so must fail if there is one.
        for frame in decoded(None if columns == tuple(schema) else columns, predicate, n_rows):
            if blank in names:
                frame.insert_column(names.index(blank), pl.repeat(None, len(frame), eager=True).alias(blank))
            yield frame

    return register_io_source(
        lambda *request: guarded(frames(*request)),
        schema={**schema, blank: pl.Null},
        is_pure=True,
        explain_name=scan_label(plan),
    ).drop(blank)


def _catalogued(plan: ScanPlan, wanted: pa.Schema) -> list[pl.LazyFrame] | None:
    """Scans of a catalog's Parquet files, if they have just these columns. Polars reads them faster than Arrow does."""
    columns = tuple(wanted.names)
    source = plan.for_query(columns, None).source
    is_plain = all(map(_is_read_alike, wanted.types))
    if not is_plain or source.options.progress or not source.partitions.types.keys().isdisjoint(columns):
        return None
    spans = source.container.parquet_spans(plan.splits, columns)
    if spans is None or any(len(span.names) < len(columns) for span in spans):
        return None
    scans = [
        # Parquet's statistics leave out NaN, which Polars takes for the largest number.
        pl.scan_parquet(span.path, glob=False, hive_partitioning=False, use_statistics=False)
        .slice(span.start, span.stop - span.start)
        .select(pl.col(span.names[name]).alias(name) for name in columns)
        for span in spans
    ]
    cells = sum(span.stop - span.start for span in spans) * len(columns)
    return [pl.concat(scans)] if scans and cells <= MOST_CELLS_AT_ONCE else scans


def _is_read_alike(kind: pa.DataType) -> bool:
    return _is_read_alike(kind.value_type) if pa.types.is_list(kind) else kind in READ_ALIKE
