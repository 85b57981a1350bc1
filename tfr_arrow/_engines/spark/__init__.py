"""A Python data source for Spark, and tasks on Spark."""

try:
    import pyspark  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError("this needs Spark: pip install 'tfr-arrow[spark]'", name="pyspark") from error
