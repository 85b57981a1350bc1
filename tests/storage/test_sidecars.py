"""Which of a folder's files are data: content decides, and the rest is passed over and listed."""

import ast
import bz2
import gzip
import json
import random
import re
import struct
import tarfile
import zlib
from pathlib import Path

import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest

import tfr_arrow as tfr
from tests.support import example, frame, run_command, write_records
from tfr_arrow._storage.decompress import zstd

TABLE = pa.table({"a": [1, 2, 3]})
RECORDS = b"".join(frame(example({"a": a})) for a in (1, 2, 3))
NOISE = random.Random(0).randbytes(100_000)
COMPANY = {
    "label_map.pbtxt": b"item { id: 1 name: 'cat' }\n",
    "labels.csv": b"80,cat\n81,dog\n",  # It starts as a zlib stream may.
    "columns.csv": b"PAR1,PAR2\n1,2\n",
    "labels.csv.gz": gzip.compress(b"id,name\n1,cat\n"),
    "config.yaml": b"a: 1\n",
    "train.tfrecord.md5": b"d41d8cd98f00b204e9800998ecf8427e  train.tfrecord\n",
    "train.tfrecord.spec": frame(b"\xaa\x03\x04\x0a\x02\x0a\x00"),
    "desktop.ini": "[.ShellClassInfo]\r\n".encode("utf-16"),
    "pictures/1.jpg": b"\xff\xd8\xff\xe0" + NOISE,
    "pictures/2.gif": b"GIF89a" + NOISE,
    "model-00001-of-00002.safetensors": struct.pack("<Q", 8) + b'{"w":{}}' + NOISE,
    "weights.bin": NOISE,
    "Makefile": b"all:\n",
    "notes.txt": b"",
    "_SUCCESS": b"",
}


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("d").mkdir()


def put(path, content):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(content)


def flipped(content, position):
    return content[:position] + bytes([content[position] ^ 0x10]) + content[position + 1 :]


def write_ipc_stream(table, path):
    with pa.ipc.new_stream(path, table.schema) as writer:
        writer.write(table)


WRITERS = {
    "tfrecord": tfr.write_tfrecord,
    "mindrecord": tfr.write_mindrecord,
    "parquet": pq.write_table,
    "ipc": pyarrow.feather.write_feather,
    "ipc stream": write_ipc_stream,
}


def bytes_of(kind):
    WRITERS[kind](TABLE, "made")
    return Path("made").read_bytes()


@pytest.mark.parametrize("kind", WRITERS)
@pytest.mark.parametrize("source", ["d", "d/*"])
def test_company_does_not_stop_a_folder_or_a_glob(kind, source):
    put("d/train", bytes_of(kind))
    put("d/DONE", b"")
    for name, content in COMPANY.items():
        put(f"d/{name}", content)
    tfr.convert(source, "out.parquet")
    assert pq.read_table("out.parquet").to_pydict() == TABLE.to_pydict()


def test_an_archive_of_the_shards_is_company():
    put("d/train.tfrecord", RECORDS)
    for name, mode in (("d/all.tar", "w"), ("d/all.tgz", "w:gz")):
        with tarfile.open(name, mode) as archive:
            archive.add("d/train.tfrecord")
    assert tfr.count("d") == 3


def test_verify_lists_what_was_passed_over():
    put("d/train.tfrecord", RECORDS)
    for name, content in COMPANY.items():
        put(f"d/{name}", content)
    expected = {f"d/{name}" for name in COMPANY}
    report = tfr.verify("d")
    assert (report.ok, report.files, set(report.passed_over)) == (True, ["d/train.tfrecord"], expected)
    assert set(json.loads(run_command("verify", "d", "--json").stdout)["passed_over"]) == expected
    assert set(re.findall("passed over: (.*)", run_command("verify", "d").stdout)) == expected


def test_a_log_folder_lists_its_other_files():
    write_records(Path("d/events.out.tfevents.1"), [b"\x09" + bytes(8) + b"\x1a\x0dbrain.Event:2"])
    pq.write_table(TABLE, "d/scores.parquet")
    put("d/checkpoint", b"model_checkpoint_path: 'ckpt-1'\n")
    assert sorted(tfr.verify("d").passed_over) == ["d/checkpoint", "d/scores.parquet"]


@pytest.mark.parametrize("name", ["license_plates.parquet", "README", "notes.txt", "a.json", "b.png", "c.spec"])
@pytest.mark.parametrize("kind", WRITERS)
def test_a_name_never_hides_data(kind, name):
    content = bytes_of(kind)
    put("d/cars", content)
    put(f"d/{name}", content)
    assert tfr.convert("d", "out.tfrecord").rows == 6


