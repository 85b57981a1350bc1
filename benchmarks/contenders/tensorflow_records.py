"""TensorFlow's record-at-a-time classes, called directly, without their Python wrappers."""

from tensorflow.python.lib.io import _pywrap_record_io as record_io

from benchmarks.contenders import record_jobs


def iterate(path):
    return record_jobs.iterate(lambda: record_io.RecordIterator(path, ""))


def read_at_random(path, size, count):
    return record_jobs.read_at_random(record_io.RandomRecordReader(path), path, size, count)


def write(scratch, size, count, compression):
    options = record_io.RecordWriterOptions(compression)
    return record_jobs.write(lambda: record_io.RecordWriter(f"{scratch}/out", options), size, count)
