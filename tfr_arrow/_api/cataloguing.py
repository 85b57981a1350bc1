"""`write_catalog`, which makes later reads of a source quick."""

import os
from collections.abc import Sequence
from typing import Any, Unpack

from tfr_arrow._api.writing import check_engine, runner_for
from tfr_arrow._core.options import ReadKeywords, ReadOptions, public
from tfr_arrow._scan.catalog.cache import AUTOMATIC
from tfr_arrow._scan.catalog.making import CatalogResult, make_catalog
from tfr_arrow._scan.plan import as_columns

__all__ = ["CatalogResult", "write_catalog"]


@public
def write_catalog(
    source: Any,
    dest: str | os.PathLike[str] | None = None,
    *,
    columns: Sequence[str] | None = None,
    engine: str = "threads",
    **options: Unpack[ReadKeywords],
) -> CatalogResult:
    """Read TFRecord files once, and save their schema, their records' offsets and a copy of their small columns.

    Every reader then uses this catalog in place of a file, for as long as the file stays the same.

    - `dest` is a folder for a catalog to share, which readers name with `catalog=`. By default it goes in your cache.
    - `columns` are the ones to copy. By default, they are those that average at most 256 bytes a row.
    - `engine="ray"` or `"spark"` does the reading on a cluster.

    Files that the catalog already has are not read, so calling this again updates it, or resumes after an interruption.
    """
    check_engine(engine)
    read = ReadOptions(**options)
    for name in ("schema", "schema_overrides", "tensors", "messages"):
        if getattr(read, name) is not None:
            raise ValueError(f"{name} does not apply to a catalog, which keeps the stored types; pass it when reading")
    if dest is None and read.catalog not in (*AUTOMATIC, False):
        dest = read.catalog
    return make_catalog(source, dest, as_columns(columns), read.changed(catalog=False), runner_for(engine, read))
