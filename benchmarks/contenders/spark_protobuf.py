"""TFRecord in PySpark without a connector: protobuf parses or builds each record, and both CRCs are computed."""

import os
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

# On the wire, a SequenceExample's context is an Example's features.
from tests.support import SequenceExample, frame, unframe

KINDS = {"bigint": "int64_list", "float": "float_list", "string": "bytes_list"}


def _kinds(schema: Any) -> list[tuple[str, str]]:
    return [(column.name, KINDS[column.dataType.simpleString()]) for column in schema]


def _rows(kinds: list[tuple[str, str]], file: tuple[str, bytes]) -> Iterator[list[Any]]:
    for payload in unframe(file[1]):
        features, row = SequenceExample.FromString(payload).context.map, []
        for name, kind in kinds:
            value = getattr(features[name], kind).value[0] if name in features else None
            row.append(value.decode() if kind == "bytes_list" and value is not None else value)
        yield row


def read(spark: Any, folder: str, schema: Any) -> Any:
    files = spark.sparkContext.binaryFiles(folder, len(os.listdir(folder)))
    return spark.createDataFrame(files.flatMap(partial(_rows, _kinds(schema))), schema, verifySchema=False)


def _write_part(kinds: list[tuple[str, str]], folder: str, number: int, rows: Iterable[Any]) -> list[Any]:
    with open(f"{folder}/part-{number}", "wb") as file:
        for row in rows:
            message = SequenceExample()
            features = message.context.map
            for (name, kind), value in zip(kinds, row, strict=True):
                if value is not None:
                    getattr(features[name], kind).value.append(value.encode() if kind == "bytes_list" else value)
            file.write(frame(message.SerializeToString()))
    return []


def write(rows: Any, folder: str) -> None:
    os.mkdir(folder)
    rows.rdd.mapPartitionsWithIndex(partial(_write_part, _kinds(rows.schema), folder)).count()
