"""Columns that come from a source's folders outlive a conversion to TFRecord."""

import pytest
from google.protobuf.api_pb2 import Api

import tfr_arrow as tfr
from tests.support import unframe, write_records

VERSION = b"\x1a\x0dbrain.Event:2"
LOSS = bytes.fromhex("09000000000000f03f 1003 2a0d 0a0b 0a046c6f7373 150000003f")


def test_logs_keep_their_runs(tmp_path):
    for run in "ab":
        write_records(tmp_path / "logs" / run / "events.out.tfevents.1", [VERSION, LOSS])
    result = tfr.convert(tmp_path / "logs", tmp_path / "out.tfrecord")
    assert result.rows == 2
    assert tfr.read_table(result.files, columns=["run", "value"]).to_pydict() == {"run": ["a", "b"], "value": [0.5] * 2}
    tfr.convert(tmp_path / "logs", tmp_path / "raw.tfrecord", payload="raw")
    assert unframe((tmp_path / "raw.tfrecord").read_bytes()) == [VERSION, LOSS] * 2


@pytest.mark.parametrize("payload", [Api, "auto"])
def test_a_folder_column_of_other_protobufs_is_not_dropped(tmp_path, payload):
    for day in (1, 2):
        write_records(tmp_path / "in" / f"day={day}" / "part", [Api(name="shop").SerializeToString()])
    with pytest.raises(tfr.SchemaError, match="'day' is in the folders' names only"):
        tfr.convert(tmp_path / "in", tmp_path / "out.tfrecord", payload=payload)
    tfr.convert(tmp_path / "in", f"{tmp_path}/out/", to="tfrecord", payload=payload, partition_by="day")
    assert tfr.read_table(tmp_path / "out")["day"].to_pylist() == [1, 2]
    assert tfr.convert(tmp_path / "in", tmp_path / "raw.tfrecord", payload="raw").rows == 2
