"""Our readers, with default options but for those that a kind of source needs."""

import subprocess
import sys
from pathlib import Path

import pyarrow as pa

import tfr_arrow as tfr
from benchmarks.payload_workloads import TENSOR_SHAPE
from benchmarks.shop import order_class
from benchmarks.workloads import nested


def _duckdb(path, **options):
    import duckdb

    return duckdb.from_arrow(tfr.dataset(path, **options)).to_arrow_table()


INTERFACES = {
    "read_table": tfr.read_table,
    "read_batches": lambda path, **options: list(tfr.read_batches(path, **options)),
    "scan_tfrecord": lambda path, **options: tfr.scan_tfrecord(path, **options).collect(),
    "dataset": lambda path, **options: tfr.dataset(path, **options).to_table(),
    "DuckDB": _duckdb,
}


def _options(kind):
    if kind == "orders":
        return {"payload": order_class()}
    if kind == "pileups":
        return {"tensors": {"image": pa.fixed_shape_tensor(pa.uint8(), TENSOR_SHAPE)}}
    return {"payload": "raw"} if kind == "raw" else {}


def through(interface, path, kind=None):
    options = _options(kind)
    return lambda: INTERFACES[interface](path, **options)


def command(*arguments):
    """A whole process, start-up included."""
    return lambda: subprocess.run([sys.executable, "-m", "tfr_arrow", *arguments], check=True, capture_output=True)


def command_to_ipc(path, scratch, kind):
    flags = {"raw": ["--payload", "raw"], "pileups": ["--tensors", f"image=uint8{list(TENSOR_SHAPE)}"]}.get(kind, [])
    if kind == "orders":
        descriptor = Path(scratch).with_name("orders.pb")
        message = order_class().DESCRIPTOR
        file = message.file.serialized_pb
        descriptor.write_bytes(nested(1, file))
        flags = ["--descriptor", descriptor, "--message", message.full_name]
    return command("convert", path, f"{scratch}/out.arrow", *flags)


def engine_alone(engine, path, kind=None):
    """What an engine takes to turn a table that is already decoded into its result."""
    import duckdb
    import polars as pl
    from polars.io.plugins import register_io_source

    table = tfr.read_table(path, **_options(kind))
    if engine == "Polars":
        schema, batches = pl.from_arrow(table[:0]).schema, table.to_batches()
        return lambda: register_io_source(lambda *request: map(pl.from_arrow, batches), schema=schema).collect()
    return lambda: duckdb.from_arrow(table).to_arrow_table()


def call(function, *arguments):
    return lambda: getattr(tfr, function)(*arguments)


def read_table(path, columns=None):
    return lambda: tfr.read_table(path, columns=columns)


def scan_polars(path, columns=None):
    return lambda: tfr.scan_tfrecord(path).select(columns or "*").collect()


def stream(path):
    return lambda: sum(map(len, tfr.read_batches(path)))


def count(path):
    return lambda: tfr.count(path)


def to_parquet(path, scratch):
    return lambda: tfr.convert(path, f"{scratch}/out.parquet")


def just_the_bytes(path):
    """One thread reading into a reused buffer: the floor for any reader."""
    buffer = bytearray(4 << 20)

    def read():
        with open(path, "rb", buffering=0) as file:
            while file.readinto(buffer):
                pass

    return read
