"""CSV and JSON Lines, checked against Python's own readers and writers."""

import bz2
import csv
import datetime
import decimal
import gzip
import io
import json
import math
import os
import random
import zlib
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tfr_arrow as tfr

CLEAN = 'id,name,price\n1,"a, é",1.5\n2,b,\n'
ROWS = [{"id": 1, "name": "a, é", "price": 1.5}, {"id": 2, "name": "b", "price": None}]


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(params=["one block", "tiny blocks"])
def blocks(request, monkeypatch):
    """Where blocks are cut must make no difference."""
    from tfr_arrow._formats.text.blocks import TextContainer

    if request.param == "tiny blocks":
        streams = TextContainer.streams
        monkeypatch.setattr(
            TextContainer, "streams", lambda self, splits, _, columns: streams(self, splits, 3, columns)
        )


def read(content, name="in.csv", **options):
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return tfr.read_table(name, **options)


def written(table, name, **options):
    pq.write_table(pa.table(table), "in.parquet")
    return tfr.convert("in.parquet", name, **options).files


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.rstrip(),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "\n,,\n" + CLEAN.replace("\n", "\n\n,,\n  \n"),
        CLEAN.replace("\n", ",,\n"),
        "id;name;price\n1;a, é;1.5\n2;b;\n",
        "id\tname\tprice\n1\ta, é\t1.5\n2\tb\t\n",
        '"id","name","price"\n"1","a, é","1.5"\n"2","b",""\n',
        gzip.compress(CLEAN.encode(), mtime=0),
        bz2.compress(CLEAN.encode()),
    ],
    ids=ascii,
)
def test_a_csv_as_people_save_it_reads_like_a_clean_one(content, blocks):
    assert read(content).to_pylist() == ROWS


@pytest.mark.parametrize(
    ("content", "message", "options"),
    [
        ("Sales report\n\n" + CLEAN, "skip_rows=2", {"skip_rows": 2}),
        ("Sales report,,\r\n,,\r\n" + CLEAN, "skip_rows=2", {"skip_rows": 2}),
        ("sep=;\nid;name;price\n1;a, é;1.5\n2;b;\n", "skip_rows=1", {"skip_rows": 1}),
        ("id;name;price\n1;a, é;1,5\n2;b;\n", "such as '1,5'; pass decimal_point=','", {"decimal_point": ","}),
        (CLEAN.encode("cp1252"), "line 2 is not utf-8 text; name its encoding=", {"encoding": "cp1252"}),
        (CLEAN.encode("utf-16"), "encoding=", {"encoding": "utf-16"}),
        (CLEAN.replace("name", "id"), "two columns are named 'id'", {"skip_rows": 1, "column_names": list(ROWS[0])}),
    ],
    ids=ascii,
)
def test_a_message_names_the_option_that_reads_the_file(content, message, options):
    with pytest.raises(tfr.TFRecordError, match=message):
        read(content)
    assert read(content, **options).to_pylist() == ROWS


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('a,b\n1,x\n2,"y\n3,z\n', "a quote in line 3 is never closed"),
        ('a,b\n1,"x\n2,"y"\n', "line 3 has text after a closing quote"),
        ('a,b\n1,"x\ny"\n\n2,y,z\n3,z\n', "line 5 has 3 fields, not 2"),
        ('"a,b\n1,2\n3,4\n', "a quote in line 1 is never closed"),
        ('a,"b"c\n1,2\n', "line 1 has text after a closing quote"),
        ("1,2\n3,4\n", "seems to be data and not a header"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-5], "ends before its gzip stream does"),
    ],
    ids=ascii,
)
def test_a_broken_csv_is_refused(content, message, blocks):
    with pytest.raises(tfr.TFRecordError, match=message):
        read(content)


@pytest.mark.parametrize(
    "content",
    ['"a,b\n' + "1,2\n" * 40_000, "\n" * 300_000 + "a,b\n1,2\n", "\n" + ",".join(map("c{}".format, range(50_000)))],
    ids=["open quote", "blank lines", "long"],
)
def test_a_header_that_cannot_be_found_is_not_an_empty_file(content):
    with pytest.raises(tfr.TFRecordError, match="no header ends in the first"):
        read(content)


@pytest.mark.parametrize("depth", [61, 400, 900])
@pytest.mark.parametrize(("opening", "closing"), ["[]", ('{"a":', "}")])
def test_json_that_is_nested_too_deeply_is_refused(depth, opening, closing):
    with pytest.raises(tfr.SchemaError, match="column 'a' is nested more than 60 levels deep"):
        read(f'{{"a": {opening * depth}1{closing * depth}, "b": 1}}', "in.jsonl")
    assert tfr.read_table("in.jsonl", columns=["b"]).to_pylist() == [{"b": 1}]


