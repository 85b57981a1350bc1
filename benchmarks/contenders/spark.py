"""Our data source in Spark, and the other ways to read and write there. Importing this starts the session."""

import shutil
from functools import cache

import tfr_arrow.spark
from benchmarks.contenders import UNTIL_EXIT, spark_protobuf
from benchmarks.local_spark import local_spark
from tfr_arrow._threads.cores import usable_cores

SPARK = UNTIL_EXIT.enter_context(local_spark(f"local[{usable_cores()}]", {"spark.driver.memory": "2g"}))
tfr_arrow.spark.register(SPARK)
# Java needs several runs of a quick job to compile it. It has compiled a slow one long before that ends.
WARMING_RUNS = 5


def _rows(folder):
    return SPARK.read.format("tfrecord").load(folder)


def _drain(rows):
    rows.write.format("noop").mode("overwrite").save()


def _cached(folder):
    rows = _rows(folder).coalesce(usable_cores()).cache()
    _drain(rows)
    return rows


def _warmed(job):
    for _ in range(WARMING_RUNS):
        job()
    return job


@cache
def read(folder):
    schema = _rows(folder).schema
    return _warmed(lambda: _drain(SPARK.read.format("tfrecord").schema(schema).load(folder)))


def protobuf_read(folder):
    schema = _rows(folder).schema
    return lambda: _drain(spark_protobuf.read(SPARK, folder, schema))


def parquet_read(folder, copy):
    rows = _rows(folder)
    rows.write.parquet(copy, mode="overwrite")
    return _warmed(lambda: _drain(SPARK.read.schema(rows.schema).parquet(copy)))


def write(folder, out):
    rows = _cached(folder)

    def job():
        shutil.rmtree(out, ignore_errors=True)  # Only the runs that warm up leave anything.
        rows.write.format("tfrecord").save(out)

    return _warmed(job)


def protobuf_write(folder, out):
    rows = _cached(folder)
    return lambda: spark_protobuf.write(rows, out)
