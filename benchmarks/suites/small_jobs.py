"""Small jobs and start-up.

Each of the 5,000 files has ten clicks. We write under a hidden name and then rename, while the peer writes in place.
The last two rows are whole processes. The first run ever [compiles the decoder](reference/reading.md#the-first-run).
"""

from collections.abc import Iterator
from functools import partial

from benchmarks import payload_workloads
from benchmarks.harness import ROOT, Bench, Contest, Figure, ours, peer
from benchmarks.suites.writing import against_tfx
from benchmarks.tables import table_file

TENSORFLOW_HEAD = """
import sys, tensorflow as tf
for record in tf.data.TFRecordDataset(sys.argv[1]).take(5):
    print(tf.train.Example.FromString(record.numpy()))
"""


def run(bench: Bench) -> Iterator[Figure]:
    return bench.measure(contests(bench))


def contests(bench: Bench) -> Iterator[Contest]:
    small, many = bench.workload("one_kilobyte"), bench.workload("small_files")
    for name, path in (("1 KB of Examples", small), ("5,000 files", many)):
        peers = {"TensorFlow": peer("tensorflow_read:parse", path)}
        yield Contest(f"Read {name}", ours("library:call", "read_table", [path]), peers)
    log = bench.made("log_of_20", partial(payload_workloads.log, 1, 20))
    peers = {"TensorBoard's loader": peer("payload_peers:tensorboard_loader", log)}
    yield Contest("Read a 1 KB TensorBoard log", ours("library:call", "read_table", [log]), peers)

    yield Contest("Write 1 KB", *against_tfx(bench, table_file(bench, "clicks", 2)))
    yield Contest("Write 5,000 files", *against_tfx(bench, table_file(bench, "clicks", 50_000), shards=5000))

    peers = {"A TensorFlow script": peer("processes:python", ["-c", TENSORFLOW_HEAD, small])}
    yield Contest("`tfr-arrow head`", ours("processes:python", ["-m", "tfr_arrow", "head", small]), peers)
    convert = ["-m", "tfr_arrow", "convert", ROOT / "examples" / "sample.tfrecord", bench.scratch / "out.parquet"]
    job = ours("processes:python", convert, {"NUMBA_CACHE_DIR": bench.scratch / "kernels"})
    yield Contest("The first `tfr-arrow convert` after installing", job, {})
