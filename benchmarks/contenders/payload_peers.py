"""Other programs' readers of event logs and of protobuf messages."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ptars
import pyarrow as pa
import tensorflow as tf
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader

from benchmarks.shop import order_class


def tensorboard_loader(folder):
    """Its lowest loader, which skips the migration of old summaries, feeding plain lists."""

    def load():
        rows = [
            (run, value.tag, event.step, event.wall_time, value.simple_value)
            for path in Path(folder).rglob("*tfevents*")
            for run in [path.parent.name]
            for event in LegacyEventFileLoader(str(path)).Load()
            for value in event.summary.value
        ]
        return pa.table(list(map(pa.array, zip(*rows, strict=True))), ["run", "tag", "step", "wall_time", "value"])

    return load


def ptars_from_memory(path):
    """The messages are put in Arrow arrays beforehand, untimed."""
    descriptor = order_class().DESCRIPTOR
    handler = ptars.HandlerPool([descriptor.file]).get_for_message(descriptor)
    arrays = [pa.array(batch, pa.binary()) for batch in tf.data.TFRecordDataset(path).batch(8192).as_numpy_iterator()]
    pool = ThreadPoolExecutor(os.cpu_count())
    return lambda: list(pool.map(handler.array_to_record_batch, arrays))
