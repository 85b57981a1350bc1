"""ArrayRecord through every interface, checked against Google's own reader and writer."""

import io
import json
import pickle
import random
import shutil
import sys

import numpy as np
import pyarrow as pa
import pytest

import tfr_arrow as tfr
from tests.s3_server import serving_s3
from tests.support import example, parse, run_command, run_python, unframe, write_records
from tests.tfds_sample import FOLDER

google = pytest.importorskip("array_record.python.array_record_module")
ROWS = 3000
IDS = list(range(ROWS))
RECORDS = [example({"id": n, "kind": n % 3, "blob": b"\xff" + random.Random(n).randbytes(n % 200)}) for n in IDS]


def google_write(path, records=RECORDS, options="group_size:1"):
    writer = google.ArrayRecordWriter(str(path), options)
    for record in records:
        writer.write(record)
    writer.close()
    return path


def google_read(*paths):
    return [record for path in paths for record in google.ArrayRecordReader(str(path)).read_all()]


def ids(table):
    return table["id"].to_pylist()


def flip(path, position):
    content = bytearray(path.read_bytes())
    content[position] ^= 1
    path.write_bytes(content)


@pytest.fixture(params=["group_size:1", "group_size:7,brotli", "group_size:100,transpose", "group_size:65536,snappy"])
def path(request, tmp_path):
    return google_write(tmp_path / "data", options=request.param)


def test_every_reader_gives_what_google_wrote(path):
    assert tfr.read_table(path, payload="raw")["record"].to_pylist() == RECORDS
    assert ids(tfr.read_table(io.BytesIO(path.read_bytes()))) == IDS
    assert ids(pa.Table.from_batches(tfr.read_batches(path))) == IDS
    assert tfr.scan_tfrecord(path).filter(kind=1).collect()["id"].to_list() == IDS[1::3]
    assert ids(pickle.loads(pickle.dumps(tfr.dataset(path))).take([2999, 5])) == [2999, 5]
    assert tfr.count(path) == tfr.verify(path).records == ROWS
    assert (np.diff(tfr.read_table(path, offset_name="at")["at"]) > 0).all()


@pytest.mark.parametrize("equal_shards", [False, True])
def test_training_shards_hold_every_row_once(path, equal_shards):
    options = {"columns": ["id"], "shuffle_buffer": 500, "seed": 1, "equal_shards": equal_shards}
    shards = [list(tfr.training_batches(path, 100, shard=(n, 3), **options)) for n in range(3)]
    assert all(shards)
    assert sorted(n for shard in shards for batch in shard for n in batch["id"]) == IDS


def test_records_that_take_less_than_a_byte_each(tmp_path):
    path = google_write(tmp_path / "data", [example({"id": 1})] * 200_000, "group_size:65536")
    batches = (batch for n in range(3) for batch in tfr.training_batches(path, 10_000, shard=(n, 3)))
    assert sum(len(batch["id"]) for batch in batches) == len(tfr.read_table(path)) == 200_000


def test_commands(tmp_path):
    path = google_write(tmp_path / "data")
    assert "3,000" in run_command("inspect", path).stdout
    assert "blob" in run_command("head", path).stdout
    assert "2718" in run_command("get", path, "--row", "2718").stdout
    assert str(sum(IDS)) in run_command("sql", "select sum(id) from data", path).stdout.replace(",", "")


@pytest.mark.parametrize(
    ("compression", "level", "stored"),
    [(None, None, "zstd:3"), ("zstd", 9, "zstd:9"), ("brotli", 1, "brotli:1"), ("none", None, "uncompressed")],
)
def test_records_are_copied_unchanged_both_ways(tmp_path, compression, level, stored):
    write_records(tmp_path / "in.tfrecord", RECORDS)
    dest = tmp_path / "out.array_record"
    tfr.convert(tmp_path / "in.tfrecord", dest, compression=compression, compression_level=level)
    assert google_read(dest) == RECORDS
    assert {"group_size:1", stored} <= set(google.ArrayRecordReader(str(dest)).writer_options_string().split(","))
    tfr.convert(dest, tmp_path / "back.tfrecord")
    assert list(unframe((tmp_path / "back.tfrecord").read_bytes())) == RECORDS


@pytest.mark.parametrize("options", [{"compression": "gzip"}, {"compression": "snappy", "compression_level": 1}])
def test_other_compressions_are_refused(tmp_path, options):
    with pytest.raises(ValueError, match="compression"):
        tfr.convert(google_write(tmp_path / "data"), tmp_path / "out.array_record", **options)


