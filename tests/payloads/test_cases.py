"""The edge cases in tests/cases, whole and in tiny pieces."""

import hashlib
import json

import pytest

import tfr_arrow as tfr
from tests.support import CASES, comparable

ALL = json.loads((CASES / "cases.json").read_text(encoding="utf-8"))
FAULTS = {"truncated": tfr.TruncatedFileError, "corrupt": tfr.CorruptRecordError, "decode": tfr.DecodeError}


@pytest.fixture(params=[None, 1, 7, 100], autouse=True)
def in_pieces(request, chunk_bytes):
    if request.param:
        chunk_bytes(request.param)


def cases(condition):
    return pytest.mark.parametrize("case", [pytest.param(case, id=case["file"]) for case in ALL if condition(case)])


def options(case):
    named = case["compression"] if case["compression"] in ("snappy", "deflate") else "auto"
    return {"payload": case["payload"], "compression": named}


def digest(payloads):
    return hashlib.sha256(b"".join(payloads)).hexdigest()


def values(feature):
    if feature is None:
        return None
    [(kind, items)] = feature.items()
    return [{"bytes": bytes.fromhex, "float": float, "int64": int}[kind](item) for item in items]


@cases(lambda case: case["outcome"] == "ok")
def test_valid_framing_gives_the_payloads(case):
    for compression in {options(case)["compression"], case["compression"].upper()}:
        table = tfr.read_table(CASES / case["file"], payload="raw", compression=compression)
        payloads = table["record"].to_pylist()
        assert (len(payloads), digest(payloads)) == (case["good_records"], case["payload_sha256"])
        assert table["offset"].to_pylist() == [sum(len(p) + 16 for p in payloads[:n]) for n in range(len(payloads))]


@cases(lambda case: case["outcome"] == "ok" and "rows" in case)
def test_valid_examples_give_the_rows(case):
    table = tfr.read_table(CASES / case["file"], scalars=False, **options(case))
    table.validate(full=True)
    expected = []
    for row in case["rows"]:
        context, lists = (row, {}) if case["payload"] == "example" else (row["context"], row["feature_lists"])
        expected.append({name: values(feature) for name, feature in context.items()})
        expected[-1] |= {name: [values(step) for step in steps] for name, steps in lists.items()}
    names = sorted({name for row in expected for name in row})
    assert table.column_names == names
    assert comparable(table.to_pylist()) == comparable([{name: row.get(name) for name in names} for row in expected])


@cases(lambda case: case["outcome"] == "error")
def test_damage_is_an_error_that_names_its_place(case):
    path = CASES / case["file"]
    with pytest.raises(tfr.TFRecordError) as caught:
        tfr.read_table(path, **options(case))
    assert type(caught.value) is FAULTS[case["fault"]]
    assert caught.value.path == str(path)
    assert caught.value.record <= case["good_records"]
    if case["compression"] == "none":
        assert caught.value.record == case["good_records"]
        assert len(tfr.read_table(path, n_rows=case["good_records"], **options(case))) == case["good_records"]


@cases(lambda case: case.get("fault") == "truncated" or case["file"].startswith("plain_bad"))
def test_a_stream_gives_the_good_records_before_its_error(case):
    payloads = []
    with pytest.raises(FAULTS[case["fault"]]):
        for batch in tfr.read_batches(CASES / case["file"], payload="raw"):
            payloads += batch["record"].to_pylist()
    assert digest(payloads) == case["payload_sha256"]
