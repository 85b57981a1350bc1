"""tf.data as its performance guide advises: shuffle the serialised records, batch, parse in parallel, prefetch."""

from collections import deque
from pathlib import Path

import tensorflow as tf

from benchmarks.contenders.tensorflow_read import SPECS, records


def shuffled_batches(path, batch_size, shuffle_buffer, rows=None):
    """The batches stay TensorFlow's tensors, which spares it the conversion to NumPy."""
    _, features, _ = SPECS[Path(path).name]
    dataset = (
        (records(path) if rows is None else records(path).take(rows))
        .shuffle(shuffle_buffer, seed=0)
        .batch(batch_size)
        .map(lambda batch: tf.io.parse_example(batch, features), tf.data.AUTOTUNE, deterministic=False)
        .prefetch(tf.data.AUTOTUNE)
    )
    return lambda: deque(dataset, maxlen=0)
