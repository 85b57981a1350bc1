"""The usual Python loops over protobuf's Examples, with TensorFlow's writer and the quickest of its Python readers."""

import csv
import os
from collections import deque

import pyarrow as pa
import tensorflow as tf
from tensorflow.python.lib.io._pywrap_record_io import RecordIterator

CLICK_TYPES = {"label": int} | {f"I{n}": float for n in range(13)} | {f"C{n}": str for n in range(26)}


def _feature(value):
    if isinstance(value, int):
        return tf.train.Feature(int64_list=tf.train.Int64List(value=[value]))
    if isinstance(value, float):
        return tf.train.Feature(float_list=tf.train.FloatList(value=[value]))
    return tf.train.Feature(bytes_list=tf.train.BytesList(value=[value.encode() if isinstance(value, str) else value]))


def _write(rows, out):
    with tf.io.TFRecordWriter(out) as writer:
        for row in rows:
            features = {name: _feature(value) for name, value in row.items() if value is not None}
            writer.write(tf.train.Example(features=tf.train.Features(feature=features)).SerializeToString())


def each_record(path):
    return lambda: deque(RecordIterator(path, ""), 0)


def from_dicts(table_path, out):
    rows = pa.ipc.open_file(table_path).read_all().to_pylist()
    return lambda: _write(rows, out)


def from_csv(path, out):
    def rows():
        with open(path, newline="") as file:
            for row in csv.DictReader(file):
                yield {name: CLICK_TYPES[name](text) for name, text in row.items() if text}

    return lambda: _write(rows(), out)


def relabel(path, out, label):
    def job():
        with tf.io.TFRecordWriter(out) as writer:
            for record in RecordIterator(path, ""):
                example = tf.train.Example.FromString(record)
                values = example.features.feature[label].int64_list.value
                if values[0] == 1:
                    values[0] = 3
                writer.write(example.SerializeToString())

    return job


def pack(folder, out):
    def rows():
        for parent, _, names in os.walk(folder):
            below = os.path.relpath(parent, folder)
            for name in sorted(names):
                with open(f"{parent}/{name}", "rb") as file:
                    yield {"path": f"{below}/{name}", "folder": below, "data": file.read()}

    return lambda: _write(rows(), out)


def extract(path, out):
    def job():
        for record in RecordIterator(path, ""):
            features = tf.train.Example.FromString(record).features.feature
            name = f"{out}/{features['path'].bytes_list.value[0].decode()}"
            os.makedirs(os.path.dirname(name), exist_ok=True)
            with open(name, "wb") as file:
                file.write(features["data"].bytes_list.value[0])

    return job
