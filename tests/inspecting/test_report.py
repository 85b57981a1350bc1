"""What `inspect` gathers for its page, the page's lines of Python, and the command. None of this needs a browser."""

import html
import io
import json
import math
import pickle
import re
from collections import Counter
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import numpy as np
import pyarrow as pa
import pytest
from google.protobuf import descriptor_pb2, duration_pb2

import tfr_arrow as tfr
from benchmarks.workloads import nested, varint
from tests.support import CORPUS, example, frame, needs_corpus, run_command, run_python, write_records

for package in ("jinja2", "pygal", "PIL"):
    pytest.importorskip(package, reason="the page needs the report extra")


def code_of(page):
    return html.unescape(re.search(r"<pre><code>(.*?)</code>", page, re.DOTALL)[1])


def pasted(source, **options):
    exec(code_of(tfr.inspect(source, **options).to_html()), namespace := {})
    return namespace["table"]


def tensor_proto(array):
    dtype = {"float32": 1, "int32": 3, "uint8": 4}[array.dtype.name]
    shape = nested(2, *(nested(2, b"\x08" + varint(size)) for size in array.shape))
    return bytes([8, dtype]) + shape + nested(4, array.tobytes())


def test_histograms_agree_with_numpy(tmp_path, chunk_bytes):
    chunk_bytes(5000)
    numbers = np.random.default_rng(0).normal(size=3000).astype(np.float32).tolist()
    rows = [
        {"x": x, "huge": (-1) ** n * (2**63 - 1), "near": 2**62 + n % 3, "word": "abb"[n % 3] * (n % 2 + 1)}
        for n, x in enumerate(numbers)
    ]
    report = tfr.inspect(write_records(tmp_path / "a", [*rows, {"x": math.nan}]))
    counts, edges = np.histogram(numbers, 20)
    assert [count for _, _, count in report["x"].histogram] == counts.tolist()
    assert [low for low, _, _ in report["x"].histogram] == pytest.approx(edges[:-1])
    assert [count for _, _, count in report["huge"].histogram] == [1500, *[0] * 18, 1500]
    assert report["near"].histogram == [(2**62 + n, 2**62 + n, 1000) for n in range(3)]
    assert dict(report["word"].commonest) == Counter(row["word"] for row in rows)
    assert report["word"].size_histogram == [(1, 1, 1500), (2, 2, 1500)]
    assert [feature.sampled for feature in report.features] == [{}] * 4


def test_a_sample_is_even_over_a_sorted_source(tmp_path, chunk_bytes):
    chunk_bytes(100_000)
    numbers = np.arange(300_000)
    columns = {"n": numbers, "odd": numbers % 2, "sparse": pa.array(numbers, mask=numbers % 5 > 0)}
    tfr.write_tfrecord(pa.table(columns), tmp_path / "a")
    report = tfr.inspect(tmp_path / "a")
    for feature in report.features:
        counts, size = [count for _, _, count in feature.histogram], feature.sampled["histogram"]
        assert 4500 < size == sum(counts) < 10_500
        assert counts == pytest.approx([size / len(counts)] * len(counts), rel=0.2)
    assert report == tfr.inspect(tmp_path / "a") == pickle.loads(pickle.dumps(report))


def test_text_that_grows_long_gets_a_histogram_of_sizes(tmp_path, chunk_bytes):
    chunk_bytes(1000)
    text = tfr.inspect(write_records(tmp_path / "a", [{"text": "a"}] * 200 + [{"text": "a" * 400}]))["text"]
    assert (text.commonest, text.size_histogram[0], text.size_histogram[-1]) == ([], (1, 20, 200), (381, 400, 1))


def test_the_terminal_has_a_histogram_for_each_number(tmp_path):
    rows = [{"n": n, "x": float(n), "text": "a"} for n in [0] * 16 + [4] * 8 + [9]]
    path = write_records(tmp_path / "a", rows)
    assert str(tfr.inspect(path)).count("█   ▄    ▁  0 to 9") == 2
    assert run_command("inspect", path, env={"PYTHONIOENCODING": "ascii"}).stdout.count("#   =    _  0 to 9") == 2


