"""`rewrite`, which changes a dataset and leaves everything else as it was."""

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Unpack

from tfr_arrow._api.writing import check_engine, runner_for
from tfr_arrow._core.options import ReadOptions, RowKeywords, public
from tfr_arrow._scan.filters.conditions import Filter, check_filter, row_value
from tfr_arrow._scan.plan import as_columns
from tfr_arrow._storage.outputs import WriteResult
from tfr_arrow._write.editing import Changes
from tfr_arrow._write.mirroring import place_for
from tfr_arrow._write.rewriting import rewrite_source

if TYPE_CHECKING:
    import polars as pl


@public
def rewrite(
    source: Any,
    dest: str | os.PathLike[str],
    *,
    set: "Mapping[str, pl.Expr | str] | None" = None,
    drop: Sequence[str] | None = None,
    filter: "Filter | None" = None,
    overwrite: bool = False,
    resume: bool = False,
    engine: str = "threads",
    **options: Unpack[RowKeywords],
) -> WriteResult:
    """Change some features or rows of TFRecord or ArrayRecord files, and leave everything else as it was.

    - `dest` is a folder, or a file if the source is one file. With `overwrite=True` it may be the source itself.
    - `set` maps a column's name to its new value, as a Polars expression or as SQL such as `"label + 1"`.
    - `drop` names the columns to remove.
    - `filter` keeps the rows that meet a condition. Both it and `set` see the old values.
    - `resume` and `engine` are as for `convert`.

    The files keep their names, folders and compression, the rows keep their order, and every other feature keeps its
    bytes. In a TFDS folder, the metadata is brought up to date.
    """
    check_engine(engine)
    check_filter(filter)
    reading = ReadOptions(**options)
    if reading.split is not None:
        raise ValueError("rewrite keeps all the splits of a TFDS folder; to single one out, use the column 'split'")
    if reading.row_index_name is not None or not reading.scalars:
        raise ValueError(f"{'row_index_name' if reading.scalars else 'scalars=False'} does not apply to rewrite")
    if not isinstance(set or {}, Mapping):
        raise TypeError(f"set maps names to expressions, as {{'label': 'label + 1'}} does, not {set!r}")
    changes = Changes({name: row_value(value) for name, value in (set or {}).items()}, as_columns(drop) or (), filter)
    runner = runner_for(engine, reading) if resume or engine != "threads" else None
    place = place_for(source, dest, reading.filesystem)
    return rewrite_source(source, place, changes, reading, runner, overwrite=overwrite, resume=resume)