def test_lists_of_objects_with_a_field_that_is_always_null(blocks):
    table = read('{"a": [{"x": null}, {}]}\n{"a": [{"y": 1}]}\n', "in.jsonl")
    assert table["a"].to_pylist() == [[{"x": None, "y": None}] * 2, [{"x": None, "y": 1}]]


@pytest.mark.parametrize("later", ["[1]", '"x"', "1"])
def test_an_object_and_another_type_in_one_column(later, blocks):
    with pytest.raises(tfr.SchemaError, match="column 'a' holds both"):
        read(f'{{"a": {{"x": 1}}}}\n{{"a": {later}}}\n{{"a": {{"x": 1}}}}\n', "in.jsonl")


@pytest.mark.parametrize("last", [{}, {"new": 1, "hash": 5, "day": "soon"}, {"size": 2**60}])
def test_json_types_that_arrow_would_infer_wrongly(last):
    rows = [{"id": n, "hash": 2**64 - 1 - n, "day": "2024-01-02", "size": 1e20} for n in range(500)] + [last]
    table = read("\n".join(map(json.dumps, rows)), "in.jsonl")
    assert table.column_names[:4] == list(rows[0])
    assert table.to_pylist() == [dict.fromkeys(table.column_names) | row for row in rows]


def test_skipping_more_lines_than_there_are():
    assert len(read(CLEAN, skip_rows=10**15)) == 0


def test_bad_rows_can_be_skipped():
    problems = []
    options = {"on_error": "skip", "on_problem": problems.append}
    assert read("a,b\n1,2\n3\n3\n4,5\n6,7\n", **options)["a"].to_pylist() == [1, 4, 6]
    assert read('{"a":1}\n{"a":\n[1]\n{"a":2}\n', "in.jsonl", **options)["a"].to_pylist() == [1, 2]
    assert [problem.reason[:6] for problem in problems] == ["line 3", "line 4", "line 2", "line 3"]


def test_the_options_for_other_dialects():
    assert read('a:b\n"x" y:2\n', "in.txt", separator=":", quote_char="").to_pylist() == [{"a": '"x" y', "b": 2}]
    assert read(zlib.compress(b"1,2\n"), "in.csv.zz", column_names=["a", "b"]).to_pylist() == [{"a": 1, "b": 2}]
    assert read("a;b\n1,5;1.500\n", decimal_point=",").to_pylist() == [{"a": 1.5, "b": "1.500"}]
    assert read("a;b\n1,5;1.500\n", decimal_point=".").to_pylist() == [{"a": "1,5", "b": 1.5}]
    assert read(",a\n0,x\n").to_pylist() == [{"": 0, "a": "x"}]
    assert read("a,b\n").schema.names == ["a", "b"]
    tfr.write_tfrecord(pa.table({"a": [1]}), "in.tfrecord")
    with pytest.raises(ValueError, match="skip_rows does not apply to reading TFRecord"):
        tfr.read_table("in.tfrecord", skip_rows=1)


@pytest.mark.parametrize(
    ("fields", "values"),
    [
        (["1", "-2", "", '""', str(2**63 - 1)], [1, -2, None, None, 2**63 - 1]),
        (["1", str(2**64 - 1)], [1, 2**64 - 1]),
        (["1", ".5", "1e5", "-1E-07", "inf", "1.000000000000000056e-01"], [1.0, 0.5, 1e5, -1e-7, math.inf, 0.1]),
        (["1.7976931348623157e+308", "5e-324"], [1.7976931348623157e308, 5e-324]),
        (["true", "FALSE", ""], [True, False, None]),
        (["a", "", '""', "NA", "null", "\ufeffb"], ["a", None, "", "NA", "null", "\ufeffb"]),
        *(
            (fields, fields)
            for fields in [
                ["1", "00123"],
                ["1", "1e5"],
                ["1", "+1"],
                ["1", " 1"],
                ["1", "0x1F"],
                ["1", "true"],
                ["1", "-"],
                ["1", "1."],
                ["1.5", "-.e"],
                ["1", str(2**64)],
                ["-1", str(2**63)],
                ["0.5", str(2**53 + 1)],
                ["0.5", "0.12345678901234567890123"],
                ["0.5", "1.0e999"],
                ["0.5", "1.0e-999"],
                ["2024-01-01"],
            ]
        ),
    ],
    ids=ascii,
)
def test_a_column_gets_a_type_only_if_that_keeps_its_values(fields, values, blocks):
    found = read("n,x\n" + "".join(f"0,{field}\n" for field in fields))["x"].to_pylist()
    assert list(map(repr, found)) == list(map(repr, values))


