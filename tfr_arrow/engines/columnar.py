"""Write batches as Parquet or Arrow IPC: one file, or a folder of parts."""

from collections.abc import Iterable, Iterator
from itertools import chain

import pyarrow as pa

from tfr_arrow.storage.stores import Store

ROW_GROUP_BYTES = 32 << 20
PART_BYTES = 512 << 20
SUFFIXES = {"parquet": ".parquet", "ipc": ".arrow"}


def row_groups(batches: Iterable[pa.RecordBatch], schema: pa.Schema) -> Iterator[pa.Table]:
    """Tables of about ROW_GROUP_BYTES, and at least one."""
    held: list[pa.RecordBatch] = []
    size, is_first = 0, True
    for batch in batches:
        held.append(batch)
        size += batch.get_total_buffer_size()
        if size >= ROW_GROUP_BYTES:
            yield pa.Table.from_batches(held, schema)
            held, size, is_first = [], 0, False
    if held or is_first:
        yield pa.Table.from_batches(held, schema)


def write_columnar(
    store: Store, path: str, to: str, groups: Iterator[pa.Table], compression: str | None, level: int | None
) -> int:
    """Write one file, and return its rows."""
    first = next(groups)
    rows = 0
    with store.create(path) as file:
        if to == "parquet":
            from tfr_arrow.engines.parquet import open_parquet

            writer = open_parquet(file, first, compression, level)
        else:
            codec = None if compression in (None, "none") else pa.Codec(compression, level)
            writer = pa.ipc.new_file(file, first.schema, options=pa.ipc.IpcWriteOptions(compression=codec))
        groups = chain([first], groups)
        del first
        with writer:
            for group in groups:
                writer.write_table(group, max(len(group), 1))
                rows += len(group)
    return rows
