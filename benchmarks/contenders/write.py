"""Our writer, with default options but for those named. Tables come from Arrow IPC files, read beforehand."""

import os

import pyarrow as pa

import tfr_arrow as tfr


def write_tfrecord(table_path, scratch, options):
    table = pa.ipc.open_file(pa.OSFile(table_path)).read_all()
    return lambda: tfr.write_tfrecord(table, f"{scratch}/out", **options)


def just_the_bytes(like_path, scratch):
    """One thread writing as many bytes from a reused buffer: the floor for any writer of one file."""
    buffer = os.urandom(4 << 20)

    def write():
        with open(f"{scratch}/out", "wb", buffering=0) as file:
            for _ in range(os.path.getsize(like_path) // len(buffer)):
                file.write(buffer)

    return write
