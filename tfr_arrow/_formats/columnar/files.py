"""Write batches as Parquet or Arrow IPC: one file, or a folder of parts."""

from collections.abc import Iterable, Iterator
from typing import BinaryIO

import pyarrow as pa

from tfr_arrow._core.options import usable_cores
from tfr_arrow._storage.stores import Store

ROW_GROUP_BYTES = 24 << 20  # Several are in memory at once, each beside its encoded form.
PART_BYTES = 512 << 20
SUFFIXES = {"parquet": ".parquet", "ipc": ".arrow"}


def row_groups(batches: Iterable[pa.RecordBatch], schema: pa.Schema) -> Iterator[pa.Table]:
    """Tables of up to ROW_GROUP_BYTES, and at least one."""
    held: list[pa.RecordBatch] = []
    size = 0
    for batch in batches:
        if held and size + batch.get_total_buffer_size() > ROW_GROUP_BYTES:
            groups, held, size = [pa.Table.from_batches(held, schema)], [], 0
            yield groups.pop()  # So that only the consumer holds it.
        held.append(batch)
        size += batch.get_total_buffer_size()
    yield pa.Table.from_batches(held, schema)


def write_columnar(
    store: Store,
    path: str,
    to: str,
    groups: Iterator[pa.Table],
    compression: str | None,
    level: int | None,
    threads: int | None = None,
) -> int:
    """Write one file, and return its rows."""
    with store.create(path) as file:
        if to == "parquet":
            from tfr_arrow._formats.columnar.parquet import write_parquet

            return write_parquet(file, groups, compression, level, threads or usable_cores())
        return _write_ipc(file, groups, None if compression in (None, "none") else pa.Codec(compression, level))


def _write_ipc(file: BinaryIO, groups: Iterator[pa.Table], codec: pa.Codec | None) -> int:
    group = next(groups)
    rows = 0
    with pa.ipc.new_file(file, group.schema, options=pa.ipc.IpcWriteOptions(compression=codec)) as writer:
        while group is not None:
            writer.write_table(group)
            rows += len(group)
            group = next(groups, None)
    return rows
