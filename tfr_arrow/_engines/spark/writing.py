"""Plan a write from Spark's options. Each task writes hidden parts, and the commit publishes those that Spark chose."""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa
from pyspark.sql.datasource import DataSourceArrowWriter, WriterCommitMessage
from pyspark.sql.types import StructType

from tfr_arrow._core.options import RecordKeywords, WriteOptions
from tfr_arrow._core.outputs import Sink
from tfr_arrow._engines.clusters import folder_of_parts, write_parts
from tfr_arrow._engines.spark.folders import SparkFolder
from tfr_arrow._engines.spark.options import NO_PATH, compression_of, payload_of, typed_options
from tfr_arrow._engines.spark.output import SparkOutput
from tfr_arrow._engines.spark.paths import Paths
from tfr_arrow._engines.spark.types import converted, stored_schema, validated
from tfr_arrow._storage.resumable import FinishedPart
from tfr_arrow._write.folders import check_keys
from tfr_arrow._write.tasks import publish_finished
from tfr_arrow.errors import SchemaError

OPTIONS = {**dict.fromkeys(["path", "recordType", "codec", "partitionOverwriteMode"], str), "maxRecordsPerFile": int}


@dataclass
class _Written(WriterCommitMessage):
    parts: list[FinishedPart]


@dataclass
class TFRecordWriter(DataSourceArrowWriter):
    output: SparkOutput
    folder: SparkFolder
    schema: pa.Schema

    def write(self, iterator: Iterator[pa.RecordBatch]) -> _Written:
        batches = (validated(converted(batch, self.schema)) for batch in iterator)
        try:
            return _Written(write_parts(self.output, self.folder, self.schema, batches))
        finally:
            if not self.folder.is_open:
                self.folder.discard()

    def commit(self, messages: list[_Written]) -> None:
        """Spark has one message for each partition, from the one attempt that it accepted."""
        output, parts = self.output, [part for message in messages for part in message.parts]
        with self.folder:
            if not self.folder.appends:
                publish_finished(output, self.folder, parts or write_parts(output, self.folder, self.schema, []))
            else:
                # Numbered from the time, the new parts follow the older ones and replace none.
                appended = replace(output, first_number=time.time_ns())
                publish_finished(appended, self.folder, [part for part in parts if part.rows])

    def abort(self, messages: Sequence[_Written | None] = ()) -> None:
        self.folder.abandon()


def planned_write(given: Mapping[str, Any], schema: StructType, paths: Paths, mode: str) -> TFRecordWriter:
    """Check all that can be checked without the rows. Nothing is written until the folder's `begin`."""
    options = typed_options(given, RecordKeywords, OPTIONS)
    own = {name: options.pop(name, None) for name in OPTIONS}
    if own["path"] is None:
        raise ValueError(NO_PATH)
    writing = _write_options(options, own, schema, mode)
    path = paths.qualified(own["path"], writing.filesystem)
    place = folder_of_parts(path, writing, "Spark", "the frame's repartition")
    output, stored = SparkOutput.at(place, writing), stored_schema(schema)
    if own["recordType"] and writing.payload == "raw":
        stored = _as_records(stored, writing.partition_by)
    folder = SparkFolder(output.output_set(), appends=mode == "append")
    check_keys(stored, writing.partition_by)
    output.writer(stored, None, Sink(folder.store, folder.temporary, 1))  # It refuses the columns that it cannot store.
    return TFRecordWriter(output, folder, stored)


def _write_options(options: Mapping[str, Any], own: Mapping[str, Any], schema: StructType, mode: str) -> WriteOptions:
    """Our own options overrule what Spark's imply."""
    if "overwrite" in options:
        raise ValueError('overwrite is not an option on Spark; set the mode "overwrite"')
    implied: dict[str, Any] = {}
    if own["recordType"]:
        implied["payload"] = payload_of(own["recordType"])
    if own["codec"]:
        implied["compression"] = compression_of(own["codec"])
    if (own["maxRecordsPerFile"] or 0) > 0:
        implied["max_rows_per_file"] = own["maxRecordsPerFile"]
    writing = WriteOptions(**(implied | dict(options)))
    # Spark's names for columns ignore case.
    names = {name.lower(): name for name in schema.names}
    keys = [key if key in schema.names else names.get(key.lower(), key) for key in writing.partition_by]
    replaces = (own["partitionOverwriteMode"] or "static").lower()
    if replaces not in ("static", "dynamic"):
        raise ValueError(f"partitionOverwriteMode must be static or dynamic, not {replaces!r}")
    overwrite = mode == "overwrite" and ("partitions" if keys and replaces == "dynamic" else True)
    return writing.changed(partition_by=keys, overwrite=overwrite)


def _as_records(schema: pa.Schema, keys: Sequence[str]) -> pa.Schema:
    """A ByteArray frame's column may have any name."""
    others = [field for field in schema if field.name not in keys]
    if len(others) != 1 or others[0].type != pa.binary():
        found = ", ".join(f"{field.name!r} ({field.type})" for field in others) or "none"
        raise SchemaError(f"recordType ByteArray writes one binary column, but the frame has {found}")
    return pa.schema([field if field.name in keys else field.with_name("record") for field in schema])
