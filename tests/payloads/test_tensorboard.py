"""TensorBoard logs: a row for each summary value."""

import gzip
import hashlib
import json
import random
import struct

import numpy as np
import pyarrow.compute as pc
import pytest

import tfr_arrow as tfr
from tests.protos_support import (
    delimited,
    event,
    mutated,
    number_field,
    simple_value,
    summary_value,
    tag,
    tensor_proto,
    write_log,
)
from tests.support import CORPUS, frame, needs_corpus, run_command, unframe, write_records

NAME = "events.out.tfevents.1.host"
EXPECTED = json.loads((CORPUS / "expected.json").read_text(encoding="utf-8")) if CORPUS.is_dir() else []


def tensor(name, plugin, *proto):
    return summary_value(name, delimited(8, tensor_proto(*proto)), plugin=plugin)


def floats(number, *values, code="f"):
    return delimited(number, struct.pack(f"<{len(values)}{code}", *values))


def strings(*values):
    return b"".join(delimited(8, value) for value in values)


def columns(source, *names, **options):
    return list(zip(*tfr.read_table(source, columns=names, **options).to_pydict().values(), strict=True))


OLD_HISTOGRAM = (
    b"".join(tag(n, 1) + struct.pack("<d", n) for n in range(1, 6))
    + floats(6, 1, 2, code="d")
    + floats(7, 0, 3, code="d")
)
EVERY_KIND = [
    simple_value("old", 0.25),
    summary_value("h", delimited(5, OLD_HISTOGRAM)),
    tensor("h", "histograms", 2, [2, 3], floats(4, 0, 1, 4, 1, 2, 6, code="d")),
    summary_value("i", delimited(4, number_field(1, 2), number_field(2, 3), delimited(4, b"png"))),
    tensor("i", "images", 7, [4], strings(b"30", b"20", b"one", b"two")),
    summary_value(
        "a", delimited(6, tag(1, 5) + struct.pack("<f", 8000), delimited(4, b"wav"), delimited(5, b"audio/wav"))
    ),
    tensor("a", "audio", 7, [1, 2], strings(b"wav", b"label")),
    tensor("t", "text", 7, [], strings("é".encode())),
    tensor("pr", "pr_curves", 1, [2], floats(5, 1, 2)),
    summary_value("hp", delimited(9, delimited(1, delimited(1, b"hparams"), delimited(2, b"settings")))),
]


def test_the_documented_bytes(tmp_path):
    path = write_log(tmp_path / "any name", [bytes.fromhex("09000000000000f03f 1003 2a0a 0a08 0a0178 150000003f")])
    [row] = tfr.read_table(path).to_pylist()
    assert list(row.items())[:6] == [
        ("run", "."), ("tag", "x"), ("step", 3), ("wall_time", 1.0), ("kind", "scalar"), ("value", 0.5),
    ]  # fmt: skip


def test_every_encoding_of_a_scalar(tmp_path):
    values = [
        (simple_value("x", 0.0), 0.0),
        (tensor("x", "scalars", 1, [], floats(4, 1.5)), 1.5),
        (tensor("x", "scalars", 1, None, floats(5, 2.5)), 2.5),
        (tensor("x", "scalars", 2, None, floats(6, 0.1, code="d")), 0.1),
        (tensor("x", "scalars", 1, []), 0.0),
        (tensor("x", "scalars", 9, [], number_field(10, -7)), -7.0),
        (tensor("x", "scalars", 19, [], number_field(13, 0x3E00)), 1.5),
        (tensor("x", "scalars", 14, [1], delimited(4, b"\xc0\x3f")), 1.5),
        (tensor("x", "scalars", 10, [], number_field(11, 1)), 1.0),
    ]
    path = write_log(tmp_path / NAME, [event(5, *(value for value, _ in values))])
    assert columns(path, "step", "kind", "value") == [(5, "scalar", number) for _, number in values]
    assert tfr.count(path) == len(values) and len(tfr.read_table(path, n_rows=2)) == 2


def test_each_value_has_its_own_events_step(tmp_path):
    one, by_node = simple_value("x", 1), delimited(7, b"node") + delimited(8, tensor_proto(1, []))
    for counts in ([0, 1, 1], [2, 0, 1], [1, 0, 1], [3, 2, 0], [0, 0, 2]):
        path = write_log(tmp_path / NAME, [event(step, *[one] * count) for step, count in enumerate(counts)])
        assert columns(path, "step") == [(step,) for step, count in enumerate(counts) for _ in range(count)]
    assert columns(write_log(tmp_path / NAME, [event(1, one, by_node)]), "tag") == [("x",), ("node",)]


