"""Folders that TensorFlow Datasets prepared."""

import contextlib
import json
import random
import shutil
import zlib

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import tfr_arrow as tfr
from tests import tfds_sample
from tests.protos_support import mutated
from tests.support import CORPUS, Empty, frame, needs_corpus, parse, unframe, write_records

SAMPLE = tfds_sample.FOLDER
FEATURES = "tensorflow_datasets.core.features."


def plain(value):
    if isinstance(value, dict):
        return {name: plain(item) for name, item in value.items()}
    if isinstance(value, list):
        return [plain(item) for item in value]
    return (
        value.ravel().tolist()
        if isinstance(value, np.ndarray)
        else value.item()
        if isinstance(value, np.generic)
        else value
    )


def expected(n):
    given = tfds_sample.example(n)
    shaped = {name: {"data": plain(given[name]), "shape": list(given[name].shape)} for name in ("wide", "scan")}
    return plain(given) | shaped | {"points": given["points"].tolist()}


def tensor(dtype, *shape, encoding="none"):
    content = {"shape": {"dimensions": list(map(str, shape))}, "dtype": dtype, "encoding": encoding}
    return {"pythonClassName": f"{FEATURES}tensor_feature.Tensor", "tensor": content}


def named(**features):
    return {"pythonClassName": f"{FEATURES}features_dict.FeaturesDict", "featuresDict": {"features": features}}


def sequence(feature):
    return {"pythonClassName": f"{FEATURES}sequence_feature.Sequence", "sequence": {"feature": feature, "length": "-1"}}


def prepared(folder, features, records):
    write_records(folder / "set-train.tfrecord-00000-of-00001", records)
    info = {"name": "set", "splits": [{"name": "train", "shardLengths": [str(len(records))]}]}
    (folder / "dataset_info.json").write_text(json.dumps(info))
    if features:
        (folder / "features.json").write_text(json.dumps(features))
    return folder


@pytest.fixture
def sample(tmp_path):
    return shutil.copytree(SAMPLE, tmp_path / "sample" / "1.0.0")


@pytest.mark.parametrize("size", [100, 1 << 20])
def test_what_tfds_wrote_comes_back(chunk_bytes, size):
    chunk_bytes(size)
    table = tfr.read_table(SAMPLE)
    table.validate(full=True)
    assert table.to_pylist() == [expected(n) | {"split": "train" if n < 5 else "test"} for n in range(7)]
    assert table.schema == tfr.infer_schema(SAMPLE) == tfr.read_batches(SAMPLE).schema
    for name in table.column_names:
        assert tfr.read_table(SAMPLE, columns=[name]) == table.select([name])


def test_types_and_class_names():
    schema = tfr.infer_schema(SAMPLE)
    kinds = {"id": "int32", "big": "uint64", "flag": "bool", "half": "float16", "double": "float64", "maybe": "int16"}
    for name, kind in (kinds | {"title": "string", "word": "string", "blob": "binary"}).items():
        assert schema.field(name).type == pa.type_for_alias(kind)
    assert schema.field("grid").type == pa.fixed_shape_tensor(pa.int8(), (2, 3))
    assert schema.field("points").type == pa.list_(pa.list_(pa.float32(), 2))
    assert json.loads(schema.field("label").metadata[b"class_names"]) == ["cat", "dog", "émeu"]
    inner = schema.field("steps").type.value_type.field("seen").type.field("kind")
    assert json.loads(inner.metadata[b"class_names"]) == ["a", "b"]


def test_splits(sample):
    assert tfr.read_table(sample, split="test").to_pylist() == [expected(5), expected(6)]
    assert tfr.read_table(sample.parent, columns=["id"], filter=pc.field("split") == "test")["id"].to_pylist() == [5, 6]
    assert tfr.read_table(sample, split="test", payload="raw").column_names == ["record", "offset"]
    with pytest.raises(ValueError, match="no split 'val'; the splits are 'train', 'test'"):
        tfr.read_table(sample, split="val")
    with pytest.raises(ValueError, match="split='test' needs a folder that TFDS prepared"):
        tfr.read_table(f"{sample}/*tfrecord*", split="test")
    shutil.copytree(sample, sample.with_name("2.0.0"))
    with pytest.raises(ValueError, match="holds 2 TFDS folders"):
        tfr.read_table(sample.parent)


