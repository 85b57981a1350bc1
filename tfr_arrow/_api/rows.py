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
    """A sequence of the source's rows, which can be pickled, and shared by threads and forked processes.

    `rows[i]` is a dict, `rows.__getitems__(indices)` a list of dicts, and `rows.take(indices)` a table. Each reads only
    those records, and checks their CRCs. Offsets come from a catalog or from `.idx` files, and are otherwise found now,
    in one pass. A compressed source is refused, unless a catalog holds the columns.
    """
    return RandomAccess(open_source(source, ReadOptions(**options)), as_columns(columns))
