"""Our writer, with default options but for those named. Tables come from Arrow IPC files, read beforehand."""

import os
from pathlib import Path

import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds

import tfr_arrow as tfr


def _in_duckdb(table):
    import duckdb

    connection = duckdb.connect()
    connection.from_arrow(table).create("rows")
    return lambda: connection.table("rows")


def _held(data):
    return lambda: data


# From a table to what gives the input of each write.
INPUTS = {
    "Arrow": _held,
    "Polars": lambda table: _held(pl.from_arrow(table, rechunk=False)),
    "LazyFrame": lambda table: pl.from_arrow(table, rechunk=False).lazy,
    "pandas": lambda table: _held(table.to_pandas()),
    "Dataset": lambda table: _held(ds.dataset(table)),
    "DuckDB": _in_duckdb,
}


def _table(path, times=1):
    return pa.concat_tables([pa.ipc.open_file(pa.OSFile(path)).read_all()] * times)


def write_tfrecord(table_path, scratch, options):
    return write_from("Arrow", table_path, 1, f"{scratch}/out", options)


def write_from(interface, table_path, times, dest, options):
    data = INPUTS[interface](_table(table_path, times))
    write = tfr.write_mindrecord if dest.endswith(".mindrecord") else tfr.write_tfrecord
    return lambda: write(data(), dest, **options)


def convert(source, dest, options):
    return lambda: tfr.convert(source, dest, **options)


def just_the_bytes(like_path, scratch):
    """One thread writing as many bytes from a reused buffer: the floor for any writer of one file."""
    buffer = os.urandom(4 << 20)

    def write():
        with open(f"{scratch}/out", "wb", buffering=0) as file:
            for _ in range(os.path.getsize(like_path) // len(buffer)):
                file.write(buffer)

    return write


def just_the_files(count, size, scratch):
    """Files that appear whole: each is written under a hidden name, and then all are renamed."""
    content = os.urandom(size)

    def write():
        for index in range(count):
            Path(f"{scratch}/.{index}").write_bytes(content)
        for index in range(count):
            os.replace(f"{scratch}/.{index}", f"{scratch}/{index}")

    return write