def test_shards_read_as_plain_examples_by_path_glob_or_option(sample):
    flat = tfr.read_table(f"{sample}/sample-test*")
    assert "steps/action" in flat.column_names and "split" not in flat.column_names
    assert flat == tfr.read_table(sample / "sample-test.tfrecord-00000")
    assert flat == tfr.read_table(sample, split="test", payload="example")


def test_shard_lengths_answer_count_and_are_checked(sample):
    shard = sample / "sample-train.tfrecord-00001"
    content = shard.read_bytes()
    shard.write_bytes(content[:-1] + bytes([content[-1] ^ 1]))
    assert (tfr.count(sample), tfr.count(sample, split="train")) == (7, 5)
    assert tfr.count(sample, on_error="skip", on_problem=lambda problem: None) == 6
    shard.write_bytes(frame(unframe(content)[0]))
    for read in (tfr.read_table, tfr.count):
        with pytest.raises(tfr.CorruptRecordError, match=r"tfrecord-00001: it counts 2 records, but its files hold 1"):
            read(sample)
    shard.unlink()
    assert tfr.count(sample, split="test") == 2
    with pytest.raises(tfr.TFRecordError, match="tfrecord-00001: this shard of split 'train' is missing"):
        tfr.count(sample)


def test_a_folder_without_features_json(tmp_path):
    folder = prepared(tmp_path, None, [{"a/b": 1, "split": "own"}])
    (folder / "checksums.tsv").write_text("not a shard, and no sidecar")
    assert tfr.read_table(folder).to_pylist() == [{"a/b": 1, "split": "own", "tfds_split": "train"}]


def test_another_tools_dataset_info_is_a_sidecar(tmp_path):
    write_records(tmp_path / "data", [{"id": 1}])
    (tmp_path / "dataset_info.json").write_text('{"name": "x", "splits": {"train": {}}}')
    assert tfr.read_table(tmp_path).to_pylist() == [{"id": 1}]


def test_unknown_classes_and_unlisted_features_stay_plain(tmp_path):
    custom = {"pythonClassName": "mine.Tensor", "tensor": tensor("bool")["tensor"]}
    features = named(steps=sequence(named(known=tensor("bool"), custom=custom)), other=custom)
    folder = prepared(tmp_path, features, [{"steps/known": [1, 0], "steps/custom": [5, 6], "other": 7, "extra": "x"}])
    assert tfr.read_table(folder, split="train").to_pylist() == [
        {"extra": "x", "other": 7, "steps": [{"known": True}, {"known": False}], "steps/custom": [5, 6]}
    ]


def test_the_older_form_of_features_json(tmp_path):
    def old(kind, content):
        return {"type": f"{FEATURES}{kind}", "content": content}

    boxes = old("features_dict.FeaturesDict", {"type": old("bounding_boxes.BBoxFeature", {"shape": [4]})})
    features = {
        "features": old("feature.Tensor", {"shape": [None], "dtype": "uint8"}),
        "objects": old("sequence_feature.Sequence", {"feature": boxes, "length": None}),
        "clip": old("video_feature.Video", {"shape": [None, 4, 4, 3]}),
        "sound": old("audio_feature.Audio", {"shape": [None], "dtype": "int64", "sample_rate": 8000}),
    }
    record = {"features": [1], "objects/type": [0.0, 0.0, 1.0, 1.0], "clip": [b"png"], "sound": Empty(int)}
    table = tfr.read_table(prepared(tmp_path, old("features_dict.FeaturesDict", features), [record]), split="train")
    assert table.to_pylist() == [{"clip": [b"png"], "features": [1], "objects": [{"type": [0, 0, 1, 1]}], "sound": []}]
    assert table.field("sound").metadata == {b"sample_rate": b"8000"}


def test_tensors_and_overrides_apply_to_the_restored_columns(tmp_path):
    features = named(id=tensor("int32"), steps=sequence(named(depth=tensor("string"))))
    folder = prepared(tmp_path, features, [{"id": 1, "steps/depth": [b"\1\2"]}])
    options = {"tensors": {"steps/depth": pa.list_(pa.uint8(), 2)}, "schema_overrides": {"id": pa.float32()}}
    table = tfr.read_table(folder, split="train", **options)
    assert table.to_pylist() == [{"id": 1, "steps": [{"depth": [1, 2]}]}] and table["id"].type == pa.float32()


