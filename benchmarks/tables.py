"""Inputs that we make from the workloads with our own writers: tables in memory, and copies in other formats."""

from functools import partial
from pathlib import Path

import pyarrow as pa

import tfr_arrow as tfr
from benchmarks.harness import Bench


def table_file(bench: Bench, name: str, rows: int | None = None) -> str:
    """A workload, or its first rows, as one batch in an Arrow IPC file."""

    def write(path: Path) -> None:
        table = tfr.read_table(bench.workload(name))[:rows].combine_chunks()
        with pa.ipc.new_file(path, table.schema) as writer:
            writer.write_table(table)

    return bench.made(f"{name}-{rows or 'all'}.arrow", write)


def converted(bench: Bench, name: str, to: str, share: float = 1) -> str:
    """A workload, or a share of it, in another format."""
    source, stem = (bench.workload(name), name) if share == 1 else (bench.part(name, share), f"{name}-{share}")
    return bench.made(f"{stem}.{to}", partial(tfr.convert, source, to=to))