def test_declared_types_are_parsed_from_the_text():
    types = {"a": "string", "b": "int16", "c": "float32", "d": "date32", "e": pa.time32("s")}
    values = {"a": "1.10", "b": 7, "c": float(np.float32(0.1)), "d": datetime.date(2024, 1, 2), "e": datetime.time(3)}
    assert read("a,b,c,d,e\n1.10,007,0.1,2024-01-02,03:00:00\n", schema_overrides=types).to_pylist() == [values]
    table = read('{"c":[0.1],"d":"2024-01-02"}', "in.jsonl", schema={"c": pa.list_(pa.float32()), "d": "date32"})
    assert table.to_pylist() == [{"c": [values["c"]], "d": values["d"]}]
    with pytest.raises(tfr.SchemaError, match="record 1: feature 'b' should be int16, found '70000'"):
        read("b\n1\n70000\n", schema={"b": "int16"})
    with pytest.raises(tfr.SchemaError, match="too large"):
        read("c\n1e50\n", schema={"c": "float32"})


@pytest.mark.parametrize("name", ["in.csv", "in.csv.gz", "in.jsonl"])
def test_a_late_value_misleads_no_reader(name, tune):
    tune(FIRST_GUESS_BYTES=1000, CHUNK_BYTES=4096)
    values = [*range(20_000), 0.5]
    text = "".join(f'{{"x":{x}}}\n' for x in values) if "json" in name else "x\n" + "".join(f"{x}\n" for x in values)
    assert read(gzip.compress(text.encode()) if "gz" in name else text, name)["x"].to_pylist() == values
    assert tfr.scan_tfrecord(name, infer_schema_bytes=60_000).collect()["x"].to_list() == values
    assert tfr.read_table(name, filter=pl.col("x") < 1)["x"].to_pylist() == [0, 0.5]
    for dest, options in (("out.tfrecord", {}), ("parts/", {"to": "tfrecord", "resume": True})):
        assert tfr.read_table(tfr.convert(name, dest, **options).files)["x"].to_pylist() == values


def test_any_text_survives_both_ways(blocks):
    draw = random.Random(0)
    rows = [["".join(draw.choices('a,;"\n\r\t é', k=draw.randrange(6))) + "x" for _ in range(3)] for _ in range(200)]
    file = io.StringIO(newline="")
    csv.writer(file).writerows([["a", "b;", 'c"'], *rows])
    assert [list(row.values()) for row in read(file.getvalue()).to_pylist()] == rows
    found = []
    for path in tfr.convert("in.csv", "out.csv.gz", shards=3).files:
        with gzip.open(path, "rt", newline="", encoding="utf-8") as lines:
            header, *own = csv.reader(lines)
        assert header == ["a", "b;", 'c"']
        found += own
    assert found == rows
    assert tfr.read_table("out.csv.gz@3") == tfr.read_table("in.csv")


def test_tensorflow_parses_what_a_csv_held():
    tf = pytest.importorskip("tensorflow")
    read("zip,n,p\n00123,1,0.5\n")
    [record] = tf.data.TFRecordDataset(tfr.convert("in.csv", "out.tfrecord").files)
    kinds = {"zip": tf.string, "n": tf.int64, "p": tf.float32}
    parsed = tf.io.parse_single_example(record, {name: tf.io.FixedLenFeature([], kind) for name, kind in kinds.items()})
    assert {name: value.numpy() for name, value in parsed.items()} == {"zip": b"00123", "n": 1, "p": 0.5}


@pytest.mark.parametrize("name", ["out.csv", "out.tsv", "out.csv.zst", "out.jsonl", "out.jsonl.gz"])
def test_numbers_nulls_and_empty_text_come_back(name):
    table = pa.table({
        "text": ["", None, None, "x"],
        "int": [2**63 - 1, -1, None, 0],
        "unsigned": pa.array([2**64 - 1, 0, None, 0], pa.uint64()),
        "float": [1e20, 0.1 + 0.2, None, 1.0],
        "bool": [True, False, None, None],
    })  # fmt: skip
    assert tfr.read_table(written(table, name)) == table