def test_the_other_kinds(tmp_path):
    table = tfr.read_table(write_log(tmp_path / NAME, [event(0, *EVERY_KIND)]))
    rows = table.drop_columns(["run", "tag", "step", "wall_time"]).to_pylist()
    assert [list(filter(None, row.values())) for row in rows] == [
        ["scalar", 0.25],
        ["histogram", {"min": 1, "max": 2, "count": 3, "sum": 4, "sum_squares": 5, "limits": [1, 2], "counts": [0, 3]}],
        [
            "histogram",
            {"min": 0, "max": 2, "count": 10, "sum": None, "sum_squares": None, "limits": [1, 2], "counts": [4, 6]},
        ],
        ["image", {"width": 3, "height": 2, "encoded": [b"png"]}],
        ["image", {"width": 30, "height": 20, "encoded": [b"one", b"two"]}],
        ["audio", {"sample_rate": 8000, "content_type": "audio/wav", "encoded": [b"wav"], "labels": None}],
        ["audio", {"sample_rate": None, "content_type": None, "encoded": [b"wav"], "labels": [b"label"]}],
        ["text", "é"],
        ["pr_curves", tensor_proto(1, [2], floats(5, 1, 2))],
        ["hparams", b"settings"],
    ]


def test_a_tensor_that_its_plugin_cannot_show_is_kept_whole(tmp_path):
    odd = [
        ("scalars", 1, [2], floats(5, 1, 2)),
        ("scalars", 7, [], strings(b"1")),
        ("histograms", 2, [2**40, 3], floats(6, 1, code="d")),
        ("images", 7, [3], strings(b"wide", b"1", b"png")),
        ("text", 7, [], strings(b"\xff")),
        ("text", 7, [2], strings(b"a", b"b")),
    ]
    path = write_log(tmp_path / NAME, [event(1, *(tensor("x", *item) for item in odd))])
    assert columns(path, "tensor", "value", "text", "image", "histogram") == [
        (tensor_proto(*item[1:]), None, None, None, None) for item in odd
    ]


def test_a_plugin_that_is_named_once_holds_for_the_whole_run(tmp_path, chunk_bytes):
    def log(path, plugin, steps):
        values = ((n, tensor(f"t{n // 100}", None if n % 100 else plugin, 1, [], floats(5, n))) for n in steps)
        write_log(tmp_path / path, [event(*value) for value in values])

    log(f"a/{NAME}", "scalars", range(950))
    log(f"a/{NAME}.later", "scalars", range(950, 1000))
    log(f"b/{NAME}", "custom", range(300))
    log(f"c/{NAME}", None, range(3))
    expected = [("scalar", n) for n in range(1000)] + [("custom", None)] * 300 + [("tensor", None)] * 3
    assert columns(tmp_path, "kind", "value") == expected
    chunk_bytes(500)
    assert columns(tmp_path, "kind", "value", threads=3) == expected
    shares = [tfr.read_batches(tmp_path, columns=["value"], shard=(n, 4)).read_all()["value"] for n in (3, 2, 1, 0)]
    assert sorted(value for share in shares for value in share.drop_null().to_pylist()) == list(range(1000))


def test_runs_are_folders_relative_to_the_source(tmp_path):
    for folder in (".", "001", "lr=0.1/step=5", "lr=0.1/train"):
        write_log(tmp_path / "logs" / folder / NAME, [event(1, simple_value("x", 1))])
    logs = tmp_path / "logs"
    assert sorted(columns(logs, "run", "lr", "step")) == [
        (".", None, 1), ("001", None, 1), ("lr=0.1/step=5", "0.1", 1), ("lr=0.1/train", "0.1", 1),
    ]  # fmt: skip
    assert columns(f"{logs}/0*/events*", "run") == [("001",)]
    assert columns([logs / "001", logs / "lr=0.1/train" / NAME], "run") == [("001",), ("lr=0.1/train",)]


def test_a_filter_on_run_reads_no_other_run(tmp_path):
    write_log(tmp_path / "a" / NAME, [event(1, simple_value("x", 1))])
    write_log(tmp_path / "b" / NAME, [b"\xff"])
    assert columns(tmp_path, "value", filter=pc.field("run") == "a") == [(1.0,)]
    with pytest.raises(tfr.DecodeError, match=r"record 1, .*not a valid Event"):
        tfr.read_table(tmp_path)


