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
    """The hyperparameters in TensorBoard logs: a row for each run, with `run` and a column for each hyperparameter.

    `run` is as `read_table` gives it for the same source, so the two tables join on it.
    """
    read = ReadOptions(**options)
    for name in COLUMN_OPTIONS:
        if getattr(read, name) != getattr(ReadOptions, name):
            raise ValueError(f"{name} does not apply to read_hparams")
    return read_logged_hparams(open_source(source, read.changed(payload="event")))
