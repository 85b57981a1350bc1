"""MindSpore's readers and its writer."""

import os

import numpy as np
from mindspore.dataset import MindDataset
from mindspore.mindrecord import FileReader, FileWriter

from benchmarks.contenders.mindrecord_rows import INDEXED, table_of

FIELDS = {
    "int32": {"type": "int32"},
    "int64": {"type": "int64"},
    "float": {"type": "float32"},
    "string": {"type": "string"},
    "binary": {"type": "bytes"},
    "fixed_size_list<item: int32>[128]": {"type": "int32", "shape": [128]},
}


def file_reader(path):
    def read():
        reader = FileReader(path, num_consumer=os.cpu_count())
        rows = list(reader.get_next())
        reader.close()
        return rows

    return read


def dataset(path, batch_size):
    def read():
        rows = MindDataset(path, shuffle=False, num_parallel_workers=os.cpu_count())
        batches = rows.batch(batch_size) if batch_size else rows
        return list(batches.create_tuple_iterator(num_epochs=1, output_numpy=True, do_copy=False))

    return read


def write(kind, count, path, rows_a_call):
    table = table_of(kind, count)
    schema = {field.name: FIELDS[str(field.type)] for field in table.schema}
    rows = [
        {name: np.array(value, np.int32) if isinstance(value, list) else value for name, value in row.items()}
        for row in table.to_pylist()
    ]

    def write_all():
        writer = FileWriter(path)
        writer.add_schema(schema)
        writer.add_index(INDEXED[kind])
        for start in range(0, count, rows_a_call):
            writer.write_raw_data(rows[start : start + rows_a_call])
        writer.commit()

    return write_all
