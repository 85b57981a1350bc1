"""inspect, head, schema, count and get, as users run them."""

import base64
import gzip
import json
import os
import re
import subprocess
import sys
from contextlib import suppress
from decimal import Decimal
from typing import NamedTuple

import pyarrow as pa
import pytest

import tfr_arrow as tfr
from tests.inspecting.test_inspect import JPEG, PNG
from tests.support import ROOT, example, run_command, run_python, write_records
from tfr_arrow._cli.main import main

COMMAND = [sys.executable, "-m", "tfr_arrow"]
ENVIRONMENT = {**os.environ, "PYTHONPATH": str(ROOT)}
COMMANDS = ["inspect", "head", "schema", "count", "get"]
HOSTILE = ["\x1b[2J\x1b]0;title\x07", "two\nlines\r", "[bold]x[/bold]", "\u202eright", "\x9b31m", "日本語", "", "a,b"]


class Ran(NamedTuple):
    content: bytes
    errors: str
    status: object

    @property
    def text(self):
        assert not self.status, self
        return self.content.decode()

    @property
    def rows(self):
        return [json.loads(line) for line in self.text.splitlines()]


@pytest.fixture
def run(monkeypatch, capsysbinary):
    """The command in this process, which saves its start-up."""
    monkeypatch.setenv("COLUMNS", "100")
    for setting in ("gc.freeze", "gc.set_threshold", "warnings.showwarning"):
        monkeypatch.setattr(setting, lambda *arguments: None)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["tfr-arrow", *map(str, arguments)])
        with pytest.raises(SystemExit) as ending:
            main()
        content, errors = capsysbinary.readouterr()
        return Ran(content, errors.decode(), ending.value.code)

    return run


@pytest.fixture
def photos(tmp_path):
    rows = [
        {"id": n, "image": JPEG + bytes([n]), "crops": [PNG, JPEG][: n % 2 + 1], "a.b": f"n° {n}", "score": n / 10}
        for n in range(30)
    ]
    rows[1]["score"] = float("nan")
    del rows[2]["score"]
    return write_records(tmp_path / "photos", rows, gzip.compress)


def on_terminal(*arguments):
    pty = pytest.importorskip("pty", reason="this system has no pseudo-terminals")
    ours, theirs = pty.openpty()
    environment = {**ENVIRONMENT, "TERM": "xterm", "COLUMNS": "100"}
    shown = b""
    with subprocess.Popen([*COMMAND, *map(str, arguments)], stdout=theirs, stderr=theirs, env=environment):
        os.close(theirs)
        with suppress(OSError):
            while piece := os.read(ours, 65536):
                shown += piece
    os.close(ours)
    return shown.decode()


@pytest.mark.parametrize("command", COMMANDS)
def test_help_and_errors(run, command, tmp_path, photos):
    assert all(word in run(command, "--help").text for word in ("SOURCE", "--json", "--on-error"))
    (tmp_path / "cut").write_bytes(gzip.decompress(photos.read_bytes())[:50])
    (tmp_path / "table").write_bytes(b"PAR1" + bytes(40))
    for name, reason in {"absent": "no such file", "cut": "record 0, byte 0", "table": "Parquet"}.items():
        failed = run(command, tmp_path / name)
        assert re.fullmatch(f"error: .*{reason}.*", failed.status) and name in failed.status
        assert failed.content == b""
    assert run(command).status == 2


def test_inspect(run, photos):
    assert run("inspect", photos, "--json").rows == [tfr.inspect(photos).to_dict()]
    lines = {line.split()[0]: " ".join(line.split()[1:]) for line in run("inspect", photos).text.splitlines() if line}
    assert (lines["format"], lines["compression"], lines["records"]) == ("TFRecord, Examples", "gzip", "30")
    assert re.fullmatch(r"binary 100% [0-9.]+% █+.? JPEG, 34 B: 500x375", lines["image"])
    assert re.fullmatch(r"float32 96.7% .* 0 to 2.9, 1 NaN", lines["score"])
    assert lines["crops"].startswith("list<binary> 100% 1-2")


def test_schema_and_count(run, photos):
    types = {"a.b": "string", "crops": "list<binary>", "id": "int64", "image": "binary", "score": "float32"}
    assert run("schema", photos, "--json").rows == [types]
    assert dict(line.split() for line in run("schema", photos).text.splitlines()) == types
    declared = [f"--schema={name}={kind}" for name, kind in types.items()]
    assert run("head", photos, *declared).text == run("head", photos).text
    assert run("schema", photos, "--tensorflow").text.strip() == tfr.feature_spec(photos).strip()
    assert run("count", photos, photos).text == "60\n"
    assert run("count", photos, "--json").rows == [{"rows": 30}]


