"""A Polars expression as a row filter."""

from dataclasses import dataclass

import numpy as np
import polars as pl
import pyarrow as pa

from tfr_arrow._core.polars_frames import to_frame


@dataclass(frozen=True)
class PolarsFilter:
    """The predicate must judge each row alone."""

    predicate: pl.Expr

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self.predicate.meta.root_names()))

    def passing(self, batch: pa.RecordBatch) -> np.ndarray:
        return self._where(self.predicate, batch)

    def possible(self, constants: pa.RecordBatch) -> np.ndarray:
        return self._where(_relaxed(self.predicate, set(constants.schema.names)), constants)

    def _where(self, predicate: pl.Expr, batch: pa.RecordBatch) -> np.ndarray:
        mask = to_frame(batch).select(predicate.fill_null(False)).to_series().to_numpy()
        return np.flatnonzero(np.broadcast_to(mask, len(batch)))


def _relaxed(predicate: pl.Expr, known: set[str]) -> pl.Expr:
    """A predicate over the known columns alone that is true wherever this one is."""
    if set(predicate.meta.root_names()) <= known:
        return predicate
    operands = predicate.meta.pop()
    if len(operands) == 2:
        right, left = operands
        for join in (pl.Expr.and_, pl.Expr.or_):
            if predicate.meta.eq(join(left, right)):
                return join(_relaxed(left, known), _relaxed(right, known))
    return pl.lit(True)
