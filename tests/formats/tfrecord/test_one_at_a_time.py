"""RecordIterator, RandomRecordReader and RecordWriter, against the standard library and TensorFlow."""

import gc
import gzip
import io
import os
import random
import zlib
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from itertools import accumulate

import pytest

import tfr_arrow as tfr
from tests.payloads.test_cases import ALL, FAULTS, digest
from tests.support import CASES, frame, masked_crc, run_python, unframe, write_records
from tfr_arrow._storage.decompress import zstd

UNPACK = {
    "none": bytes,
    "gzip": gzip.decompress,
    "zlib": zlib.decompress,
    "zstd": zstd.decompress,
    "deflate": lambda data: zlib.decompress(data, -15),
}
PACK = {"none": bytes, "gzip": gzip.compress, "zlib": zlib.compress, "zstd": zstd.compress}
_draw = random.Random(0)
MIXED = [_draw.randbytes(size) for size in [0, 1, *[100] * 4000, *[20_000] * 20, 700_000, 5, 300_000, 0]]
OFFSETS = [0, *accumulate(len(record) + 16 for record in MIXED)]


def append(path, data):
    with open(path, "ab") as file:
        file.write(data)


@pytest.mark.parametrize("case", ALL, ids=lambda case: case["file"])
def test_the_iterator_on_the_shared_cases(case):
    named = case["compression"] if case["compression"] in ("snappy", "deflate") else "auto"
    records = []
    with tfr.RecordIterator(CASES / case["file"], named) as iterator:
        if case.get("fault") in ("corrupt", "truncated"):
            for _ in range(2):
                with pytest.raises(FAULTS[case["fault"]]) as caught:
                    records.extend(iterator)
                assert (caught.value.record, caught.value.offset) == (len(records), iterator.offset)
            if case["fault"] == "corrupt" and case["compression"] != "none":
                return
        else:
            records.extend(iterator)
    assert case.get("fault") == "decode" or digest(records) == case["payload_sha256"]


@pytest.mark.parametrize("compression", PACK)
def test_offsets_and_starting_at_one(compression, tmp_path):
    path = write_records(tmp_path / "data", MIXED, PACK[compression])
    with tfr.RecordIterator(path) as iterator:
        assert iterator.offset == 0
        assert [(record, iterator.offset) for record in iterator] == list(zip(MIXED, OFFSETS[1:], strict=True))
    for row in (1, 3000, 4010, len(MIXED)):
        assert list(tfr.RecordIterator(path, start_offset=OFFSETS[row])) == MIXED[row:]
    with pytest.raises(tfr.CorruptRecordError, match="byte 1: "):
        next(tfr.RecordIterator(path, start_offset=1))
    for follow in (False, True):
        with pytest.raises(tfr.TruncatedFileError, match="ends before this offset"):
            next(tfr.RecordIterator(path, start_offset=OFFSETS[-1] + 1, follow=follow))


@pytest.mark.parametrize("follow", [False, True])
@pytest.mark.parametrize("compression", PACK)
def test_a_file_that_grows_a_byte_at_a_time(compression, follow, tmp_path):
    # The first record's length makes a plain file begin as zlib does.
    payloads = [b"x" * 376, b"", b"three"]
    data = b"".join(PACK[compression](frame(payload)) for payload in payloads)
    path = tmp_path / "data"
    path.touch()
    records, errors = [], 0
    with tfr.RecordIterator(path, follow=follow) as iterator:
        assert list(iterator) == []
        for byte in data:
            append(path, bytes([byte]))
            try:
                records.extend(iterator)
            except tfr.TruncatedFileError:
                errors += 1
    assert (records, errors) == (payloads, 0 if follow else len(data) - 3)


@pytest.mark.parametrize("compression", [*UNPACK, "snappy"])
def test_each_flush_can_be_read_at_once(compression, tmp_path):
    path = tmp_path / "data"
    named = compression if compression in ("snappy", "deflate") else "auto"
    with tfr.RecordWriter(path, compression) as writer, tfr.RecordIterator(path, named, follow=True) as iterator:
        for start in range(0, len(MIXED), 403):
            for record in MIXED[start : start + 403]:
                writer.write(record)
            writer.flush()
            writer.flush()
            assert list(iterator) == MIXED[start : start + 403]
    assert list(tfr.RecordIterator(path, named)) == MIXED
    assert compression == "snappy" or unframe(UNPACK[compression](path.read_bytes())) == MIXED


def test_a_partial_record_that_is_cut_off_and_written_anew(tmp_path):
    path = tmp_path / "data"
    path.write_bytes(frame(b"one") + frame(b"lost")[:14])
    iterator = tfr.RecordIterator(path, follow=True)
    assert list(iterator) == [b"one"]
    os.truncate(path, 19)
    append(path, frame(b"a second try"))
    assert list(iterator) == [b"a second try"]


