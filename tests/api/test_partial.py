"""`partial=True` reads the shards that are there, and the error without it names the option."""

import json
import pickle
import shutil

import pyarrow.parquet as pq
import pytest

import tfr_arrow as tfr
from tests import tfds_sample
from tests.formats.mindrecord.test_reading import write_set
from tests.payloads.test_tfds import expected, named, prepared, tensor
from tests.support import run_command, write_records


@pytest.fixture
def tfds_folder(tmp_path):
    """Its first shard of two for training is missing, and so is the only one for testing."""
    folder = shutil.copytree(tfds_sample.FOLDER, tmp_path / "sample")
    for name in ("sample-train.tfrecord-00000", "sample-test.tfrecord-00000"):
        (folder / name).unlink()
    return folder


@pytest.fixture(params=["folder", "name@N", "manifest", "tfds"])
def source(request, tmp_path):
    """The rows that are there have the ids 3 and 4."""
    if request.param == "tfds":
        return request.getfixturevalue("tfds_folder")
    for number in (3, 4):
        write_records(tmp_path / f"data/t-0000{number}-of-00006", [{"id": number}])
    (tmp_path / "all.list_tfrecord").write_text("\n".join(["6", *(f"data/t-0000{n}-of-00006" for n in range(6))]))
    return tmp_path / {"folder": "data", "name@N": "data/t@6", "manifest": "all.list_tfrecord"}[request.param]


def test_the_error_names_the_option(source):
    with pytest.raises((tfr.TFRecordError, FileNotFoundError), match=r"partial=True \(--partial\)"):
        tfr.read_table(source)
    assert not tfr.verify(source) and tfr.verify(source, partial=True).records == 2


def test_every_reader(source, tmp_path, monkeypatch):
    monkeypatch.setenv("TFR_ARROW_CACHE", str(tmp_path / "cache"))
    table = tfr.read_table(source, partial=True)
    assert table["id"].to_pylist() == [3, 4] and tfr.count(source, partial=True) == 2
    assert tfr.read_batches(source, partial=True).read_all() == table
    assert tfr.scan_tfrecord(source, partial=True).collect()["id"].to_list() == [3, 4]
    assert pickle.loads(pickle.dumps(tfr.dataset(source, partial=True))).to_table() == table
    assert tfr.random_access(source, partial=True)[1]["id"] == 4
    assert next(iter(tfr.training_batches(source, 2, columns=["id"], partial=True)))["id"].tolist() == [3, 4]
    written = tfr.convert(source, f"{tmp_path}/out/", to="parquet", resume=True, partial=True)
    assert pq.read_table(written.files)["id"].to_pylist() == [3, 4]
    assert tfr.write_catalog(source, partial=True).rows == 2
    assert tfr.read_table(source, partial=True) == table


def test_the_command(tfds_folder):
    assert "--partial" in run_command("count", tfds_folder, check=False).stderr
    assert run_command("count", tfds_folder, "--partial").stdout.strip() == "2"


def test_a_tfds_folder_keeps_its_nesting_and_its_checks(tfds_folder):
    assert tfr.read_table(tfds_folder, split="train", partial=True).to_pylist() == [expected(3), expected(4)]
    with pytest.raises(FileNotFoundError, match=r"none of the shards .*sample-test"):
        tfr.read_table(tfds_folder, split="test", partial=True)
    with pytest.raises(ValueError, match="rewrite needs all of a TFDS split's shards"):
        tfr.rewrite(tfds_folder, f"{tfds_folder}2/", drop=["id"], partial=True)
    (tfds_folder / "sample-train.tfrecord-00001").write_bytes(b"")
    with pytest.raises(tfr.CorruptRecordError, match="it counts 2 records, but its files hold 0"):
        tfr.read_table(tfds_folder, partial=True)


def test_a_late_shard_of_an_old_tfds_folder_is_found(tmp_path):
    folder = prepared(tmp_path, named(id=tensor("int8")), [{"id": 1}])
    (folder / "set-train.tfrecord-00000-of-00001").rename(folder / "set-train.tfrecord-00900-of-01024")
    info = {"name": "set", "splits": [{"name": "train", "numShards": "1024"}]}
    (folder / "dataset_info.json").write_text(json.dumps(info))
    assert tfr.read_table(folder, partial=True).to_pylist() == [{"id": 1, "split": "train"}]


def test_a_mindrecord_set(tmp_path):
    write_set(tmp_path, ["s0", "s1", "s2"])
    (tmp_path / "s1").unlink()
    for source in (tmp_path, tmp_path / "s2"):
        with pytest.raises(tfr.TFRecordError, match="partial=True"):
            tfr.read_table(source)
        assert tfr.read_table(source, partial=True) == tfr.read_table([tmp_path / "s0", tmp_path / "s2"])
