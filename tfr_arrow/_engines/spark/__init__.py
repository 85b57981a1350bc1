"""A Python data source for Spark, and tasks on Spark."""

from tfr_arrow.errors import needing

with needing("tfr-arrow[spark]", "running on Spark"):
    import pyspark  # noqa: F401
