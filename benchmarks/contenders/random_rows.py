"""Rows by number: ours, and ArrayRecordDataSource with protobuf. Both make dicts of Python values."""

import random
from collections import deque

import tfr_arrow as tfr
from tests.support import SequenceExample


def _asking(ask, length, count):
    """Each run asks for other rows, so that none finds its records in the processor's cache."""
    draw = random.Random(0)
    requests = deque(draw.sample(range(length), count) for _ in range(500))
    return lambda: (requests.rotate(), ask(requests[0]))


def _one_by_one(get):
    return lambda indices: deque(map(get, indices), 0)


def one_row(path, count):
    rows = tfr.random_access(path)
    return _asking(_one_by_one(rows.__getitem__), len(rows), count)


def take(path, count):
    rows = tfr.random_access(path)
    return _asking(rows.take, len(rows), count)


def parsed(record):
    features = SequenceExample.FromString(record).context.map
    return {name: getattr(feature, feature.WhichOneof("kind")).value[:] for name, feature in features.items()}


def array_record_one_row(paths, count):
    from array_record.python.array_record_data_source import ArrayRecordDataSource

    source = ArrayRecordDataSource(paths)
    return _asking(_one_by_one(lambda index: parsed(source[index])), len(source), count)


def array_record_take(paths, count):
    from array_record.python.array_record_data_source import ArrayRecordDataSource

    source = ArrayRecordDataSource(paths)
    return _asking(lambda indices: list(map(parsed, source.__getitems__(indices))), len(source), count)


def opening(path, catalog):
    return lambda: tfr.random_access(path, catalog=catalog)[-1]
