"""Google's readers of ArrayRecord. protobuf turns each record into a dict of lists."""

import random
from collections import deque

import grain
from array_record.python.array_record_data_source import ArrayRecordDataSource
from array_record.python.array_record_module import ArrayRecordReader

# On the wire, a SequenceExample's context is an Example's features.
from tests.support import SequenceExample


def _parsed(record):
    features = SequenceExample.FromString(record).context.map
    return {name: getattr(feature, feature.WhichOneof("kind")).value[:] for name, feature in features.items()}


def read(path):
    return lambda: list(map(_parsed, ArrayRecordReader(path).read_all()))


def take(path, count):
    source, draw = ArrayRecordDataSource([path]), random.Random(0)
    return lambda: list(map(_parsed, source.__getitems__(draw.sample(range(len(source)), count))))


def grain_epoch(path, batch_size, share):
    """A batch stays a list of rows, which spares it work. Reading threads only slow it on files that are in memory."""
    shuffled = grain.MapDataset.source(grain.sources.ArrayRecordDataSource([path])).shuffle(seed=0)
    dataset = shuffled[: round(len(shuffled) * share)].map(_parsed).batch(batch_size, batch_fn=list)
    return lambda: deque(dataset.to_iter_dataset(grain.ReadOptions(num_threads=0, prefetch_buffer_size=0)), 0)
