"""MindRecord files from MindSpore's own tests, against what MindSpore read from them."""

import hashlib
import json
import struct

import numpy as np
import pytest

import tfr_arrow as tfr
from tests.support import CORPUS, needs_corpus

pytestmark = needs_corpus
EXPECTED = json.loads((CORPUS / "expected.json").read_text(encoding="utf-8")) if CORPUS.is_dir() else []
READABLE = [entry for entry in EXPECTED if entry["payload"] == "mindrecord" and not entry["refused"]]
OLD_SET = CORPUS / "mindspore_test" / "testOldVersion"


def packed(value, kind):
    if kind in ("string", "bytes"):
        value = value.encode() if kind == "string" else value
        return struct.pack("<q", len(value)) + value
    return np.array(value, kind).tobytes()


@pytest.mark.parametrize("entry", READABLE or [None], ids=lambda entry: entry and entry["path"])
def test_fields_match_mindspore(entry):
    table = tfr.read_table([CORPUS / entry["path"]])
    table.validate(full=True)
    assert len(table) == tfr.count([CORPUS / entry["path"]]) == entry["records"]
    assert table.column_names == sorted(entry["schema"])
    for name, expected in entry["fields"].items():
        values, kind = table[name].to_pylist(), entry["schema"][name]["type"]
        assert hashlib.sha256(b"".join(packed(value, kind) for value in values)).hexdigest() == expected["sha256"]
        lengths = np.array([np.size(value) for value in values], np.int64)
        assert hashlib.sha256(lengths.tobytes()).hexdigest() == expected["lengths_sha256"]


def test_one_shard_and_its_folder_both_read_the_set_once():
    shards = [OLD_SET / f"aclImdb.mindrecord{number}" for number in range(4)]
    assert tfr.read_table(shards[2]) == tfr.read_table(OLD_SET) == tfr.read_table(shards)
    assert tfr.count(shards[2]) == 16


def test_the_schema_that_mindspore_refuses_is_refused_by_field():
    with pytest.raises(tfr.SchemaError, match="field 'input_ids' has a type that MindRecord does not define"):
        tfr.read_table(CORPUS / "mindspore_test/testNlpReaderData/aclImdb.mindrecord04")
