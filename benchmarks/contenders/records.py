"""Our record-at-a-time classes and file care."""

from isal import igzip_lib

import tfr_arrow as tfr
from benchmarks.contenders import record_jobs


def iterate(path):
    return record_jobs.iterate(lambda: tfr.RecordIterator(path))


def read_at_random(path, size, count):
    return record_jobs.read_at_random(tfr.RandomRecordReader(path), path, size, count)


def write(scratch, size, count, compression):
    return record_jobs.write(lambda: tfr.RecordWriter(f"{scratch}/out", compression), size, count)


def verify(path):
    return lambda: tfr.verify(path)


def just_inflate(path):
    """One thread inflating a gzip file with ISA-L, keeping nothing: the floor for reading it."""

    def inflate():
        inflater = igzip_lib.IgzipDecompressor(igzip_lib.DECOMP_GZIP)
        with open(path, "rb", buffering=0) as file:
            while not inflater.eof:
                inflater.decompress(file.read(128 << 10) if inflater.needs_input else b"", 512 << 10)

    return inflate
