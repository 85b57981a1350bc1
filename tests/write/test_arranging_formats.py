"""Shuffling, sharding and partitioning keep every type, and do the same in every format."""

import datetime
import decimal
import uuid
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import tfr_arrow as tfr

ROWS, BATCH_ROWS = 60, 20
OPTIONS = {
    "plain": {},
    "shuffle": {"shuffle": 3},
    "shards": {"shards": 7},
    "partition_by": {"partition_by": ["key"]},
    "all": {"shuffle": 3, "shards": 2, "partition_by": ["key"]},
}
CATEGORY = pa.dictionary(pa.int8(), pa.string())


def of(kind, value):
    return lambda rows: pa.array([None if row % 7 == 0 else value(row) for row in rows], kind)


def text(row):
    return f"{row // 4} is too long to be inside its view"


def runs(rows):
    return pc.run_end_encode(of(pa.string(), text)(rows))


def in_struct(make):
    return lambda rows: pa.StructArray.from_arrays([make(rows)], ["a"], mask=pa.array([row % 5 == 0 for row in rows]))


def in_list(make):
    return lambda rows: pa.ListArray.from_arrays(range(len(rows) + 1), make(rows))


def extended(kind, make):
    return lambda rows: pa.ExtensionArray.from_storage(kind, make(rows))


VIEWS = of(pa.string_view(), text)
TENSOR = pa.fixed_shape_tensor(pa.int32(), [2, 2])
DEEP = pa.list_(pa.struct({"m": pa.map_(pa.string(), pa.large_list(pa.list_(pa.int16())))}))
# Each makes one batch's column from its row numbers, so every batch has a dictionary of its own.
IN_BOTH = {
    "null": lambda rows: pa.nulls(len(rows)),
    "decimal": of(pa.decimal256(50, 2), decimal.Decimal),
    "zoned_time": of(pa.timestamp("us", "UTC"), lambda row: datetime.datetime(2020, 1, 1, 0, row)),
    "deep": of(DEEP, lambda row: [None, {"m": None}, {"m": [("k", [[row, None], None, []])]}]),
    "null_structs": in_struct(in_struct(of(pa.int64(), int))),
    "string_view": VIEWS,
    "binary_view": of(pa.binary_view(), lambda row: text(row).encode()),
    "views_in_list": in_list(VIEWS),
    "views_in_struct": in_struct(VIEWS),
    "views_in_map": of(pa.map_(pa.string_view(), pa.string_view()), lambda row: [(text(row), text(row))]),
    "list_view": of(pa.list_view(pa.int64()), lambda row: [row] * (row % 3)),
    "views_in_list_view": of(pa.large_list_view(pa.string_view()), lambda row: [text(row)] * (row % 3)),
    "dictionary": of(CATEGORY, text),
    "dictionary_in_list": in_list(of(CATEGORY, text)),
    "dictionary_in_struct": in_struct(of(CATEGORY, text)),
    "ordered": lambda rows: pa.DictionaryArray.from_arrays([row % 3 for row in rows], ["z", "y", "x"], ordered=True),
    "tensor": extended(TENSOR, lambda rows: pa.array([[row] * 4 for row in rows], TENSOR.storage_type)),
    "uuid": extended(pa.uuid(), of(pa.binary(16), lambda row: uuid.UUID(int=row).bytes)),
    "json_of_views": extended(pa.json_(pa.string_view()), of(pa.string_view(), lambda row: f'"{text(row)}"')),
    "extension_in_list": in_list(extended(pa.json_(pa.string_view()), of(pa.string_view(), str))),
}
IN_IPC = {
    "runs": runs,
    "runs_in_struct": in_struct(runs),
    "runs_in_list": in_list(runs),
    "dictionary_of_views": lambda rows: pa.DictionaryArray.from_arrays(range(len(rows)), VIEWS([1] * len(rows))),
    "dictionary_with_null": lambda rows: pa.DictionaryArray.from_arrays([row % 2 for row in rows], ["a", None]),
    "interval": of(pa.month_day_nano_interval(), lambda row: (row, 1, 2)),
    "empty_struct": of(pa.struct([]), lambda row: {}),
    "union": lambda rows: pa.UnionArray.from_sparse(
        pa.array([row % 2 for row in rows], pa.int8()), [pa.array(rows), of(pa.string(), text)(rows)]
    ),
}


