"""Random and mutated files must give the right rows, by an independent reader, or one of our errors.

Each `try_*` function is one case. The tests run the first few seeds.
"""

import bz2
import csv
import io
import json
import math
import random
from contextlib import suppress
from decimal import Decimal
from itertools import pairwise

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tfr_arrow as tfr
from tests.storage.test_hadoop_codecs import hadoop_snappy
from tests.support import example, frame, modules_with


def mutated(draw, content, inserts):
    """`content` is bytes or text, and `inserts` are pieces that mean something in its format."""
    for _ in range(draw.choice([1, 1, 2, 4])):
        at, other = draw.randrange(len(content) + 1), draw.randrange(len(content) + 1)
        new = draw.choice([draw.choice(inserts), draw.choice(inserts), content[other : other + 9], content[:0]])
        content = content[:at] + new + content[at + draw.choice([0, 1, len(new), 5]) :]
    return content


def tune(monkeypatch, **sizes):
    for name, value in sizes.items():
        for module in modules_with(name):
            monkeypatch.setattr(module, name, value)


def cut_text_in_blocks(draw, monkeypatch):
    from tfr_arrow._formats.text.blocks import TextContainer

    streams, size = TextContainer.streams, draw.choice([7, 60, 1 << 20, 1 << 20])
    monkeypatch.setattr(TextContainer, "streams", lambda self, splits, _, columns: streams(self, splits, size, columns))


FIELDS = [
    ["0", "7", "-3", "", "9007199254740993", "-9223372036854775808"],
    ["1", "18446744073709551615", "9223372036854775808", "007", "-0"],
    ["0.5", "-1e-05", "3", "nan", "-inf", ".5", "1e5", "0.12345678901234567", "1.7e308", "5e-324", ""],
    ["true", "False", "", "TRUE"],
    ["a", "é", "a,b", 'say "hi"', "two\nlines", "\r\n", " ", "\ufeffx", "NA", "0x1F", "1_000", ""],
]


def is_spelled(value, text):
    if value is None or isinstance(value, str):
        return (value or "") == text
    if isinstance(value, bool):
        return str(value).lower() == text.lower()
    if isinstance(value, int):
        return str(value) == text
    is_in_range = math.isfinite(value) == Decimal(text).is_finite() and (value == 0) == Decimal(text).is_zero()
    return repr(value) == repr(float(text)) and is_in_range


def try_csv(draw, folder, monkeypatch):
    cut_text_in_blocks(draw, monkeypatch)
    kinds, separator, out = draw.choices(FIELDS, k=draw.randint(1, 4)), draw.choice(",\t|"), io.StringIO()
    rows = [[draw.choice(kind) for kind in kinds] for _ in range(draw.randrange(7))]
    csv.writer(out, delimiter=separator, lineterminator=draw.choice(["\n", "\r\n", "\r"])).writerows(rows)
    names = list("abcd"[: len(kinds)])
    body = mutated(draw, out.getvalue(), [*'",\n\r\0 -.e09\ufeff', '""', "e999", "e-999", separator])
    has_header = draw.random() < 0.7
    header = (
        mutated(draw, separator.join(names), ['"', '""', "\n", " "]) if draw.random() < 0.2 else separator.join(names)
    )
    body = f"{header}\n{body}" if has_header else body
    (folder / "a.csv").write_bytes(("\ufeff" + body).encode())
    try:
        table = tfr.read_table(folder / "a.csv", separator=separator, column_names=None if has_header else names)
    except tfr.TFRecordError:
        return False
    table.validate(full=True)
    found = [list(row.values()) for row in table.to_pylist()]
    expected = csv.reader(io.StringIO(body, newline=""), delimiter=separator, strict=True)
    # Whether a blank row counts depends on its quotes, which Python's reader does not show.
    expected = [row for row in expected if "".join(row).strip()]
    if has_header and expected:  # A column with neither a name nor values is dropped, unless it is the first.
        kept = [index for index, name in enumerate(expected[0]) if name or not index]
        assert table.column_names == [expected[0][index] for index in kept], body
        expected = [[row[index] for index in kept] for row in expected[1:]]
    found = [row for row in found if any(str(value).strip() for value in row if value is not None)]
    assert list(map(len, found)) == list(map(len, expected)), body
    for values, fields in zip(found, expected, strict=True):
        assert all(map(is_spelled, values, fields)), body
    return True


JSON_VALUES = [
    [0, -7, 2**53 + 1, 2**63 - 1],
    [1, 2**63, 2**64 - 1],
    [0.5, -0.0, 3, 1e300, 5e-324, 0.1 + 0.2],
    [True, False],
    ["", "é", "2024-01-02", "2024-01-02 03:04:05", "a\nb", "\0", "😀", "12"],
]