def test_other_files_in_a_log_folder_are_passed_over(tmp_path):
    write_log(tmp_path / NAME, [event(1, simple_value("x", 1))])
    renamed = write_log(tmp_path / "renamed", [event(2, simple_value("x", 2))])
    renamed.write_bytes(gzip.compress(renamed.read_bytes()))
    for name in ("checkpoint", "ckpt.data-00000-of-00002", "config.yaml", "a.png"):
        (tmp_path / name).write_bytes(b"\x89PNG and so on, at some length")
    (tmp_path / f"{NAME}.just-opened").touch()
    assert columns(tmp_path, "step") == [(1,), (2,)]
    write_records(tmp_path / "data.tfrecord", [{"id": 1}])
    assert columns(tmp_path, "step", payload="event") == [(1,), (2,)]
    with pytest.warns(UserWarning, match=r"passing over .*data.tfrecord"):
        assert columns(tmp_path, "step") == [(1,), (2,)]


def test_examples_are_not_taken_for_events(tmp_path):
    write_records(tmp_path / "tfevents.converted", [{"version": "brain.Event:2"}])
    assert tfr.read_table(tmp_path).to_pydict() == {"version": ["brain.Event:2"]}
    write_records(tmp_path / "data" / "train", [{"id": 1}])
    with pytest.raises(FileNotFoundError, match="no TensorBoard event files"):
        tfr.read_table(tmp_path / "data", payload="event")


def test_a_run_still_being_written(tmp_path):
    path = write_log(tmp_path / "a" / NAME, [event(1, simple_value("x", 1))])
    write_log(tmp_path / "b" / NAME, [event(3, simple_value("x", 3))])
    whole, last = path.read_bytes(), frame(event(2, simple_value("x", 2)))
    for size in range(len(last)):
        path.write_bytes(whole + last[:size])
        assert columns(tmp_path, "step") == [(1,), (3,)]
    reader = tfr.read_batches(tmp_path, columns=["step"])
    with path.open("ab") as file:
        file.write(last[-1:])
    assert reader.read_all()["step"].to_pylist() == [1, 3]
    path.write_bytes(whole + last[:-1] + bytes([last[-1] ^ 1]))
    with pytest.raises(tfr.CorruptRecordError):
        tfr.read_table(tmp_path)


@pytest.mark.parametrize("size", [0, 5, 20, None])
def test_a_log_with_no_summaries_has_the_columns(tmp_path, size):
    path = write_log(tmp_path / NAME, [tag(1, 1) + bytes(8) + delimited(4, b"graph")])
    path.write_bytes(path.read_bytes()[:size])
    table = tfr.read_table(tmp_path)
    assert len(table) == 0 and table.column_names[:6] == ["run", "tag", "step", "wall_time", "kind", "value"]


def test_damaged_events_give_rows_or_clean_errors(tmp_path):
    draw, problems = random.Random(0), []
    path = write_log(tmp_path / NAME, [mutated(draw, event(1, *draw.sample(EVERY_KIND, 2))) for _ in range(20_000)])
    table = tfr.read_table(path, on_error="skip", on_problem=problems.append)
    table.validate(full=True)
    assert len(table) > 2000 and {type(problem) for problem in problems} == {tfr.DecodeError}


def test_what_tensorflow_writes(tmp_path):
    tf = pytest.importorskip("tensorflow", reason="TensorFlow is the independent writer")
    from tensorflow.core.framework.summary_pb2 import SummaryMetadata

    def write(name, plugin, value):
        tf.summary.write(name, value, step=4, metadata=SummaryMetadata(plugin_data={"plugin_name": plugin}))

    with tf.summary.create_file_writer(str(tmp_path / "train")).as_default():
        write("loss", "scalars", np.float32(0.5))
        write("note", "text", "hello")
        write("weights", "histograms", np.array([[0.0, 1.0, 9.0]]))
        tf.summary.flush()
    loss, note, weights = tfr.read_table(tmp_path).to_pylist()
    assert (loss["run"], loss["step"], loss["value"], note["text"]) == ("train", 4, 0.5, "hello")
    assert weights["histogram"]["counts"] == [9]


@needs_corpus
@pytest.mark.parametrize(
    "entry",
    [entry for entry in EXPECTED if entry["payload"] == "event"] or [None],
    ids=lambda entry: entry and entry["path"],
)
def test_real_logs(entry):
    table = tfr.read_table(CORPUS / entry["path"])
    table.validate(full=True)
    assert len(table) == sum(entry["value_kinds"].values())
    assert len(table["histogram"].drop_null()) == entry["value_kinds"].get("histo", 0)
    scalars = [(row["tag"].encode(), row["step"], row["value"]) for row in table.to_pylist() if row["kind"] == "scalar"]
    packed = b"".join(struct.pack(f"<q{len(name)}sqd", len(name), name, step, value) for name, step, value in scalars)
    assert (len(scalars), hashlib.sha256(packed).hexdigest()) == (entry["scalars"], entry["scalars_sha256"])


def scalar(name, number, plugin=None):
    return tensor(name, plugin, 1, [], floats(5, number))


