"""Reading MindRecord files from an independent writer: sets, selections, splits and categories."""

import io
import itertools
import pickle
import shutil
import sqlite3
from contextlib import closing

import pyarrow as pa
import pyarrow.compute as pc
import pytest

import tfr_arrow as tfr
from tests.mindrecord_support import MIXED_FIELDS, SMALL, flat_rows, mixed_table, write_shard
from tests.support import run_python, write_records
from tfr_arrow._core.records import Split
from tfr_arrow._formats.mindrecord.container import MindRecordContainer
from tfr_arrow._scan.opening.sources import open_source
from tfr_arrow._scan.plan import ScanPlan

TABLE = mixed_table(150)
ROWS = flat_rows(TABLE)


@pytest.fixture(params=[None, 700], ids=["whole groups", "small pieces"])
def shard(request, tmp_path, monkeypatch):
    streams = MindRecordContainer.streams
    if request.param:
        monkeypatch.setattr(
            MindRecordContainer,
            "streams",
            lambda self, splits, _, columns: streams(self, splits, request.param, columns),
        )
    return write_shard(tmp_path / "x", MIXED_FIELDS, [ROWS[:60], ROWS[60:61], ROWS[61:100], ROWS[100:]])


def write_set(folder, names, addresses=("s0", "s1", "s2"), first=0):
    folder.mkdir(exist_ok=True)
    for number, name in enumerate(names):
        rows = [{"n": first + number}]
        write_shard(folder / name, {"n": {"type": "int32"}}, [rows], shard_addresses=addresses, shard_id=number)


def numbers(source):
    return tfr.read_table(source)["n"].to_pylist()


class CountingFile(io.BytesIO):
    bytes_read = 0

    def readinto(self, buffer):
        self.bytes_read += len(buffer)
        return super().readinto(buffer)


@pytest.mark.parametrize("version", ["2.0", "3.0"])
def test_both_versions_and_all_types(tmp_path, version):
    path = write_shard(tmp_path / "x", MIXED_FIELDS, [ROWS[:50], ROWS[50:90]], version=version)
    assert tfr.read_table(path) == TABLE[:90]
    assert tfr.infer_schema(path) == TABLE.schema


def test_shapes_are_row_major(tmp_path):
    shapes = {"a": [2, -1], "b": [1, -1, 2], "c": [6], "d": [-1]}
    fields = {name: {"type": "int64", "shape": shape} for name, shape in shapes.items()}
    rows = [dict.fromkeys(shapes, list(range(6))), dict.fromkeys(shapes, []) | {"c": [0] * 6}]  # noqa: RUF024
    assert tfr.read_table(write_shard(tmp_path / "x", fields, [rows])).to_pydict() == {
        "a": [[[0, 1, 2], [3, 4, 5]], [[], []]],
        "b": [[[[0, 1], [2, 3], [4, 5]]], [[]]],
        "c": [[0, 1, 2, 3, 4, 5], [0] * 6],
        "d": [[0, 1, 2, 3, 4, 5], []],
    }


def test_keys_may_come_in_any_order_and_strangers_are_dropped(tmp_path):
    fields = {
        "a": {"type": "float64"},
        "a_rather_long_name": {"type": "int32"},
        "a_rather_long_nape": {"type": "string"},
    }
    rows = [{"a_rather_long_nape": "x", "other": 1, "a_rather_long_name": 2, "a": 3}]
    assert tfr.read_table(write_shard(tmp_path / "x", fields, [rows])).to_pylist() == [
        {"a": 3.0, "a_rather_long_name": 2, "a_rather_long_nape": "x"}
    ]


@pytest.mark.parametrize("threads", [1, 3])
def test_selections_filters_and_limits(shard, threads):
    wanted = pc.field("big") > 2**31
    assert tfr.read_table(shard, threads=threads) == TABLE
    assert tfr.read_table(shard, columns=["pairs", "label"], n_rows=65, threads=threads) == TABLE[:65].select(
        ["pairs", "label"]
    )
    assert tfr.read_table(shard, filter=wanted, threads=threads) == TABLE.filter(wanted)
    assert tfr.read_batches(shard, filter=wanted, batch_size=4, threads=threads).read_all() == TABLE.filter(wanted)


