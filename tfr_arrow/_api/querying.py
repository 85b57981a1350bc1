"""The functions that open a source for an engine to query. Each imports its engine, which is slow, only when called."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Unpack

from tfr_arrow._core.options import ReadKeywords, ReadOptions, public, require_at_least
from tfr_arrow._engines.dataset import FRAGMENT_BYTES
from tfr_arrow._scan.dividing.parts import Parts
from tfr_arrow._scan.opening.sources import open_source
from tfr_arrow._scan.plan import ScanPlan, as_columns

if TYPE_CHECKING:
    import polars as pl

    from tfr_arrow._engines.dataset.datasets import RecordDataset


@public
def scan_tfrecord(
    source: Any, *, columns: Sequence[str] | None = None, **options: Unpack[ReadKeywords]
) -> "pl.LazyFrame":
    """Open a source of any format as a Polars LazyFrame. A query decodes only the columns and rows that it needs.

    The types are inferred from a sample, whose size is `infer_schema_bytes`. A later record that does not fit them
    raises `SchemaError`. If you give `columns`, the frame has only those, and other features are ignored.
    """
    from tfr_arrow._engines.polars import lazy_frame

    return lazy_frame(ScanPlan.for_engine(open_source(source, ReadOptions(**options)), as_columns(columns), keeps=True))


@public
def scan_mindrecord(
    source: Any, *, columns: Sequence[str] | None = None, **options: Unpack[ReadKeywords]
) -> "pl.LazyFrame":
    """Open MindRecord files as a Polars LazyFrame. This is `scan_tfrecord`, except that it refuses other formats."""
    from tfr_arrow._engines.polars import lazy_frame
    from tfr_arrow._formats.mindrecord.format import require_mindrecord

    opened = require_mindrecord(open_source(source, ReadOptions(**options)))
    return lazy_frame(ScanPlan.for_engine(opened, as_columns(columns), keeps=True))


@public
def dataset(
    source: Any,
    *,
    columns: Sequence[str] | None = None,
    fragment_bytes: int = FRAGMENT_BYTES,
    **options: Unpack[ReadKeywords],
) -> "RecordDataset":
    """Open a source as a `pyarrow.dataset.Dataset`, which pyarrow, DuckDB, Polars and DataFusion can query.

    The types and `columns` work as in `scan_tfrecord`. An uncompressed file of more than `fragment_bytes` is divided
    into several fragments, which an engine can read in parallel.
    """
    from tfr_arrow._engines.dataset.datasets import RecordDataset

    require_at_least(1, "fragment_bytes", fragment_bytes)
    plan = ScanPlan.for_engine(open_source(source, ReadOptions(**options)), as_columns(columns), keeps=True)
    return RecordDataset(Parts(plan, fragment_bytes))