@pytest.fixture
def runs(tmp_path):
    """As TensorFlow 1 writes them: several values an event, and the plugin named once."""
    graph = tag(1, 1) + bytes(8) + delimited(4, b"graph")
    for run, first in [("train", 0), ("test", 100)]:
        steps = [
            event(first + n, *(scalar(name, n, None if n else "scalars") for name in ("loss", "rate")))
            for n in range(40)
        ]
        write_log(tmp_path / "logs" / run / NAME, [graph, *steps[:20]])
        write_log(tmp_path / "logs" / run / f"{NAME}.later", steps[20:])
    return tmp_path / "logs"


STEP, TAG = pc.field("step"), pc.field("tag")
FILTERS = [
    STEP < 100,
    (STEP < 100) & (TAG == "rate"),
    STEP > 125,
    (pc.field("run") == "test") & (STEP == 101),
    STEP < 0,
]


@pytest.mark.parametrize("size", [100, 1 << 20])
@pytest.mark.parametrize("condition", FILTERS, ids=str)
def test_a_filtered_log_is_still_a_log(runs, tmp_path, chunk_bytes, size, condition):
    chunk_bytes(size)
    expected = tfr.read_table(runs, filter=condition).drop_columns("run")
    result = tfr.convert(runs, tmp_path / "out.tfrecord", filter=condition)
    assert tfr.read_table(result.files).drop_columns("run") == expected and result.rows == len(expected)


def test_tensorboard_loads_a_filtered_log(runs, tmp_path):
    loading = pytest.importorskip(
        "tensorboard.backend.event_processing.plugin_event_accumulator", reason="TensorBoard is the independent reader"
    )
    run_command("convert", runs / "train", tmp_path / "out" / NAME, "--where", "tag = 'rate' and step > 36")
    loaded = loading.EventAccumulator(str(tmp_path / "out")).Reload()
    assert loaded.file_version == 2 and list(loaded.PluginTagToContent("scalars")) == ["rate"]
    points = [(point.step, point.wall_time, point.tensor_proto.float_val[0]) for point in loaded.Tensors("rate")]
    assert points == [(step, 1.5, step) for step in (37, 38, 39)]


def test_events_that_pass_whole_keep_their_bytes(tmp_path):
    events = [event(1, *EVERY_KIND), tag(1, 1) + bytes(8) + delimited(4, b"graph"), event(2, simple_value("x", 1))]
    log = write_log(tmp_path / "a" / NAME, events)
    tfr.convert(log, tmp_path / NAME)
    assert (tmp_path / NAME).read_bytes() == log.read_bytes()
    tfr.convert(write_records(tmp_path / "b" / NAME, events), tmp_path / "some.tfrecord", filter=STEP == 2)
    version, *rest = unframe((tmp_path / "some.tfrecord").read_bytes())
    assert version == delimited(3, b"brain.Event:2") and rest == events[1:]


@pytest.mark.parametrize(
    "options",
    [{"shuffle": 1}, {"shards": 2}, {"partition_by": "tag"}, {"max_bytes_per_file": 500}, {"resume": True}],
    ids=str,
)
def test_what_would_not_be_a_log_is_refused(runs, tmp_path, options):
    with pytest.raises(tfr.SchemaError, match=r"one file of events in order.*--columns"):
        tfr.convert(runs / "train", f"{tmp_path}/out/", to="tfrecord", filter=STEP > 0, **options)
    assert not list(tmp_path.glob("out/part*"))


def test_runs_are_never_merged_into_one_log(runs, tmp_path):
    with pytest.raises(tfr.SchemaError, match="'run' has the values 'test' and 'train'"):
        tfr.convert(runs, tmp_path / "out.tfrecord", filter=TAG == "loss")
    tfr.convert(runs, tmp_path / "out.tfrecord", filter=TAG == "loss", columns=["run", "value"])
    assert tfr.read_table(tmp_path / "out.tfrecord") == tfr.read_table(runs, filter=TAG == "loss").select([0, 5])


@pytest.mark.parametrize(("dtype", "field"), [(9, 10), (23, 17)])
def test_an_integer_that_float64_would_round_stays_a_tensor(tmp_path, dtype, field):
    tensors = [tensor_proto(dtype, [], number_field(field, value)) for value in (2**60, 2**53 + 1, 3, 2**63 - 1)]
    events = [event(1, summary_value("tokens", delimited(8, tensor), plugin="scalars")) for tensor in tensors]
    table = tfr.read_table(write_log(tmp_path / "events.out.tfevents.1.host", events))
    assert table["value"].to_pylist() == [2**60, None, 3, None]
    assert table["tensor"].to_pylist() == [None, tensors[1], None, tensors[3]]
