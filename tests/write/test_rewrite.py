import gzip
import json
import os
import zlib
from datetime import datetime

import polars as pl
import pyarrow as pa
import pytest

import tfr_arrow as tfr
from tests.support import CASES, example, parse, run_command, run_python, unframe, write_records

FILES = {"day=1/a.tfrecord": bytes, "day=1/b.tfrecord.gz": gzip.compress, "day=2/deep/c": zlib.compress}
OPENERS = {bytes: bytes, gzip.compress: gzip.decompress, zlib.compress: zlib.decompress}


def field(number, body):
    size, length = len(body), b""
    while size > 127:
        size, length = size >> 7, length + bytes([size & 127 | 128])
    return bytes([number << 3 | 2]) + length + bytes([size]) + body


# Protobuf would pack these integers and put the key first, so these bytes survive only if they are copied.
UNPACKED = field(1, field(2, field(3, b"\x08\x05\x08\x06")) + field(1, b"odd"))
UNKNOWN = b"\x78\x01\x7b\x08\x01\x7c"


def record(n):
    features = {"id": [n], "label": [n % 10], "email": [b"u%d@example.org" % n * (n % 9)], "price": [n / 4]}
    return example(features) + field(1, UNPACKED) + UNKNOWN * (n % 2)


@pytest.fixture
def logs(tmp_path):
    for number, (name, compress) in enumerate(FILES.items()):
        write_records(tmp_path / "logs" / name, map(record, range(100 * number, 100 * number + 100)), compress)
    (tmp_path / "logs" / "labels.txt").write_text("cat\ndog\n")
    return tmp_path / "logs"


def records_in(folder):
    return [each for name, packed in FILES.items() for each in unframe(OPENERS[packed]((folder / name).read_bytes()))]


def names_in(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("[!.]*") if path.is_file())


def features_in(path):
    return [parse(each)[0] for each in unframe(path.read_bytes())]


@pytest.mark.parametrize("resume", [False, True])
@pytest.mark.parametrize("label", [pl.col("label").replace({7: 3}), "case when label = 7 then 3 else label end"])
def test_only_what_is_named_changes(logs, tmp_path, chunk_bytes, label, resume):
    chunk_bytes(1500)
    values = {"label": label, "half": "price / 2"}
    result = tfr.rewrite(logs, tmp_path / "out", set=values, drop=["email"], filter="label <> 0", resume=resume)
    assert names_in(tmp_path / "out") == names_in(logs)
    assert (result.rows, result.files) == (270, [str(tmp_path / "out" / name) for name in FILES])
    for n, new in zip((n for n in range(300) if n % 10), records_in(tmp_path / "out"), strict=True):
        label = 3 if n % 10 == 7 else n % 10
        assert parse(new)[0] == {"id": [n], "label": [label], "price": [n / 4], "half": [n / 8], "odd": [5, 6]}
        assert new.endswith(field(1, UNPACKED) + UNKNOWN * (n % 2))


def test_a_filter_copies_records_and_keeps_emptied_files(logs, tmp_path):
    tfr.rewrite(logs, tmp_path / "out", filter="day = 1 and id >= 150")
    assert records_in(tmp_path / "out") == list(map(record, range(150, 200)))


def test_types_of_our_own_files_stay_exact(tmp_path):
    table = pa.table({
        "small": pa.array([1, 2, 3], pa.int8()), "a": [0.1, 0.2, 0.3], "b": [1.1, 1.2, 1.3], "z": [2.1, 2.2, 2.3],
        "box": [{"x": 0.7}] * 3, "steps": [[[1], [2, 3]]] * 3, "kind": pa.array(["p", "q", "p"]).dictionary_encode(),
    })  # fmt: skip
    tfr.write_tfrecord(table, tmp_path / "in")
    values = {"small": "small + 1", "b": pl.col("b") / 3, "kind": "'q'", "when": pl.lit(datetime(2024, 1, 31))}
    tfr.rewrite(tmp_path / "in", tmp_path / "out", set=values, drop=["z", "box"], filter="small > 1")
    new = tfr.read_table(tmp_path / "out")
    assert new.schema.types[:5] == table.drop_columns(["z", "box"]).schema.types
    thirds = (pl.Series([1.2, 1.3]) / 3).to_list()
    assert new.select(["small", "a", "b"]).to_pydict() == {"small": [3, 4], "a": [0.2, 0.3], "b": thirds}
    assert new.slice(1).select([3, 4, 5]).to_pylist() == [
        {"steps": [[1], [2, 3]], "kind": "q", "when": datetime(2024, 1, 31)}
    ]
    tfr.rewrite(tmp_path / "in", tmp_path / "bare", drop=["a", "b", "z", "box", "steps", "kind"])
    assert b"\xfa\x7f" not in unframe((tmp_path / "bare").read_bytes())[1]  # No note is left of a dropped float64.
    with pytest.raises(tfr.SchemaError, match=r"record 1.*'small' should be int8.*drop"):
        tfr.rewrite(tmp_path / "in", tmp_path / "big", set={"small": "small * 100"})
    tfr.rewrite(tmp_path / "in", tmp_path / "big", set={"small": "small * 100"}, drop="small")
    assert tfr.read_table(tmp_path / "big")["small"].to_pylist() == [100, 200, 300]


