"""An independent MindRecord writer and index reader, on the standard library alone, and tables for the tests."""

import datetime
import decimal
import json
import sqlite3
import struct
from contextlib import closing

import numpy as np
import pyarrow as pa

HEADER, PAGE = 16384, 32768
SMALL = {"header_size": 1 << 16, "page_size": PAGE}
CODES = {"int32": "i", "int64": "q", "float32": "f", "float64": "d"}


def msgpack(value):
    """In the widest forms, where MindSpore uses the narrowest. Bytes stand for themselves."""
    if isinstance(value, dict):
        entries = b"".join(msgpack(key) + msgpack(item) for key, item in value.items())
        return struct.pack(">BI", 0xDF, len(value)) + entries
    if isinstance(value, str):
        return struct.pack(">BI", 0xDB, len(value.encode())) + value.encode()
    if isinstance(value, bytes):
        return value
    return struct.pack(">Bd", 0xCB, value) if isinstance(value, float) else struct.pack(">Bq", 0xD3, value)


def blob_value(value, kind, version):
    if isinstance(value, bytes):
        return value
    plain = struct.pack(f"<{len(value)}{CODES[kind]}", *value)
    if version == "2.0" or kind.startswith("float"):
        return plain
    return struct.pack(">I", len(value)) + (b"\xaa" if kind == "int32" else b"\xff") * ((len(value) + 3) // 4) + plain


def record(payload):
    return struct.pack("<Q", len(payload)) + payload


def write_shard(path, schema, groups, *, version="3.0", page_size=PAGE, **header_changes):
    """Write groups of rows, each with a raw page and then a blob page of its own, and return the path."""
    blobs = sorted(name for name, field in schema.items() if "shape" in field or field["type"] == "bytes")
    pages, contents, first = [], [], 0
    for number, rows in enumerate(groups):
        raw = blob = b""
        for row in rows:
            raw += record(msgpack({name: value for name, value in row.items() if name not in blobs} or {"id": 0}))
            values = [blob_value(row[name], schema[name]["type"], version) for name in blobs] or [bytes(4)]
            blob += record(values[0] if len(values) == 1 else b"".join(struct.pack(">Q", len(v)) + v for v in values))
        common = {"shard_id": 0, "page_type_id": number, "row_group_ids": [{"id": number, "offset": 0}]}
        for kind, content, span in (("RAW_DATA", raw, (0, 0)), ("BLOB_DATA", blob, (first, first + len(rows)))):
            place = {"page_id": len(pages), "page_size": len(content), "start_row_id": span[0], "end_row_id": span[1]}
            pages.append({**common, **place, "page_type": kind})
            contents.append(content)
        first += len(rows)
    header = {
        "version": version,
        "header_size": HEADER,
        "page_size": page_size,
        "schema": [{"desc": "", "schema": schema, "blob_fields": blobs}],
        "index_fields": None,
        "statistics": None,
        "page": pages or None,
        "shard_addresses": [path.name],
        "shard_id": 0,
    }
    with open(path, "wb") as file:
        file.write(record(json.dumps(header | header_changes).encode()))
        for number, content in enumerate(contents):
            file.seek(HEADER + number * page_size)
            file.write(content)
    return path


def header_of(path):
    with open(path, "rb") as file:
        return json.loads(file.read(struct.unpack("<Q", file.read(8))[0]))


def patch(path, position, data):
    with open(path, "r+b") as file:
        file.seek(position)
        file.write(data)


def set_header(path, header):
    patch(path, 0, record(json.dumps(header).encode()))


def index_rows(path):
    """The rows of a shard's index, which SQLite must find sound and named after the shard."""
    with closing(sqlite3.connect(f"{path}.db")) as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        assert database.execute("SELECT NAME FROM SHARD_NAME").fetchall() == [(path.name,)]
        return database.execute("SELECT * FROM INDEXES ORDER BY ROW_ID").fetchall()


def mixed_table(rows, first=0):
    """Every kind of field, in the types and the order that a file with no note is read in."""
    numbers = range(first, first + rows)
    edges = [sign * 2**bits + step for bits in (0, 5, 7, 8, 15, 16, 31, 32, 62) for sign in (1, -1) for step in (-1, 0)]
    grid = np.arange(6 * first, 6 * (first + rows), dtype=np.float32).reshape(rows, 2, 3)
    return pa.table(
        {
            "big": pa.array([edges[n % len(edges)] for n in numbers], pa.int64()),
            "grid": pa.FixedShapeTensorArray.from_numpy_ndarray(grid).storage.cast(pa.list_(pa.float32(), 6)),
            "ids": pa.array([[edges[(n + i) % 24] for i in range(n % 41 + 1)] for n in numbers], pa.list_(pa.int32())),
            "image": pa.array([bytes([n % 255 + 1]) * (n % 300 + 1) for n in numbers], pa.binary()),
            "label": pa.array([n % 7 - 2 for n in numbers], pa.int32()),
            "name": pa.array([f"é{n % 5}" + "x" * (n % 3 * 130) for n in numbers]),
            "pairs": pa.array(
                [[[edges[(n + i) % 36], n] for i in range(n % 4 + 1)] for n in numbers],
                pa.list_(pa.list_(pa.int64(), 2)),
            ),
            "score": pa.array([n + 0.25 for n in numbers], pa.float32()),
            "weight": pa.array([n + 0.1 for n in numbers], pa.float64()),
        }
    ).cast(MIXED_SCHEMA)


MIXED_FIELDS = {
    "big": {"type": "int64"},
    "grid": {"type": "float32", "shape": [2, 3]},
    "ids": {"type": "int32", "shape": [-1]},
    "image": {"type": "bytes"},
    "label": {"type": "int32"},
    "name": {"type": "string"},
    "pairs": {"type": "int64", "shape": [-1, 2]},
    "score": {"type": "float32"},
    "weight": {"type": "float64"},
}
MIXED_SCHEMA = pa.schema(
    {
        "big": pa.int64(),
        "grid": pa.fixed_shape_tensor(pa.float32(), [2, 3]),
        "ids": pa.list_(pa.int32()),
        "image": pa.binary(),
        "label": pa.int32(),
        "name": pa.string(),
        "pairs": pa.list_(pa.list_(pa.int64(), 2)),
        "score": pa.float32(),
        "weight": pa.float64(),
    }
)


def flat_rows(table):
    """A table's rows with their arrays flattened."""
    return [
        {name: np.ravel(value).tolist() if isinstance(value, list) else value for name, value in row.items()}
        for row in table.to_pylist()
    ]


def typed_table():
    """Types and names that only the note in the header brings back. tests/golden/typed.mindrecord holds these rows."""
    box = pa.struct({"x": pa.float16(), "class": pa.uint8()})
    grades = pa.DictionaryArray.from_arrays(pa.array([2, 0], pa.int8()), ["low", "mid", "high"], ordered=True)
    return pa.table(
        {
            "image/encoded": pa.array([b"\xff\xd8", b""], pa.large_binary()),
            "image_encoded": [True, False],
            "": pa.array([2**64 - 1, 0], pa.uint64()),
            "when": pa.array([0, 1_700_000_000_123], pa.timestamp("ms", "Europe/Oslo")),
            "day": [datetime.date(1969, 1, 2), datetime.date(2030, 5, 6)],
            "price": pa.array([decimal.Decimal("1.50"), decimal.Decimal("-0.01")], pa.decimal128(9, 2)),
            "grade": grades,
            "größe": pa.array([[1, -2], []], pa.large_list(pa.int16())),
            "user": [{"id": 1, "name": "ann"}, {"id": 2, "name": ""}],
            "boxes": pa.array([[{"x": np.float16(0.5), "class": 255}], []], pa.list_(box)),
        },
        metadata={"origin": "test"},
    )
