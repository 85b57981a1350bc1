"""Hugging Face datasets in and out, checked with the `datasets` library, which never goes online here."""

import decimal
import io
import json
import os
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

import tfr_arrow as tfr
from tests import tfds_sample
from tests.support import parse, run_command, unframe, write_records

os.environ["HF_DATASETS_OFFLINE"] = "1"
datasets = pytest.importorskip("datasets")
soundfile = pytest.importorskip("soundfile")


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)  # In case another test imported it first.
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")


def load(folder="hub"):
    return datasets.load_dataset(os.path.abspath(folder), cache_dir="cache")


def exported(table, **options):
    with pa.ipc.new_file("table.arrow", table.schema) as writer:
        writer.write(table)
    tfr.convert("table.arrow", "hub", to="huggingface", **options)
    return load()


def picture(shade, kind="PNG"):
    Image.new("L", (4, 3), shade).save(file := io.BytesIO(), kind)
    return file.getvalue()


def records(path):
    with open(path, "rb") as file:
        return [parse(record)[0] for record in unframe(file.read())]


@pytest.fixture
def photos(tmp_path):
    for n in range(40):
        (tmp_path / f"{n}.jpg").write_bytes(picture(n, "JPEG"))
    features = {"n": datasets.Value("int64"), "image": datasets.Image(), "label": datasets.ClassLabel(names=["a", "b"])}
    columns = {"n": range(40), "image": [str(tmp_path / f"{n}.jpg") for n in range(40)], "label": [0, 1] * 20}
    return datasets.Dataset.from_dict(columns, features=datasets.Features(features))


@pytest.mark.parametrize("streamed", [False, True])
def test_a_selection_is_written_with_its_images(photos, streamed):
    chosen = photos.shuffle(seed=1).filter(lambda n: n % 3, input_columns="n").with_format("numpy")
    order = list(chosen.with_format(None)["n"])
    data = chosen.to_iterable_dataset().skip(1) if streamed else chosen.select(range(1, len(chosen)))
    assert tfr.write_tfrecord(data, "a.tfrecord").rows == len(order) - 1
    assert records("a.tfrecord") == [
        {"n": [n], "image/bytes": [picture(n, "JPEG")], "image/path": [b"%d.jpg" % n], "label": [n % 2]}
        for n in order[1:]
    ]
    tfr.convert("a.tfrecord", "hub", to="huggingface")
    assert load()["train"].features == photos.features


def test_only_the_shown_columns_are_written(photos):
    tfr.write_mindrecord(photos.with_format("numpy", columns=["n"]), "a.mindrecord")
    assert tfr.read_table("a.mindrecord").to_pydict() == {"n": list(range(40))}


def test_what_cannot_be_honoured_is_refused(photos):
    with pytest.raises(ValueError, match="has a transform"):
        tfr.write_tfrecord(photos.with_transform(dict), "a.tfrecord")
    with pytest.raises(TypeError, match=r"holds the splits \['train', 'test'\]"):
        tfr.write_tfrecord(photos.train_test_split(), "a.tfrecord")


@pytest.mark.parametrize("typed", [False, True])
def test_a_stream_keeps_a_key_that_comes_late(typed):
    features = datasets.Features({"n": datasets.Value("int64"), "late": datasets.Value("string")}) if typed else None
    rows = [{"n": n} for n in range(50)] + [{"n": 50, "late": "x"}]
    tfr.write_tfrecord(datasets.IterableDataset.from_generator(lambda: iter(rows), features), "a.tfrecord")
    assert tfr.read_table("a.tfrecord")["late"].to_pylist() == [None] * 50 + ["x"]


def test_a_mapped_stream_keeps_its_pixels(photos):
    stream = photos.to_iterable_dataset().map(lambda row: {"turned": row["image"].rotate(90, expand=True)})
    tfr.write_tfrecord(stream, "a.tfrecord")
    for record, row in zip(records("a.tfrecord"), stream, strict=True):
        for name in ("image", "turned"):
            assert np.array_equal(Image.open(io.BytesIO(record[f"{name}/bytes"][0])), row[name])