def test_head(run, photos):
    assert run("head", photos, "-n", 3, "-c", "id,score,image").text == (
        "id  score  image\n"
        " 0    0.0  <JPEG 500x375, 34 B>\n"
        " 1    nan  <JPEG 500x375, 34 B>\n"
        " 2   null  <JPEG 500x375, 34 B>\n"
    )
    rows = run("head", photos, "--json").rows
    assert [row["score"] for row in rows[:3]] == [0, "NaN", None]
    assert base64.b64decode(rows[4]["image"]) == JPEG + b"\4"
    found = run("head", photos, "--where", "id % 10 = 7 and score > 1", "-c", "id", "--json")
    assert found.rows == [{"id": 17}, {"id": 27}]
    assert run("head", photos, "--where", "id > 99", "-c", "id").text == "id\n"
    assert "did you mean 'score'" in run("head", photos, "-c", "scroe").status
    for condition in ("id =", "nothing = 1"):
        assert re.fullmatch("error: .+", run("head", photos, "--where", condition).status)


def test_head_of_times_and_decimals(run, tmp_path):
    table = pa.table({"at": pa.array([1, 2**62], pa.timestamp("ns", "UTC")), "price": [Decimal("1.10"), None]})
    tfr.write_tfrecord(table, tmp_path / "a")
    assert run("head", tmp_path, "--json").rows == [
        {"at": "1970-01-01T00:00:00.000000001Z", "price": "1.10"},
        {"at": "2116-02-20T23:53:38.427387904Z", "price": None},
    ]
    assert run("head", tmp_path).text.splitlines()[1].split() == ["1970-01-01T00:00:00.000000001Z", "1.10"]


@pytest.mark.parametrize("others", [0, 40])
def test_head_of_huge_rows_fits_the_screen(run, tmp_path, others):
    row = {"blob": bytes(5_000_000), "text": "word " * 500_000, "ids": list(range(300_000))}
    path = write_records(tmp_path / "a", [row | {f"n{n}": 2**62 for n in range(others)}] * 2)
    text = run("head", path).text
    assert max(map(len, text.splitlines())) <= 100
    assert "(5 MB)" in text and "(300,000) [0, 1" in text
    assert text.count(str(2**62)) == 2 * others


@pytest.mark.parametrize("command", ["inspect", "head", "schema"])
def test_hostile_names_and_values_stay_text(run, command, tmp_path):
    path = write_records(tmp_path / "a", [dict.fromkeys(HOSTILE, "tab\tline\n\u202e")])
    text = run(command, path, "--payload", "example").text
    assert all(line.isprintable() for line in text.split("\n"))
    assert all(name in text for name in ("[bold]x[/bold]", "日本語", r"\x1b[2J", r"two\nlines\r"))
    as_json = run(command, path, "--payload", "example", "--json")
    [found] = as_json.rows
    assert as_json.text.isascii()
    assert sorted([item["name"] for item in found["features"]] if command == "inspect" else found) == sorted(HOSTILE)


def test_get(run, photos, tmp_path):
    saved = tmp_path / "out" / "7.jpg"
    assert "34 bytes" in run("get", photos, "--row", 7, "--column", "image", "-o", saved).errors
    assert "exists" in run("get", photos, "--column", "image", "-o", saved).status
    assert saved.read_bytes() == JPEG + b"\7"
    run("get", photos, "--row", 29, "--column", "image", "-o", saved, "--overwrite")
    assert [path.read_bytes() for path in saved.parent.iterdir()] == [JPEG + b"\x1d"]
    assert run("get", photos, photos, "-r", 33, "-c", "a.b").text == "n° 3"
    assert run("get", photos, "-r", 3, "-c", "id").text == "3\n"
    assert run("get", photos, "-r", 2, "-c", "crops").content == PNG
    assert run("get", photos, "-r", 3, "-c", "crops", "--item", 1).content == JPEG
    assert run("get", photos, "-r", 2, "-c", "score", "--json").rows == [None]
    assert run("get", photos, "-r", 4).rows == run("head", photos, "--json").rows[4:]
    for arguments, reason in {
        ("-r", 30): "no row 30: rows count from 0, and the source has 30",
        ("-r", 3, "-c", "crops"): "has 2 values; choose one with --item",
        ("-r", 3, "-c", "crops", "-i", 2): "no item 2",
        ("-r", 2, "-c", "score"): "has no value",
        ("-c", "imge"): "did you mean 'image'",
        ("-c", "id.x"): "no column 'id.x'",
    }.items():
        assert reason in run("get", photos, *arguments, "-o", tmp_path / "never").status
    assert not (tmp_path / "never").exists()


def test_get_across_chunks_and_what_the_sample_missed(run, tmp_path, chunk_bytes):
    chunk_bytes(500)
    path = write_records(tmp_path / "a", [{"n": n, **({"rare": "x"} if n == 777 else {})} for n in range(3000)])
    assert [run("get", path, "-r", n, "-c", "n").rows for n in (0, 1234, 2999)] == [[0], [1234], [2999]]
    assert run("get", path, "-r", 777, "-c", "rare", "--infer-schema-bytes", 100).text == "x"
    assert run("get", path, "-r", 5, "-c", "record", "--payload", "raw").content == example({"n": 5})


