"""Other programs' readers of event logs, messages and tensors."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path


def tensorboard_loader(folder):
    """Its lowest loader, which skips the migration of old summaries, feeding plain lists."""
    import pyarrow as pa
    from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader
    from tensorboard.util.tensor_util import make_ndarray

    def load():
        rows = [
            (
                path.parent.name,
                value.tag,
                event.step,
                event.wall_time,
                make_ndarray(value.tensor).item() if value.HasField("tensor") else value.simple_value,
            )
            for path in Path(folder).rglob("*tfevents*")
            for event in LegacyEventFileLoader(str(path)).Load()
            for value in event.summary.value
        ]
        return pa.table(list(map(pa.array, zip(*rows, strict=True))), ["run", "tag", "step", "wall_time", "value"])

    return load


def tbparse(folder, event_type):
    from tbparse import SummaryReader

    extra_columns = {"dir_name", "wall_time"}
    return lambda: getattr(SummaryReader(folder, extra_columns=extra_columns, event_types={event_type}), event_type)


def _order_handler():
    import ptars

    from benchmarks.shop import order_class

    descriptor = order_class().DESCRIPTOR
    return ptars.HandlerPool([descriptor.file]).get_for_message(descriptor)


def ptars_from_file(path):
    """ptars cannot read TFRecord, so TensorFlow frames batches for it in the background."""
    from benchmarks.contenders.tensorflow_read import records

    handler = _order_handler()
    batches = records(path).batch(8192).prefetch(2)
    return lambda: [handler.list_to_record_batch(batch.tolist()) for batch in batches.as_numpy_iterator()]


def ptars_from_memory(path):
    """The payloads are put in Arrow arrays beforehand, untimed."""
    import pyarrow as pa
    import tensorflow as tf

    handler = _order_handler()
    arrays = [pa.array(batch, pa.binary()) for batch in tf.data.TFRecordDataset(path).batch(8192).as_numpy_iterator()]
    pool = ThreadPoolExecutor(os.cpu_count())
    return lambda: list(pool.map(handler.array_to_record_batch, arrays))


def tensorflow_pileups(path, shape):
    import tensorflow as tf

    from benchmarks.contenders.tensorflow_read import AHEAD, records

    spec = {"image": tf.io.FixedLenFeature([], tf.string), "label": tf.io.FixedLenFeature([], tf.int64)}

    def parse(batch):
        parsed = tf.io.parse_example(batch, spec)
        return tf.reshape(tf.io.decode_raw(parsed["image"], tf.uint8), (-1, *shape)), parsed["label"]

    batches = records(path, side_by_side=True).batch(32)
    batches = batches.map(parse, num_parallel_calls=AHEAD).prefetch(AHEAD)
    return lambda: list(batches)
