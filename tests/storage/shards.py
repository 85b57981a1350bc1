"""Shards of numbered records, for the tests of remote stores."""

import random

import tfr_arrow as tfr
from tests.support import example, frame


def shard(ids, blob_bytes=0):
    noise = random.Random(1)
    return b"".join(frame(example({"id": n, "blob": b"\0" + noise.randbytes(blob_bytes)})) for n in ids)


def ids(source, **options):
    return tfr.read_table(source, **options)["id"].to_pylist()
