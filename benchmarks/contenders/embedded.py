"""Our readers of messages inside bytes, and of hyperparameters."""

import tfr_arrow as tfr
from benchmarks.lidar import Frame, Matrix
from benchmarks.shop import order_class


def orders(path):
    messages = {"order": order_class()}
    return lambda: tfr.read_table(path, messages=messages)


def range_images(path):
    return lambda: tfr.read_table(path, payload=Frame, messages={"lasers.range_image": Matrix})


def hparams(folder):
    return lambda: tfr.read_hparams(folder)
