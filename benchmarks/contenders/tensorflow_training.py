"""tf.data as its performance guide advises: shuffle the serialised records, batch, parse in parallel, prefetch."""

from collections import deque

from benchmarks.contenders.tensorflow_read import AHEAD, parser, records


def shuffled_batches(path, batch_size, shuffle_buffer):
    """The batches stay TensorFlow's tensors, which spares it the conversion to NumPy."""
    dataset = (
        records(path)
        .shuffle(shuffle_buffer, seed=0)
        .batch(batch_size)
        .map(parser(path), AHEAD, deterministic=False)
        .prefetch(AHEAD)
    )
    return lambda: deque(dataset, maxlen=0)
