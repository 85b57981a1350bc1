"""tfrecord-lite reading. It gives a dict for each record, on one thread, and checks no CRC."""

from tfrecord_lite import tf_record_iterator


def read(path):
    return lambda: list(tf_record_iterator(path))
