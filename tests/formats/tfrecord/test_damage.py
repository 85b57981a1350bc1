"""Damaged files: an error by default, and with on_error="skip" the loss of nothing but what is damaged."""

import gzip
import io
import json
import random
import struct
import zlib
from itertools import accumulate

import pyarrow.parquet as pq
import pytest

import tfr_arrow as tfr
from tests.support import CASES, example, frame, masked_crc
from tfr_arrow._storage.decompress import zstd

COMPRESSORS = {"gzip": gzip.compress, "zlib": zlib.compress, "zstd": zstd.compress}
INNER = b"".join(frame(b"inner %d" % n) for n in range(5))
NESTINGS = {
    "whole": INNER,
    "padded": b"some bytes before it " + INNER + b" and a good many more after it",
    "feature": example({"file": INNER, "some_other_feature": 7}),
    "several": example({"files": [INNER] * 30}),
    "cut": INNER[:-9],
    "twice": frame(INNER) + frame(INNER),
}


def payloads_of(count, longest=200, seed=0):
    draw = random.Random(seed)
    return [b"%d:" % n + draw.randbytes(draw.randrange(longest)) for n in range(count)]


def laid_out(payloads):
    return bytearray(b"".join(map(frame, payloads))), [0, *accumulate(len(payload) + 16 for payload in payloads)]


def read(data, **options):
    return tfr.read_table(io.BytesIO(data), payload="raw", **options)["record"].to_pylist()


def skipping(data, **options):
    problems = []
    return read(data, on_error="skip", on_problem=problems.append, **options), problems


def untouched(payloads, bounds, data):
    return [p for p, start, end in zip(payloads, bounds, bounds[1:], strict=False) if data[start:end] == frame(p)]


