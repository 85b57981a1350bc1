"""However a file is cut into chunks, splits and bundles, each record is read once."""

import gzip
import pickle
import random
import struct
import zlib
from itertools import pairwise

import pytest

import tfr_arrow as tfr
from tests.support import frame, write_records
from tfr_arrow._core.records import Split
from tfr_arrow._formats.tfrecord.ranges import Range
from tfr_arrow._scan.opening.sources import open_source
from tfr_arrow._scan.plan import ScanPlan
from tfr_arrow._storage.decompress import zstd


def nested(size):
    return frame(b"inner" * 20) * (size // 116)


def read(source, **options):
    return tfr.read_table(source, payload="raw", **options)["record"].to_pylist()


def read_in_parts(path, parts, **options):
    plan = ScanPlan.sampled(open_source(path, tfr.ReadOptions(payload="raw", **options)))
    [file] = plan.source.files
    cuts = [file.size * n // parts for n in range(parts + 1)]
    batches = [batch for cut in pairwise(cuts) for batch in plan.batches(splits=[Split(file, *cut)])]
    return [record for batch in batches for record in batch["record"].to_pylist()]


SMALL = [b"%d" % n * 20 for n in range(30_000)]
SHAPES = {
    "plain": lambda: SMALL,
    "nested": lambda: [b"%d" % n + nested(random.Random(n).randrange(400_000)) for n in range(70)],
    "nested, larger than a chunk": lambda: [b"small", nested(9_000_000), b"", nested(5_000_000)],
    "nested late": lambda: [*SMALL, nested(1_000_000), *SMALL, nested(1_000_000)],
    "large among small": lambda: [*SMALL[:10], bytes(13_000_000), *SMALL, b"\1" * 5_000_000, b"end"],
}


@pytest.mark.parametrize("shape", SHAPES)
def test_threads_and_separate_parts_each_give_every_record_once(shape, tmp_path):
    payloads = SHAPES[shape]()
    path = write_records(tmp_path / "data", payloads)
    assert read(path, threads=1) == read(path, threads=4) == payloads
    assert read_in_parts(path, 2) == read_in_parts(path, 7) == payloads


def test_parts_far_into_a_file_that_nests(tmp_path):
    payloads = [b"%d" % n + nested(random.Random(n).randrange(5000)) for n in range(400)]
    assert read_in_parts(write_records(tmp_path / "data", payloads), 37, max_record_bytes=5100) == payloads


@pytest.mark.parametrize("order", [[0, 1, 2, 3, 4], [4, 3, 2, 1, 0], [2, 4, 0, 3, 1]])
def test_fragments_in_any_order_give_no_record_from_inside_a_payload(tmp_path, order):
    payloads = [*SMALL, nested(14_000_000), *SMALL, nested(3_000_000)]
    path = write_records(tmp_path / "data", payloads)
    fragments = list(tfr.dataset(path, payload="raw", fragment_bytes=path.stat().st_size // 5 + 1).get_fragments())
    alone = [pickle.loads(pickle.dumps(fragment)) for fragment in fragments]
    for parts in (fragments, alone):
        tables = {index: parts[index].to_table() for index in order}
        assert [record for index in range(5) for record in tables[index]["record"].to_pylist()] == payloads


@pytest.mark.parametrize("record", range(48, 53))
@pytest.mark.parametrize("byte", [0, 40])
def test_damage_at_the_edge_of_a_fragment_is_never_passed_over(tmp_path, record, byte):
    data = bytearray(frame(b"x" * 84) * 100)
    data[100 * record + byte] ^= 1
    (path := tmp_path / "data").write_bytes(data)
    errors = []
    for fragment in reversed(list(tfr.dataset(path, payload="raw", fragment_bytes=5000).get_fragments())):
        try:
            fragment.to_table()
        except tfr.CorruptRecordError as error:
            errors.append(error.offset)
    assert set(errors) == {100 * record}


def test_parts_of_a_damaged_file(tmp_path):
    path = write_records(tmp_path / "data", SMALL)
    data = bytearray(path.read_bytes())
    for at in range(1000, len(data), len(data) // 9):
        data[at : at + 300] = bytes(300)
    path.write_bytes(data)
    with pytest.raises(tfr.CorruptRecordError):
        read_in_parts(path, 5)
    options = {"on_error": "skip", "on_problem": id}
    assert read_in_parts(path, 5, **options) == read(path, **options)


@pytest.mark.parametrize("first", [b"small", bytes(20_000_000)], ids=["small first", "large first"])
def test_large_records_are_read_about_once(first, tmp_path, monkeypatch):
    payloads = [first, b"\1" * 40_000_000, b"\2" * 40_000_000]
    path = write_records(tmp_path / "data", payloads)
    sizes = []
    for name in ("_frames", "_completed"):
        method = getattr(Range, name)

        def counted(*arguments, method=method):
            *others, read_into = arguments
            return method(*others, lambda offset, buffer: sizes.append(len(buffer)) or read_into(offset, buffer))

        monkeypatch.setattr(Range, name, counted)
    assert tfr.count(path, payload="raw", threads=1) == 3
    assert sum(sizes) < path.stat().st_size * (1.15 if first == b"small" else 1.01)


@pytest.mark.parametrize("compress", [gzip.compress, zlib.compress, zstd.compress])
def test_compressed_records_larger_than_a_chunk(compress, tmp_path):
    payloads = [b"a", bytes(9_000_000), b"b", b"\1" * 4_200_000, *SMALL]
    assert read(write_records(tmp_path / "data", payloads, compress), threads=3) == payloads


@pytest.mark.parametrize("size", [None, 3])
def test_zstd_frames_may_be_many_or_skippable_and_cut_records(size, tmp_path, chunk_bytes):
    if size:
        chunk_bytes(size)
    stream = b"".join(map(frame, SMALL[:9]))
    skippable = struct.pack("<II", 0x184D2A53, 5) + b"notes"
    frames = [zstd.compress(stream[start : start + 50]) for start in range(0, len(stream), 50)]
    path = tmp_path / "data"
    path.write_bytes(skippable + (zstd.compress(b"") + skippable).join(frames) + skippable)
    assert read(path) == list(tfr.RecordIterator(path)) == SMALL[:9]


@pytest.fixture
def small_files(tmp_path):
    compressors = [bytes, gzip.compress, zlib.compress, zstd.compress]
    for n in range(600):
        write_records(tmp_path / f"f{n}", [b"%d/%d" % (n, k) for k in range(n % 5)], compressors[n % 4])
    write_records(tmp_path / "f300", [b"300" * 300_000])
    return tmp_path


def test_small_files_keep_their_own_paths_and_offsets(small_files):
    table = tfr.read_table(small_files, payload="raw", include_file_paths="path", threads=3)
    expected = [
        {"record": record, "offset": k * (len(record) + 16), "path": str(small_files / f"f{n}")}
        for n in range(600)
        for k, record in enumerate([b"300" * 300_000] if n == 300 else [b"%d/%d" % (n, k) for k in range(n % 5)])
    ]
    assert table.to_pylist() == expected


def test_a_record_cannot_span_two_small_files(small_files):
    (small_files / "f8").write_bytes(frame(b"whole") + frame(b"halves")[:15])
    (small_files / "f9").write_bytes(frame(b"halves")[15:])
    with pytest.raises(tfr.TruncatedFileError, match="f8, record 1, byte 21"):
        read(small_files)
    problems = []
    kept = read(small_files, on_error="skip", on_problem=problems.append)
    assert b"whole" in kept and b"halves" not in kept and kept[-1] == b"599/3"
    assert [problem.path for problem in problems] == [str(small_files / name) for name in ("f8", "f9")]


def test_a_border_inside_a_long_first_record_that_nests(tmp_path):
    payloads = [nested(14_000_000), b"end"]
    assert read_in_parts(write_records(tmp_path / "data", payloads), 3) == payloads


def test_a_sample_of_small_files_does_not_inflate_one_without_bound(tmp_path):
    for number in range(4):
        write_records(tmp_path / f"part{number}", [{f"own{number}": 1}], gzip.compress)
    write_records(tmp_path / "part1", [{"blob": bytes(1000)}] * 5000 + [{"late": 1}], gzip.compress)
    names = tfr.read_batches(tmp_path, infer_schema_bytes=200_000).schema.names
    assert names == ["blob", "own0", "own2", "own3"]
