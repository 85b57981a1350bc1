"""`inspect`: its figures against ones worked out in plain Python, and the names that it gives to bytes."""

import gzip
import io
import json
import math
import random
import struct
import zlib
from datetime import date
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

import tfr_arrow as tfr
from tests.support import CORPUS, Empty, example, frame, needs_corpus, write_records
from tfr_arrow._inspect.display import brief, plain
from tfr_arrow._inspect.media_types import content_of
from tfr_arrow._inspect.sampling import Sampler
from tfr_arrow._inspect.tallies import tally_for

PNG = b"\x89PNG\r\n\x1a\n" + struct.pack(">I4sII", 13, b"IHDR", 640, 480) + bytes(9)
JPEG = b"\xff\xd8\xff\xe0\x00\x04ab\xff\xc4\x00\x02\xff\xc2" + struct.pack(">HBHH", 17, 8, 375, 500) + bytes(12)
# What tf.io.serialize_tensor gives for float32 zeros of shape (2, 3).
TENSOR = bytes.fromhex("0801 1208 12020802 12020803 2218") + bytes(24)


def test_figures_over_many_chunks_and_a_schema_that_widens_late(tmp_path, chunk_bytes, tune):
    chunk_bytes(3000)
    tune(FIRST_GUESS_BYTES=2000)
    chance = random.Random(1)
    rows = [
        {"id": chance.randrange(-(2**63), 2**63), "ids": [n] * (n % 4) or Empty(int), "grows": 1}
        | ({"price": chance.choice([math.nan, n / 4, -n / 2])} if n % 3 else {})
        | ({"word": "é" * (n % 7)} if n % 5 else {})
        for n in range(2000)
    ]
    rows[-1] |= {"grows": [5, 6], "late": b"\xff"}
    write_records(tmp_path / "a", rows[:900])
    write_records(tmp_path / "b", rows[900:], gzip.compress)
    report = tfr.inspect(tmp_path)
    assert (report.container, report.payload, report.compression) == ("tfrecord", "example", {"none": 1, "gzip": 1})
    assert (report.files, report.records, report.rows, report.complete) == (2, 2000, 2000, True)
    assert report.stored_bytes == sum(path.stat().st_size for path in tmp_path.iterdir())
    ids, prices, words = ([row[name] for row in rows if name in row] for name in ("id", "price", "word"))
    numbers = [price for price in prices if not math.isnan(price)]
    assert (report["id"].min, report["id"].max, report["id"].bytes) == (min(ids), max(ids), 16000)
    price, word = report["price"], report["word"]
    assert (price.present, price.min, price.max) == (len(prices), min(numbers), max(numbers))
    assert (price.type, price.nans) == ("float32", len(prices) - len(numbers))
    assert (word.present, word.sizes, word.bytes) == (len(words), (0, 12), len("".join(words).encode()))
    assert (word.holds, word.samples) == (["text"], ["é", "éé", "ééé"])
    assert (report["ids"].lengths, report["ids"].present, report["ids"].values) == ([(0, 3)], 2000, 3000)
    assert (report["grows"].type, report["grows"].max, report["late"].present) == ("list<int64>", 6, 1)
    assert sum(feature.share for feature in report.features) == pytest.approx(1)
    assert "<0.1%" in next(line for line in str(report).splitlines() if line.startswith("late"))


def test_first_rows_and_chosen_columns(tmp_path):
    path = write_records(tmp_path / "a", [{"n": n, "other": 1} for n in range(100)])
    report = tfr.inspect(path, n_rows=10, columns=["n"])
    assert (report.rows, report.records, report.complete) == (10, None, False)
    assert [(feature.name, feature.max) for feature in report.features] == [("n", 9)]
    assert "the first 10" in str(report)
    assert tfr.inspect(path, n_rows=101).records == 100


def test_feature_lists_raw_records_and_nothing(tmp_path):
    path = write_records(tmp_path / "a", [example({}, {"s": [[1, 2], [3]]}), example({"none": None}, {"s": []})])
    report = tfr.inspect(path)
    assert (report.payload, report["s"].lengths, report["none"].present) == ("sequence_example", [(0, 2), (1, 2)], 0)
    report = tfr.inspect(io.BytesIO(frame(PNG) + frame(JPEG) + frame(JPEG)))
    assert (report.payload, report["record"].holds) == ("raw", ["JPEG", "PNG"])
    report = tfr.inspect(io.BytesIO())
    assert (report.records, report.features) == (0, [])
    assert "records" in str(report)