def test_a_float32_column_rounds_but_never_overflows(tmp_path):
    write_records(tmp_path / "in", [{"n": [3], "f": [1.0], "many": [1.0, 2.0]}])
    values = {"f": pl.lit(0.1), "many": pl.lit([0.1, 0.2]), "exact": "n * 0.1"}
    tfr.rewrite(tmp_path / "in", tmp_path / "out", set=values)
    tenth, fifth = pa.array([0.1, 0.2], pa.float32()).to_pylist()
    assert tfr.read_table(tmp_path / "out").to_pylist() == [{"exact": 0.3, "f": tenth, "many": [tenth, fifth], "n": 3}]
    with pytest.raises(tfr.SchemaError, match="too large"):
        tfr.rewrite(tmp_path / "in", tmp_path / "big", set={"f": pl.lit(1e300)})


def test_other_programs_files_get_no_annex_and_a_null_leaves_the_feature_out(tmp_path):
    write_records(tmp_path / "in", [example({"n": [1], "f": [1.0]}, {"s": [[1], [2]]}), b""])
    values = {"n": pl.lit(None), "f": "f * 0.1", "k": "2", "t": pl.lit("x"), "s": pl.col("s").list.reverse()}
    tfr.rewrite(tmp_path / "in", tmp_path / "out", set=values)
    first, second = unframe((tmp_path / "out").read_bytes())
    assert parse(first) == ({"f": [pytest.approx(0.1)], "k": [2], "t": [b"x"]}, {"s": [[2], [1]]})
    assert parse(second) == ({"k": [2], "t": [b"x"]}, {})
    assert b"tfa" not in first and b"\xfa\x7f" not in first


ODD_FORMS = ["concatenated", "duplicate_keys", "empty_forms", "entry_repeats", "unknown_groups", "value_before_key"]


@pytest.mark.parametrize("name", [*(f"example_{form}" for form in ODD_FORMS), "sequence_concatenated"])
def test_records_in_unusual_wire_forms_lose_only_the_dropped_feature(tmp_path, name):
    source = CASES / f"{name}.tfrecord"
    old = list(map(parse, unframe(source.read_bytes())))
    for dropped in {key for features, _ in old for key in features}:
        tfr.rewrite(source, tmp_path / "out", drop=dropped, set={"new": "1"}, overwrite=True)
        kept = [({key: own[key] for key in own if key != dropped} | {"new": [1]}, lists) for own, lists in old]
        assert list(map(parse, unframe((tmp_path / "out").read_bytes()))) == kept


def test_features_that_come_after_the_sample(tmp_path, tune, chunk_bytes):
    tune(FIRST_GUESS_BYTES=1000)
    chunk_bytes(1000)
    write_records(tmp_path / "in", [{"n": [1], "m": [1]}] * 2000 + [{"n": [1.5], "m": [b"x"], "late": [1], "k": [2]}])
    tfr.rewrite(tmp_path / "in", tmp_path / "a", drop=["late"])
    assert features_in(tmp_path / "a")[-1] == {"n": [1.5], "m": [b"x"], "k": [2]}
    tfr.rewrite(tmp_path / "in", tmp_path / "b", set={"n": "n * 2"}, drop="m")
    assert features_in(tmp_path / "b")[-2:] == [{"n": [2.0]}, {"n": [3.0], "late": [1], "k": [2]}]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"drop": ["emial"]}, "emial"),
        ({"set": {"x": "lable + 1"}}, "lable"),
        ({"set": {"x": pl.col("id").mean()}}, "other rows"),
        ({"set": {"x": 3}}, "pl.lit"),
        ({"set": {"day": "3"}}, "folders"),
    ],
)
def test_mistakes_are_named_and_write_nothing(logs, tmp_path, changes, message):
    with pytest.raises((ValueError, TypeError, tfr.SchemaError), match=message):
        tfr.rewrite(logs, tmp_path / "out", **changes)
    assert not (tmp_path / "out").exists()