@pytest.mark.parametrize("kind", ["mindrecord", "parquet", "ipc", "ipc stream"])
@pytest.mark.parametrize(
    "damage", [lambda data: flipped(data, 0), lambda data: flipped(data, 8), lambda data: data[:40]]
)
def test_a_name_never_hides_a_damaged_file_of_another_format(kind, damage):
    put("d/a.tfrecord", RECORDS)
    put("d/notes.txt", damage(bytes_of(kind)))
    report = tfr.verify("d")
    assert (report.passed_over, {problem.path for problem in report.problems}) == ([], {"d/notes.txt"})


def zstd_with_checksum(data):
    return zstd.compress(data, options={zstd.CompressionParameter.checksum_flag: 1})


@pytest.mark.parametrize("pack", [bytes, gzip.compress, zlib.compress, bz2.compress, zstd_with_checksum])
@pytest.mark.parametrize("records", [RECORDS, frame(example({"a": 1}))], ids=["three", "one"])
def test_a_name_never_hides_a_damaged_tfrecord_file(pack, records):
    put("d/a.tfrecord", RECORDS)
    whole = pack(records)
    cuts = [whole[:size] for size in range(12, len(whole), 5)]
    flips = [flipped(whole, position) for position in range(len(whole))]
    for content in [*cuts, *flips, *(pack(flipped(records, position)) for position in range(12))]:
        put("d/notes.txt", content)
        assert tfr.verify("d").passed_over == [], content


def test_a_name_never_hides_a_file_of_long_records_whose_start_is_lost():
    put("d/a.tfrecord", RECORDS)
    put("d/notes.txt", bytes(4096) + (frame(example({"b": NOISE * 30})) * 2)[4096:])
    report = tfr.verify("d")
    assert (report.ok, report.records) == (False, 4)


@pytest.mark.parametrize(
    ("good", "bad"),
    [
        (["d/part-00000", "d/part-00002"], "d/part-00001"),
        (["d/train.tfrecord", "d/val.tfrecord"], "d/test.tfrecord"),
        (["d/train-0", "d/train-1"], "d/val-0"),
        (["d/shard_a"], "d/shard_b"),
        (["d/cats.bin"], "d/birds.bin"),
        (["d/x1.txt", "d/x10.txt", "d/x3.txt"], "d/x2.txt"),
        (["d/x", "d/x10", "d/x1-2"], "d/x10-3"),
        (["d/[a]/1/p", "d/[a]/2/q", "d/[a]/2/p1", "d/b/p"], "d/[a]/2/p"),
    ],
)
def test_an_unreadable_file_named_like_the_shards_is_an_error_that_offers_a_glob(good, bad):
    for name in good:
        put(name, RECORDS)
    put(bad, b"<html>Access denied</html>")
    put("d/labels.csv", b"id,name\n")
    with pytest.raises(tfr.CorruptRecordError, match=re.escape(bad)) as caught:
        tfr.read_table("d")
    offered = ast.literal_eval(re.search("use the globs? (.*)", str(caught.value))[1])
    assert sorted(tfr.verify(offered).files) == sorted(good)


@pytest.mark.parametrize("kind", ["mindrecord", "parquet"])
@pytest.mark.parametrize("bad", [0, 1])
def test_other_formats_offer_a_glob_too(kind, bad):
    put(f"d/x{1 - bad}", bytes_of(kind))
    put(f"d/x{bad}", b"<html>Access denied</html>")
    with pytest.raises(tfr.TFRecordError, match=re.escape(f"use the glob 'd/x[{1 - bad}]*'")):
        tfr.convert("d", "out.tfrecord")


@pytest.mark.parametrize("name", ["part-{}.tfrecord.gz", "shard{}", "{0}ab{0}cd-9f{0}e.bin", "{}.txt"])
def test_shards_are_not_each_looked_into(name):
    fsspec = pytest.importorskip("fsspec.implementations.memory")
    opened = set()

    class Watched(fsspec.MemoryFileSystem):
        def _open(self, path, *arguments, **keywords):
            opened.add(path)
            return super()._open(path, *arguments, **keywords)

        def cat_file(self, path, *arguments, **keywords):
            opened.add(path)
            return super().cat_file(path, *arguments, **keywords)

    bucket = Watched(skip_instance_cache=True)
    bucket.store, bucket.pseudo_dirs = {}, [""]
    for number in range(50):
        bucket.pipe_file(f"/d/{name.format(number)}", RECORDS)
    opened.clear()
    assert tfr.read_table("/d", filesystem=bucket, n_rows=0).num_rows == 0
    assert len(opened) == 1
