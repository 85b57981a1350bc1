"""Our readers of messages, tensors and TFDS folders."""

import pyarrow as pa

import tfr_arrow as tfr
from benchmarks.shop import order_class


def orders(path):
    order = order_class()
    return lambda: tfr.read_table(path, payload=order)


def pileups(path, shape):
    return lambda: tfr.read_table(path, tensors={"image": pa.fixed_shape_tensor(pa.uint8(), shape)})