def test_declared_types_and_extra_columns(shard):
    table = tfr.read_table(
        shard, schema={"label": pa.int8(), "score": pa.float32()}, row_index_name="row", offset_name="at"
    )
    assert table.select(["label", "score"]) == TABLE.select(["label", "score"]).cast(
        pa.schema({"label": "int8", "score": "float32"})
    )
    assert table["row"].to_pylist() == list(range(150))
    assert table["at"][60].as_py() == 16384 + 2 * 32768


def test_any_splits_cover_each_row_once(shard):
    plan = pickle.loads(pickle.dumps(ScanPlan.sampled(open_source(shard, tfr.ReadOptions()))))
    (file,) = plan.source.files
    splits = [Split(file, file.size * part // 7, file.size * (part + 1) // 7) for part in range(7)]
    assert pa.Table.from_batches(batch for split in splits for batch in plan.batches(splits=[split])) == TABLE
    assert {plan.count(splits=[split]) for split in splits} == {21, 22}


def test_the_count_and_unselected_blobs_are_not_read(tmp_path):
    fields = {
        "a": {"type": "bytes"},
        "ids": {"type": "int32", "shape": [-1]},
        "n": {"type": "int32"},
        "z": {"type": "bytes"},
    }
    rows = [{"a": bytes(50_000), "ids": [n, 1], "n": n, "z": b"z" * n} for n in range(200)]
    data = write_shard(tmp_path / "x", fields, [rows], page_size=16 << 20).read_bytes()
    assert tfr.count(file := CountingFile(data)) == 200
    assert file.bytes_read < 2000
    for columns in (["n"], ["ids", "z"]):
        found = tfr.read_table(file := CountingFile(data), columns=columns).to_pylist()
        assert found == [{name: row[name] for name in columns} for row in rows]
        assert file.bytes_read < 80_000
    assert tfr.read_batches(io.BytesIO(data), filter=pc.field("n") == 199).read_all().to_pylist() == rows[-1:]


def test_a_path_reads_its_set_and_a_list_its_shards(tmp_path):
    write_set(tmp_path, ["s0", "s1", "s2"])
    assert numbers(tmp_path / "s1") == numbers(tmp_path) == numbers(tmp_path / "s*") == [0, 1, 2]
    assert numbers([tmp_path / "s1"]) == [1]
    assert numbers([tmp_path / "s2", tmp_path / "s0"]) == [2, 0]
    (tmp_path / "s2").unlink()
    with pytest.raises(tfr.TFRecordError, match=r"shard 2 \(written as 's2'\) cannot be found"):
        numbers(tmp_path / "s1")
    with pytest.raises(tfr.TFRecordError, match="the folder lacks 's2'"):
        numbers(tmp_path)
    assert numbers(tmp_path / "*") == [0, 1]


def test_a_renamed_set_is_not_confused_with_the_original(tmp_path):
    write_set(tmp_path, ["s0", "s1", "s2"])
    write_set(tmp_path, ["new-0.mr", "new-1.mr", "new-2.mr"], first=10)
    assert numbers(tmp_path / "new-1.mr") == [10, 11, 12]
    shutil.copy(tmp_path / "s1", tmp_path / "copy")
    with pytest.raises(tfr.TFRecordError, match="two copies of a shard"):
        numbers(tmp_path / "copy")
    write_set(tmp_path / "words", ["red", "green", "blue"])
    assert numbers(tmp_path / "words" / "blue") == [0, 1, 2]


def test_addresses_never_lead_out_of_the_folder(tmp_path):
    write_set(tmp_path, ["s0", "s1"], addresses=["../s0", "../s1"])
    (tmp_path / "below").mkdir()
    shutil.copy(tmp_path / "s0", tmp_path / "below")
    with pytest.raises(tfr.TFRecordError, match="cannot be found"):
        numbers(tmp_path / "below" / "s0")


def test_files_that_disagree_are_refused(tmp_path):
    for name, kind in (("s", pa.timestamp("s")), ("ms", pa.timestamp("ms")), ("int", pa.int32())):
        tfr.write_mindrecord(pa.table({"t": pa.array([1], kind)}), tmp_path / name, **SMALL)
    with pytest.raises(tfr.SchemaError, match="column 't' is not the same here"):
        tfr.read_table([tmp_path / "s", tmp_path / "ms"])
    with pytest.raises(tfr.SchemaError, match="field 't' is int32 here, but int64 in"):
        tfr.read_table([tmp_path / "s", tmp_path / "int"])
    with pytest.raises(tfr.CorruptRecordError, match="not a MindRecord file"):
        tfr.read_table([tmp_path / "s", write_records(tmp_path / "tf", [{"t": 1}])])


@pytest.mark.parametrize("index", ["current", "lost", "stale", "garbage"])
@pytest.mark.parametrize(("field", "value"), [("label", 3), ("name", "é1"), ("score", 8.25)])
def test_paging_by_category(tmp_path, index, field, value):
    path, _ = tfr.write_mindrecord(TABLE, tmp_path / "x", shards=2, index_fields=[field], **SMALL).files
    if index != "current":
        (tmp_path / "x1.db").unlink()
    if index == "stale":
        tfr.write_mindrecord(TABLE[:75], tmp_path / "old", index_fields=[field], **SMALL)
        (tmp_path / "old.db").rename(tmp_path / "x1.db")
    if index == "garbage":
        (tmp_path / "x1.db").write_bytes(b"garbage" * 100)
    values = TABLE[field].to_pylist()
    counts = tfr.mindrecord.categories(path, field)
    assert list(counts.items()) == [(each, values.count(each)) for each in sorted(set(values))]
    matching = TABLE.filter(pc.field(field) == value)
    for number in range(7):
        assert tfr.mindrecord.page(path, field, value, number, 4) == matching[4 * number :][:4]


def test_paging_is_not_misled_by_a_wrong_index(tmp_path):
    tfr.write_mindrecord(pa.table({"a/b": [1, 1, 2]}), tmp_path / "x", **SMALL)
    with closing(sqlite3.connect(tmp_path / "x.db")) as database, database:
        database.execute("UPDATE INDEXES SET a_b_0 = 7 WHERE ROW_ID = 0")
    assert tfr.mindrecord.categories(tmp_path / "x", "a/b") == {1: 2, 2: 1}
    assert len(tfr.mindrecord.page(tmp_path / "x", "a/b", 7, 0, 5)) == 0


def test_head_loads_no_heavy_library(shard):
    script = f"import sys, tfr_arrow; tfr_arrow.read_table({str(shard)!r}, n_rows=1); print(*sys.modules)"
    assert not {"pandas", "polars", "pyarrow.compute", "sqlite3"} & set(run_python("-c", script).stdout.split())


def test_many_small_files_keep_their_own_rows_paths_and_faults(tmp_path):
    bounds = [0, 1, 1, 900, 905, 910]
    for number, (start, stop) in enumerate(itertools.pairwise(bounds)):
        ids = pa.array(range(start, stop), pa.int64())
        table = pa.table({"id": ids, "blob": pa.array([b"%d" % n * 30 for n in range(start, stop)], pa.binary())})
        tfr.write_mindrecord(table, tmp_path / f"{number}.mindrecord", page_size=32 << 10, header_size=16 << 10)
    paths = sorted(tmp_path.glob("*.mindrecord"))
    extras = {"include_file_paths": "path", "offset_name": "offset"}
    together = tfr.read_table(tmp_path, **extras)
    assert together == pa.concat_tables(tfr.read_table(path, **extras) for path in paths)
    assert together["blob"].to_pylist() == [b"%d" % n * 30 for n in range(910)]
    sound, at = paths[3].read_bytes(), together["offset"][902].as_py()
    for position, error in [(at + 7, tfr.CorruptRecordError), (at + 8, tfr.DecodeError)]:
        paths[3].write_bytes(sound[:position] + b"\x7f" + sound[position + 1 :])
        with pytest.raises(error, match=rf"3\.mindrecord, record 2, byte {at}"):
            tfr.read_table(tmp_path)
