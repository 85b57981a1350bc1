"""TFRecord on Spark. It needs the `spark` extra, and files that every machine reaches by the same name."""

from typing import Any

__all__ = ["register"]


def register(spark: Any) -> None:
    """Give a `SparkSession` the format "tfrecord", for `spark.read`, `frame.write` and SQL's views.

    A read takes the options of `tfr_arrow.read_table`, and a write those of `tfr_arrow.write_tfrecord`. Both also take
    spark-tfrecord's `recordType` and `codec`.
    """
    from tfr_arrow._engines.spark.driver import install

    install(spark)
