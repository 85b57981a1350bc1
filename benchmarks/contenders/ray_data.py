"""Our reader, writer and conversion on Ray, and Ray's own reader and writer. Importing this starts the cluster."""

from pathlib import Path

from benchmarks.contenders import UNTIL_EXIT
from benchmarks.local_ray import local_ray

# isort: split
import ray.data

import tfr_arrow as tfr
import tfr_arrow.ray
from tfr_arrow._threads.cores import usable_cores

UNTIL_EXIT.enter_context(local_ray(usable_cores(), store_bytes=1 << 30))


def _files(folder):
    return sorted(map(str, Path(folder).iterdir()))


def read(path):
    return lambda: tfr_arrow.ray.read_tfrecord(path).materialize()


def their_read(folder):
    files = _files(folder)
    return lambda: ray.data.read_tfrecords(files, override_num_blocks=len(files)).materialize()


def write(path, out):
    blocks = tfr_arrow.ray.read_tfrecord(path).materialize()
    return lambda: tfr_arrow.ray.write_tfrecord(blocks, out)


def their_write(folder, out):
    blocks = ray.data.from_arrow(list(map(tfr.read_table, _files(folder))))
    return lambda: blocks.write_tfrecords(out)


def convert(path, out):
    return lambda: tfr.convert(path, out, engine="ray")
