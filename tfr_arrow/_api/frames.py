"""Read a source into pandas, which is not a dependency."""

from collections.abc import Sequence
from typing import Any, Unpack

from tfr_arrow._api.reading import read_table
from tfr_arrow._core.options import ReadKeywords, public
from tfr_arrow._engines.pandas import frame_of
from tfr_arrow._scan.filters.conditions import Filter
from tfr_arrow.errors import needing


@public
def read_pandas(
    source: Any,
    *,
    columns: Sequence[str] | None = None,
    filter: "Filter | None" = None,
    n_rows: int | None = None,
    **options: Unpack[ReadKeywords],
) -> Any:
    """Read a source into a pandas DataFrame. The arguments are those of `read_table`, and pandas must be installed.

    Each cell of a tensor column is a NumPy array of the tensor's shape, which may be read-only. Writing the frame again
    keeps the shapes.
    """
    with needing("pandas", "read_pandas"):
        import pandas  # noqa: F401
    return frame_of(read_table(source, columns=columns, filter=filter, n_rows=n_rows, **options))
