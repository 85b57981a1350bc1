"""Examples that are mostly one bytes value, which the loader reads straight into its column if it can."""

import random

import pyarrow as pa
import pyarrow.compute as pc
import pytest

import tfr_arrow as tfr
from tests.support import example, parse, write_records
from tfr_arrow._engines.numpy.large_records import LateReader

ROWS = 96


@pytest.fixture
def usual_reads(monkeypatch, tune):
    """An item for each piece that was read the usual way. Pieces are one batch each."""
    tune(CHUNKS_A_PIECE=0, WINDOW_BYTES=2000, LARGE_RECORD_BYTES_READ_LATE=100)
    reads, records = [], LateReader.records
    monkeypatch.setattr(LateReader, "records", lambda *given: reads.append(1) or records(*given))
    return reads


def picture(number):
    """The sizes lie on both sides of those at which a length needs another byte."""
    return b"\xff" + random.Random(number).randbytes([16_384, 120, 5000][number % 3] + number // 3 - 16)


def row(number):
    """The features come in any order."""
    features = [("id", number), ("image", picture(number)), ("name", f"n{number}"), ("small", b"\xfe")]
    random.Random(number).shuffle(features)
    return b"".join(example(dict([feature])) for feature in features) if number % 2 else example(dict(features))


def trained(source, **options):
    """The rows, in the order of their ids. All batches are held at once, so none may share its memory."""
    rows = []
    for batch in list(tfr.training_batches(source, 8, shuffle_buffer=20, seed=0, **options)):
        columns = {name: as_list(values) for name, values in batch.items()}
        rows += [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]
    return sorted(rows, key=lambda each: each["id"])


def as_list(values):
    if not isinstance(values, tuple):
        return [each.tolist() if hasattr(each, "tolist") else each for each in values]
    return [
        values.values[start:stop].tobytes() for start, stop in zip(values.offsets, values.offsets[1:], strict=False)
    ]


@pytest.mark.parametrize("ragged", ["objects", "offsets"])
def test_images_are_read_once_and_whole(tmp_path, usual_reads, ragged):
    for file in range(3):
        write_records(tmp_path / f"part-{file}", map(row, range(file, ROWS, 3)))
    rows = trained(tmp_path, ragged=ragged, epochs=2)
    assert [(each["id"], each["image"], each["small"]) for each in rows] == [
        (number, picture(number), b"\xfe") for number in range(ROWS) for _ in range(2)
    ]
    assert not usual_reads


ODD_ONES = {
    "no image": lambda number: example({"id": number, "name": "n" * 300, "small": b"\xfe"}),
    "a larger value elsewhere": lambda number: row(number) + example({"small": b"\xfe" * 20_000}),
    "a later image that wins": lambda number: row(number) + example({"image": b"\xfflater"}),
    "a large list of numbers": lambda number: row(number) + example({"numbers": list(range(1000, 12_000))}),
    "long text": lambda number: row(number) + example({"name": "\u00e9" * 20_000}),
}


@pytest.mark.parametrize("odd_one", ODD_ONES.values(), ids=ODD_ONES)
def test_a_record_of_another_shape_has_its_own_values(tmp_path, usual_reads, odd_one):
    records = [odd_one(number) if number == 40 else row(number) for number in range(ROWS)]
    rows = trained(write_records(tmp_path / "data", records), columns=["id", "image", "name", "small"])
    for each, record in zip(rows, records, strict=True):
        features, _ = parse(record)
        assert [each["image"]] == features.get("image", [None])
        assert [[each["name"].encode()], [each["small"]]] == [features["name"], features["small"]]
    assert len(usual_reads) == 1


@pytest.mark.parametrize(
    ("value", "options", "expected"),
    [
        ("\u00e9" * 500, {}, "\u00e9" * 500),
        ([b"\xff" * 900, b"\xfe"], {}, [b"\xff" * 900, b"\xfe"]),
        (b"\xff" * 900, {"tensors": {"value": "uint8[-1]"}}, [255] * 900),
        (b"\xff" * 900, {"filter": pc.binary_length(pc.field("value")) > 8}, b"\xff" * 900),
        (b"\xff" * 900, {"schema_overrides": {"value": pa.large_binary()}}, b"\xff" * 900),
    ],
    ids=["text", "a list", "a tensor", "a filter", "another type"],
)
def test_a_value_that_must_be_looked_into_is_decoded_as_usual(tmp_path, usual_reads, value, options, expected):
    path = write_records(tmp_path / "data", [{"id": n, "value": value, "small": b"\xfe"} for n in range(ROWS)])
    assert [each["value"] for each in trained(path, **options)] == [expected] * ROWS


def test_late_bytes_in_long_text_are_still_refused(tmp_path, usual_reads):
    records = [{"id": n, "text": b"\xff" * 900 if n == 90 else "a" * 900, "small": b"\xfe"} for n in range(ROWS)]
    with pytest.raises(tfr.SchemaError, match="record 90"):
        trained(write_records(tmp_path / "data", records), infer_schema_bytes=1000)


def test_changed_bytes_around_an_image_give_what_the_usual_reader_gives(tmp_path, usual_reads):
    draw, schema = random.Random(0), {"id": pa.int64(), "image": pa.binary(), "small": pa.binary()}
    for _ in range(150):
        records = [bytearray(row(number)) for number in range(8)]
        changed = draw.choice(records[1:])
        changed[draw.randrange(-60, 60)] = draw.choice([0, 0x0A, 0x12, 0x80, draw.randrange(256)])
        path = write_records(tmp_path / "data", map(bytes, records))
        try:
            expected = tfr.read_table(path, schema=schema)
        except tfr.TFRecordError as error:
            with pytest.raises(type(error)):
                trained(path, schema=schema, defaults={"id": -1})
        else:
            images = [each["image"] for each in trained(path, schema=schema, defaults={"id": -1})]
            assert sorted(images, key=repr) == sorted(expected["image"].to_pylist(), key=repr)