def test_a_sample_that_misled_names_the_record(tmp_path):
    records = [{"a/b": "text"}] * 3000 + [{"a/b": b"\xff"}] + [{"a/b": "text"}] * 2000
    folder = prepared(tmp_path, named(a=named(b=tensor("string"))), records)
    assert tfr.read_table(folder)["a"].type == pa.struct({"b": pa.binary()})
    with pytest.raises(tfr.SchemaError, match=r"record 3000, .*'a/b'.*infer_schema_bytes=None"):
        tfr.read_batches(folder, infer_schema_bytes=1000).read_all()


RAGGED = sequence(sequence(tensor("int64")))


@pytest.mark.parametrize(
    ("feature", "record", "complaint"),
    [
        (tensor("int64", 2), {"x": [1, 2, 3]}, "should have 2 values in 'x', found 3"),
        (tensor("uint8"), {"x": 256}, "should hold uint8, found 256"),
        (tensor("bool"), {"x": 2}, "should hold bool, found 2"),
        (tensor("float32"), {"x": "text"}, "should be float"),
        (sequence(tensor("int64", 2)), {"x": [1, 2, 3]}, "a multiple of 2 values"),
        (sequence(named(a=tensor("int64"), b=tensor("int64"))), {"x/a": [1, 2], "x/b": 1}, "different lengths"),
        (RAGGED, {"x/ragged_flat_values": [1], "x/ragged_row_lengths_0": [2]}, "do not add up"),
        (RAGGED, {"x/ragged_flat_values": [1], "x/ragged_row_lengths_0": [2, -1]}, "do not add up"),
        (tensor("int16", 2, encoding="bytes"), {"x": b"abc"}, r"int16\[2\] in 'x', found 3 bytes"),
        (tensor("int16", 2, encoding="zlib"), {"x": zlib.compress(bytes(1 << 20))}, "more than the 4 bytes"),
        (tensor("int16", 2, encoding="zlib"), {"x": zlib.compress(bytes(4))[:-1]}, "damaged zlib"),
        (tensor("int8", -1, encoding="zlib"), {"x": zlib.compress(bytes(1 << 20))}, "max_record_bytes=10000"),
        (tensor("int8", -1, -1, encoding="bytes"), {"x/value": b"a", "x/shape": [2**30, 2**30]}, "found 1 bytes"),
        (tensor("int8", -1, -1, encoding="bytes"), {"x/value": b"a", "x/shape": [-1, -1]}, "should have the shape"),
    ],
)
def test_a_record_that_does_not_fit_is_named(tmp_path, feature, record, complaint):
    with pytest.raises(tfr.SchemaError, match=rf"record 1, byte \d+: feature 'x' .*{complaint}"):
        tfr.read_table(prepared(tmp_path, named(x=feature), [{}, record, {}]), max_record_bytes=10_000)


def test_short_and_long_zlib_tensors_keep_their_order_in_small_batches(tmp_path, tune):
    tune(LARGEST_BATCH_BYTES=1 << 20)
    draw = random.Random(0)
    rows = [[b"", draw.randbytes(3000), bytes([n]) * 100_000, draw.randbytes(9)] for n in range(40)]
    features = named(steps=sequence(tensor("uint8", -1, encoding="zlib")))
    folder = prepared(tmp_path / "set", features, [{"steps": list(map(zlib.compress, row))} for row in rows])
    batches = list(tfr.read_batches(folder))
    assert max(map(len, batches)) <= 11
    assert [list(map(bytes, row)) for batch in batches for row in batch["steps"].to_pylist()] == rows


def test_a_name_that_is_not_unicode_is_an_error(tmp_path):
    folder = prepared(tmp_path / "set", named(outer=named(**{"\ud800": tensor("int64")})), [{"id": 1}])
    with pytest.raises(tfr.TFRecordError, match=r"features\.json.* not as TFDS writes it"):
        tfr.read_table(folder)


