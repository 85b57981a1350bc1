"""Spark, against the same job in PySpark with protobuf, and beside Spark's own Parquet.

One local Spark has all the cores, and its workers are warm. Clicks are in a file for each core, since the peer cannot
split one. A read is timed from `load` until Spark has taken in every column of every row, and all readers are given the
schema. A write starts from a cached frame. Most of our time there is Java's, which turns its rows into Arrow batches.
spark-tfrecord was not measured.
"""

import shutil
import time
from collections.abc import Callable, Iterator
from typing import Any

import tfr_arrow as tfr
import tfr_arrow.spark
from benchmarks.harness import Bench, Figure, duration
from benchmarks.local_spark import local_spark
from tfr_arrow._threads.cores import usable_cores

READ, WRITE = "Spark, read clicks", "Spark, write clicks"
# Java needs several runs of a quick job to compile it. It has compiled a slow one long before that ends.
QUICK_RUNS, SLOW_RUNS = 12, 2


def run(bench: Bench) -> Iterator[Figure]:
    if not bench.wants(READ) and not bench.wants(WRITE):
        return
    from benchmarks.contenders import spark_protobuf

    cores, dest = usable_cores(), f"{bench.scratch}/out"
    clicks, parquet = f"{bench.folder}/spark_clicks/", f"{bench.folder}/spark_clicks.parquet"
    tfr.convert(bench.workload("clicks"), clicks, to="tfrecord", shards=cores, overwrite=True)
    with local_spark(f"local[{cores}]", {"spark.driver.memory": "2g"}) as spark:
        tfr_arrow.spark.register(spark)
        rows = spark.read.format("tfrecord").load(clicks)
        schema = rows.schema
        if bench.wants(READ):
            rows.write.parquet(parquet, mode="overwrite")
            ours = _best(bench, lambda: _drain(spark.read.format("tfrecord").schema(schema).load(clicks)))
            inferring = _best(bench, lambda: _drain(spark.read.format("tfrecord").load(clicks)), SLOW_RUNS)
            theirs = _best(bench, lambda: _drain(spark_protobuf.read(spark, clicks, schema)), SLOW_RUNS)
            own = _best(bench, lambda: _drain(spark.read.schema(schema).parquet(parquet)))
            yield _figure(READ, ours, theirs, own)
            detail = f"ours {duration(inferring)}, protobuf with the schema given {duration(theirs)}"
            yield Figure(f"{READ}, inferring the schema first", theirs / inferring, "x", detail)
        if bench.wants(WRITE):
            rows = rows.coalesce(cores).cache()
            _drain(rows)
            ours = _best(bench, lambda: rows.write.format("tfrecord").save(dest))
            theirs = _best(bench, lambda: spark_protobuf.write(rows, dest), SLOW_RUNS)
            yield _figure(WRITE, ours, theirs, _best(bench, lambda: rows.write.parquet(dest)))


def _drain(rows: Any) -> None:
    rows.write.format("noop").mode("overwrite").save()


def _best(bench: Bench, job: Callable[[], object], runs: int = QUICK_RUNS) -> float:
    times = []
    for _ in range(runs):
        shutil.rmtree(bench.scratch, ignore_errors=True)
        bench.scratch.mkdir()
        start = time.perf_counter()
        job()
        times.append(time.perf_counter() - start)
    return min(times)


def _figure(name: str, ours: float, protobuf: float, parquet: float) -> Figure:
    detail = f"ours {duration(ours)}, protobuf {duration(protobuf)}, Spark's Parquet {duration(parquet)}"
    return Figure(name, protobuf / ours, "x", detail, floor=10)
