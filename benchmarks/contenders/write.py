"""Our writer, with default options but for those named. Tables come from Arrow IPC files, read beforehand."""

import pyarrow as pa

import tfr_arrow as tfr


def write_tfrecord(table_path, scratch, options):
    table = pa.ipc.open_file(pa.OSFile(table_path)).read_all()
    return lambda: tfr.write_tfrecord(table, f"{scratch}/out", **options)