def test_the_source_is_replaced_only_when_asked_and_never_joined(logs):
    with pytest.raises(FileExistsError):
        tfr.rewrite(logs, logs, drop="email")
    with pytest.raises(ValueError, match="twice"):
        tfr.rewrite(logs, logs / "clean", drop="email", overwrite=True)
    (logs / "day=1/a.tfrecord.idx").write_text("0 10\n")
    with pytest.warns(UserWarning, match="a.tfrecord.idx"):
        tfr.rewrite(logs, logs, drop="email", overwrite=True)
    tfr.rewrite(f"{logs}/day=1/*.gz", f"{logs}/day=1/*.gz", set={"id": "-1"}, overwrite=True)
    ids = [parse(each)[0]["id"][0] for each in records_in(logs) if b"email" not in each]
    assert ids == [*range(100), *[-1] * 100, *range(200, 300)]


KILLED = """
import os, sys, tfr_arrow as tfr
from tfr_arrow._storage.stores import LocalStore
left = int(sys.argv[2])
def dying(step):
    def call(*arguments):
        global left
        if (left := left - 1) < 0:
            os._exit(9)
        return step(*arguments)
    return call
LocalStore.move, LocalStore.remove = dying(LocalStore.move), dying(LocalStore.remove)
tfr.rewrite(sys.argv[1], sys.argv[1], set={"id": "id + 1000"}, overwrite=True, resume=sys.argv[3] == "True")
"""


@pytest.mark.parametrize(("steps", "resume"), [(0, False), (3, False), (6, False), (7, False), (9, True)])
def test_after_a_kill_in_place_a_rerun_applies_the_change_once(logs, steps, resume):
    assert run_python("-c", KILLED, logs, steps, resume, check=False).returncode == 9
    try:
        assert tfr.read_table(logs)["id"].to_pylist() == list(range(300))
    except tfr.TFRecordError as error:
        assert "run it again" in str(error)
    assert tfr.rewrite(logs, logs, set={"id": "id + 1000"}, overwrite=True, resume=resume).rows == 300
    assert [parse(each)[0]["id"][0] for each in records_in(logs)] == list(range(1000, 1300))
    assert not list(logs.glob(".*.tmp"))


def test_a_resumed_job_keeps_its_finished_files(logs, tmp_path, tune):
    tune(LEAST_TASK_BYTES=1)
    written = []

    def stop(done, total):
        written[:] = [path.stat().st_ino for path in (tmp_path / "out").glob(".*.tmp")]
        if written:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        tfr.rewrite(logs, tmp_path / "out", drop="email", resume=True, progress=stop, threads=1)
    with pytest.raises(tfr.TFRecordError, match="drop"):
        tfr.rewrite(logs, tmp_path / "out", drop="price", resume=True)
    result = tfr.rewrite(logs, tmp_path / "out", drop="email", resume=True)
    assert os.stat(result.files[0]).st_ino in written and len(records_in(tmp_path / "out")) == 300
    assert tfr.rewrite(logs, tmp_path / "out", drop="email", resume=True) == result


def test_array_record(tmp_path):
    pytest.importorskip("array_record")
    tfr.write_array_record(pa.table({"a": [1, 2], "b": [3, 4]}), tmp_path / "in/x.array_record", compression="snappy")
    tfr.rewrite(tmp_path / "in", tmp_path / "out", set={"a": "a + b"}, drop="b")
    assert tfr.read_table(tmp_path / "out/x.array_record").to_pydict() == {"a": [4, 6]}
    assert "snappy" in str(tfr.inspect(tmp_path / "out"))


def test_the_command(logs, tmp_path):
    flags = ["--set", "label=label = 1", "--drop", "email,price,odd", "--where", "id < 2", "--json"]
    assert json.loads(run_command("rewrite", logs, tmp_path / "out", *flags).stdout)["rows"] == 2
    assert tfr.read_table(tmp_path / "out")["label"].to_pylist() == [False, True]


def test_the_older_form_of_a_tfds_folder_keeps_its_form(tmp_path):
    def described(name, **content):
        return {"type": f"tensorflow_datasets.core.features.{name}", "content": content}

    number = described("tensor_feature.Tensor", shape=[], dtype="int64", encoding="none")
    write_records(tmp_path / "in/set-train.tfrecord-00000-of-00001", [{"a": [1], "b": [2]}, {"a": [3], "b": [4]}])
    info = {"name": "set", "splits": [{"name": "train", "shardLengths": ["2"], "statistics": {"numExamples": "2"}}]}
    (tmp_path / "in/dataset_info.json").write_text(json.dumps(info))
    (tmp_path / "in/features.json").write_text(json.dumps(described("features_dict.FeaturesDict", a=number, b=number)))
    tfr.rewrite(tmp_path / "in", tmp_path / "in", set={"c": "a + b"}, drop="b", filter="a > 1", overwrite=True)
    assert json.loads((tmp_path / "in/features.json").read_text())["content"] == {"a": number, "c": number}
    [split] = json.loads((tmp_path / "in/dataset_info.json").read_text())["splits"]
    assert (split["shardLengths"], "statistics" in split) == (["1"], False)
    assert tfr.read_table(tmp_path / "in", split="train").to_pylist() == [{"a": 3, "c": 7}]
