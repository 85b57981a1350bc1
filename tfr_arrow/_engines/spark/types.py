"""Spark's types as Arrow's, and Arrow's as the nearest of Spark's that holds every value."""

import json
from contextlib import suppress
from typing import Any

import pyarrow as pa
from pyarrow import types
from pyspark.errors import PySparkException
from pyspark.sql.pandas.types import from_arrow_type, to_arrow_schema, to_arrow_type
from pyspark.sql.types import DataType, StructField, StructType

from tfr_arrow._core.arrays import batch_of
from tfr_arrow._core.types import LISTS, is_binary, is_text, type_name, unwrapped
from tfr_arrow._payloads.example.leaves import unstorable
from tfr_arrow.errors import SchemaError

# Field metadata with Spark's own description of a column, for what an Arrow type cannot say, such as a collation.
SPARK_FIELD = b"tfr_arrow.spark_field"
# Reading a user-defined type runs the code that it names, so a file may name only those of Spark's own.
TRUSTED_TYPES = {f"pyspark.{part}.linalg.{name}UDT" for part in ("ml", "mllib") for name in ("Vector", "Matrix")}
MOST_DIGITS = 38
WIDER = {
    pa.uint8(): pa.int16(),
    pa.uint16(): pa.int32(),
    pa.uint32(): pa.int64(),
    pa.uint64(): pa.decimal128(20, 0),
    pa.float16(): pa.float32(),
    pa.date64(): pa.date32(),
}


def arrow_type(name: str, kind: DataType) -> pa.DataType:
    try:
        return to_arrow_type(kind, timezone="UTC")
    except (PySparkException, ValueError):
        reason = f"PySpark has no Arrow type for {kind.simpleString()}; cast it to another type"
        raise unstorable(name, reason) from None


def stored_schema(schema: StructType) -> pa.Schema:
    """The schema to write. As in Spark's own formats, anything may be null, since files get appended to each other."""
    fields = []
    for column in schema.toNullable():
        field = pa.field(column.name, arrow_type(column.name, column.dataType))
        if not _is_trusted(column.jsonValue()):
            raise unstorable(column.name, "it has a user-defined type; convert it to an array or a struct")
        fields.append(field if spark_field(field) == column else field.with_metadata({SPARK_FIELD: column.json()}))
    return pa.schema(fields)


def arrow_schema(schema: StructType) -> pa.Schema:
    """The schema of the batches that Spark takes."""
    return to_arrow_schema(schema, timezone="UTC")


def converted(batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    """The batch with the names and types of `schema`, by position."""
    columns = []
    for column, field in zip(batch.columns, schema, strict=True):
        try:
            columns.append(column if column.type == field.type else column.cast(field.type))
        except pa.ArrowInvalid as error:
            raise SchemaError(f"column {field.name!r} has a value that Spark cannot hold: {error}") from None
    return batch_of(columns, schema, len(batch))


def validated(batch: pa.RecordBatch) -> pa.RecordBatch:
    """A string of Spark's may hold any bytes, and one that is not UTF-8 would make its column come back as binary."""
    for name, column in zip(batch.schema.names, batch.columns, strict=True):
        try:
            column.validate(full=True)
        except pa.ArrowInvalid as error:
            raise unstorable(name, f"{error}; cast text that is not UTF-8 to binary") from None
    return batch


def spark_field(field: pa.Field) -> StructField:
    """A tensor is a flat array, as Spark's functions for models take it, with its shape in the column's metadata."""
    metadata = field.metadata or {}
    # The note is only a hint. The column may have been renamed or retyped since it was written.
    with suppress(KeyError, ValueError, TypeError, PySparkException):
        if _is_trusted(noted := json.loads(metadata[SPARK_FIELD])):
            column = StructField.fromJson(noted)
            if to_arrow_type(column.dataType, timezone="UTC") == field.type:
                return StructField(field.name, column.dataType, metadata=column.metadata)
    shape = {"shape": field.type.shape} if isinstance(field.type, pa.FixedShapeTensorType) else {}
    if shape and field.type.permutation:
        shape["permutation"] = field.type.permutation
    try:
        return StructField(field.name, from_arrow_type(_nearest(field.type)), metadata=shape)
    except PySparkException:
        reason = f"Spark has no type for column {field.name!r} ({type_name(field.type)}); leave it out with columns"
        raise SchemaError(reason) from None


def _nearest(kind: pa.DataType) -> pa.DataType:
    kind = unwrapped(kind)
    if types.is_map(kind):
        return pa.map_(_nearest(kind.key_type), _nearest(kind.item_type))
    if isinstance(kind, LISTS):
        return pa.list_(_nearest(kind.value_type))
    if types.is_struct(kind):
        return pa.struct([(field.name, _nearest(field.type)) for field in kind])
    if is_text(kind) or is_binary(kind):
        return pa.string() if is_text(kind) else pa.binary()
    if types.is_decimal(kind):
        scale = max(kind.scale, 0)
        digits = max(kind.precision - kind.scale, 0) + scale
        return pa.decimal128(digits, scale) if digits <= MOST_DIGITS else pa.string()
    if getattr(kind, "unit", None) == "ns":  # Spark's times end at microseconds.
        return pa.int64()
    return pa.time64("ns") if types.is_time(kind) else WIDER.get(kind, kind)


def _is_trusted(described: Any) -> bool:
    """Whether the JSON form of a type names no code but Spark's own."""
    if isinstance(described, dict):
        is_foreign = "pyClass" in described and described["pyClass"] not in TRUSTED_TYPES
        return not is_foreign and "serializedClass" not in described and all(map(_is_trusted, described.values()))
    return not isinstance(described, list) or all(map(_is_trusted, described))