def json_maker(draw, depth=0):
    """A function that gives random values of one random type."""
    shape = draw.choice(["leaf", "list", "object"]) if depth < 3 else "leaf"
    values = draw.choice(JSON_VALUES)
    inner = [json_maker(draw, depth + 1) for _ in range({"leaf": 0, "list": 1, "object": 2}[shape])]

    def make():
        if draw.random() < 0.25:
            return None
        if shape == "object":
            return {key: each() for key, each in zip("xy", inner, strict=True) if draw.random() < 0.7}
        return [inner[0]() for _ in range(draw.randrange(4))] if inner else draw.choice(values)

    return make


def comparable(value):
    """A missing key is a null, and True is not 1."""
    if isinstance(value, dict):
        return {key: comparable(each) for key, each in value.items() if each is not None}
    if isinstance(value, list):
        return list(map(comparable, value))
    return (repr(value),) if isinstance(value, bool) or value != value else value


def json_objects(text):
    def without_repeats(pairs):
        assert len(dict(pairs)) == len(pairs), text
        return dict(pairs)

    decoder = json.JSONDecoder(object_pairs_hook=without_repeats)
    while text := text.lstrip():
        row, end = decoder.raw_decode(text)
        text = text[end:]
        yield row


def try_json_lines(draw, folder, monkeypatch):
    cut_text_in_blocks(draw, monkeypatch)
    tune(monkeypatch, FIRST_ROWS_BYTES=draw.choice([1, 1, 80, 1000]))
    makers = {name: json_maker(draw) for name in "abc"[: draw.randint(1, 3)]}
    rows = [{name: make() for name, make in makers.items()} for _ in range(draw.randint(1, 5))]
    text = "".join(json.dumps(row, ensure_ascii=draw.random() < 0.5) + "\n" for row in rows)
    inserts = [*'"{}[],:\n\r\0 -.e09\ufeff', "null", "\nnull\n", "null,", "\\udc00", "\\ud800", "e999", "NaN", '"a":1,']
    is_mutated = draw.random() < 0.6
    text = mutated(draw, text, inserts) if is_mutated else text
    (folder / "a.jsonl").write_bytes(("\ufeff" + text).encode())
    try:
        table = tfr.read_table(folder / "a.jsonl")
    except tfr.TFRecordError:
        assert is_mutated, text
        return False
    table.validate(full=True)
    rows = list(json_objects(text))
    assert comparable(table.to_pylist()) == comparable(rows), text
    assert table.column_names == list(dict.fromkeys(name for row in rows for name in row)), text
    return True


PAYLOADS = [example({"i": i, "b": b"\xff" + random.Random(i).randbytes(i % 9) * (i % 13)}) for i in range(60)]
FRAMES = list(map(frame, PAYLOADS))
BYTES = [b"\0", b"\x01", b"\x7f", b"\x80", b"\xff", bytes(4), b"\xff" * 4, b"\x7f\xff\xff\xff", b"\xff" * 9 + b"\x01"]


def check_damaged_records(path):
    """A read that succeeds has every record, and one that skips reports its losses and invents nothing."""
    losses = []
    with suppress(tfr.TFRecordError):
        table = tfr.read_table(path, payload="raw", on_error="skip", on_problem=losses.append)
        kept = [row["record"] for row in table.to_pylist()]
        assert kept == [payload for payload in PAYLOADS if payload in kept]
        assert losses or kept == PAYLOADS
    try:
        assert tfr.read_table(path, payload="raw")["record"].to_pylist() == PAYLOADS
    except tfr.TFRecordError:
        return False
    return True


def try_hadoop_codecs(draw, folder, monkeypatch):
    stream = b"".join(FRAMES)
    packed = hadoop_snappy(stream, draw.choice([301, 9000]), 200) if draw.random() < 0.8 else bz2.compress(stream)
    (folder / "a.tfrecord").write_bytes(mutated(draw, packed, BYTES))
    return check_damaged_records(folder / "a.tfrecord")


def try_array_record(draw, folder, monkeypatch):
    google = pytest.importorskip("array_record.python.array_record_module")
    path = folder / "a.array_record"
    codec = draw.choice(["uncompressed", "zstd", "snappy", "brotli"])
    writer = google.ArrayRecordWriter(str(path), f"group_size:{draw.choice([1, 1, 7, 100])},{codec}")
    for payload in PAYLOADS:
        writer.write(payload)
    writer.close()
    # Most of a small file is padding, so the changes go to the groups, the footer or the postscript.
    content = path.read_bytes()
    groups_end = len(content[: 1 << 16].rstrip(b"\0"))
    start, stop = draw.choice([(0, 130), (0, groups_end), (groups_end - 200, groups_end), (1 << 16, (1 << 16) + 130)])
    changed = mutated(draw, content[start:stop], BYTES)
    changed = changed[: stop - start].ljust(stop - start) if draw.random() < 0.9 else changed
    path.write_bytes(content[:start] + changed + content[stop:])
    with suppress(tfr.TFRecordError):
        rows = tfr.random_access(path, payload="raw")
        for row in draw.sample(range(len(PAYLOADS)), 10):
            assert rows[row]["record"] == PAYLOADS[row]
    return check_damaged_records(path if draw.random() < 0.5 else io.BytesIO(path.read_bytes()))