def test_types_survive_in_every_shuffled_shard(tmp_path):
    table = pa.table({"id": pa.array(range(99), pa.uint8()), "x": np.arange(99) / 7, "text": ["é", None, ""] * 33})
    files = tfr.write_array_record(table, tmp_path / "t.array_record@3", shuffle=1).files
    assert files[2].endswith("t.array_record-00002-of-00003")
    back = pa.concat_tables(map(tfr.read_table, files))
    assert ids(back) != ids(table)
    assert back.sort_by("id").equals(table)
    assert len(list(map(parse, google_read(*files)))) == 99
    tfr.write_array_record(table[:0], tmp_path / "empty")
    assert google_read(tmp_path / "empty") == []
    assert tfr.count(tmp_path / "empty") == len(tfr.read_table(tmp_path / "empty")) == 0


@pytest.mark.parametrize("resume", [False, True])
def test_partitions(path, tmp_path, resume):
    files = tfr.convert(path, f"{tmp_path}/out/", to="array_record", partition_by="kind", resume=resume).files
    assert google_read(*(file for file in files if "kind=1" in file)) == RECORDS[1::3]
    assert sorted(ids(tfr.read_table(tmp_path / "out"))) == IDS


def test_buckets(tmp_path):
    with serving_s3() as new_bucket:
        bucket = new_bucket()
        tfr.convert(google_write(tmp_path / "data"), bucket.uri("a.array_record"))
        (tmp_path / "copy").write_bytes(bucket.get("a.array_record"))
        assert google_read(tmp_path / "copy") == RECORDS
        assert ids(tfr.read_table(bucket.uri("a.array_record"))) == IDS
        assert ids(tfr.random_access(bucket.uri("a.array_record")).take([2999, 7])) == [2999, 7]


@pytest.mark.parametrize("group_size", [1, 10])
def test_damage_loses_one_group(tmp_path, group_size):
    path = google_write(tmp_path / "data", options=f"group_size:{group_size},uncompressed")
    flip(path, path.read_bytes().index(RECORDS[1500]))
    with pytest.raises(tfr.CorruptRecordError, match=r"data, record 1500, byte \d+: a group of records is damaged"):
        tfr.read_table(path)
    for source in (path, io.BytesIO(path.read_bytes())):
        problems = []
        kept = ids(tfr.read_table(source, on_error="skip", on_problem=problems.append))
        assert kept == IDS[:1500] + IDS[1500 + group_size :]
        assert [problem.record for problem in problems] == [1500]


@pytest.mark.parametrize("codec", ["uncompressed", "zstd", "snappy", "brotli"])
def test_rows_by_number_need_no_reader_of_googles(tmp_path, monkeypatch, codec):
    # These have every length that the hash treats differently, and some cross the headers of blocks.
    records = [random.Random(n).randbytes(n) for n in [*range(100), 65_400, 200_000, *range(300, 900)]]
    path = google_write(tmp_path / "data", records, f"group_size:1,{codec}")
    options = {"payload": "raw", "offset_name": "at"}
    expected = tfr.read_table(path, **options).to_pylist()
    assert [row["record"] for row in expected] == records
    raw = pickle.loads(pickle.dumps(tfr.random_access(path, **options)))
    examples = tfr.random_access(google_write(tmp_path / "examples", options=f"group_size:1,{codec}"))
    monkeypatch.setattr(google, "ArrayRecordReader", None)
    assert raw[::-1] == expected[::-1]
    assert [examples[n]["id"] for n in IDS[::7]] == ids(examples.take(IDS[::7])) == IDS[::7]


@pytest.mark.parametrize("options", ["group_size:1,transpose", "group_size:7"])
def test_rows_by_number_in_other_layouts(tmp_path, options):
    rows = tfr.random_access([google_write(tmp_path / "a", options=options), google_write(tmp_path / "b")])
    assert rows[5]["id"] == 5 and ids(rows.take([3001, 2999, 0, 3001])) == [1, 2999, 0, 1]


