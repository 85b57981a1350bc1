"""Reading into memory.

`read_table` of a whole file. TensorFlow stops at tensors, with fixed-length features wherever they apply. We also try
tfx-bsl, and on images and embeddings tfrecord-lite, which checks no CRC. All of them keep their output.
"""

from collections.abc import Iterator

from benchmarks.harness import Bench, Contest, Figure, ours, peer

WORKLOADS = "clicks", "rough_clicks", "clicks.gz", "tiny", "sparse", "tokens", "rough_tokens", "sequences"
LARGE_RECORDS = "embeddings", "images"


def run(bench: Bench) -> Iterator[Figure]:
    return bench.measure(contests(bench))


def contests(bench: Bench) -> Iterator[Contest]:
    for name in (*WORKLOADS, *LARGE_RECORDS):
        path = bench.workload(name)
        peers = {"TensorFlow": peer("tensorflow_read:parse", path), "tfx-bsl": peer("tensorflow_read:tfx_read", path)}
        if name in LARGE_RECORDS:
            peers["tfrecord-lite"] = peer("tfrecord_lite_read:read", path)
        yield Contest(name, ours("library:call", "read_table", [path]), peers)
    path = bench.workload("tiny")
    peers = {"TensorFlow's iterator": peer("tensorflow_loops:each_record", path)}
    yield Contest("tiny, undecoded, with `RecordIterator`", ours("library:each_record", path), peers)
