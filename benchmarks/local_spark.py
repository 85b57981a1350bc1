"""A Spark cluster that stays on loopback, for the tests and the benchmarks."""

import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

SETTINGS = {
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.master.rest.enabled": "false",
    "spark.sql.shuffle.partitions": "2",
    "spark.log.level": "OFF",
}


@contextmanager
def local_spark(master: str, settings: dict[str, str], **environment: str) -> Iterator[Any]:
    """A session whose Java process, which has this `environment`, ends with the block."""
    import pyspark
    from pyspark.sql import SparkSession

    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        # Executors keep their logs in Spark's home, so they get one of their own.
        for name in ("bin", "jars", "python"):
            Path(folder, name).symlink_to(Path(pyspark.__file__).with_name(name))
        [scala] = Path(folder, "jars").glob("scala-library-*.jar")
        environment = {
            "SPARK_HOME": folder,
            "SPARK_SCALA_VERSION": scala.stem.rpartition("-")[2].rpartition(".")[0],
            "SPARK_LOCAL_IP": "127.0.0.1",
            "SPARK_LOCAL_HOSTNAME": "127.0.0.1",
            "PYSPARK_PYTHON": sys.executable,
            "PYTHONPATH": str(Path(__file__).parent.parent),
            "AWS_EC2_METADATA_DISABLED": "true",
            **environment,
        }
        settings = SETTINGS | {"spark.sql.warehouse.dir": f"{folder}/warehouse"} | settings
        with mock.patch.dict(os.environ, environment):
            spark = SparkSession.builder.master(master).config(map=settings).getOrCreate()
        gateway = spark.sparkContext._gateway
        try:
            yield spark
        finally:
            spark.stop()
            gateway.shutdown()
            gateway.proc.stdin.close()  # Java exits when its input ends.
            gateway.proc.wait()
            pyspark.SparkContext._gateway = pyspark.SparkContext._jvm = None
