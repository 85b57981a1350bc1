"""The note in which a partitioned Parquet or IPC file keeps the types of its folders' columns, damaged at random."""

import base64
import datetime
import decimal
import json
import random

import pyarrow as pa

import tfr_arrow as tfr

NOTE = b"tfr_arrow.folders.1"
KEYS = {
    "day": pa.array([datetime.date(2024, 1, 2)]),
    "price": pa.array([decimal.Decimal("1.50")]),
    "site": pa.array(["a"]).dictionary_encode(),
    "at": pa.array([7], pa.timestamp("ms", "UTC")),
    "n": pa.array([3], pa.int8()),
    "code": pa.array([b"xy"], pa.binary(2)),
}
ODD_VALUES = [None, -1, 99, 2**70, 0.5, "1", True, [], {}]


def write_partition(folder):
    """The path of the one file, and the table that it stores."""
    table = pa.table({"id": [5], **KEYS})
    tfr.write_tfrecord(table, folder / "in.tfrecord")
    [path] = tfr.convert(folder / "in.tfrecord", f"{folder}/out/", to="ipc", partition_by=list(KEYS)).files
    with pa.OSFile(path) as file:
        return path, pa.ipc.open_file(file).read_all()


def damaged(text, draw):
    note = json.loads(text)
    if draw.random() < 0.2:
        note["places"][draw.randrange(len(KEYS))] = draw.choice(ODD_VALUES)
    elif draw.random() < 0.1:
        note[draw.choice(list(note))] = draw.choice(ODD_VALUES)
    else:
        schema = bytearray(base64.b64decode(note["schema"]))
        for _ in range(draw.randint(1, 2)):
            schema[draw.randrange(len(schema))] = draw.choice([0, 1, 127, 255, draw.randrange(28), draw.randrange(256)])
        note["schema"] = base64.b64encode(schema).decode()
    return json.dumps(note)


def check_case(seed, folder, path, stored):
    """Returns whether the file was read."""
    table = stored.replace_schema_metadata({NOTE: damaged(stored.schema.metadata[NOTE], random.Random(seed))})
    with pa.ipc.new_file(path, table.schema) as writer:
        writer.write_table(table)
    try:
        read = tfr.read_table(folder / "out")
    except tfr.TFRecordError as error:
        assert "damaged" in str(error)
        return False
    read.validate(full=True)
    assert sorted(read.column_names) == sorted(["id", *KEYS])
    assert read["id"].to_pylist() == [5]
    assert not any(column.null_count for column in read.columns)
    return True


def test_a_damaged_note_is_refused_or_loses_no_column(tmp_path):
    path, stored = write_partition(tmp_path)
    assert 0 < sum(check_case(seed, tmp_path, path, stored) for seed in range(200)) < 200
