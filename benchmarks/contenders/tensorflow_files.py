"""The usual loops that put files into Examples and take them out again."""

import os

import tensorflow as tf
from tensorflow.python.lib.io import _pywrap_record_io as record_io


def pack(folder, scratch):
    def feature(value):
        return tf.train.Feature(bytes_list=tf.train.BytesList(value=[value]))

    def job():
        with tf.io.TFRecordWriter(f"{scratch}/out.tfrecord") as writer:
            for parent, _, names in os.walk(folder):
                below = os.path.relpath(parent, folder)
                for name in sorted(names):
                    with open(f"{parent}/{name}", "rb") as file:
                        values = {"path": f"{below}/{name}".encode(), "folder": below.encode(), "data": file.read()}
                    features = tf.train.Features(feature={key: feature(value) for key, value in values.items()})
                    writer.write(tf.train.Example(features=features).SerializeToString())

    return job


def extract(path, scratch):
    def job():
        for record in record_io.RecordIterator(path, ""):
            features = tf.train.Example.FromString(record).features.feature
            name = f"{scratch}/out/{features['path'].bytes_list.value[0].decode()}"
            os.makedirs(os.path.dirname(name), exist_ok=True)
            with open(name, "wb") as file:
                file.write(features["data"].bytes_list.value[0])

    return job
