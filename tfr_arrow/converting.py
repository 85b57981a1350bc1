"""`convert`: from one format to another, streaming, with an exact schema."""

import os
import posixpath
import re
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from typing import Any

import pyarrow as pa

from tfr_arrow.engines.columnar import PART_BYTES, ROW_GROUP_BYTES, SUFFIXES, row_groups, write_columnar
from tfr_arrow.options import ReadOptions
from tfr_arrow.plans.exact import consume_exactly
from tfr_arrow.plans.opening import open_source
from tfr_arrow.reading import as_columns
from tfr_arrow.storage.outputs import OutputSet, WriteResult
from tfr_arrow.storage.stores import store_for

FORMAT_BY_NAME = {r"\.(parquet|pq)/?$": "parquet", r"\.(arrow|ipc|feather)/?$": "ipc", r"/$": "parquet"}


def convert(
    source: Any,
    dest: str | os.PathLike[str],
    *,
    to: str | None = None,
    columns: Sequence[str] | None = None,
    filter: Any = None,
    compression: str | None = None,
    compression_level: int | None = None,
    source_compression: str = "auto",
    overwrite: bool = False,
    **options: Any,
) -> WriteResult:
    """Convert a source in bounded memory, with a schema that fits every row. The output appears whole or not at all.

    `dest` is a file, or if it ends in `/` a folder of parts. `to` is "parquet" or "ipc", by default from its name.
    `compression` is the output's. `options` are the fields of `ReadOptions`.
    """
    read_options = ReadOptions(compression=source_compression, **options)
    store, path = store_for(dest, read_options.filesystem)
    to = to or next((to for pattern, to in FORMAT_BY_NAME.items() if re.search(pattern, path, re.IGNORECASE)), None)
    if to not in SUFFIXES:
        raise ValueError(f"cannot tell what to write to {path!r}: pass to= (--to), one of {', '.join(SUFFIXES)}")
    folder, name = posixpath.split(path)
    members = re.escape(name) if name else rf"part-[0-9]+\{SUFFIXES[to]}"
    with OutputSet(store, folder, members, overwrite=overwrite) as outputs:

        def write(schema: pa.Schema, batches: Iterator[pa.RecordBatch]) -> WriteResult:
            outputs.discard()
            groups = row_groups(batches, schema)
            files: dict[str, str] = {}
            rows = 0
            for first in groups:
                part = chain([first], groups if name else islice(groups, PART_BYTES // ROW_GROUP_BYTES - 1))
                del first
                temporary = files[name or f"part-{len(files):05d}{SUFFIXES[to]}"] = outputs.temporary()
                rows += write_columnar(store, temporary, to, part, compression, compression_level)
            return WriteResult(outputs.publish(files), rows)

        return consume_exactly(open_source(source, read_options), as_columns(columns), filter, write)
