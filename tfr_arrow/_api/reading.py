"""The functions that read a source into Arrow or Polars.

Each takes a `source` (a path, URI, folder, glob, `name@N` shard set, `.list_tfrecord` manifest, a list of those, or a
binary file object) and, as keywords, the fields of `ReadOptions`.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Unpack

import pyarrow as pa

from tfr_arrow._core.options import ReadKeywords, ReadOptions, public, require_at_least
from tfr_arrow._engines.handover import guarded
from tfr_arrow._scan.decoding import refuse_conflicts
from tfr_arrow._scan.dividing.selections import plan_of
from tfr_arrow._scan.dividing.sharding import Rank, Sharding
from tfr_arrow._scan.exact import read_whole, with_exact_plan
from tfr_arrow._scan.filters.conditions import Filter, check_filter
from tfr_arrow._scan.inference import infer
from tfr_arrow._scan.opening.pipes import read_head
from tfr_arrow._scan.opening.sources import open_source
from tfr_arrow._scan.plan import ScanPlan, as_columns
from tfr_arrow.errors import SchemaError

if TYPE_CHECKING:
    import polars as pl


@public
def read_table(
    source: Any,
    *,
    columns: Sequence[str] | None = None,
    filter: "Filter | None" = None,
    n_rows: int | None = None,
    **options: Unpack[ReadKeywords],
) -> pa.Table:
    """Read a source into a pyarrow Table. The types are inferred from all the rows that are read.

    - `columns` chooses the columns and their order. Other features are not decoded.
    - `filter` keeps the rows that meet a condition: a pyarrow expression, a Polars expression, or SQL such as `"label =
      1"`.
    - `n_rows` stops the read once that many rows have been kept.
    """
    require_at_least(0, "n_rows", n_rows)
    check_filter(filter)
    read = partial(read_whole, columns=as_columns(columns), condition=filter, n_rows=n_rows)
    return read_head(source, ReadOptions(**options), n_rows, read)


@public
def read_tfrecord(
    source: Any,
    *,
    columns: Sequence[str] | None = None,
    filter: "Filter | None" = None,
    n_rows: int | None = None,
    **options: Unpack[ReadKeywords],
) -> "pl.DataFrame":
    """Read a source of any format into a Polars DataFrame. The arguments are those of `read_table`."""
    from tfr_arrow._core.polars_frames import to_frame  # Polars is slow to import.

    return to_frame(read_table(source, columns=columns, filter=filter, n_rows=n_rows, **options))


@public
def read_batches(
    source: Any,
    *,
    columns: Sequence[str] | None = None,
    filter: "Filter | None" = None,
    n_rows: int | None = None,
    batch_size: int | None = None,
    shard: tuple[int, int] | None = None,
    **options: Unpack[ReadKeywords],
) -> pa.RecordBatchReader:
    """Read a source one batch at a time, so that it need not fit in memory.

    - `columns`, `filter` and `n_rows` are as for `read_table`.
    - `batch_size` is the number of rows in every batch but the last. By default, a batch holds a few megabytes.
    - `shard=(index, count)` divides the rows into `count` parts and reads one of them. `filter` and `n_rows` then apply
      within that part.

    The types are inferred from a sample, whose size is `infer_schema_bytes`. A later record that does not fit them
    raises `SchemaError`.
    """
    require_at_least(0, "n_rows", n_rows)
    require_at_least(1, "batch_size", batch_size)
    check_filter(filter)
    wanted, part = as_columns(columns), Rank.of(shard)
    opened = open_source(source, ReadOptions(**options))
    plan = ScanPlan.sampled(opened, wanted if filter is None else None, keeps=part.total == 1 and n_rows is None)
    row_filter = plan.bound(filter)
    if part.total > 1:
        # Files that the filter rules out would make some parts short, so they are dropped unless rows are numbered.
        splits = plan.pruned(plan.splits, row_filter if plan.source.options.row_index_name is None else None)
        plan = plan_of(plan, Sharding(plan.source, [split.file for split in splits], wanted).selections(part))
    batches = plan.batches(wanted, row_filter, n_rows)
    return pa.RecordBatchReader.from_batches(
        plan.schema_of(wanted), guarded(rebatched(batches, batch_size) if batch_size else batches)
    )


@public
def infer_schema(source: Any, **options: Unpack[ReadKeywords]) -> pa.Schema:
    """Read every record of a source, and return the schema that fits them all."""
    plan = ScanPlan.of(infer(open_source(source, ReadOptions(**options)), None, quiet=False))
    refuse_conflicts(plan.source.decoder, None)
    return plan.schema


@public
def count(source: Any, *, filter: "Filter | None" = None, **options: Unpack[ReadKeywords]) -> int:
    """Count the rows of a source, or those that meet `filter`. The CRCs of every record that is read are checked."""
    check_filter(filter)
    opened = open_source(source, ReadOptions(**options))
    if filter is None:
        return ScanPlan(opened, exact=False).count()
    return with_exact_plan(opened, (), filter, lambda plan: plan.count(plan.bound(filter)))


def rebatched(batches: Iterable[pa.RecordBatch], size: int) -> Iterator[pa.RecordBatch]:
    held: list[pa.RecordBatch] = []
    room = size
    for batch in batches:
        while len(batch) >= room:
            yield _joined([*held, batch.slice(0, room)]) if held else batch.slice(0, room)
            batch, held, room = batch.slice(room), [], size
        if len(batch):
            held.append(batch)
            room -= len(batch)
    if held:
        yield _joined(held)


def _joined(batches: list[pa.RecordBatch]) -> pa.RecordBatch:
    try:
        return pa.concat_batches(batches)
    except (pa.ArrowInvalid, pa.ArrowCapacityError) as error:
        table = pa.Table.from_batches(batches)
        name = max(table.column_names, key=lambda name: table[name].nbytes)
        if table[name].nbytes < 2**31 - 1:
            raise SchemaError(f"{len(table):,} rows do not fit in one batch ({error}); lower batch_size") from None
        raise SchemaError(
            f"column {name!r} has more than 2 GiB in {len(table):,} rows, which is too much for one batch of its type; "
            "lower batch_size, or make the column large_binary, large_string or large_list in schema_overrides"
        ) from None
