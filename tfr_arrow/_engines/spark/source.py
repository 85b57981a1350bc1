"""The data source that Spark calls, in a Python process of its own that has no session."""

import base64
import pickle
from typing import Any

from pyspark import cloudpickle
from pyspark.sql.datasource import DataSource
from pyspark.sql.types import StructType

from tfr_arrow._core.options import ReadOptions
from tfr_arrow._engines.spark.paths import Paths
from tfr_arrow._engines.spark.reading import PlannedRead, TFRecordReader, planned_read
from tfr_arrow._engines.spark.writing import TFRecordWriter, planned_write
from tfr_arrow._scan.dividing.tasks import ThreadRunner
from tfr_arrow._threads.cores import usable_cores

FORMAT = "tfrecord"
# The option that holds the driver's plan, which may hold credentials. Spark's logs hide options named like secrets.
PLAN = "tfr_arrow_secret_plan"


def as_option(planned: Any) -> str:
    return base64.b64encode(cloudpickle.dumps(planned)).decode()


class TFRecordDataSource(DataSource):
    """Reads and writes come planned by the driver, except those of SQL's views, which are planned here."""

    planned: PlannedRead | None = None

    @classmethod
    def name(cls) -> str:
        return FORMAT

    def schema(self) -> StructType:
        self.planned = self._from_driver() or self._planned_here(None)
        return self.planned.schema

    def reader(self, schema: StructType) -> TFRecordReader:
        # Spark sends the source to every task, so it must not keep the plan of them all.
        planned, self.planned = self.planned or self._from_driver(), None
        return TFRecordReader(planned or self._planned_here(schema))

    def writer(self, schema: StructType, overwrite: bool) -> TFRecordWriter:
        if not (writer := self._from_driver()):
            writer = planned_write(self.options, schema, Paths(), "overwrite" if overwrite else "append")
            writer.folder.begin()
        return writer

    def _from_driver(self) -> Any:
        return pickle.loads(base64.b64decode(self.options.pop(PLAN))) if PLAN in self.options else None

    def _planned_here(self, schema: StructType | None) -> PlannedRead:
        def on_threads(options: ReadOptions) -> ThreadRunner:
            return ThreadRunner(options.workers)

        options = dict(self.options) | ({} if schema is None else {"columns": schema.names})
        return planned_read(options, schema, Paths(), usable_cores(), on_threads)
