"""TensorFlow's, protobuf's and TensorBoard's ways to read messages inside bytes, hyperparameters and TFDS tensors."""

import zlib
from pathlib import Path

import tensorflow as tf
from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet

from benchmarks.contenders.tensorflow_read import AHEAD, records
from benchmarks.lidar import Frame, Matrix
from benchmarks.shop import order_class

ORDER_SPEC = {"label": tf.io.FixedLenFeature([], tf.int64), "order": tf.io.FixedLenFeature([], tf.string)}


def _in_parallel(path, batch_size, parse):
    batches = records(path).batch(batch_size).map(parse, num_parallel_calls=AHEAD)
    return batches.prefetch(AHEAD)


def _decoder(message_class):
    """A function that decodes some fields of a type from the same file as this class."""
    file = FileDescriptorProto.FromString(message_class.DESCRIPTOR.file.serialized_pb)
    source = b"bytes://" + FileDescriptorSet(file=[file]).SerializeToString()

    def decode(serialised, type_name, **fields):
        arguments = f"{file.package}.{type_name}", list(fields), list(fields.values())
        sizes, values = tf.io.decode_proto(serialised, *arguments, descriptor_source=source)
        return dict(zip(fields, values, strict=True), sizes=sizes)

    return decode


def tensorflow_orders(path, is_zlib):
    decode = _decoder(order_class())

    def parse(batch):
        parsed = tf.io.parse_example(batch, ORDER_SPEC)
        plain = tf.io.decode_compressed(parsed["order"], "ZLIB") if is_zlib else parsed["order"]
        scalars = {"id": tf.int64, "state": tf.int32, "coupons": tf.int32, "gift": tf.bool}
        order = decode(plain, "Order", customer=tf.string, items=tf.string, **scalars)
        customer = decode(order.pop("customer"), "Customer", id=tf.int64, name=tf.string, home=tf.string)
        home = decode(customer.pop("home"), "Place", latitude=tf.float64, longitude=tf.float64)
        items = decode(order.pop("items"), "Item", code=tf.string, count=tf.int32, price=tf.float32)
        return parsed["label"], order, customer, home, items

    batches = _in_parallel(path, 1024, parse)
    return lambda: list(batches)


def protobuf_orders(path, is_zlib):
    """It only parses the messages, and takes no value out of them. TensorFlow reads the Examples in the background."""
    parse, batches = (
        order_class().FromString,
        _in_parallel(path, 4096, lambda batch: tf.io.parse_example(batch, ORDER_SPEC)),
    )

    def read():
        values = (value for batch in batches.as_numpy_iterator() for value in batch["order"].tolist())
        return list(map(parse, map(zlib.decompress, values) if is_zlib else values))

    return read


def tensorflow_range_images(path):
    decode = _decoder(Frame)

    def parse(batch):
        lasers = decode(batch, "Frame", time=tf.int64, lasers=tf.string)["lasers"]
        packed = decode(lasers, "Laser", range_image=tf.string)["range_image"]
        return decode(tf.io.decode_compressed(packed, "ZLIB"), "Matrix", data=tf.float32, dims=tf.int32)

    batches = _in_parallel(path, 1, parse)
    return lambda: list(batches)


def protobuf_range_images(path):
    """It only parses the matrices. Making NumPy arrays of them would take several times as long."""
    frames = records(path).prefetch(2)
    return lambda: [
        Matrix.FromString(zlib.decompress(laser.range_image))
        for record in frames.as_numpy_iterator()
        for laser in Frame.FromString(record).lasers
    ]


def tensorboard_hparams(folder):
    """Its lowest loader. Like us it reads every event, since a run may log hyperparameters at any time."""
    from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader
    from tensorboard.plugins.hparams import metadata

    def values(content):
        hparams = metadata.parse_session_start_info_plugin_data(content).hparams
        return {name: getattr(value, value.WhichOneof("kind")) for name, value in hparams.items()}

    return lambda: {
        path.parent.name: values(value.metadata.plugin_data.content)
        for path in Path(folder).rglob("*tfevents*")
        for event in LegacyEventFileLoader(str(path)).Load()
        for value in event.summary.value
        if value.tag == metadata.SESSION_START_INFO_TAG
    }


def tensorflow_tracks(path):
    """It parses whole batches, where TFDS itself parses a record at a time, and leaves the values flat."""
    spec = dict.fromkeys(["none", "track"], tf.io.RaggedFeature(tf.float32))
    batches = _in_parallel(path, 1024, lambda batch: tf.io.parse_example(batch, spec))
    return lambda: list(batches)