@pytest.mark.parametrize("streamed", [False, True])
def test_other_features_are_written(streamed):
    features = {
        "grid": datasets.Array2D((2, 2), "int32"),
        "tags": datasets.List(datasets.ClassLabel(names=["x", "y"])),
        "when": datasets.Value("timestamp[ns]"),
        "frames": datasets.List(datasets.Image()),
    }
    frames = [{"bytes": picture(1), "path": None}]
    columns = {"grid": [[[1, 2], [3, 4]]], "tags": [[1, 0]], "when": [1], "frames": [frames]}
    data = datasets.Dataset.from_dict(columns, features=datasets.Features(features))
    tfr.write_tfrecord(data.to_iterable_dataset() if streamed else data, "a.tfrecord")
    table = tfr.read_table("a.tfrecord")
    frames[0]["path"] = ""
    assert table.set_column(2, "when", table["when"].cast("int64")).to_pydict() == columns
    assert json.loads(table.field("tags").metadata[b"class_names"]) == ["x", "y"]


def test_a_tfds_folder_goes_in_one_command():
    run_command("convert", tfds_sample.FOLDER, "hub", "--to", "huggingface")
    assert sorted(os.listdir("hub/data")) == ["test-00000-of-00001.parquet", "train-00000-of-00001.parquet"]
    loaded = load()
    assert loaded["test"].features["label"].names == ["cat", "dog", "émeu"]
    assert loaded["test"].features["steps"].feature["seen"]["kind"].names == ["a", "b"]
    for split, numbers in {"train": range(5), "test": (5, 6)}.items():
        assert "split" not in loaded[split].features
        for row, given in zip(loaded[split], map(tfds_sample.example, numbers), strict=True):
            for name in ("id", "big", "label", "title", "blob", "maybe", "grid", "points", "mask", "pair", "cube"):
                assert row[name] == (given[name].tolist() if isinstance(given[name], np.ndarray) else given[name])
            assert [step["action"] for step in row["steps"]] == [step["action"].tolist() for step in given["steps"]]


@pytest.mark.parametrize(
    ("options", "expected"),
    [({"columns": ["id"]}, {"train": [0, 1, 2, 3, 4], "test": [5, 6]}), ({"split": "test"}, {"test": [5, 6]})],
)
def test_the_splits_of_a_tfds_folder_never_mix(options, expected):
    tfr.convert(tfds_sample.FOLDER, "hub/", to="huggingface", **options)
    assert {split: list(rows["id"]) for split, rows in load().items()} == expected


def test_new_splits_replace_the_old():
    source = write_records(Path("a.tfrecord"), [{"n": n} for n in range(100)])
    tfr.convert(source, "hub", to="huggingface", splits={"train": 0.5, "old": 0.5})
    options = {"to": "huggingface", "splits": {"train": 0.8, "hold-out": 0.2}, "max_rows_per_file": 50}
    with pytest.raises(FileExistsError):
        tfr.convert(source, "hub", **options)
    tfr.convert(source, "hub", overwrite=True, **options)
    loaded = load()
    assert {split: rows.column_names for split, rows in loaded.items()} == {"train": ["n"], "hold_out": ["n"]}
    assert sorted([*loaded["train"]["n"], *loaded["hold_out"]["n"]]) == list(range(100))


def test_all_splits_have_the_same_features():
    loaded = exported(pa.table({"image": [picture(1), None]}), splits={"a": 0.5, "b": 0.5})
    schemas = [pq.read_schema(f"hub/data/{split}-00000-of-00001.parquet") for split in loaded]
    assert schemas == [schemas[0]] * 2


@pytest.mark.parametrize("options", [{"splits": {"a": 0.5, "b": 0.5}}, {"shards": 2}, {"filter": "n > 1"}])
def test_an_empty_file_is_refused(options):
    with pytest.raises(tfr.SchemaError, match="has no rows"):
        exported(pa.table({"n": [1]}), **options)


def test_a_column_or_a_file_name_gives_the_splits():
    loaded = exported(pa.table({"n": [1, 2, 3], "fold": ["a", "all", "a"]}), partition_by="fold")
    assert {split: rows.to_dict() for split, rows in loaded.items()} == {"a": {"n": [1, 3]}, "all_": {"n": [2]}}
    for split in ("train", "test"):
        tfr.convert("table.arrow", f"named/{split}.parquet", to="huggingface")
    assert list(load("named")) == ["train", "test"]