def test_the_page_takes_no_further_read_even_when_a_feature_comes_late(tune, chunk_bytes):
    class Counting(io.BytesIO):
        bytes_read = 0

        def readinto(self, buffer):
            self.bytes_read += (count := super().readinto(buffer))
            return count

    tune(FIRST_GUESS_BYTES=2000)
    content = frame(example({"text": "a" * 1000})) * 20_000 + frame(example({"late": 1}))
    with Counting(content) as file:
        report = tfr.inspect(file)
    assert len(content) <= file.bytes_read < 1.2 * len(content)
    assert report["late"].present == 1
    assert "Set `source` first" in code_of(report.to_html())


@pytest.mark.parametrize(
    ("shapes", "expected"),
    [
        ([(2, 3), (2, 3)], "float32[2,3]"),
        ([(2, 80), (3, 80)], "float32[-1,80]"),
        ([(2, 3), (3, 2)], "float32[-1,-1]"),
        ([(4,), (0,)], "float32[-1]"),
        ([(), ()], "float32"),
        ([(2,), (2, 1)], None),
    ],
    ids=str,
)
def test_the_lines_decode_tensors_whose_shape_varies_in_one_late_row(tmp_path, chunk_bytes, shapes, expected):
    chunk_bytes(20_000)
    usual, odd = ({"x": tensor_proto(np.ones(shape, np.float32))} for shape in shapes)
    path = write_records(tmp_path / "a", [usual] * 700 + [odd, usual])
    assert tfr.inspect(path)["x"].tensor_type == expected
    table = pasted(path)
    assert table.equals(tfr.read_table(path, tensors=expected and {"x": expected}))
    assert (table["x"].type == pa.binary()) == (expected is None)


@pytest.mark.parametrize("values_a_step", [1, 2])
def test_the_lines_decode_tensors_in_steps_and_lists(tmp_path, values_a_step):
    tensors = [tensor_proto(np.ones((length, 2), np.uint8)) for length in (1, 2)]
    steps = [[tensor] * values_a_step for tensor in tensors]
    [row] = pasted(write_records(tmp_path / "a", [example({"list": tensors}, {"steps": steps})])).to_pylist()
    assert row["list"] == [[[1, 1]], [[1, 1], [1, 1]]]
    assert row["steps"] == (row["list"] if values_a_step == 1 else [[tensor] * 2 for tensor in row["list"]])


@pytest.mark.parametrize("stray", [b"", b"\x08", b"\xff" * 30, tensor_proto(np.ones(2, np.int32))], ids=range(4))
def test_no_tensor_type_is_offered_that_a_value_does_not_fit(tmp_path, stray):
    path = write_records(tmp_path / "a", [{"x": tensor_proto(np.ones(2, np.float32))}] * 100 + [{"x": stray}])
    assert pasted(path)["x"][100].as_py() == stray


def test_the_lines_repeat_the_options_and_run_from_any_folder(tmp_path, monkeypatch):
    tensor = tensor_proto(np.ones(2, np.uint8))
    record = example({"n": 1, "raw": bytes(4), "left out": 1}, {"steps": [tensor, tensor]})
    path = write_records(tmp_path / 'it\'s\n\\ "é"', [record, b"\xff"])
    options = {
        "columns": ["n", "raw", "steps", "row"],
        "schema_overrides": pa.schema({"n": pa.decimal128(30, 2)}),
        "row_index_name": "row",
        "on_error": "skip",
        "on_problem": lambda problem: None,
    }
    monkeypatch.chdir(tmp_path)
    page = tfr.inspect(iter([path.name]), tensors={"raw": pa.list_(pa.int16())}, **options).to_html()
    monkeypatch.chdir(tmp_path.parent)
    with pytest.warns(UserWarning, match="skipped"):
        exec(code_of(page), namespace := {})
    tensors = {"raw": pa.list_(pa.int16()), "steps": "list<uint8[2]>"}
    assert namespace["table"].equals(tfr.read_table(path, tensors=tensors, **options))


def test_the_lines_name_a_message_type(tmp_path):
    path = write_records(tmp_path / "a", [duration_pb2.Duration(seconds=5).SerializeToString()])
    assert pasted(path, payload=duration_pb2.Duration)["seconds"].to_pylist() == [5]
    files = descriptor_pb2.FileDescriptorSet()
    duration_pb2.DESCRIPTOR.CopyToProto(files.file.add())
    (tmp_path / "set.pb").write_bytes(files.SerializeToString())
    flags = "--descriptor", tmp_path / "set.pb", "--message", "google.protobuf.Duration"
    exec(code_of(run_command("inspect", path, *flags, "--html", "-").stdout), namespace := {})
    assert namespace["table"]["seconds"].to_pylist() == [5]


