"""Real MindSpore, in a process of its own since it can abort: a pickled list of calls in, their results out."""

import json
import pickle
import sys
from pathlib import Path

import numpy as np
from mindspore.dataset import MindDataset
from mindspore.mindrecord import FileReader, FileWriter, MindPage, set_enc_key


def plain(row):
    return {name: value.ravel().tolist() if isinstance(value, np.ndarray) else value for name, value in row.items()}


def add_rows(writer, schema, calls):
    for rows in calls:
        writer.write_raw_data(
            [
                {
                    name: np.array(value, schema[name]["type"]) if isinstance(value, list) else value
                    for name, value in row.items()
                }
                for row in rows
            ]
        )
    writer.commit()


def write(path, schema, calls, shards=1, index=None):
    writer = FileWriter(path, shards)
    writer.set_header_size(1 << 16)
    writer.set_page_size(1 << 15)
    writer.add_schema(schema, "by MindSpore")
    if index:
        writer.add_index(index)
    add_rows(writer, schema, calls)


def write_encrypted(*arguments):
    set_enc_key("0123456789abcdef")
    write(*arguments)
    set_enc_key(None)


def append(path, schema, calls):
    add_rows(FileWriter.open_for_append(path), schema, calls)


def file_reader(path):
    reader = FileReader(path)
    rows = [plain(row) for row in reader.get_next()]
    reader.close()
    return rows


def dataset(path, columns=None):
    rows = MindDataset(path, columns_list=columns, shuffle=False).create_dict_iterator(1, output_numpy=True)
    return [{name: (value.shape, value.ravel().tolist()) for name, value in row.items()} for row in rows]


def paging(path, field, name, number, size):
    pages = MindPage(path)
    pages.category_field = field
    counts = {item["name"]: item["count"] for item in json.loads(pages.read_category_info())["categories"]}
    return counts, [plain(row) for row in pages.read_at_page_by_name(name, number, size)]


if __name__ == "__main__":
    exchange = Path(sys.argv[1])
    calls = pickle.loads(exchange.read_bytes())
    exchange.write_bytes(pickle.dumps({key: globals()[name](*arguments) for key, (name, *arguments) in calls.items()}))
