"""Plan a read from Spark's options, and give each of Spark's tasks its batches."""

import json
import posixpath
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import pyarrow as pa
from pyspark.sql.datasource import DataSourceReader, InputPartition
from pyspark.sql.types import BinaryType, StructType

from tfr_arrow._core.decoder import Columns
from tfr_arrow._core.options import Names, ReadKeywords, ReadOptions, require_at_least
from tfr_arrow._core.partitions import Partitions, folder_values
from tfr_arrow._engines.clusters import even_task_bytes, plan_read
from tfr_arrow._engines.spark.options import NO_PATH, payload_of, typed_options
from tfr_arrow._engines.spark.paths import Paths, has_braces, name_fits
from tfr_arrow._engines.spark.types import arrow_schema, arrow_type, converted, spark_field
from tfr_arrow._scan.dividing.tasks import Runner, numbering_errors, open_listed_for_tasks
from tfr_arrow._scan.filters.conditions import check_filter
from tfr_arrow._scan.opening.sources import list_files
from tfr_arrow._scan.plan import ScanPlan, as_columns
from tfr_arrow._storage.listing import Listing

OPTIONS = {
    **dict.fromkeys(["path", "paths", "where", "filter", "recordType", "basePath", "pathGlobFilter"], str),
    **{"columns": Names, "task_bytes": int, "recursiveFileLookup": bool, "ignoreCorruptFiles": bool},
    # These ask for what is always done: compression is found from the content, and one schema fits all files.
    **{"codec": str, "inferSchema": bool, "mergeSchema": bool},
}
BYTE_ARRAYS = StructType().add("byteArray", BinaryType())


class PlannedRead(NamedTuple):
    """`columns` are the plan's names for the columns of `schema`. `plans` has a plan for each of Spark's partitions."""

    schema: StructType
    columns: Columns
    condition: Any
    plans: list[ScanPlan]


class TFRecordReader(DataSourceReader):
    def __init__(self, planned: PlannedRead) -> None:
        self.schema, self.columns, self.condition, self.plans = planned

    def partitions(self) -> list[InputPartition]:
        return [InputPartition(plan) for plan in self.plans]

    def __getstate__(self) -> dict[str, Any]:
        """Spark sends the reader to every task, which needs only the plan in its own partition."""
        return vars(self) | {"plans": []}

    def read(self, partition: InputPartition) -> Iterator[pa.RecordBatch]:
        plan: ScanPlan | None = partition.value
        if plan is None:  # Spark makes one partition where there are none.
            return
        schema = arrow_schema(self.schema)
        with numbering_errors(plan.source):
            for batch in plan.batches(self.columns, plan.bound(self.condition)):
                yield converted(batch, schema)


def planned_read(
    given: Mapping[str, Any], schema: StructType | None, paths: Paths, cores: int,
    runner_for: Callable[[ReadOptions], Runner],
) -> PlannedRead:  # fmt: skip
    """The read that Spark's options and the user's `schema` ask for."""
    options = typed_options(given, ReadKeywords, OPTIONS)
    own = {name: options.pop(name, None) for name in OPTIONS}
    require_at_least(1, "task_bytes", own["task_bytes"])
    if own["where"] is not None and own["filter"] is not None:
        raise ValueError("where and filter are two names for one option; give only one")
    check_filter(condition := own["filter"] if own["where"] is None else own["where"])
    reading = _read_options(options, own, has_schema=schema is not None)
    listing = _listing(own, reading, paths)
    our_names = {}
    if own["recordType"] and reading.payload == "raw":
        schema = schema or BYTE_ARRAYS
        our_names = {schema.names[0]: "record"}
    if schema is not None:
        reading = reading.changed(schema=_declared(schema, our_names, listing, reading))
    source = open_listed_for_tasks(listing, reading)

    wanted = as_columns(own["columns"])
    columns = None if wanted is None else tuple(our_names.get(name, name) for name in wanted)
    size = own["task_bytes"] or even_task_bytes(source, cores)
    plan, tasks = plan_read(source, columns if condition is None else None, size, runner_for(reading))
    plan = plan.within(None).with_options(on_problem=reading.on_problem)
    kept = {split.file.number for split in plan.pruned(plan.splits, plan.bound(condition))}
    tasks = [task for task in tasks if any(split.file.number in kept for split in task.splits)]

    declared = {our_names.get(column.name, column.name): column for column in schema.toNullable()} if schema else {}
    shown = StructType([declared.get(field.name) or spark_field(field) for field in plan.schema_of(columns)])
    return PlannedRead(shown, columns, condition, [task.of(plan, reading.threads or 1) for task in tasks])


def _read_options(options: Mapping[str, Any], own: Mapping[str, Any], *, has_schema: bool) -> ReadOptions:
    """Our own options overrule what Spark's imply. Unless the user says otherwise, all records decide the schema."""
    implied: dict[str, Any] = {} if has_schema or "schema" in options else {"infer_schema_bytes": None}
    if own["recordType"]:
        implied["payload"] = payload_of(own["recordType"])
    if own["ignoreCorruptFiles"]:
        implied["on_error"] = "skip"
    return ReadOptions(**(implied | dict(options)))


def _listing(own: Mapping[str, Any], reading: ReadOptions, paths: Paths) -> Listing:
    if own["path"] is None and own["paths"] is None:
        raise ValueError(NO_PATH)
    given = json.loads(own["paths"]) if own["paths"] else own["path"]
    listing = list_files(paths.source(given, reading.filesystem), reading).without_gaps()
    if has_braces(given):  # Each alternative was listed by itself, and several may match one file.
        listing.found = list({found.file.path: found for found in listing.found}.values())
    if pattern := own["pathGlobFilter"]:
        listing.found = [found for found in listing.found if name_fits(posixpath.basename(found.file.path), pattern)]
        if not listing.found:
            raise FileNotFoundError(f"no data files match the pathGlobFilter {pattern!r}")
    above = folder_values(f"{own['basePath']}/")
    for number, file in enumerate(listing.files):
        file.number = number
        if own["recursiveFileLookup"]:
            file.partition = {}
        elif own["basePath"]:
            file.partition = {key: value for key, value in folder_values(file.path).items() if key not in above}
    return listing


def _declared(schema: StructType, our_names: Mapping[str, str], listing: Listing, reading: ReadOptions) -> pa.Schema:
    """The user's schema for the records. As in Spark's own formats, the folders' columns are added to it."""
    if reading.schema is not None:
        raise ValueError("there is both a Spark schema and a schema option; give only one")
    extras = reading.include_file_paths, reading.row_index_name, reading.offset_name
    kinds = {
        our_names.get(column.name, column.name): arrow_type(column.name, column.dataType)
        for column in schema.toNullable()
        if column.name not in extras
    }
    folders = Partitions.of(listing.files).types
    return pa.schema(kinds | {key: kind for key, kind in folders.items() if key not in kinds})