def table_with(make):
    cuts = [range(start, start + BATCH_ROWS) for start in range(0, ROWS, BATCH_ROWS)]
    return pa.Table.from_batches(
        pa.record_batch({"id": list(rows), "key": [row % 3 for row in rows], "value": make(rows)}) for rows in cuts
    )


def saved(table, path):
    with pa.ipc.new_stream(path, table.schema) as writer:
        writer.write_table(table)
    return path


def read_back(path, to):
    if to == "parquet":
        return pq.ParquetFile(path).read()
    return pa.ipc.open_file(path).read_all() if to == "ipc" else tfr.read_table([path])


@pytest.mark.parametrize("options", OPTIONS)
@pytest.mark.parametrize(
    ("to", "name"), [*(("parquet", name) for name in IN_BOTH), *(("ipc", name) for name in IN_BOTH | IN_IPC)]
)
def test_a_type_survives(tmp_path, tune, to, name, options):
    tune(RUN_BYTES=2000)
    table, options = table_with((IN_BOTH | IN_IPC)[name]), OPTIONS[options]
    kind = table["value"].type
    if to == "parquet":  # pyarrow itself reads some types back as others.
        pq.write_table(table, tmp_path / "reference")
        kind = read_back(tmp_path / "reference", to)["value"].type
    result = tfr.convert(saved(table, tmp_path / "in.arrow"), f"{tmp_path}/out/", to=to, **options)
    found = []
    for path in result.files:
        own = read_back(path, to)
        own.validate(full=True)
        assert own["value"].type == kind
        if "partition_by" in options:
            assert {f"key={row % 3}" for row in own["id"].to_pylist()} == {Path(path).parent.name}
        found += own.select(["id", "value"]).to_pylist()
    assert len(result.files) == options.get("shards", 1) * (3 if "partition_by" in options else 1)
    assert sorted(found, key=lambda row: row["id"]) == table.select(["id", "value"]).to_pylist()


@pytest.mark.parametrize("options", [{}, {"shards": 4}, {"partition_by": ["key"]}], ids=str)
def test_one_seed_gives_one_order_in_every_format(tmp_path, tune, options):
    tune(RUN_BYTES=2000)
    table = table_with(lambda rows: list(map(text, rows)))
    tfr.write_tfrecord(table, tmp_path / "in.tfrecord")
    sources = saved(table, tmp_path / "in.arrow"), tmp_path / "in.tfrecord"

    def order(source, to, seed):
        files = tfr.convert(source, f"{tmp_path}/out-{to}/", to=to, shuffle=seed, overwrite=True, **options).files
        return tuple(row for path in files for row in read_back(path, to)["id"].to_pylist())

    [only] = {order(source, to, 5) for source in sources for to in ("tfrecord", "mindrecord", "parquet", "ipc")}
    assert sorted(only) == list(range(ROWS))
    assert only != order(sources[0], "ipc", 6)


@pytest.mark.parametrize("overwrite", [True, "partitions"])
def test_partitioned_mindrecord_is_replaced_with_its_indexes(tmp_path, overwrite):
    old, new = table_with(list), pa.table({"id": [100, 101], "key": [1, 9], "value": [0, 0]})
    tfr.write_mindrecord(old, tmp_path, partition_by=["key"], shards=2, shuffle=1)
    with pytest.raises(FileExistsError):
        tfr.write_mindrecord(new, tmp_path, partition_by=["key"])
    tfr.write_mindrecord(new, tmp_path, partition_by=["key"], shuffle=1, overwrite=overwrite)
    kept = (0, 2) if overwrite == "partitions" else ()
    shards = [f"key={key}/part.mindrecord{number}" for key in kept for number in (0, 1)]
    shards += ["key=1/part.mindrecord", "key=9/part.mindrecord"]
    files = {path.relative_to(tmp_path).as_posix() for path in tmp_path.rglob("*") if path.is_file()}
    assert files == {name + suffix for name in shards for suffix in ("", ".db")}
    expected = [row for row in old.to_pylist() if row["key"] in kept] + new.to_pylist()
    assert tfr.read_table(tmp_path).sort_by("id").to_pylist() == expected
