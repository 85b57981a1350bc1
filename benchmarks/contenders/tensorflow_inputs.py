"""The usual loops over protobuf, with TensorFlow's reader and writer and Python's csv and json."""

import csv
import json
import pickle
from pathlib import Path

import numpy as np
import tensorflow as tf

from benchmarks.contenders.inputs import rows_in


def _feature(value):
    values = value.ravel().tolist() if isinstance(value, np.ndarray | np.generic) else [value]
    if isinstance(values[0], int):
        return tf.train.Feature(int64_list=tf.train.Int64List(value=values))
    if isinstance(values[0], float):
        return tf.train.Feature(float_list=tf.train.FloatList(value=values))
    return tf.train.Feature(bytes_list=tf.train.BytesList(value=[value.encode()]))


def _write(rows, scratch):
    with tf.io.TFRecordWriter(f"{scratch}/out.tfrecord") as writer:
        for row in rows:
            features = {name: _feature(value) for name, value in row.items() if value is not None}
            writer.write(tf.train.Example(features=tf.train.Features(feature=features)).SerializeToString())


def write_dicts(path, scratch):
    rows = rows_in(path)
    return lambda: _write(rows(), scratch)


def write_arrays(path, scratch):
    arrays = pickle.loads(Path(path).read_bytes())
    return lambda: _write((dict(zip(arrays, row, strict=True)) for row in zip(*arrays.values(), strict=True)), scratch)


def _read(path):
    for record in tf.data.TFRecordDataset(path).batch(1024).as_numpy_iterator():
        for example in map(tf.train.Example.FromString, record):
            row = {}
            for name, feature in example.features.feature.items():
                value = getattr(feature, feature.WhichOneof("kind")).value[0]
                row[name] = value.decode() if isinstance(value, bytes) else value
            yield row


def convert(path, scratch, to):
    """The loops are told the columns of clicks, and their types."""
    types = {"label": int} | {f"I{n}": float for n in range(13)} | {f"C{n}": str for n in range(26)}

    def from_text():
        with Path(path).open(newline="") as file:
            typed = ({name: types[name](text) for name, text in row.items() if text} for row in csv.DictReader(file))
            _write(typed if path.endswith(".csv") else map(json.loads, file), scratch)

    def to_text():
        with Path(scratch, f"out.{to}").open("w", newline="") as file:
            if to == "csv":
                writer = csv.DictWriter(file, types)
                writer.writeheader()
                writer.writerows(_read(path))
            else:
                file.writelines(json.dumps(row) + "\n" for row in _read(path))

    return from_text if to == "tfrecord" else to_text