def test_rows_by_number_are_checked(tmp_path):
    records = [*RECORDS[:2000], example({"id": 2000, "blob": b"\xff" * 900})]
    path = google_write(tmp_path / "data", records, "group_size:1,uncompressed")
    flip(path, path.read_bytes().index(RECORDS[1500]) + 30)
    rows = tfr.random_access(path, schema={"id": "int64"}, max_record_bytes=800)
    assert ids(rows.take([1501, 1499])) == [1501, 1499]
    with pytest.raises(tfr.CorruptRecordError, match=r"data, record 1500, byte \d+: a group of records is damaged"):
        rows[1500]
    with pytest.raises(tfr.TFRecordError, match=r"record 2000.*over the limit"):
        rows[2000]


@pytest.mark.parametrize("fault", ["cut", "index", "foreign"])
def test_a_file_that_cannot_be_opened_is_named_or_skipped(tmp_path, fault):
    good, bad = google_write(tmp_path / "a.array_record"), google_write(tmp_path / "b.array_record")
    if fault == "index":
        flip(bad, len(bad.read_bytes()[:-65536].rstrip(b"\0")) - 200)
    else:
        bad.write_bytes(bad.read_bytes()[:-70_000] if fault == "cut" else b"something else")
    for read in (tfr.read_table, tfr.count):
        with pytest.raises(tfr.CorruptRecordError, match=r"b\.array_record"):
            read([good, bad])
    report = tfr.verify(tmp_path)
    assert (report.records, [problem.path for problem in report.problems]) == (ROWS, [str(bad)])


def test_an_index_whose_groups_overlap_is_refused(tmp_path):
    """This calls the parser itself, since a whole file would need new hashes."""
    from tfr_arrow._formats.array_record.index import GroupIndex

    content = google_write(tmp_path / "data", [b"a", b"b"], "group_size:1,uncompressed").read_bytes()
    footer = 64 + 2 * 44  # After the signature come two chunks, each a header and four bytes.
    assert GroupIndex.parsed(content[footer:], footer).offsets.tolist() == [64, 108, footer]
    with pytest.raises(ValueError, match="groups overlap"):
        GroupIndex.parsed(content[footer:].replace(b"\x08\x40\x10", b"\x08\x7f\x10"), footer)


def test_a_changed_file_is_an_error(tmp_path):
    dataset = tfr.dataset(google_write(tmp_path / "data"))
    google_write(tmp_path / "data", RECORDS[::-1])
    with pytest.raises(tfr.TFRecordError, match="changed after the read was planned"):
        dataset.to_table()


def test_long_records_are_refused(path):
    options = {"payload": "raw", "max_record_bytes": 240}
    with pytest.raises(tfr.TFRecordError, match="over the limit"):
        tfr.read_table(path, **options)
    kept = tfr.read_table(path, on_error="skip", on_problem=lambda problem: None, **options)
    assert kept["record"].to_pylist() == [record for record in RECORDS if len(record) <= 240]


def test_the_missing_package_is_named(tmp_path, monkeypatch):
    google_write(tmp_path / "data")
    monkeypatch.setitem(sys.modules, "array_record.python", None)
    with pytest.raises(ImportError, match=r'pip install "tfr-arrow\[array-record\]"'):
        tfr.read_table(tmp_path)


FORKING = """
import multiprocessing, sys, tfr_arrow as tfr
def copy():
    with open(sys.argv[1], "rb") as file:
        tfr.convert(file, sys.argv[2], overwrite=True)
copy()
child = multiprocessing.get_context("fork").Process(target=copy, daemon=True)
child.start()
child.join()
print(child.exitcode)
"""


def test_a_forked_process_reads_and_writes(tmp_path):
    dest = tmp_path / "out.array_record"
    assert run_python("-c", FORKING, google_write(tmp_path / "data"), dest).stdout == "0\n"
    assert google_read(dest) == RECORDS


def test_tfds_folders(tmp_path):
    folder = shutil.copytree(FOLDER, tmp_path / "prepared")
    for shard in list(folder.glob("*.tfrecord-*")):
        google_write(folder / shard.name.replace("tfrecord", "array_record"), unframe(shard.read_bytes()))
        shard.unlink()
    info = json.loads((folder / "dataset_info.json").read_text()) | {"fileFormat": "array_record"}
    (folder / "dataset_info.json").write_text(json.dumps(info))
    assert tfr.read_table(folder).equals(tfr.read_table(FOLDER))
    assert tfr.count(folder, split="train") == 5
    google_write(folder / "sample-test.array_record-00000", [])
    with pytest.raises(tfr.CorruptRecordError, match="it counts 2 records, but its files hold 0"):
        tfr.count(folder)
