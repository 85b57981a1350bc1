"""TFRecord files that other programs wrote, against what TensorFlow read from them."""

import hashlib
import json
import struct

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tfr_arrow as tfr
from tests.support import CORPUS, needs_corpus, run_command

pytestmark = needs_corpus
EXPECTED = json.loads((CORPUS / "expected.json").read_text(encoding="utf-8")) if CORPUS.is_dir() else []


def files(*payloads):
    entries = [entry for entry in EXPECTED if entry["payload"] in payloads and not entry["truncated"]]
    return pytest.mark.parametrize("entry", entries or [None], ids=lambda entry: entry and entry["path"])


def digest(values):
    def packed(value):
        value = value.encode() if isinstance(value, str) else value
        if isinstance(value, bytes):
            return struct.pack("<q", len(value)) + value
        return struct.pack("<f" if isinstance(value, float) else "<q", value)

    return hashlib.sha256(b"".join(map(packed, values))).hexdigest()


def lengths(lists):
    return [-1 if items is None else len(items) for items in lists]


def flat(lists):
    return [item for items in lists for item in items or ()]


@files("example", "sequence_example", "event", "other")
def test_records_are_intact(entry):
    records = tfr.read_table(CORPUS / entry["path"], payload="raw")["record"].to_pylist()
    assert len(records) == tfr.count(CORPUS / entry["path"], payload="raw") == entry["records"]
    assert hashlib.sha256(b"".join(records)).hexdigest() == entry["payload_sha256"]


@files("other")
def test_other_messages_come_back_raw(entry):
    assert tfr.read_table(CORPUS / entry["path"]).column_names == ["record", "offset"]


@files("example", "sequence_example")
def test_features_match_tensorflow(entry):
    path = CORPUS / entry["path"]
    table, wire = tfr.read_table(path), tfr.read_table(path, scalars=False)
    table.validate(full=True)
    assert table.schema == tfr.infer_schema(path) == tfr.read_batches(path).schema
    assert table.column_names == sorted([*entry["features"], *entry.get("feature_lists", {})])
    for name, feature in entry["features"].items():
        values = table[name].to_pylist()
        values = flat(values) if pa.types.is_list(table[name].type) else [item for item in values if item is not None]
        assert digest(values) == digest(flat(wire[name].to_pylist())) == feature["sha256"], name
        assert digest(lengths(wire[name].to_pylist())) == feature["lengths_sha256"], name
    for name, feature in entry.get("feature_lists", {}).items():
        rows = table[name].to_pylist()
        assert digest(lengths(rows)) == feature["steps_sha256"], name
        assert digest(lengths(flat(rows))) == feature["lengths_sha256"], name
        assert digest(flat(flat(rows))) == feature["sha256"], name


def test_a_git_lfs_pointer_is_named():
    with pytest.raises(tfr.CorruptRecordError, match="record 0, byte 0: this is a Git LFS pointer"):
        tfr.read_table(CORPUS / "DALI_extra/small_coco.tfrecord")


def test_the_command_converts_a_real_file(tmp_path):
    source = CORPUS / "tfx/transformed_examples-00000-of-00001.gz"
    assert "5,091 rows" in run_command("convert", source, tmp_path / "out.parquet").stdout
    assert pq.read_table(tmp_path / "out.parquet") == tfr.read_table(source)
