"""Ray and Spark.

One local node has all the cores, and its workers are warm. A read ends when the engine has taken in every value. A
write starts from rows that it holds in memory. In Spark every reader is given the schema, and spark-tfrecord was not
measured. The rate of converting is that of the input, with both of Ray's passes included.
"""

import os
from collections.abc import Iterator

from benchmarks.harness import Bench, Contest, Figure, Timing, ours
from tfr_arrow._threads.cores import usable_cores

# The peers cannot divide a file, so they get one for each core.
CORES = usable_cores()
RAY_READ_SHARE, RAY_WRITE_SHARE, SPARK_SHARE = min(1, 0.004 * CORES), min(1, 0.016 * CORES), 0.25


def run(bench: Bench) -> Iterator[Figure]:
    # Both sides share a process, and so a cluster. Ray has stopped before Spark starts.
    yield from bench.measure(_ray(bench))
    yield from bench.measure(_spark(bench))


def _ray(bench: Bench) -> Iterator[Contest]:
    clicks, out = bench.workload("clicks"), f"{bench.scratch}/out/"
    part = bench.part("clicks", RAY_READ_SHARE, CORES)
    peers = {"Ray's `read_tfrecords`": ours("ray_data:their_read", part, share=RAY_READ_SHARE)}
    yield Contest("Ray Data, read clicks", ours("ray_data:read", clicks), peers)
    part = bench.part("clicks", RAY_WRITE_SHARE, CORES)
    peers = {"Ray's `write_tfrecords`": ours("ray_data:their_write", part, out, share=RAY_WRITE_SHARE)}
    yield Contest("Ray Data, write clicks", ours("ray_data:write", clicks, out), peers)

    large = bench.workload("clicks_2gb")

    def rate(timing: Timing) -> str:
        return f"{os.path.getsize(large) / 1e6 / timing.seconds / CORES:.0f} MB/s a core"

    peers = {"tfr_arrow without Ray": ours("library:call", "convert", [large, out])}
    yield Contest("Ray, 2 GB of clicks to Parquet", ours("ray_data:convert", large, out), peers, rate)


def _spark(bench: Bench) -> Iterator[Contest]:
    clicks, part, out = bench.part("clicks", 1, CORES), bench.part("clicks", SPARK_SHARE, CORES), bench.scratch / "out"
    reading, protobuf = ours("spark:read", clicks), "PySpark and protobuf"
    yield Contest("Spark, read clicks", reading, {protobuf: ours("spark:protobuf_read", part, share=SPARK_SHARE)})
    peers = {"Spark on a Parquet copy": ours("spark:parquet_read", clicks, f"{clicks}.parquet")}
    yield Contest("Spark, read clicks, against Parquet", reading, peers)
    peers = {protobuf: ours("spark:protobuf_write", part, out, share=SPARK_SHARE)}
    yield Contest("Spark, write clicks", ours("spark:write", clicks, out), peers)
