"""TensorFlow's ways to decode tensors whose shape varies. It is given the spec, and its pipeline is built untimed."""

import tensorflow as tf

from benchmarks.contenders.tensorflow_read import AHEAD, records

LABEL = {"label": tf.io.FixedLenFeature([], tf.int64)}
SPEC = LABEL | {"x": tf.io.FixedLenFeature([], tf.string)}
STEPS = {"x": tf.io.FixedLenSequenceFeature([], tf.string)}


def _all_of(dataset, parse):
    """The results are kept inside TensorFlow, since handing each to Python would take longer than decoding it."""
    parsed = dataset.map(parse, num_parallel_calls=AHEAD).prefetch(AHEAD)
    return lambda: parsed.cache().reduce(0, lambda count, _: count + 1).numpy()


def _decoded(value, encoding, width):
    if encoding == "proto":
        return tf.io.parse_tensor(value, tf.float32)
    return tf.reshape(tf.io.decode_raw(value, tf.float32), (-1, width))


def _flat_tensor(value):
    return tf.reshape(tf.io.parse_tensor(value, tf.float32), [-1])


def each_record(path, encoding, width):
    """The usual way."""

    def parse(record):
        if encoding == "steps":
            context, lists = tf.io.parse_single_sequence_example(record, LABEL, STEPS)
            return tf.io.decode_raw(lists["x"], tf.uint8), context
        parsed = tf.io.parse_single_example(record, SPEC)
        return _decoded(parsed["x"], encoding, width), parsed["label"]

    return _all_of(records(path), parse)


def in_batches(path, encoding, width, batch_size):
    """Each batch gives its values in one tensor, with their lengths, as Arrow holds them."""

    def parse(batch):
        if encoding == "steps":
            context, lists, lengths = tf.io.parse_sequence_example(batch, LABEL, {"x": tf.io.RaggedFeature(tf.string)})
            return tf.io.decode_raw(lists["x"].flat_values, tf.uint8), lists["x"].row_splits, context, lengths
        parsed = tf.io.parse_example(batch, SPEC)
        if encoding == "raw":
            joined = tf.strings.reduce_join(parsed["x"])
            return _decoded(joined, encoding, width), tf.strings.length(parsed["x"]), parsed["label"]
        each = tf.RaggedTensorSpec([None], tf.float32, ragged_rank=0)
        flat = tf.map_fn(_flat_tensor, parsed["x"], fn_output_signature=each)
        return flat, parsed["label"]

    return _all_of(records(path).batch(batch_size), parse)
