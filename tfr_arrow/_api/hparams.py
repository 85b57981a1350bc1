"""`read_hparams`: the hyperparameters in TensorBoard logs."""

from typing import Any, Unpack

import pyarrow as pa

from tfr_arrow._core.options import ReadOptions, RowKeywords, public
from tfr_arrow._scan.hparams import read_logged_hparams
from tfr_arrow._scan.opening.sources import open_source

# These options shape the columns of records, and this table has none of those.
COLUMN_OPTIONS = (
    "payload", "schema", "schema_overrides", "tensors", "messages", "scalars",
    "include_file_paths", "row_index_name", "offset_name",
)  # fmt: skip


@public
def read_hparams(source: Any, **options: Unpack[RowKeywords]) -> pa.Table:
    """Read the hyperparameters in TensorBoard logs, as a table with a row for each run and a column for each of them.

    Its `run` column has the same values as the one that `read_table` gives for these logs, so the two tables can be
    joined. Options that shape the columns of records, such as `schema`, are refused.
    """
    read = ReadOptions(**options)
    for name in COLUMN_OPTIONS:
        if getattr(read, name) != getattr(ReadOptions, name):
            raise ValueError(f"{name} does not apply to read_hparams")
    return read_logged_hparams(open_source(source, read.changed(payload="event")))
