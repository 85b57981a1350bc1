"""A folder of awkward shards, and its Parquet twin. The twin is made from the same rows, not by our reader."""

import gzip
import random

import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq

from tests.support import comparable, write_records

FEATURES = pa.schema(
    {
        "a.b": pa.int64(),
        "blob": pa.binary(),
        "id": pa.int64(),
        "label": pa.int64(),
        "late": pa.string(),
        "price": pa.float32(),
        "site": pa.string(),
        "tags": pa.list_(pa.string()),
    }
)
FOLDERS = pa.schema({"day": pa.int64(), "zip": pa.string()})
SHARDS = {
    "day=1/zip=00123/a": 300,
    "day=1/zip=00123/b": 0,
    "day=1/zip=x%2Fy/a.gz": 200,
    "day=2/zip=00123/a": 400,
    "day=3/zip=__HIVE_DEFAULT_PARTITION__/a": 100,
}
ROWS = sum(SHARDS.values())


def write_twins(folder):
    """Returns the TFRecord folder, and pyarrow's dataset over the Parquet one."""
    draw, ids = random.Random(0), iter(range(ROWS))
    for name, count in SHARDS.items():
        rows = [_row(draw, next(ids), has_late=name.startswith("day=2")) for _ in range(count)]
        write_records(folder / "records" / name, rows, gzip.compress if name.endswith(".gz") else bytes)
        (folder / "parquet" / name).parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(
            pa.Table.from_pylist(rows, FEATURES), folder / "parquet" / f"{name}.parquet", write_statistics=False
        )
    return folder / "records", ds.dataset(folder / "parquet", partitioning=ds.partitioning(FOLDERS, flavor="hive"))


def _row(draw, number, has_late):
    row = {
        "a.b": draw.choice([None, 1, 2, -3]),
        "blob": b"\xff" + draw.randbytes(draw.randrange(20)),
        "id": number,
        "label": draw.randrange(2),
        "late": draw.choice([None, "yes"]) if has_late else None,
        "price": draw.choice([None, float("nan"), 0.5, 1.25, 8.0, -2.0]),
        "site": draw.choice([None, "", "alpha", "beta", "élan"]),
        "tags": draw.choice([None, ["x"], ["x", "y"]]),
    }
    return {name: value for name, value in row.items() if value is not None}


def assert_same(ours, theirs, ordered=True):
    assert (ours.schema.names, ours.schema.types, len(ours)) == (theirs.schema.names, theirs.schema.types, len(theirs))
    first, second = (
        comparable(list(zip(*(column.to_pylist() for column in table.columns), strict=True)))
        for table in (ours, theirs)
    )
    assert first == second if ordered else sorted(first, key=repr) == sorted(second, key=repr)


def watch_decoding(monkeypatch):
    """Returns a list that gains, for each batch that is built, its columns and its number of rows."""
    from tfr_arrow._payloads.example.decoder import ExampleDecoder

    built, build = [], ExampleDecoder.build

    def watched(self, located, columns):
        batch = build(self, located, columns)
        built.append((set(batch.schema.names), len(batch)))
        return batch

    monkeypatch.setattr(ExampleDecoder, "build", watched)
    return built


def values_decoded(built, name):
    return sum(rows for names, rows in built if name in names)
