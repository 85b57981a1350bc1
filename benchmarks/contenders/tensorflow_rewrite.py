"""The usual loop that edits a feature, with the quickest of TensorFlow's Python readers."""

from pathlib import Path

import tensorflow as tf


def relabel(path, scratch, label):
    def run():
        for file in sorted(Path(path).iterdir()) if Path(path).is_dir() else [Path(path)]:
            with tf.io.TFRecordWriter(f"{scratch}/{file.name}") as writer:
                for record in tf.compat.v1.io.tf_record_iterator(str(file)):
                    example = tf.train.Example.FromString(record)
                    values = example.features.feature[label].int64_list.value
                    if values[0] == 1:
                        values[0] = 3
                    writer.write(example.SerializeToString())

    return run
