"""verify, repair and write_index, from Python and the command."""

import gzip
import json
import os
import random
import zlib
from importlib.util import find_spec
from itertools import accumulate

import numpy as np
import pyarrow as pa
import pytest

import tfr_arrow as tfr
from tests.support import frame, run_command, run_python, unframe, write_records
from tfr_arrow._formats.tfrecord.index import index_beside
from tfr_arrow._scan.opening.sources import list_files

PAYLOADS = [b"record %d" % n * (1 + n % 7) for n in range(100)]
OFFSETS = [0, *accumulate(len(payload) + 16 for payload in PAYLOADS)]


def damage(path, *offsets):
    data = bytearray(path.read_bytes())
    for offset in offsets:
        data[offset] ^= 16
    path.write_bytes(data)
    return path


@pytest.fixture
def shards(tmp_path):
    """Of four shards one is missing, one has two bad records, and one is a cut gzip file."""
    folder = tmp_path / "set"
    write_records(folder / "x-00000-of-00004", PAYLOADS)
    damage(write_records(folder / "x-00001-of-00004", PAYLOADS), OFFSETS[3], OFFSETS[50] + 13)
    write_records(folder / "x-00003-of-00004", PAYLOADS, lambda data: gzip.compress(data, 0)[: OFFSETS[60] + 20])
    return folder


def test_verify_gives_every_problem(shards):
    report = tfr.verify(shards)
    assert (report.ok, bool(report), report.records, len(report.files)) == (False, False, 258, 3)
    assert [(os.path.basename(p.path)[2:7], type(p), p.record, p.offset) for p in report.problems] == [
        ("00002", tfr.TFRecordError, None, None),
        ("00001", tfr.CorruptRecordError, 3, OFFSETS[3]),
        ("00001", tfr.CorruptRecordError, 50, OFFSETS[50]),
        ("00003", tfr.TruncatedFileError, 60, OFFSETS[60]),
    ]
    assert len(tfr.verify(shards / "x@4").problems) == 4
    sound = tfr.verify(shards / "x-00000-of-00004")
    assert (sound.ok, sound.records, sound.problems) == (True, 100, [])


def test_verify_checks_a_manifest(tmp_path):
    write_records(tmp_path / "a", PAYLOADS)
    manifest = tmp_path / "all.list_tfrecord"
    for text, words in [("101\na\n", "counts 101 records, but its files hold 100"), ("gone\na\n", "no file 'gone'")]:
        manifest.write_text(text)
        for report in (tfr.verify(manifest), tfr.repair(manifest, f"{tmp_path}/fixed/", overwrite=True)):
            assert report.records == 100 and [words in str(problem) for problem in report.problems] == [True]
    manifest.write_text("100\na\n")
    assert tfr.verify(manifest).ok


def test_verify_parses_records_when_told_what_they_are(tmp_path):
    path = write_records(tmp_path / "a", [{"id": 1}, b"\x0a\x05no", {"id": 2}])
    assert tfr.verify(path).ok
    report = tfr.verify(path, payload="example")
    assert (report.records, [(type(p), p.record) for p in report.problems]) == (2, [(tfr.DecodeError, 1)])


def test_mindrecord(tmp_path):
    files = tfr.write_mindrecord(pa.table({"id": range(90)}), tmp_path / "set" / "m", shards=3).files
    report = tfr.verify(tmp_path / "set")
    assert (report.ok, report.records) == (True, 90)
    with pytest.raises(tfr.TFRecordError, match="use convert"):
        tfr.repair(files[0], tmp_path / "fixed")
    with pytest.raises(tfr.CorruptRecordError, match="a MindRecord file"):
        next(tfr.RecordIterator(files[0]))
    os.remove(files[1] + ".db")
    assert tfr.write_index(tmp_path / "set").files == [files[1] + ".db"]
    os.remove(files[1])
    os.truncate(files[2], os.path.getsize(files[2]) - 5)
    report = tfr.verify(tmp_path / "set")
    assert len(report.problems) == 2 and "lacks" in str(report.problems[0]) and 30 <= report.records < 60


def test_repair_into_one_file(shards, tmp_path):
    before = {path: path.read_bytes() for path in shards.iterdir()}
    report = tfr.repair(shards, tmp_path / "fixed.gz")
    assert (report.files, report.records, len(report.problems)) == ([str(tmp_path / "fixed.gz")], 258, 4)
    kept = PAYLOADS + PAYLOADS[:3] + PAYLOADS[4:50] + PAYLOADS[51:] + PAYLOADS[:60]
    assert unframe(gzip.decompress((tmp_path / "fixed.gz").read_bytes())) == kept
    assert {path: path.read_bytes() for path in shards.iterdir()} == before
    with pytest.raises(FileExistsError):
        tfr.repair(shards, tmp_path / "fixed.gz")


def test_repair_into_a_folder_keeps_names_and_compression(shards, tmp_path):
    write_records(shards / "day=1" / "y", PAYLOADS, zlib.compress)
    (shards / "ruined").write_bytes(bytes(100))
    tfr.repair(shards, f"{tmp_path}/fixed/")
    fixed = tmp_path / "fixed"
    assert unframe(gzip.decompress((fixed / "x-00003-of-00004").read_bytes())) == PAYLOADS[:60]
    assert unframe(zlib.decompress((fixed / "day=1" / "y").read_bytes())) == PAYLOADS
    assert (fixed / "x-00000-of-00004").read_bytes() == (shards / "x-00000-of-00004").read_bytes()
    assert (fixed / "ruined").read_bytes() == b""