def test_other_types_are_spelled_in_full():
    table = {
        "at": pa.array([1], pa.timestamp("ns", "UTC")),
        "day": [datetime.date(2024, 1, 2)],
        "wait": pa.array([5], pa.duration("ms")),
        "price": [decimal.Decimal("1.10")],
        "kind": pa.array(["a"]).dictionary_encode(),
        "nan": [math.nan],
        "none": [None],
    }
    [path] = written(table, "out.csv")
    assert Path(path).read_text().splitlines()[1] == "1970-01-01T00:00:00.000000001+0000,2024-01-02,5,1.10,a,NaN,"
    table = {
        "image": pa.FixedShapeTensorArray.from_numpy_ndarray(np.arange(4).reshape(1, 2, 2)),
        "map": pa.array([[("k", 1)]], pa.map_(pa.string(), pa.int8())),
        "items": [[{"a": "\n"}, None]],
    }
    [path] = written(table, "out.jsonl")
    expected = {"image": [[0, 1], [2, 3]], "map": [{"key": "k", "value": 1}], "items": [{"a": "\n"}, None]}
    assert json.loads(Path(path).read_text()) == expected


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("out.csv", [[1]]),
        ("out.csv", [{"a": 1}]),
        ("out.csv", [b"a"]),
        ("out.csv", ["a", None]),
        ("out.csv", pa.array([2**62], pa.timestamp("ms"))),
        ("out.jsonl", [{"a": b"\xff"}]),
        ("out.jsonl", [math.nan]),
        ("out.jsonl", [[math.inf]]),
    ],
)
def test_what_text_cannot_hold_is_refused_by_column(name, values):
    with pytest.raises(tfr.SchemaError, match=r"column 'x' cannot be stored: (CSV|JSON Lines) cannot hold"):
        written({"x": values}, name)
    assert os.listdir() == ["in.parquet"]


def test_the_options_of_every_output_apply():
    table = pa.table({"n": range(100), "k": [0, 1] * 50})
    files = written(table, "small/", to="csv", max_bytes_per_file=100)
    assert 90 < max(map(os.path.getsize, files)) <= 100
    assert tfr.read_table("small") == table
    written(table, "by_key", to="jsonl", partition_by="k", shuffle=1, compression="gzip")
    assert tfr.read_table("by_key").sort_by("n") == table


@pytest.mark.parametrize(
    "values",
    [
        [1, 2**64 - 1],
        [1, None, 0.5, 1e300],
        ["2024-01-01", "2024-01-01T00:00:00Z", "00123", ""],
        [[], [None, 1], [0.5]],
        [{"at": ["2024-01-01"], "n": 2**63}],
        [math.inf, 1],
    ],
    ids=ascii,
)
def test_json_values_are_those_that_python_reads(values, blocks):
    text = "\ufeff" + "".join(json.dumps({"x": value}) + "\r\n\r\n" for value in values)
    assert read(text, "in.jsonl")["x"].to_pylist() == values


def test_late_json_keys_are_kept(blocks):
    table = read('{"s":{"a":1}}\n{}\n{"s":{"b":2},"late":true}', "in.jsonl")
    assert table.to_pydict() == {"s": [{"a": 1, "b": None}, None, {"a": None, "b": 2}], "late": [None, None, True]}


@pytest.mark.parametrize("values", [[1, True], [1, "1"], [0.5, 2**53 + 1], [2**64], [-1, 2**63], [[1], 1]], ids=ascii)
def test_json_values_that_no_type_holds_are_refused_by_column(values, blocks):
    with pytest.raises(tfr.SchemaError, match="'x'"):
        read("".join(json.dumps({"n": 0, "x": value}) + "\n" for value in values), "in.jsonl")
    assert tfr.read_table("in.jsonl", columns=["n"])["n"].to_pylist() == [0] * len(values)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"a":1}\n{"a":1,"a":2}\n', "line 2 .* the key 'a' twice"),
        ('{"a":1e400}', "too large for float64"),
        ('[{"a":1}]', "one JSON document, not JSON Lines"),
    ],
)
def test_broken_json_is_refused(content, message):
    with pytest.raises(tfr.TFRecordError, match=message):
        read(content, "in.jsonl")


def test_text_in_a_folder_is_data_only_if_it_has_no_records():
    os.mkdir("d")
    for name, content in {"a.csv": "x\n1\n", "b.csv": "y;x\nz;2\n", "README.md": "Hello", "info.json": "{}"}.items():
        Path("d", name).write_text(content)
    assert tfr.read_table("d").to_pydict() == tfr.read_table("d/*.csv").to_pydict() == {"x": [1, 2], "y": [None, "z"]}
    with pytest.raises(tfr.SchemaError, match="did you mean 'x'"):
        tfr.read_table("d", columns=["X"])
    Path("d/c.jsonl").write_text('{"x":3,"y":"z"}\n')
    with pytest.raises(tfr.TFRecordError, match=r"c\.jsonl: this is not CSV"):
        tfr.read_table("d")
    tfr.write_tfrecord(pa.table({"r": [1]}), "d/train.tfrecord")
    assert tfr.read_table("d").to_pydict() == {"r": [1]}