def test_damage_is_raised_or_counted():
    content = frame(example({"n": 1})) + frame(example({"n": 2}))[:-1] + b"?" + frame(example({"n": 3}))
    with pytest.raises(tfr.CorruptRecordError):
        tfr.inspect(io.BytesIO(content))
    problems = []
    report = tfr.inspect(io.BytesIO(content), on_error="skip", on_problem=problems.append)
    assert (report.rows, report.skipped, len(problems)) == (2, 1, 1)


def npy(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


CONTENTS = [
    (PNG, "PNG", "640x480"),
    (JPEG, "JPEG", "500x375"),
    (JPEG[:9], "JPEG", ""),
    (b"GIF89a\x03\x00\x02\x00", "GIF", "3x2"),
    (b"RIFF\n\0\0\0WAVEfmt ", "WAV", ""),
    (npy(np.zeros((2, 3), "<f4")), "NumPy array", "<f4 (2, 3)"),
    (gzip.compress(b"a"), "gzip", ""),
    (zlib.compress(b"a"), "zlib", ""),
    (TENSOR, "TensorProto", "float32[2, 3]"),
    (TENSOR[:13] + b"\x04abcd", "protobuf", "fields 1, 2, 4"),
    (example({"a": 1}), "protobuf", "field 1"),
    (b'{"a": 1}\n', "JSON", ""),
    (("a" + "é" * 5000).encode(), "text", ""),
    (bytes(784), "bytes", ""),
]


@pytest.mark.parametrize(("content", "kind", "detail"), CONTENTS, ids=[kind for _, kind, _ in CONTENTS])
def test_what_bytes_hold(content, kind, detail):
    assert content_of(pa.array([b"", content]), 1) == (kind, detail)


@pytest.mark.parametrize(("kind", "options"), [("JPEG", {}), ("JPEG", {"progressive": True}), ("PNG", {}), ("GIF", {})])
def test_real_images(kind, options):
    images = pytest.importorskip("PIL.Image", reason="Pillow writes the images")
    file = io.BytesIO()
    images.new("RGB", (37, 21)).save(file, kind, **options)
    assert content_of(pa.array([file.getvalue()]), 0) == (kind, "37x21")


def test_mangled_and_random_bytes():
    chance = random.Random(2)
    mangled = []
    for _ in range(1500):
        content = bytearray(chance.choice(CONTENTS)[0][:200])
        for _ in range(chance.randint(1, 3)):
            at = chance.randrange(len(content) + 1)
            content[at : at + chance.choice([1, 1, 99])] = chance.randbytes(chance.randrange(3))
        mangled.append(bytes(content))
    values = pa.array(mangled)
    assert all(content_of(values, index).detail.isprintable() for index in range(len(values)))
    digests = b"".join(frame(example({"digest": chance.randbytes(2)})) for _ in range(500))
    assert tfr.inspect(io.BytesIO(digests))["digest"].holds == ["bytes"]


TENSORS = pa.FixedShapeTensorArray.from_numpy_ndarray(np.arange(8, dtype="u1").reshape(2, 2, 2))


@pytest.mark.parametrize(
    ("values", "expected", "first", "shown"),
    [
        (pa.array([True, None, False]), {"min": False, "max": True, "present": 2}, True, "true"),
        (pa.array([2**64 - 1], pa.uint64()), {"max": 2**64 - 1}, 2**64 - 1, str(2**64 - 1)),
        (pa.array(np.array([0.5, np.nan], "f2")), {"max": 0.5, "nans": 1}, 0.5, "0.5"),
        (pa.array([0.1], pa.float32()), {"bytes": 4}, float(np.float32(0.1)), "0.1"),
        (pa.array([float(np.float32(0.1))]), {"bytes": 8}, float(np.float32(0.1)), "0.10000000149011612"),
        (pa.array([Decimal("1.10"), Decimal("-2")]), {"min": -2}, Decimal("1.10"), "1.10"),
        (
            pa.array([1], pa.timestamp("ns", "Asia/Tokyo")),
            {"max": "1970-01-01T00:00:00.000000001Z"},
            *["1970-01-01T00:00:00.000000001Z"] * 2,
        ),
        (pa.array([2**38], pa.timestamp("s")), {"min": "10680-07-14T06:09:04"}, *["10680-07-14T06:09:04"] * 2),
        (pa.array([date(2020, 2, 29)], pa.date64()), {"min": "2020-02-29"}, *["2020-02-29"] * 2),
        (pa.array([61], pa.time32("s")), {"min": "00:01:01"}, *["00:01:01"] * 2),
        (pa.array([-5], pa.duration("ms")), {"min": "-5 ms"}, *["-5 ms"] * 2),
        (pa.array(["null", "bc"], pa.string_view()), {"sizes": (2, 4)}, "null", '"null"'),
        (pa.array([b"\0\xff"], pa.binary(2)), {"bytes": 2}, b"\0\xff", r"b'\x00\xff'"),
        (pa.array(["a", "a", None]).dictionary_encode(), {"type": "dictionary<string>", "bytes": 2}, "a", "a"),
        (TENSORS, {"type": "uint8[2,2]", "max": 7}, [[0, 1], [2, 3]], "(2x2) [0, 1, 2, 3]"),
        (pa.array([[1, 2], None], pa.list_(pa.int8(), 2)), {"lengths": [(2, 2)], "values": 2}, [1, 2], "[1, 2]"),
        (pa.array([[{"a": "x"}, None], None]), {"name": "c.a", "present": 1}, [{"a": "x"}, None], '[{a: "x"}, null]'),
        (
            pa.array([[(1, 2)]], pa.map_(pa.int8(), pa.int8())),
            {"name": "c.key", "max": 1},
            [{"key": 1, "value": 2}],
            "[{key: 1, value: 2}]",
        ),
        (pa.array([{}, None], pa.struct([])), {"present": 1}, {}, "{}"),
        (pa.nulls(2), {"present": 0}, None, "null"),
    ],
    ids=lambda value: str(value.type) if isinstance(value, pa.Array) else "",
)
def test_every_type_is_tallied_and_shown(values, expected, first, shown):
    tally = tally_for(values.type, sampler := Sampler())
    tally.add(values.slice(0, 1))
    tally.add(values.slice(1))
    tally.finish()
    sampler.draw()
    feature = next(tally.features("c"))
    assert {name: getattr(feature, name) for name in expected} == expected
    assert (plain(values[0]), brief(values[0])) == (first, shown)


def test_a_permuted_tensor_is_shown_in_its_logical_order():
    arrays = np.arange(24).reshape(1, 2, 3, 4).transpose(0, 3, 1, 2)
    kind = pa.fixed_shape_tensor(pa.int64(), (2, 3, 4), permutation=(2, 0, 1))
    [tensor] = pa.ExtensionArray.from_storage(kind, pa.array([range(24)], kind.storage_type))
    assert plain(tensor) == arrays[0].tolist()


def test_mindrecord(tmp_path):
    table = pa.table({"label": pa.array([3, 1, 2], pa.int32()), "image": [JPEG] * 3})
    tfr.write_mindrecord(table, tmp_path / "a.mindrecord", shards=2, index_fields=["label"])
    report = tfr.inspect(tmp_path)
    assert (report.container, report.files, report.records, report["label"].max) == ("mindrecord", 2, 3, 3)
    assert (report.mindrecord["index_fields"], report["image"].holds) == (["label"], ["JPEG"])
    assert "MindRecord" in str(report)


@needs_corpus
def test_other_programs_files():
    payloads = set()
    for path in sorted(path for path in CORPUS.glob("*/**/*") if path.is_file()):
        try:
            rows = tfr.read_table(path).num_rows
        except tfr.TFRecordError:
            continue
        report = tfr.inspect(path)
        assert report.rows == rows == json.loads(json.dumps(report.to_dict(), allow_nan=False))["rows"]
        assert all(line.isprintable() for line in str(report).splitlines())
        if report.payload == "event":
            assert report.records == tfr.count(path, payload="raw")
        payloads.add(report.payload)
    assert payloads >= {"example", "sequence_example", "raw", "event"}
