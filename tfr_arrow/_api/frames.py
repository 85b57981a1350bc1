"""Read a source into pandas, which is not a dependency."""

from collections.abc import Sequence
from typing import Any, Unpack

from tfr_arrow._api.reading import read_table
from tfr_arrow._core.options import ReadKeywords, public
from tfr_arrow._engines.pandas import frame_of
from tfr_arrow._scan.filters.conditions import Filter


@public
def read_pandas(
    source: Any,
    *,
    columns: Sequence[str] | None = None,
    filter: "Filter | None" = None,
    n_rows: int | None = None,
    **options: Unpack[ReadKeywords],
) -> Any:
    """Read a source into a pandas DataFrame, in which each tensor is a NumPy array of its shape. See `read_table`.

    The arrays may be read-only views of Arrow's memory. Writing the frame keeps their shapes.
    """
    return frame_of(read_table(source, columns=columns, filter=filter, n_rows=n_rows, **options))