def test_the_original_is_never_replaced(shards, tmp_path):
    path = shards / "x-00001-of-00004"
    before = path.read_bytes()
    (tmp_path / "link").symlink_to(shards)
    for source, dest in [(path, path), (path, tmp_path / "link" / path.name), (shards, f"{shards}/")]:
        with pytest.raises(ValueError, match="one of the source's files"):
            tfr.repair(source, dest, overwrite=True)
    with pytest.raises(ValueError, match="one of the source's files"):
        tfr.write_index(path, path, overwrite=True)
    assert path.read_bytes() == before


def test_a_shard_that_loses_its_first_record_gets_its_sets_schema(tmp_path):
    table = pa.table({"z": pa.array(range(9), pa.timestamp("ms")), "a": [n / 7 for n in range(9)]})
    tfr.write_tfrecord(table, tmp_path / "set" / "t", shards=3)
    damage(tmp_path / "set" / "t-00000-of-00003", 20)
    report = tfr.repair(tmp_path / "set", f"{tmp_path}/fixed/")
    assert tfr.read_table(report.files[0]) == table[1:3]
    assert tfr.read_table(tfr.repair(tmp_path / "set", tmp_path / "joined").files) == table[1:]


def index_of(path):
    options = tfr.ReadOptions()
    return index_beside(list_files(path, options).files[0], options)


def test_the_index_has_each_records_offset_and_size(tmp_path):
    for name in ("a", "b/c"):
        write_records(tmp_path / name, PAYLOADS)
    result = tfr.write_index(tmp_path)
    assert (result.files, result.rows) == ([f"{tmp_path}/a.idx", f"{tmp_path}/b/c.idx"], 200)
    lines = "".join(f"{offset} {len(payload) + 16}\n" for offset, payload in zip(OFFSETS, PAYLOADS, strict=False))
    assert (tmp_path / "a.idx").read_bytes() == lines.encode()
    assert tfr.count(tmp_path) == 200
    with pytest.raises(FileExistsError):
        tfr.write_index(tmp_path / "a")
    assert index_of(tmp_path / "a").bounds[:-1].tolist() == list(OFFSETS[:100])


def test_a_compressed_or_damaged_file_gets_no_index(shards):
    with pytest.raises(tfr.TFRecordError, match="compressed"):
        tfr.write_index(shards / "x-00003-of-00004")
    with pytest.raises(tfr.CorruptRecordError):
        tfr.write_index(shards / "x-00001-of-00004")
    assert len(list(shards.iterdir())) == 3


THE_TFRECORD_PACKAGE = """
from tfrecord.reader import tfrecord_iterator
from tfrecord.tools.tfrecord2idx import create_index
create_index("a", "theirs")
print([bytes(record) for record in tfrecord_iterator("a", "a.idx", shard=(1, 2))])
"""


def test_the_tfrecord_package_reads_the_index_and_writes_the_same(tmp_path):
    if not find_spec("tfrecord"):
        pytest.skip("the tfrecord package is the other reader")
    tfr.write_index(write_records(tmp_path / "a", PAYLOADS))
    assert run_python("-c", THE_TFRECORD_PACKAGE, cwd=tmp_path).stdout == f"{PAYLOADS[50:]}\n"
    assert (tmp_path / "a.idx").read_text() == (tmp_path / "theirs").read_text()


def test_an_index_that_no_longer_matches_is_not_used(tmp_path):
    path = write_records(tmp_path / "a", PAYLOADS)
    assert index_of(path) is None
    tfr.write_index(path)
    index_time = os.stat(f"{path}.idx").st_mtime_ns
    for payloads, age in [(PAYLOADS[:-1], 1), ([*PAYLOADS, b""], 1), (PAYLOADS[::-1], 1), (PAYLOADS, -1)]:
        os.utime(write_records(path, payloads), ns=(0, index_time - age * 10**9))
        assert index_of(path) is None


def test_a_mutated_index_gives_the_right_records_or_none(tmp_path):
    path = write_records(tmp_path / "a", [*PAYLOADS[:5], frame(b"nested") * 2])
    expected = unframe(path.read_bytes())
    tfr.write_index(path)
    text, draw, used = (tmp_path / "a.idx").read_bytes(), random.Random(0), 0
    scraps = [b"", b" ", b"\n", b"\r\n", b"-", b"0", b"9" * 19, b"9" * 30, b"\xff", b'"', b"\0", b"1.5", b"0 16\n"]
    for _ in range(1500):
        at = draw.randrange(len(text))
        (tmp_path / "a.idx").write_bytes(text[:at] + draw.choice(scraps) + text[at + draw.randrange(4) :])
        if index := index_of(path):
            assert np.diff(index.bounds).tolist() == [len(frame(payload)) for payload in expected]
            used += 1
    assert 0 < used < 500


def test_the_commands(shards, tmp_path):
    done = run_command("verify", shards, check=False)
    assert done.returncode == 1 and done.stdout.splitlines()[-1] == "4 problems: 258 intact records in 3 files"
    assert f"record 3, byte {OFFSETS[3]}: the record's length fails its CRC (48 bytes lost)" in done.stdout
    repaired = json.loads(run_command("repair", shards, tmp_path / "fixed", "--json").stdout)
    assert (repaired["records"], repaired["problems"][1]["offset"]) == (258, OFFSETS[3])
    assert run_command("verify", tmp_path / "fixed").stdout == "ok: 258 intact records in 1 file\n"
    assert run_command("index", "fixed", cwd=tmp_path).stdout == "indexed 258 records in fixed.idx\n"
