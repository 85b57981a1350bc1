"""Our functions, with default options but for those named."""

import random
from collections import deque

import tfr_arrow as tfr
from benchmarks.shop import order_class


def call(function, arguments, options=None):
    return lambda: getattr(tfr, function)(*arguments, **(options or {}))


def each_record(path):
    return lambda: deque(tfr.RecordIterator(path), 0)


def read_orders(path):
    return call("read_table", [path], {"payload": order_class()})


def relabel(path, out, label):
    import polars as pl

    return call("rewrite", [path, f"{out}/"], {"set": {label: pl.col(label).replace({1: 3})}})


def take(path, count):
    """Each run asks for other rows, so that none finds its records in the processor's cache."""
    rows, draw = tfr.random_access(path), random.Random(0)
    return lambda: rows.take(draw.sample(range(len(rows)), count))
