"""Our writer, with default options but for those named. Tables come from Arrow IPC files, read beforehand."""

import duckdb
import polars as pl
import pyarrow as pa

import tfr_arrow as tfr


def _in_duckdb(table):
    connection = duckdb.connect()
    connection.from_arrow(table).create("rows")
    return connection.table("rows")


HOLDERS = {
    "Arrow": lambda table: table,
    "Polars": lambda table: pl.from_arrow(table, rechunk=False),
    "DuckDB": _in_duckdb,
    "dicts": pa.Table.to_pylist,
}


def write_tfrecord(held_as, table_path, out, options):
    data = HOLDERS[held_as](pa.ipc.open_file(pa.OSFile(table_path)).read_all())
    return lambda: tfr.write_tfrecord(data, out, **options)
