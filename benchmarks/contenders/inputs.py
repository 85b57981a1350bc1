"""Our side of writing Python's data, and of converting text. The peer starts from the same data."""

import pickle
from pathlib import Path


def rows_in(path):
    rows = pickle.loads(Path(path).read_bytes())
    return lambda: (row for row in rows)


def write_dicts(path, scratch):
    import tfr_arrow as tfr

    rows = rows_in(path)
    return lambda: tfr.write_tfrecord(rows(), f"{scratch}/out.tfrecord")


def write_arrays(path, scratch):
    import tfr_arrow as tfr

    arrays = pickle.loads(Path(path).read_bytes())
    return lambda: tfr.write_tfrecord(arrays, f"{scratch}/out.tfrecord")


def convert(path, scratch, to):
    import tfr_arrow as tfr

    return lambda: tfr.convert(path, f"{scratch}/out.{to}")
