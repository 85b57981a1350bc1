"""What `spark.read` and `frame.write` give: PySpark's own classes, extended to plan TFRecord's jobs in the driver.

A Python data source cannot run a job, so by itself it could not infer a schema on the cluster. Spark also refuses it
`partitionBy` and two of the four save modes, one of them the default. Every other format goes through unchanged.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, DataFrameReader, DataFrameWriter, SparkSession
from pyspark.sql.classic.dataframe import DataFrame as ClassicDataFrame
from pyspark.sql.types import StructType

from tfr_arrow._engines.spark.paths import Paths
from tfr_arrow._engines.spark.reading import planned_read
from tfr_arrow._engines.spark.source import FORMAT, PLAN, TFRecordDataSource, as_option
from tfr_arrow._engines.spark.tasks import SparkRunner
from tfr_arrow._engines.spark.writing import planned_write

# `install` sets this in the session's configuration, which the sessions that Spark clones from it inherit.
REGISTERED = "spark.tfr_arrow.registered"
# The options of a write whose defaults are settings of the session.
SETTINGS = {
    "partitionoverwritemode": "spark.sql.sources.partitionOverwriteMode",
    "maxrecordsperfile": "spark.sql.files.maxRecordsPerFile",
}


def install(spark: SparkSession) -> None:
    spark.dataSource.register(TFRecordDataSource)
    spark.conf.set(REGISTERED, "true")
    SparkSession.read = property(Reader, doc=SparkSession.read.__doc__)
    ClassicDataFrame.write = property(Writer, doc=DataFrame.write.__doc__)


class _Noting:
    """Keeps the format and the options. PySpark hands them to Java as text, and has no way to ask for them again."""

    def __init__(self, owner: Any) -> None:
        super().__init__(owner)  # type: ignore[call-arg]
        self._session: SparkSession = owner if isinstance(owner, SparkSession) else owner.sparkSession
        self._format = ""
        self._given: dict[str, Any] = {}

    def format(self, source: str) -> Self:
        self._format = source
        return super().format(source)  # type: ignore[misc]

    def option(self, key: str, value: Any) -> Self:
        self._given |= _by_lower_name({key: value})
        return super().option(key, value)  # type: ignore[misc]

    def options(self, **options: Any) -> Self:
        self._given |= _by_lower_name(options)
        return super().options(**options)  # type: ignore[misc]

    def _is_ours(self, format: str | None) -> bool:
        return (format or self._format).lower() == FORMAT and self._session.conf.get(REGISTERED, None) is not None

    def _with_path(self, path: Any, options: dict[str, Any]) -> dict[str, Any]:
        given = self._given | _by_lower_name(options)
        if path is not None and "path" in given:
            raise ValueError("the path is given twice, once as an option")
        return given | _by_lower_name({"path": path})

    def _paths(self) -> Paths:
        context = self._session.sparkContext
        return Paths(context._jsc.hadoopConfiguration().get("fs.defaultFS"), context.sparkUser())


class Reader(_Noting, DataFrameReader):
    _schema: StructType | str | None = None

    def schema(self, schema: StructType | str) -> Self:
        self._schema = schema
        return super().schema(schema)

    def load(
        self, path: Any = None, format: str | None = None, schema: StructType | str | None = None, **options: Any
    ) -> DataFrame:
        if not self._is_ours(format):
            return super().load(path, format, schema, **options)
        spark, schema = self._session, self._schema if schema is None else schema
        planned = planned_read(
            self._with_path(path, options), StructType.fromDDL(schema) if isinstance(schema, str) else schema,
            self._paths(), spark.sparkContext.defaultParallelism, lambda reading: SparkRunner(reading.threads, spark),
        )  # fmt: skip
        with _active(spark):
            return DataFrameReader(spark).format(FORMAT).option(PLAN, as_option(planned)).load()


class Writer(_Noting, DataFrameWriter):
    _mode = "error"

    def __init__(self, frame: DataFrame) -> None:
        super().__init__(frame)
        self._frame = frame

    def mode(self, saveMode: str | None) -> Self:
        super().mode(saveMode)  # It refuses an unknown mode.
        self._mode = (saveMode or self._mode).lower()
        return self

    def partitionBy(self, *cols: Any) -> Self:
        self._given["partition_by"] = list(cols[0] if len(cols) == 1 and isinstance(cols[0], list | tuple) else cols)
        return super().partitionBy(*cols)

    def save(
        self, path: Any = None, format: str | None = None, mode: str | None = None, partitionBy: Any = None,
        **options: Any,
    ) -> None:  # fmt: skip
        if not self._is_ours(format):
            return super().save(path, format, mode, partitionBy, **options)
        self.mode(mode)
        if partitionBy is not None:
            self.partitionBy(partitionBy)
        given = {name: self._session.conf.get(key) for name, key in SETTINGS.items()} | self._with_path(path, options)
        writer = planned_write(given, self._frame.schema, self._paths(), self._mode)
        try:
            writer.folder.begin()
        except AnalysisException:
            if self._mode == "ignore":
                return
            raise
        try:
            with _active(self._session):
                DataFrameWriter(self._frame).format(FORMAT).mode("append").option(PLAN, as_option(writer)).save()
        except BaseException:
            writer.abort()  # Spark does so only if its job has begun.
            raise


@contextmanager
def _active(spark: SparkSession) -> Iterator[None]:
    """Java looks for a Python source in the thread's active session, and a new thread has none."""
    sessions = SparkSession._get_j_spark_session_class(spark._jvm)
    before = sessions.getActiveSession()
    sessions.setActiveSession(spark._jsparkSession)
    try:
        yield
    finally:
        sessions.setActiveSession(before.get() if before.isDefined() else None)


def _by_lower_name(options: dict[str, Any]) -> dict[str, Any]:
    return {name.lower(): value for name, value in options.items() if value is not None}