def flipped(data, bit):
    changed = bytearray(data)
    changed[bit // 8] ^= 1 << bit % 8
    return changed


@pytest.mark.parametrize("compression", ["none", *COMPRESSORS])
def test_every_cut_and_flipped_bit_is_an_error_or_harmless(compression):
    payloads = [b"one", b"", b"three" * 5]
    plain, bounds = laid_out(payloads)
    data = COMPRESSORS.get(compression, bytes)(plain)
    for size in range(1, len(data)):
        if compression == "none" and size in bounds:
            assert read(data[:size]) == payloads[: bounds.index(size)]
        else:
            with pytest.raises(tfr.CorruptRecordError):
                read(data[:size])
            kept, problems = skipping(data[:size])
            assert problems and kept == payloads[: len(kept)]
    for bit in range(8 * len(data)):
        kept, problems = skipping(flipped(data, bit))
        try:
            assert read(flipped(data, bit)) == kept == payloads
            assert compression != "none" and not problems
        except tfr.CorruptRecordError:
            assert problems and kept == [payload for payload in payloads if payload in kept]


@pytest.mark.parametrize("nesting", NESTINGS)
@pytest.mark.parametrize("place", [0, 1, 2])
def test_damage_to_a_record_never_frees_those_nested_in_it(nesting, place):
    payloads = [b"first", b"second"]
    payloads.insert(place, NESTINGS[nesting])
    data, bounds = laid_out(payloads)
    start, end = bounds[place : place + 2]
    damaged = [flipped(data, bit) for bit in range(8 * start, 8 * (start + 12))]
    damaged += [flipped(data, 8 * at) for at in range(start + 12, end, max(1, (end - start) // 50))]
    damaged += [flipped(flipped(data, 8 * at), 8 * (end - 1)) for at in range(start, start + 12)]
    damaged += [data[:start] + fill * 12 + data[start + 12 :] for fill in (b"\0", b"\xff", b"x")]
    for copy in damaged:
        kept, problems = skipping(copy)
        assert kept == [b"first", b"second"]
        assert [(p.record, p.offset, p.size) for p in problems] == [(place, start, end - start)]


@pytest.mark.parametrize("nesting", ["whole", "feature", "several", "twice"])
@pytest.mark.parametrize("place", [1, 2])
def test_nested_records_stay_hidden_when_no_crc_is_left_to_tell(nesting, place):
    payloads = [b"first", b"second"]
    payloads.insert(place, NESTINGS[nesting])
    data, bounds = laid_out(payloads)
    data[bounds[place] : bounds[place] + 14] = b"\xee" * 14
    assert skipping(data)[0] == [b"first", b"second"]


def test_the_rest_of_an_example_gives_away_records_nested_in_it():
    payloads = [b"first", NESTINGS["feature"], b"second"]
    data, bounds = laid_out(payloads)
    for size in range(13, len(payloads[1])):
        assert skipping(data[: bounds[1]] + bytes(size) + data[bounds[1] + size :])[0] == [b"first", b"second"]


def test_a_file_that_nests_throughout_is_treated_with_suspicion():
    payloads = [b"%d" % n + NESTINGS["padded"] for n in range(5)]
    data, bounds = laid_out(payloads)
    data[bounds[2] : bounds[2] + 20] = bytes(20)
    assert skipping(data)[0] == payloads[:2] + payloads[3:]


def test_a_cut_record_never_frees_those_nested_in_it():
    data, bounds = laid_out([b"first", INNER])
    for size in range(bounds[1] + 1, len(data)):
        kept, [problem] = skipping(data[:size])
        assert (kept, type(problem), problem.size) == ([b"first"], tfr.TruncatedFileError, size - bounds[1])


@pytest.mark.parametrize("size", [None, 50, 1000])
@pytest.mark.parametrize("damage", ["bits", "zeros", "noise"])
def test_scattered_damage_loses_only_the_records_it_touches(damage, size, chunk_bytes):
    if size:
        chunk_bytes(size)
    for seed in range(8):
        draw = random.Random(seed)
        payloads = payloads_of(300, seed=seed)
        data, bounds = laid_out(payloads)
        for at in draw.sample(range(len(data) - 600), 25):
            width = draw.choice([1, 7, 40, 512])
            new = {"bits": bytes([data[at] ^ 4]), "zeros": bytes(width), "noise": draw.randbytes(width)}[damage]
            data[at : at + len(new)] = new
        kept, problems = skipping(data, threads=3)
        assert kept == untouched(payloads, bounds, data)
        assert sum(problem.size for problem in problems) + sum(len(p) + 16 for p in kept) == len(data)
        assert [problem.offset for problem in problems] == sorted({problem.offset for problem in problems})


@pytest.mark.parametrize("size", [None, 64])
def test_bytes_that_were_dropped_or_added(size, chunk_bytes):
    if size:
        chunk_bytes(size)
    payloads = [b"%03d" % n * 16 for n in range(20)]
    data, bounds = laid_out(payloads)
    for count in (1, 5, 30):
        assert skipping(data[: bounds[5] + 20] + data[bounds[5] + 20 + count :])[0] == payloads[:5] + payloads[6:]
        assert skipping(data[: bounds[5]] + b"?" * count + data[bounds[5] :])[0] == payloads
        # A writer died in mid-record, and another appended to the file.
        assert skipping(data[: bounds[5] + count] + data)[0] == payloads[:5] + payloads


def test_large_records_around_damage(tmp_path):
    payloads = [bytes([n]) * 1_500_000 for n in range(1, 12)]
    data, bounds = laid_out(payloads)
    data[bounds[2] + 1] ^= 1
    data[bounds[5] + 999] ^= 1
    data[bounds[8] - 100 : bounds[8] + 100] = bytes(200)
    assert skipping(data)[0] == untouched(payloads, bounds, data)


def false_headers(size):
    length = struct.pack("<Q", size // 2)
    return (length + masked_crc(length)) * (size // 12)


def every_other_header_gone(size):
    return (frame(b"good" * 20) + b"\xa5" * 100) * (size // 196)


def headers_within_headers(size):
    short, long = struct.pack("<Q", 20), struct.pack("<Q", size // 2)
    return (short + masked_crc(short) + long + masked_crc(long) + bytes(12)) * (size // 36)


@pytest.mark.parametrize("make", [bytes, false_headers, every_other_header_gone, headers_within_headers])
def test_the_work_of_skipping_is_linear(make, monkeypatch):
    from tfr_arrow._formats.tfrecord.resync import Window

    looks, view = [], Window._view
    monkeypatch.setattr(Window, "_view", lambda *arguments: looks.append(1) or view(*arguments))
    crc, checked = Window.crc, []
    monkeypatch.setattr(Window, "crc", lambda w, a, b, *rest: checked.append(b - a) or crc(w, a, b, *rest))

    def work(size):
        looks.clear(), checked.clear()
        assert skipping(make(size))[1]
        return len(looks) + sum(checked) / 4096

    assert work(800_000) <= 5 * work(200_000) + 100


@pytest.mark.parametrize("compression", COMPRESSORS)
def test_a_damaged_stream_loses_its_tail(compression):
    payloads = payloads_of(6000)
    data = COMPRESSORS[compression](laid_out(payloads)[0])
    for copy in (data[: len(data) * 3 // 4], data[: len(data) * 3 // 4] + b"\xff" * 500 + data[-1000:]):
        kept, [problem] = skipping(copy)
        assert kept == payloads[: len(kept)] and len(kept) > 3000
        assert (problem.record, problem.offset) == (len(kept), laid_out(kept)[1][-1])
        assert problem.size >= 0


@pytest.mark.parametrize("compression", COMPRESSORS)
def test_a_sound_stream_of_a_damaged_file_loses_only_the_damaged_records(compression):
    payloads = payloads_of(100)
    data, bounds = laid_out(payloads)
    data[bounds[10] + 2] ^= 1
    data[bounds[50] + 13] ^= 1
    kept, problems = skipping(COMPRESSORS[compression](data))
    assert kept == untouched(payloads, bounds, data)
    assert [(problem.record, problem.offset) for problem in problems] == [(10, bounds[10]), (50, bounds[50])]


def test_the_shared_cases_keep_their_good_records():
    for case in json.loads((CASES / "cases.json").read_text(encoding="utf-8")):
        if case.get("fault") in ("corrupt", "truncated"):
            kept, problems = skipping((CASES / case["file"]).read_bytes())
            assert problems and len(kept) >= case["good_records"], case["file"]
            assert case["compression"] == "none" or len(kept) == case["good_records"], case["file"]


@pytest.fixture
def damaged_examples(tmp_path):
    data, bounds = laid_out([example({"id": n}) for n in range(10)])
    data[bounds[0] + 3] ^= 1
    data[bounds[4] + 14] ^= 1
    (tmp_path / "bad").write_bytes(data[:-1])
    return tmp_path / "bad"


def converted(path, **options):
    return pq.read_table(tfr.convert(path, path.with_suffix(".parquet"), **options).files[0])["id"].to_pylist()


READERS = {
    "read_table": lambda path, **options: tfr.read_table(path, **options)["id"].to_pylist(),
    "read_batches": lambda path, **options: tfr.read_batches(path, **options).read_all()["id"].to_pylist(),
    "read_tfrecord": lambda path, **options: tfr.read_tfrecord(path, **options)["id"].to_list(),
    "scan_tfrecord": lambda path, **options: tfr.scan_tfrecord(path, **options).collect()["id"].to_list(),
    "dataset": lambda path, **options: tfr.dataset(path, **options).to_table()["id"].to_pylist(),
    "training": lambda path, **options: next(iter(tfr.training_batches(path, 99, **options)))["id"].tolist(),
    "convert": converted,
}


@pytest.mark.parametrize("reader", READERS)
def test_every_reader_skips_and_reports_each_loss_once(reader, damaged_examples):
    problems = []
    assert READERS[reader](damaged_examples, on_error="skip", on_problem=problems.append) == [1, 2, 3, 5, 6, 7, 8]
    assert [(problem.path, problem.record) for problem in problems] == [(str(damaged_examples), n) for n in (0, 4, 9)]


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_shards_of_a_damaged_file_hold_each_intact_row_once(compress, damaged_examples):
    damaged_examples.write_bytes(compress(damaged_examples.read_bytes()))
    shards = [READERS["read_batches"](damaged_examples, shard=(n, 3), on_error="skip", on_problem=id) for n in range(3)]
    assert sorted(row for shard in shards for row in shard) == [1, 2, 3, 5, 6, 7, 8]


def test_losses_warn_by_default_and_can_be_capped(damaged_examples):
    with pytest.warns(UserWarning, match="skipped .*bad, record") as warnings:
        assert tfr.count(damaged_examples, on_error="skip", max_errors=3) == 7
    assert len(warnings) == 3
    with pytest.raises(tfr.CorruptRecordError, match="max_errors=2"):
        tfr.count(damaged_examples, on_error="skip", max_errors=2, on_problem=id)


def test_a_row_limit_reports_the_losses_before_it(damaged_examples):
    problems = []
    table = tfr.read_table(damaged_examples, n_rows=4, on_error="skip", on_problem=problems.append)
    assert (table["id"].to_pylist(), [problem.record for problem in problems]) == ([1, 2, 3, 5], [0, 4])


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_an_io_error_is_never_skipped(compress):
    data, bounds = laid_out(payloads_of(5000))
    data[bounds[3]] ^= 1
    data = compress(data)

    class Failing(io.BytesIO):
        def readinto(self, buffer):
            if self.tell() + len(buffer) > len(data) - 1000:
                raise OSError("the disk failed")
            return super().readinto(buffer)

    with pytest.raises(OSError, match="the disk failed"):
        tfr.count(Failing(data), on_error="skip", on_problem=id)


def test_a_record_over_the_limit_is_never_skipped():
    with pytest.raises(tfr.TFRecordError, match="max_record_bytes=10"):
        skipping(frame(b"x" * 11), max_record_bytes=10)


@pytest.mark.parametrize(
    ("data", "named"),
    [
        (b"Obj\x01" + INNER, "an Avro file"),
        (gzip.compress(gzip.compress(INNER, 0)), r"compressed twice \(gzip inside gzip\)"),
        (b"version https://git-lfs.github.com/spec/v1\n", "a Git LFS pointer"),
        (b"a,b\n1,2\n", "this is text"),
    ],
    ids=["Avro", "gzip twice", "Git LFS", "text"],
)
def test_a_wrong_file_is_named_and_yields_nothing(data, named):
    with pytest.raises(tfr.CorruptRecordError, match=named):
        read(data)
    with pytest.warns(UserWarning, match=named):
        assert read(data, on_error="skip") == []
