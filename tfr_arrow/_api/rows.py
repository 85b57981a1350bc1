"""Rows by their numbers, for Grain and for PyTorch's map-style loader."""

from collections.abc import Sequence
from typing import Any, Unpack

from tfr_arrow._core.options import ReadKeywords, ReadOptions, public
from tfr_arrow._scan.opening.sources import open_source
from tfr_arrow._scan.plan import as_columns
from tfr_arrow._scan.rows.sequence import RandomAccess


@public
def random_access(
    source: Any, *, columns: Sequence[str] | None = None, **options: Unpack[ReadKeywords]
) -> RandomAccess:
    """Open a source as a sequence whose rows are read by number, for Grain or PyTorch's `DataLoader`.

    `rows[i]` is a dict, and `rows.take(indices)` is a table. Each reads only those records, and checks their CRCs. The
    sequence can be pickled.

    The records' offsets come from a catalog or from `.idx` files. Without those, this call reads the source once to
    find them. A compressed source is refused, unless a catalog has a copy of the columns.
    """
    return RandomAccess(open_source(source, ReadOptions(**options)), as_columns(columns))
