"""Arrow data as Polars frames."""

import polars as pl
import pyarrow as pa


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