@pytest.mark.parametrize("compression", PACK)
def test_reopening_keeps_the_offset_across_a_replaced_file(compression, tmp_path):
    path = write_records(tmp_path / "data", [b"a", b"b"], PACK[compression])
    iterator = tfr.RecordIterator(path)
    assert next(iterator) == b"a"
    iterator.close()
    iterator.close()
    assert (list(iterator), iterator.offset) == ([], 17)
    write_records(tmp_path / "new", [b"A", b"B", b"C"], PACK[compression]).replace(path)
    iterator.reopen()
    assert list(iterator) == [b"B", b"C"]
    iterator.close()
    path.unlink()
    with pytest.raises(FileNotFoundError):
        iterator.reopen()
    assert list(iterator) == []
    write_records(path, [b"a"], PACK[compression])
    iterator.reopen()
    with pytest.raises(tfr.TruncatedFileError):
        next(iterator)


def test_threads_that_share_an_iterator_or_a_writer_lose_nothing(tmp_path):
    with ThreadPoolExecutor(4) as pool:
        with tfr.RecordWriter(tmp_path / "data") as writer:
            list(pool.map(lambda part: [writer.write(record) for record in MIXED[part::4]], range(4)))
        with tfr.RecordIterator(tmp_path / "data") as iterator:
            parts = list(pool.map(list, [iterator] * 4))
    assert sorted(record for part in parts for record in part) == sorted(MIXED)


def test_random_reads_from_many_threads(tmp_path):
    rows = random.Random(1).choices(range(len(MIXED)), k=3000) + list(range(4000, len(MIXED)))
    with tfr.RandomRecordReader(write_records(tmp_path / "data", MIXED)) as reader, ThreadPoolExecutor(4) as pool:
        results = list(pool.map(reader.read, [OFFSETS[row] for row in rows]))
    assert results == [(MIXED[row], OFFSETS[row + 1]) for row in rows]
    with pytest.raises(ValueError, match="closed"):
        reader.read(0)


def test_random_reads_that_fail(tmp_path):
    path = tmp_path / "data"
    path.write_bytes(frame(b"one") + frame(b"two")[:-1] + b"?" + frame(b"three")[:-3])
    reader = tfr.RandomRecordReader(path)
    for offset, error, words in [
        (1, tfr.CorruptRecordError, "byte 1: the record's length fails"),
        (19, tfr.CorruptRecordError, "payload fails"),
        (38, tfr.TruncatedFileError, "18 bytes into a record of 21"),
        (56, IndexError, "no record at offset 56"),
        (2**70, IndexError, "no record"),
        (-1, ValueError, "at least 0"),
        (1.0, TypeError, "float"),
    ]:
        with pytest.raises(error, match=words):
            reader.read(offset)
    append(path, frame(b"three")[-3:])
    assert reader.read(38) == (b"three", 59)
    append(path, (1 << 30).to_bytes(8, "little") + masked_crc((1 << 30).to_bytes(8, "little")))
    with pytest.raises(tfr.TruncatedFileError):
        reader.read(59)
    with pytest.raises(tfr.CorruptRecordError, match="gzip-compressed"):
        tfr.RandomRecordReader(write_records(path, [b"a"], gzip.compress)).read(0)


@pytest.mark.parametrize("reader", ["RecordIterator", "RandomRecordReader"])
def test_readers_refuse_what_is_not_a_file(reader, tmp_path):
    with pytest.raises(FileNotFoundError, match="absent"):
        getattr(tfr, reader)(tmp_path / "absent")
    with pytest.raises(IsADirectoryError):
        getattr(tfr, reader)(tmp_path)


def test_another_file_system(tmp_path):
    filesystem = pytest.importorskip("fsspec", reason="fsspec has the file system in memory").filesystem("memory")
    path = f"/{tmp_path.name}/data"
    with tfr.RecordWriter(path, filesystem=filesystem) as writer:
        for record in MIXED:
            writer.write(record)
    assert list(tfr.RecordIterator(path, filesystem=filesystem)) == MIXED
    with tfr.RandomRecordReader(path, filesystem=filesystem) as reader:
        assert reader.read(OFFSETS[-3]) == (MIXED[-2], OFFSETS[-2])
        with pytest.raises(IndexError):
            reader.read(OFFSETS[-1] + 5)


@pytest.mark.parametrize(
    ("name", "compression"), [("a", "none"), ("a.gz", "gzip"), ("a.zz", "zlib"), ("a.zst", "zstd")]
)
def test_the_writer_follows_the_name_and_copies_what_may_change(name, compression, tmp_path):
    changing = bytearray(b"before")
    with tfr.RecordWriter(tmp_path / name) as writer:
        for record in (changing, memoryview(changing)[::2], "é"):
            writer.write(record)
        changing[:] = b"after!"
        with pytest.raises(TypeError):
            writer.write(5)
    writer.close()
    for refused in (lambda: writer.write(b""), writer.flush, lambda: writer.write(b"")):
        with pytest.raises(ValueError, match="closed"):
            refused()
    assert unframe(UNPACK[compression]((tmp_path / name).read_bytes())) == [b"before", b"bfr", "é".encode()]
    tfr.RecordWriter(tmp_path / name).close()
    assert UNPACK[compression]((tmp_path / name).read_bytes()) == b""


