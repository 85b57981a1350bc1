"""The loops that drive each library's record-at-a-time classes. Every record in a file has `size` bytes."""

import os
import random
from itertools import cycle, islice


def payloads(size, count):
    draw = random.Random(0)
    return list(islice(cycle([draw.randbytes(size // 2).hex().encode() for _ in range(min(count, 1000))]), count))


def iterate(open_iterator):
    def job():
        for _ in open_iterator():
            pass

    return job


def read_at_random(reader, path, size, count):
    offsets = random.Random(0).choices(range(0, os.path.getsize(path), size + 16), k=count)

    def job():
        for offset in offsets:
            reader.read(offset)

    return job


def write(open_writer, size, count):
    records = payloads(size, count)

    def job():
        writer = open_writer()
        for record in records:
            writer.write(record)
        writer.close()

    return job
