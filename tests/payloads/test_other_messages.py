"""Records that are not Examples, in a source of Examples."""

import pytest

import tfr_arrow as tfr
from tests.support import example, write_records

OTHER_MESSAGES = [b"\x2a\x05other\x18\x07", b"\x0a\x00\x18\x07", b"\x0a\x02\x10\x01", b"\x0a\x04\x0a\x02\x18\x01"]


@pytest.mark.parametrize("columns", [None, ["a"]])
@pytest.mark.parametrize("other", OTHER_MESSAGES)
def test_unknown_fields_and_no_feature_are_no_row_of_nulls(tmp_path, other, columns):
    write_records(tmp_path / "a.tfrecord", [{"a": 1}])
    write_records(tmp_path / "b.tfrecord", [other])
    with pytest.raises(tfr.DecodeError, match=r"b\.tfrecord, record 0.*other message"):
        tfr.read_table(tmp_path, columns=columns)
    losses = []
    assert tfr.read_table(tmp_path, columns=columns, on_error="skip", on_problem=losses.append).num_rows == 1
    assert len(losses) == 1
    assert tfr.read_table(tmp_path, columns=columns, payload="example")["a"].to_pylist() == [1, None]


def test_empty_examples_and_unknown_fields_beside_features_are_rows(tmp_path):
    path = write_records(tmp_path / "a", [{"a": 1}, b"", b"\x0a\x00", b"\x18\x07" + example({"b": 2})])
    assert tfr.read_table(path, columns=["a"])["a"].to_pylist() == [1, None, None, None]


@pytest.mark.parametrize("bad", [b"\x0a\x7fxx", b"\x2a\x05other", b"\xff" * 200_000], ids=["cut", "other", "long"])
@pytest.mark.parametrize("good", [1, 50])
def test_one_bad_first_record_does_not_make_a_file_raw(tmp_path, bad, good):
    path = write_records(tmp_path / "a", [bad, *({"i": i} for i in range(good))])
    with pytest.raises(tfr.DecodeError, match="record 0"):
        tfr.read_table(path)
    losses = []
    assert tfr.read_table(path, on_error="skip", on_problem=losses.append).to_pydict() == {"i": list(range(good))}
    assert len(losses) == 1


def test_a_stray_file_that_sorts_first_does_not_make_a_folder_raw(tmp_path):
    write_records(tmp_path / "a.tfrecord", [OTHER_MESSAGES[0]] * 100)
    write_records(tmp_path / "b.tfrecord", [{"a": 1}])
    with pytest.raises(tfr.DecodeError, match=r"a\.tfrecord, record 0"):
        tfr.read_table(tmp_path)


def test_other_messages_are_raw_though_one_passes_for_an_example(tmp_path):
    payloads = [OTHER_MESSAGES[0], example({"a": 1}), *[OTHER_MESSAGES[0]] * 5]
    assert tfr.read_table(write_records(tmp_path / "a", payloads))["record"].to_pylist() == payloads
