"""Whatever text an option is given, the command gives a result or one line of error."""

import random

import pyarrow as pa
import pytest

import tfr_arrow as tfr
from tests.cli.test_looking_commands import run  # noqa: F401
from tests.support import write_records

TYPES = [
    "int32", "float16", "bool", "string", "null", "date32", "time32[s]", "duration[ms]", "list<float32>", "uint8[2,2]",
    "large_list<item: int64>", "fixed_size_list<int64, 2>", "timestamp[ms, tz=UTC]", "timestamp[us, +01:00]",
    "dictionary<string>", "float32[-1,2]", "int64[2,-1]", "int64[]", "string[1]", "list<list<binary>>",
    "list<uint8[2]>",
]  # fmt: skip
PIECES = [
    *"<>[],=-\"' \n\0\\/.*é\udcff",
    "-1",
    "0",
    "99999999",
    "9" * 30,
    "nan",
    "1e999",
    "[2]",
    "list<" * 1200,
    *TYPES,
]
TYPED = [f"{name}={kind}" for name in ("n", "f", "b", "s", "absent") for kind in TYPES]
OPTIONS = {
    "--schema": TYPED, "--schema-overrides": TYPED, "--tensors": TYPED, "--columns": ["n,f", '"n","s"'],
    "--exclude": ["n,f"], "--rename": ["n=m,f=g"], "--sample": ["0.5", "2"], "--splits": ["a=0.5,b=0.5"],
    "--partition-by": ["n,s"], "--feature-lists": ["f"], "--infer-schema-bytes": ["100", "all"], "--payload": ["raw"],
    "--row-index-name": ["row"], "--compression": ["gzip"], "--compression-level": ["1"], "--shuffle": ["1"],
    "--max-rows-per-file": ["2"], "--max-bytes-per-file": ["100"], "--seed": ["1"], "--rows": ["2"],
    "--max-depth": ["9"],
    "--max-columns": ["9"], "--statistics": ['[{"a": 1}]'], "--fill-null": ["n=0"], "--index-fields": ["n"],
    "--description": ["text"], "--page-size": ["65536"], "--separator": [","], "--quote-char": ['"'],
    "--encoding": ["cp1252"], "--skip-rows": ["1"], "--decimal-point": ["."], "--column-names": ["a,b"],
}  # fmt: skip
FOR_MINDRECORD = "--statistics", "--fill-null", "--index-fields", "--description", "--page-size"
FOR_CSV = "--separator", "--quote-char", "--encoding", "--skip-rows", "--decimal-point", "--column-names"


def write_sources(folder):
    write_records(folder / "in.tfrecord", [{"n": n, "f": [0.5, 1.0], "b": b"\xff\0\0\0", "s": "a"} for n in range(3)])
    (folder / "in.csv").write_text("n,s\n1,a\n2,b\n")


def arguments_for(seed, folder):
    draw = random.Random(seed)
    flag = draw.choice([*OPTIONS, *["--schema", "--schema-overrides", "--tensors"] * 8])
    text = draw.choice(OPTIONS[flag])
    for _ in range(draw.randrange(3)):
        start = draw.choice([draw.randrange(len(text) + 1), len(text)])
        text = text[:start] + draw.choice(["", draw.choice(PIECES)]) + text[start + draw.choice([0, 1, 99]) :]
    source = folder / ("in.csv" if flag in FOR_CSV else "in.tfrecord")
    to = "mindrecord" if flag in FOR_MINDRECORD else draw.choice(["tfrecord", "tfrecord", "parquet", "jsonl"])
    dest = folder / str(seed) / ("{split}" if flag == "--splits" else "out")
    more = ["--header-size=16384"] * (to == "mindrecord")
    return ["convert", source, f"{dest}{'/' * (to != 'mindrecord')}", "--to", to, *more, f"{flag}={text}"]


def test_damaged_option_text_gives_a_result_or_one_line(run, tmp_path):  # noqa: F811
    write_sources(tmp_path)
    statuses = [run(*arguments_for(seed, tmp_path)).status for seed in range(40)]
    assert 0 in statuses
    assert all(status in (0, 2) or (status.startswith("error: ") and "\n" not in status) for status in statuses)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--schema", "n=int32", "--schema", "n=int8"], "'n' is given twice"),
        (["--schema", "n=" + "list<" * 2000 + "int8" + ">" * 2000], "nested too deeply"),
        (["--tensors", "b=int8" + "[1]" * 2000], "nested too deeply"),
        (["--columns", '"n,f'], "names between commas"),
        (["--columns", "n\nf"], "names between commas"),
        (["--infer-schema-bytes", "1MB"], "--infer-schema-bytes needs a whole number"),
        (["--statistics", "[{"], "--statistics needs JSON"),
    ],
)
def test_an_error_says_what_is_wrong_with_the_text(run, tmp_path, options, message):  # noqa: F811
    write_sources(tmp_path)
    assert message in run("convert", tmp_path / "in.tfrecord", tmp_path / "out.parquet", *options).status


def test_a_name_and_a_time_zone_may_both_hold_an_equals_sign(run, tmp_path):  # noqa: F811
    source = write_records(tmp_path / "in.tfrecord", [{"a=b": 1, "tz": 2}])
    types = "--schema", "a=b=timestamp[ms, tz=UTC]", "--schema", "tz=int8"
    assert run("convert", source, tmp_path / "out.arrow", *types).text
    assert tfr.infer_schema(tmp_path / "out.arrow") == pa.schema({"a=b": pa.timestamp("ms", "UTC"), "tz": pa.int8()})
