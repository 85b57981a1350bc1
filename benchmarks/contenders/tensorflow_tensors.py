"""TensorFlow's ways to decode tensors in bytes: TensorProtos ("proto"), a raw tensor a step ("steps"), or one shape."""

import tensorflow as tf

from benchmarks.contenders.tensorflow_read import AHEAD, records

LABEL = {"label": tf.io.FixedLenFeature([], tf.int64)}
BYTES = tf.io.FixedLenFeature([], tf.string)


def _all_of(dataset, parse):
    """The results are kept inside TensorFlow, since handing each to Python would take longer than decoding it."""
    parsed = dataset.map(parse, num_parallel_calls=AHEAD).prefetch(AHEAD)
    return lambda: parsed.cache().reduce(0, lambda count, _: count + 1).numpy()


def _flat_tensor(value):
    return tf.reshape(tf.io.parse_tensor(value, tf.float32), [-1])


def by_record(path, encoding):
    def parse(record):
        if encoding == "steps":
            steps = {"x": tf.io.FixedLenSequenceFeature([], tf.string)}
            context, lists = tf.io.parse_single_sequence_example(record, LABEL, steps)
            return tf.io.decode_raw(lists["x"], tf.uint8), context
        parsed = tf.io.parse_single_example(record, LABEL | {"x": BYTES})
        return tf.io.parse_tensor(parsed["x"], tf.float32), parsed["label"]

    return _all_of(records(path), parse)


def in_batches(path, encoding):
    """Each batch gives its values in one tensor, with their lengths, as Arrow holds them."""

    def parse(batch):
        if encoding == "steps":
            context, lists, lengths = tf.io.parse_sequence_example(batch, LABEL, {"x": tf.io.RaggedFeature(tf.string)})
            return tf.io.decode_raw(lists["x"].flat_values, tf.uint8), lists["x"].row_splits, context, lengths
        parsed = tf.io.parse_example(batch, LABEL | {"x": BYTES})
        each = tf.RaggedTensorSpec([None], tf.float32, ragged_rank=0)
        return tf.map_fn(_flat_tensor, parsed["x"], fn_output_signature=each), parsed["label"]

    return _all_of(records(path).batch(16), parse)


def of_one_shape(path, shape):
    def parse(batch):
        parsed = tf.io.parse_example(batch, LABEL | {"image": BYTES})
        return tf.reshape(tf.io.decode_raw(parsed["image"], tf.uint8), (-1, *shape)), parsed["label"]

    batches = records(path).batch(32).map(parse, num_parallel_calls=AHEAD).prefetch(AHEAD)
    return lambda: list(batches)