def test_damaged_records_and_descriptions_give_rows_or_clean_errors(sample):
    draw, read = random.Random(0), 0
    paths = [sample / name for name in ("sample-test.tfrecord-00000",) * 2 + ("features.json", "dataset_info.json")]
    for _ in range(400):
        path = draw.choice(paths)
        content = path.read_bytes()
        if path.suffix == ".json":
            words = content.split(b'"')
            words[draw.randrange(1, len(words), 2)] = draw.choice([*words[1::2], b"-5", b"0", b"99999999999999999999"])
            path.write_bytes(b'"'.join(words))
        else:
            write_records(
                path, [mutated(draw, payload) if draw.random() < 0.5 else payload for payload in unframe(content)]
            )
        with contextlib.suppress(tfr.TFRecordError):
            tfr.read_table(sample).validate(full=True)
            read += 1
        path.write_bytes(content)
    assert 50 < read < 350


@needs_corpus
def test_robot_episodes():
    folder = CORPUS / "octo/bridge_dataset/1.0.0"
    assert tfr.count(folder) == 50
    episodes = tfr.read_table(folder, split="val").to_pylist()
    payloads = unframe((folder / "bridge_dataset-val.tfrecord-00000-of-00001").read_bytes())
    for episode, payload in zip(episodes, payloads, strict=True):
        for key, values in parse(payload)[0].items():
            top, *path = key.split("/")
            items = episode[top] if top == "steps" else [episode[top]]
            for name in path:
                items = [item[name] for item in items]
            flat = [value for item in items for value in (item if isinstance(item, list) else [item])]
            assert [value.encode() if isinstance(value, str) else value for value in flat] == values, key
    steps = tfr.scan_tfrecord(folder, split="val").select("steps").explode("steps").unnest("steps").collect()
    assert steps["action"].to_numpy().shape == (250, 7) and steps["is_first"].sum() == 25


def test_text_that_is_not_utf8_is_binary(tmp_path):
    text = {"pythonClassName": f"{FEATURES}text_feature.Text", "text": {}}
    features = named(good=text, bad=text, steps=sequence(named(bad=text)))
    records = [
        {"good": "é\x10", "bad": "a", "steps/bad": Empty(bytes)},
        {"good": "", "bad": b"\xe9", "steps/bad": b"\xff"},
    ]
    assert tfr.read_table(prepared(tmp_path, features, records), split="train").to_pydict() == {
        "bad": [b"a", b"\xe9"],
        "good": ["é\x10", ""],
        "steps": [[], [{"bad": b"\xff"}]],
    }
    with pytest.raises(tfr.SchemaError, match=r"record 1, .*should have bytes in 'x', found int64"):
        tfr.read_table(prepared(tmp_path, named(x=text), [{}, {"x": 7}]))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_class_names_are_utf8(sample, encoding):
    (sample / "label.labels.txt").write_bytes("émeu\r\ncat\r\n".encode(encoding))
    assert json.loads(tfr.infer_schema(sample).field("label").metadata[b"class_names"]) == ["émeu", "cat"]


@pytest.mark.parametrize("content", ["émeu".encode("latin-1"), "cat".encode("utf-16"), "cat".encode("utf-16-le")])
def test_class_names_in_another_encoding_are_an_error(sample, content):
    (sample / "label.labels.txt").write_bytes(content)
    with pytest.raises(tfr.TFRecordError, match=r"label\.labels\.txt: these class names are not UTF-8"):
        tfr.read_table(sample)


def written_again(folder, through, dest, **options):
    """The payloads of a TFDS folder that has been converted to TFRecord."""
    if through == "polars":
        tfr.write_tfrecord(tfr.scan_tfrecord(folder).select(options.get("columns", "*")), dest)
    elif through == "table":
        tfr.write_tfrecord(tfr.read_table(folder, **options), dest)
    elif through == "nothing":
        tfr.convert(folder, dest, **options)
    else:
        tfr.convert(tfr.convert(folder, dest.with_suffix(f".{through}")).files, dest, **options)
    return unframe(dest.read_bytes())