@pytest.mark.parametrize(("folds", "message"), [(["a b", "A-b"], "same file names"), (["a", None], "no value")])
def test_splits_need_names_of_their_own(folds, message):
    with pytest.raises(tfr.SchemaError, match=message):
        exported(pa.table({"n": [1, 2], "fold": folds}), partition_by="fold")


def test_images_and_audio_are_recognised():
    soundfile.write(sound := io.BytesIO(), np.arange(9, dtype=np.int16), 8000, format="FLAC")
    columns = {
        "image": [None, picture(7)],
        "steps": [[], [{"view": picture(8)}, {"view": None}]],
        "sound": [sound.getvalue(), None],
        "mixed": [picture(1), b"\xff"],
    }
    rows = exported(pa.table(columns))["train"]
    assert rows.features == {
        "image": datasets.Image(),
        "steps": datasets.List({"view": datasets.Image()}),
        "sound": datasets.Audio(),
        "mixed": datasets.Value("binary"),
    }
    rows = rows.cast_column("sound", datasets.Audio(decode=False))
    assert (rows[0]["image"], rows[0]["sound"]["bytes"]) == (None, sound.getvalue())
    assert [rows[1]["image"].getpixel((0, 0)), rows[1]["steps"][0]["view"].getpixel((0, 0))] == [7, 8]


@pytest.mark.parametrize(
    ("clip", "kind", "dtype"),
    [
        ([-32768, 0, 32767], pa.int64(), "int16"),
        ([1, 1 << 20], pa.int64(), "int32"),
        ([0.25, -1.5], pa.float32(), "float32"),
        ([[1, 2], [3, 4], [5, 6]], pa.list_(pa.int64(), 2), "int16"),
    ],
)
def test_samples_of_sound_become_wav_files(clip, kind, dtype):
    schema = pa.schema([pa.field("speech", pa.list_(kind), metadata={"sample_rate": "16000"})])
    rows = exported(pa.table({"speech": [clip, None]}, schema))["train"]
    assert rows.features["speech"] == datasets.Audio(sampling_rate=16000)
    first, second = rows.cast_column("speech", datasets.Audio(decode=False))["speech"]
    samples, rate = soundfile.read(io.BytesIO(first["bytes"]), dtype=dtype)
    assert (samples.tolist(), rate, second) == (clip, 16000, None)


def test_types_that_datasets_lacks_keep_their_values():
    tensors = pa.array([[1, 2, 3, 4], None, [5, 6, 7, 8]], pa.list_(pa.int8(), 4))
    columns = {
        "map": pa.array([[("a", 1)], None, []], pa.map_(pa.string(), pa.int8())),
        "tensor": pa.ExtensionArray.from_storage(pa.fixed_shape_tensor(pa.int8(), [2, 2]), tensors),
        "pair": pa.array([[1, 2], None, [3, 4]], pa.list_(pa.int8(), 2)),
        "kind": pa.array(["x", None, "y"]).dictionary_encode(),
        "view": pa.array([["x"], None, []], pa.large_list(pa.string_view())),
        "price": pa.array([decimal.Decimal("1.5"), None, None], pa.decimal32(3, 1)),
        "nothing": pa.nulls(3),
    }
    assert exported(pa.table(columns), max_rows_per_file=2)["train"].to_dict() == {
        **pa.table(columns).to_pydict(),
        "map": [[{"key": "a", "value": 1}], None, []],
        "tensor": [[[1, 2], [3, 4]], None, [[5, 6], [7, 8]]],
    }


def test_a_label_without_a_name_is_refused():
    schema = pa.schema([pa.field("label", pa.int64(), metadata={"class_names": '["a"]'})])
    with pytest.raises(tfr.SchemaError, match="'label' has the label 1"):
        exported(pa.table({"label": [0, 1]}, schema))


def test_parquet_from_hugging_face_keeps_its_features(photos):
    photos.to_parquet("photos.parquet")
    tfr.convert("photos.parquet", "hub", to="huggingface", filter="n < 3")
    assert load()["train"].features == photos.features


def test_a_folder_of_pictures_is_packed(photos):
    tfr.pack("*.jpg", "hub", to="huggingface")
    assert load()["train"][39]["data"].getpixel((0, 0)) == 39
    assert pq.read_table("hub/data")["path"][39].as_py() == "39.jpg"