def test_a_writer_that_is_never_closed_loses_nothing(tmp_path):
    tfr.RecordWriter(tmp_path / "dropped.gz").write(b"one")
    gc.collect()
    run_python("-c", "import tfr_arrow; w = tfr_arrow.RecordWriter('exit.gz'); w.write(b'one')", cwd=tmp_path)
    for name in ("dropped.gz", "exit.gz"):
        assert gzip.decompress((tmp_path / name).read_bytes()) == frame(b"one")


def test_a_writer_that_has_failed_takes_no_more(tmp_path, monkeypatch):
    class Full(io.BytesIO):
        def write(self, data):
            raise OSError("no space left")

    monkeypatch.setattr("tfr_arrow._storage.stores.LocalStore.create", lambda store, path: Full())
    writer = tfr.RecordWriter(tmp_path / "data")
    writer.write(b"one")
    with pytest.raises(OSError, match="no space"):
        writer.flush()
    with pytest.raises(ValueError, match="closed"):
        writer.write(b"two")


@pytest.mark.parametrize(
    "bad",
    [
        {"compression_level": 99},
        {"compression_level": "9"},
        {"window_bits": 16},
        {"mem_level": 0},
        {"compression_strategy": 5},
        {"compression_method": 7},
        {"flush_mode": 4},
        {"input_buffer_size": 0},
        {"output_buffer_size": 1},
    ],
    ids=str,
)
def test_a_bad_option_is_a_value_error(bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        tfr.ZlibOptions(**bad)


def test_a_refused_writer_leaves_the_file_alone(tmp_path):
    path = write_records(tmp_path / "data", [b"precious"])
    for compression, bits in [("gzip", 15), ("zlib", 31), ("zlib", -15), ("lz4", None)]:
        with pytest.raises(ValueError, match=compression):
            tfr.RecordWriter(path, compression, options=tfr.ZlibOptions(window_bits=bits))
    assert path.read_bytes() == frame(b"precious")


OPTIONS = [
    {},
    {"compression_level": 0},
    {"compression_level": 9, "mem_level": 1, "compression_strategy": zlib.Z_RLE},
    {"flush_mode": zlib.Z_FULL_FLUSH, "input_buffer_size": 1, "output_buffer_size": 2},
    {"window_bits": 9, "input_buffer_size": 1000, "output_buffer_size": 1 << 24},
]


def test_options_reach_zlib(tmp_path):
    records = [b"%d" % n * 9 for n in range(3000)]
    with tfr.RecordWriter(tmp_path / "data", "zlib", options=tfr.ZlibOptions(**OPTIONS[2])) as writer:
        for record in records:
            writer.write(record)
    deflater = zlib.compressobj(9, 8, 15, 1, zlib.Z_RLE)
    assert (tmp_path / "data").read_bytes() == deflater.compress(b"".join(map(frame, records))) + deflater.flush()


BOTH_WAYS = """
import sys
from tensorflow.python.lib.io import _pywrap_record_io as tf_io
for name in sys.argv[1:]:
    kind = name.split("-")[0].replace("NONE", "")
    writer = tf_io.RecordWriter(name + ".theirs", tf_io.RecordWriterOptions(kind))
    for number, record in enumerate(tf_io.RecordIterator(name, kind)):
        writer.write(record)
        if number % 1000 == 0:
            writer.flush()
    writer.close()
"""


def test_tensorflow_reads_ours_and_we_read_its(tmp_path):
    if not find_spec("tensorflow"):
        pytest.skip("TensorFlow is the other reader and writer")
    files = {f"{kind}-": None for kind in ("NONE", "GZIP", "ZLIB", "SNAPPY")}
    files |= {f"ZLIB-{number}": tfr.ZlibOptions(**options) for number, options in enumerate(OPTIONS)}
    files["GZIP-small"] = tfr.ZlibOptions(window_bits=25)
    for name, options in files.items():
        with tfr.RecordWriter(tmp_path / name, name.split("-")[0], options=options) as writer:
            for number, record in enumerate(MIXED):
                writer.write(record)
                if number == 2000:
                    writer.flush()
    run_python("-c", BOTH_WAYS, *files, cwd=tmp_path)
    for name in files:
        assert list(tfr.RecordIterator(tmp_path / f"{name}.theirs", name.split("-")[0])) == MIXED, name
    assert (tmp_path / "NONE-").read_bytes() == (tmp_path / "NONE-.theirs").read_bytes()