@pytest.mark.parametrize("through", ["nothing", "parquet", "arrow", "table", "polars"])
def test_episodes_stay_where_tensorflow_looks_for_them(tmp_path, through):
    tf = pytest.importorskip("tensorflow", reason="TensorFlow is the independent reader")
    step = named(action=tensor("float32", 3), seen=named(grid=tensor("uint8", 2, 2), note=tensor("string")))
    features = named(steps=sequence(step), boxes=sequence(tensor("float32", 4)), points=tensor("int32", -1, 2))
    episode = {"steps/action": [0.5] * 6, "steps/seen/grid": list(range(8)), "steps/seen/note": [b"a", b"b"]}
    episode |= {"boxes": [0.25] * 4, "points": [1, 2, 3, 4]}
    records = [episode, {key: Empty(type(values[0])) for key, values in episode.items()}]
    folder = prepared(tmp_path / "arm", features, records)
    originals = unframe((folder / "set-train.tfrecord-00000-of-00001").read_bytes())
    shapes = {"steps/action": ([3], tf.float32), "steps/seen/grid": ([2, 2], tf.int64)}
    shapes |= {"steps/seen/note": ([], tf.string), "boxes": ([4], tf.float32), "points": ([2], tf.int64)}
    spec = {key: tf.io.FixedLenSequenceFeature(*shape, allow_missing=True) for key, shape in shapes.items()}

    def parsed(payload):
        return {key: value.numpy().tolist() for key, value in tf.io.parse_single_example(payload, spec).items()}

    again = written_again(folder, through, tmp_path / "back.tfrecord")
    assert list(map(parsed, again)) == list(map(parsed, originals))
    assert parsed(again[0])["steps/action"] == [[0.5] * 3] * 2


SPECIAL = {"cube": "ragged", "mask": "zlib", "raw": "bytes", "scan": "zlib", "steps": "ragged", "wide": "shape"}


def sample_features():
    shards = [*sorted(SAMPLE.glob("*train*")), *SAMPLE.glob("*test*")]
    return [parse(payload)[0] for path in shards for payload in unframe(path.read_bytes())]


@pytest.mark.parametrize("through", ["nothing", "parquet", "arrow", "table", "polars"])
def test_what_tfds_wrote_keeps_its_features(tmp_path, through):
    columns = [name for name in tfr.infer_schema(SAMPLE).names if name not in (*SPECIAL, "split")]
    again = written_again(SAMPLE, through, tmp_path / "back.tfrecord", columns=columns)
    assert list(map(parse, again)) == [
        ({key: values for key, values in features.items() if key.partition("/")[0] in columns}, {})
        for features in sample_features()
    ]


@pytest.mark.parametrize("through", ["nothing", "parquet", "arrow", "table", "polars"])
@pytest.mark.parametrize("column", SPECIAL)
def test_a_layout_that_cannot_be_kept_is_refused(tmp_path, through, column):
    with pytest.raises(tfr.SchemaError, match=rf"column '{column}' cannot be stored: TFDS .*{SPECIAL[column]}"):
        written_again(SAMPLE, through, tmp_path / "back.tfrecord", columns=["id", column])
    assert not (tmp_path / "back.tfrecord").exists()


def test_the_ways_out_of_that_refusal(tmp_path):
    flat = written_again(SAMPLE, "nothing", tmp_path / "flat.tfrecord", payload="example", scalars=False)
    splits = [b"train"] * 5 + [b"test"] * 2
    assert list(map(parse, flat)) == [
        (features | {"split": [split]}, {}) for features, split in zip(sample_features(), splits, strict=True)
    ]
    copied = written_again(SAMPLE, "nothing", tmp_path / "test.tfrecord", split="test")
    assert copied == unframe((SAMPLE / "sample-test.tfrecord-00000").read_bytes())
    table = tfr.read_table(SAMPLE, columns=["raw", "scan"])
    assert tfr.read_table(tfr.write_tfrecord(table, tmp_path / "ours", payload="sequence_example").files) == table


def test_a_feature_cannot_be_added_to_a_description_with_no_group(tmp_path):
    folder = prepared(tmp_path / "set", {"pythonClassName": f"{FEATURES}features_dict.FeaturesDict"}, [{"id": 1}])
    with pytest.raises(tfr.SchemaError, match="has no group to add it to"):
        tfr.rewrite(folder, tmp_path / "out", set={"new": "id + 1"})