def try_text_index(draw, folder, monkeypatch):
    """A wrong index must be ignored."""
    path = folder / "a.tfrecord"
    path.write_bytes(b"".join(FRAMES))
    offsets = np.cumsum([0, *map(len, FRAMES)]).tolist()
    if draw.random() < 0.5:  # Lines that still cover the file pass the first check.
        offsets[draw.randrange(1, len(FRAMES))] += draw.choice([-16, -1, 1, 5])
        del offsets[draw.randrange(1, len(FRAMES)) : draw.randrange(1, len(FRAMES))]
    text = "".join(f"{start} {end - start}\n" for start, end in pairwise(offsets))
    inserts = [*"0159 -\n\r\0.é", "0x", "9" * 18, "9223372036854775807", "-9223372036854775808"]
    (folder / "a.tfrecord.idx").write_bytes((mutated(draw, text, inserts) if draw.random() < 0.7 else text).encode())
    rows, wanted = tfr.random_access(path), draw.sample(range(len(FRAMES)), 5)
    assert len(rows) == len(FRAMES) and rows.take(wanted)["i"].to_pylist() == wanted
    return True


def token_column(draw, rows):
    """Lists of integers, of a random type, range and nesting, with runs and with null and empty lists."""
    numbers = np.random.default_rng(draw.getrandbits(32))
    limits, count = np.iinfo(draw.choice(["i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8"])), 30 * rows
    span = min(draw.choice([1, 2, 3, 100, 256, 257, 1000]), limits.max)
    least = draw.choice([limits.min, 0, limits.max - span + 1, max(limits.max // 2 - span // 2, 0)])
    steps = np.repeat(numbers.integers(span, size=count), numbers.choice([1] * draw.randrange(40) + [8, 23], count))
    array = pa.array([least + int(step) for step in steps[:count]], pa.from_numpy_dtype(limits.dtype))
    for lists in [2 * rows] * draw.randrange(3) + [rows]:
        is_null = numbers.random(lists) < draw.choice([0, 0.2])
        weights = numbers.random(lists) * (numbers.random(lists) > draw.choice([0, 0.5])) * ~is_null
        is_null[0], weights[0] = False, 0.1
        offsets = np.append(0, np.cumsum(numbers.multinomial(len(array), weights / weights.sum())))
        item = pa.field("item", array.type, nullable=bool(array.null_count) or draw.random() < 0.5)
        build, kind = draw.choice([(pa.ListArray, pa.list_), (pa.LargeListArray, pa.large_list)])
        array = build.from_arrays(offsets, array, type=kind(item), mask=pa.array(is_null))
    return array


def try_parquet_output(draw, folder, monkeypatch):
    """Our Thrift code reads only what pyarrow has just written, so it is the tables that vary."""
    sizes = {"FEWEST_TOKENS": 1, "PACKING_ALLOWANCE": 100, "TOKENS_A_PAGE": draw.choice([50, 700, 1 << 19])}
    sizes |= {"ROW_GROUP_BYTES": draw.choice([1, 20_000, 1 << 24]), "MOST_GROUP_ROWS": draw.choice([1, 100, 1 << 20])}
    tune(monkeypatch, **sizes)
    rows = draw.choice([1, 17, 150])
    others = [
        lambda: [draw.choice([None, "é" * 70, "", "x"]) for _ in range(rows)],
        lambda: [draw.choice([None, {"x": 1.5, "y": None}, {"x": None, "y": [True]}]) for _ in range(rows)],
        lambda: [draw.getrandbits(draw.choice([3, 62])) for _ in range(rows)],
    ]
    makers = draw.choices([lambda: token_column(draw, rows)] * 3 + others, k=draw.choice([1, 2, 3, 16]))
    table = pa.table({f"{draw.choice(['c', 'é.', 'n' * 200])}{n}": make() for n, make in enumerate(makers)})
    with pa.ipc.new_file(folder / "a.arrow", table.schema) as writer:
        writer.write_table(table, max_chunksize=draw.choice([9, 60, 1000]))
    compression = draw.choice([None, "none", "snappy", "zstd"])
    [path] = tfr.convert(folder / "a.arrow", folder / "a.parquet", compression=compression, overwrite=True).files
    assert pq.read_table(path).to_pylist() == table.to_pylist()
    assert duckdb.read_parquet(path).to_arrow_table().to_pylist() == table.to_pylist()
    return True


CASES = {
    try_csv: 200,
    try_json_lines: 200,
    try_hadoop_codecs: 100,
    try_array_record: 40,
    try_text_index: 60,
    try_parquet_output: 12,
}


@pytest.mark.parametrize("attempt", CASES, ids=lambda attempt: attempt.__name__.removeprefix("try_"))
def test_the_right_rows_or_a_clear_error(attempt, tmp_path):
    for seed in range(CASES[attempt]):
        with pytest.MonkeyPatch.context() as monkeypatch:
            attempt(random.Random(seed), tmp_path, monkeypatch)
