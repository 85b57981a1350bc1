"""Our readers, with default options."""

import tfr_arrow as tfr


def read_table(path, columns=None):
    return lambda: tfr.read_table(path, columns=columns)


def read_batches(path):
    return lambda: list(tfr.read_batches(path))


def read_polars(path):
    return lambda: tfr.read_tfrecord(path)


def scan_polars(path, columns=None):
    return lambda: tfr.scan_tfrecord(path).select(columns or "*").collect()


def stream(path):
    return lambda: sum(map(len, tfr.read_batches(path)))


def dataset_table(path):
    return lambda: tfr.dataset(path).to_table()


def duckdb_table(path):
    import duckdb

    return lambda: duckdb.from_arrow(tfr.dataset(path)).to_arrow_table()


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