def test_get_from_nested_columns_and_mindrecord(run, tmp_path):
    tfr.write_tfrecord(pa.table({"steps": [[{"image": PNG}, {"image": JPEG}]]}), tmp_path / "nested")
    assert run("get", tmp_path / "nested", "-c", "steps.image", "-i", 1).content == JPEG
    tfr.write_mindrecord(pa.table({"data": [b"\xff%d" % n for n in range(9)]}), f"{tmp_path}/m/a.mindrecord", shards=2)
    assert [run("get", tmp_path / "m", "-r", n, "-c", "data").content for n in (0, 5, 8)] == [
        b"\xff0",
        b"\xff5",
        b"\xff8",
    ]
    assert "the source has 9" in run("get", tmp_path / "m", "-r", 9).status


def test_standard_input_and_an_ascii_terminal(photos):
    environment = {**ENVIRONMENT, "PYTHONIOENCODING": "ascii"}
    done = subprocess.run([*COMMAND, "inspect", "-"], input=photos.read_bytes(), capture_output=True, env=environment)
    assert (done.returncode, done.stderr) == (0, b"")
    assert b"##" in done.stdout and rb"n\xb0 1" in done.stdout


def test_an_error_is_one_line_and_a_failure(tmp_path):
    done = run_command("head", tmp_path / "absent\x1b[2J", check=False)
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr.removesuffix("\n").isprintable() and "absent" in done.stderr


@pytest.mark.parametrize("arguments", [["count"], ["head", "--json"], ["get", "-c", "image"]], ids=" ".join)
def test_a_closed_pipe_ends_the_command_quietly(photos, arguments):
    reading, writing = os.pipe()
    os.close(reading)
    done = subprocess.run([*COMMAND, *arguments, photos], stdout=writing, stderr=subprocess.PIPE, env=ENVIRONMENT)
    os.close(writing)
    assert (done.returncode, done.stderr) == (1, b"")


def test_a_terminal_gets_a_progress_bar_and_no_binary(photos):
    shown = on_terminal("count", photos)
    assert "━" in shown and shown.endswith("30\r\n")
    assert "save it with -o" in on_terminal("get", photos, "-c", "image", "--no-progress")


def test_head_loads_no_heavy_library(photos):
    code = """if True:
        import atexit, sys
        heavy = {"pandas", "polars", "pyarrow.compute", "pyarrow.dataset", "pyarrow.fs", "google.protobuf"}
        atexit.register(lambda: print(heavy & sys.modules.keys(), file=sys.stderr))
        from tfr_arrow._cli.main import main
        main()
    """
    assert run_python("-c", code, "head", photos).stderr == "set()\n"


def test_sql_names_a_column_that_duckdb_cannot_read_and_get_takes_a_slash(tmp_path):
    table = pa.table({"half": pa.array([1.5]).cast(pa.float16()), "user": [{"age": 2}]})
    [path] = tfr.write_tfrecord(table, tmp_path / "data").files
    query = "sql", "select half from data", path, "--json"
    assert "column 'half' holds float16" in run_command(*query, check=False).stderr
    assert run_command(*query, "--schema-overrides", "half=float32").stdout == '{"half": 1.5}\n'
    assert run_command("get", path, "-c", "user/age").stdout == "2\n"


def loaded_by(*arguments):
    code = """if True:
        import atexit, sys
        atexit.register(lambda: print(*{"filelock", "numba", "pyarrow"} & sys.modules.keys(), file=sys.stderr))
        from tfr_arrow._cli.main import main
        main()
    """
    return set(run_python("-c", code, *arguments).stderr.split())


def test_help_loads_no_large_library_and_only_writes_load_filelock(photos, tmp_path):
    assert loaded_by("--help") == loaded_by("convert", "--help") == set()
    assert "filelock" not in loaded_by("head", photos)
    assert "filelock" in loaded_by("convert", photos, tmp_path / "copy.parquet")


@pytest.mark.parametrize("name", ["a.parquet", "a.arrow"])
def test_the_commands_read_the_columnar_formats_that_their_help_names(run, name, tmp_path):
    tfr.write_tfrecord(pa.table({"size": [812, 5]}), tmp_path / "a.tfrecord")
    [path] = tfr.convert(tmp_path / "a.tfrecord", tmp_path / name).files
    shown = {"inspect": "5 to 812", "head": "812", "schema": "int64", "count": "2", "get": "812", "verify": "2 intact"}
    for command, text in shown.items():
        assert "Parquet" in run(command, "--help").text
        assert text in run(command, path).text
    assert "817" in run("sql", "select sum(size) from data", path).text