def test_the_lines_decode_messages_in_bytes_of_a_partial_set(tmp_path):
    write_records(tmp_path / "a-00000-of-00002", [{"time": duration_pb2.Duration(seconds=5).SerializeToString()}])
    assert pasted(tmp_path, partial=True, messages={"time": duration_pb2.Duration})["time"][0]["seconds"].as_py() == 5


def test_the_lines_take_only_the_first_rows_of_a_large_source(tmp_path, tune):
    tune(LARGEST_TABLE_BYTES=500, FIRST_ROWS_BYTES=80)
    assert pasted(write_records(tmp_path / "a", [{"n": n} for n in range(100)]))["n"].to_pylist() == list(range(10))


@needs_corpus
def test_the_lines_read_other_programs_files():
    sources = [path for path in sorted(CORPUS.glob("*/**/*")) if path.is_file()] + [CORPUS / "octo", CORPUS / "wandb"]
    read = 0
    for source in sources:
        try:
            rows = tfr.read_table(source).num_rows
        except tfr.TFRecordError:
            continue
        assert pasted(source).num_rows == rows
        read += 1
    assert read > 30


def test_credentials_stay_off_the_page(tmp_path):
    write_records(tmp_path / "a", [{"n": 1}])
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        try:
            page = tfr.inspect(f"http://me:hunter2@127.0.0.1:{server.server_port}/a?sig=sesame").to_html()
        finally:
            server.shutdown()
    assert not re.search("hunter2|sesame", page)
    assert f'"http://127.0.0.1:{server.server_port}/a"' in code_of(page) and "credentials" in code_of(page)


def test_the_command_writes_the_page_and_replaces_nothing_unasked(tmp_path):
    path, page = write_records(tmp_path / "a", [{"n": 1}]), tmp_path / "report.html"
    done = run_command("inspect", tmp_path, "--html", page)
    assert (done.stdout, "report.html" in done.stderr) == ("", True)
    exec(code_of(page.read_text("utf-8")), namespace := {})
    assert namespace["table"].num_rows == 1
    assert "Passed over" not in page.read_text("utf-8")
    assert "--overwrite" in run_command("inspect", path, "--html", page, check=False).stderr
    assert '"rows": 1' in run_command("inspect", path, "--html", page, "--overwrite", "--json").stdout
    assert page.read_text("utf-8") == tfr.inspect(path).to_html()
    assert "is the source" in run_command("inspect", path, "--html", path, "--overwrite", check=False).stderr
    assert (sorted(tmp_path.iterdir()), tfr.count(path)) == ([path, page], 1)


def test_without_the_extra(tmp_path):
    path = write_records(tmp_path / "a", [{"<b>": 1}])
    blocked = "import sys; sys.modules.update(jinja2=None, markupsafe=None, PIL=None, pygal=None)\n"
    shown = run_python(
        "-c", blocked + f"import tfr_arrow; print(tfr_arrow.inspect({str(path)!r})._repr_html_())"
    ).stdout
    assert "&lt;b&gt;" in shown and "tfr-arrow[report]" in shown
    command = blocked + "from tfr_arrow._cli.main import main; main()"
    failed = run_python("-c", command, "inspect", "absent", "--html", tmp_path / "page", check=False)
    assert re.fullmatch(r'error: .*pip install "tfr-arrow\[report\]"\n', failed.stderr)


def test_the_figures_are_the_same_whether_or_not_a_page_is_made(tmp_path):
    pytest.importorskip("PIL.Image").new("RGB", (8, 8)).save(picture := io.BytesIO(), "PNG")
    tfr.write_tfrecord(pa.table({"image": [picture.getvalue()] * 30_000, "n": range(30_000)}), tmp_path / "a.tfrecord")
    report = tfr.inspect(tmp_path)
    assert report["n"].sampled and "data:image/png" in report.to_html()
    assert json.loads(run_command("inspect", tmp_path, "--json").stdout) == report.to_dict()
