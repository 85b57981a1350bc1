"""Polars frames from scans. The only module that uses Polars' unstable plugin hook."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
from polars.io.plugins import register_io_source

from tfr_arrow.engines.foreign_threads import guarded
from tfr_arrow.options import ReadOptions
from tfr_arrow.plans.opening import open_source
from tfr_arrow.plans.scan import ScanPlan
from tfr_arrow.reading import read_table


def read_tfrecord(
    source: Any, *, columns: Sequence[str] | None = None, n_rows: int | None = None, **options: Any
) -> pl.DataFrame:
    """Read a source into a Polars DataFrame, with a schema that fits every row. See `read_table`."""
    return to_frame(read_table(source, columns=columns, n_rows=n_rows, **options))


def scan_tfrecord(source: Any, **options: Any) -> pl.LazyFrame:
    """A Polars LazyFrame over a source. Only the columns and rows that a query needs are decoded.

    The schema comes from a sample of `infer_schema_bytes`; a later record that does not fit it is a `SchemaError`.
    `options` are the fields of `ReadOptions`.
    """
    return lazy_frame(ScanPlan.sampled(open_source(source, ReadOptions(**options))))


def lazy_frame(plan: ScanPlan) -> pl.LazyFrame:
    def frames(
        with_columns: list[str] | None, predicate: pl.Expr | None, n_rows: int | None, batch_size: int | None
    ) -> Iterator[pl.DataFrame]:
        columns = None if with_columns is None else tuple(with_columns)
        # Polars means its row limit to come before its predicate.
        if predicate is not None and n_rows is None:
            yield from map(to_frame, guarded(plan.batches(columns, PolarsFilter(predicate))))
        else:
            for frame in map(to_frame, guarded(plan.batches(columns, n_rows=n_rows))):
                yield frame if predicate is None else frame.filter(predicate)

    return register_io_source(frames, schema=to_frame(pa.Table.from_batches([], plan.schema)).schema)


def to_frame(data: pa.Table | pa.RecordBatch) -> pl.DataFrame:
    if not data.num_columns:
        return pl.DataFrame(height=len(data))
    names = data.schema.names
    # Polars would rename a column called "", perhaps to another's name.
    stand_in = "_" + max(names, key=len)
    frame = pl.from_arrow(
        data.rename_columns([name or stand_in for name in names]) if "" in names else data, rechunk=False
    )
    assert isinstance(frame, pl.DataFrame)
    return frame.rename({stand_in: ""}) if "" in names else frame


@dataclass(frozen=True)
class PolarsFilter:
    predicate: pl.Expr

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self.predicate.meta.root_names()))

    def passing(self, batch: pa.RecordBatch) -> np.ndarray:
        mask = to_frame(batch).select(self.predicate).to_series().fill_null(False).to_numpy()
        return np.flatnonzero(np.broadcast_to(mask, len(batch)))

    def possible(self, constants: pa.RecordBatch) -> np.ndarray:
        if set(self.columns) <= set(constants.schema.names):
            return self.passing(constants)
        return np.arange(len(constants))
