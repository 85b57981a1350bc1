"""Our training batches and shards. Opening the source and sampling its schema are timed too."""

from collections import deque

import tfr_arrow as tfr


def shuffled_batches(path, batch_size, shuffle_buffer, defaults=None):
    def epoch():
        options = {"shuffle_buffer": shuffle_buffer, "seed": 0, "defaults": defaults, "masked": True}
        deque(tfr.training_batches(path, batch_size, **options), 0)

    return epoch


def read_shard(path, index, count):
    return lambda: deque(tfr.read_batches(path, shard=(index, count)), 0)
