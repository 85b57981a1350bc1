"""The dataset over sources other than Examples: event logs, where a record is not one row, and MindRecord."""

import pickle
import struct

import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pytest
from pyarrow.compute import field

import tfr_arrow as tfr
from tests.querying import assert_same
from tests.support import write_records


def nested(number, body):
    return bytes([8 * number + 2, len(body)]) + body


def write_events(folder):
    """Step n has n % 3 values."""
    for run in ("a", "b"):
        events = [b"\x09" + struct.pack("<d", 1) + nested(3, b"brain.Event:2")]
        for step in range(60):
            values = [nested(1, b"t%d" % tag) + b"\x15" + struct.pack("<f", step) for tag in range(step % 3)]
            summary = nested(5, b"".join(nested(1, value) for value in values))
            events.append(b"\x09" + struct.pack("<d", 1) + bytes([16, step]) + summary)
        write_records(folder / run / "events.out.tfevents.1.host", events)
    return [step for step in range(60) for _ in range(step % 3)] * 2


def write_shards(folder, shards=3):
    tfr.write_mindrecord(
        pa.table({"step": range(120), "blob": [b"\xff" * 9] * 120}), folder / "a.mindrecord", shards=shards
    )
    return list(range(120))


@pytest.mark.parametrize("write", [write_events, write_shards])
def test_every_way_of_reading_agrees(tmp_path, write):
    steps = write(tmp_path)
    size = max(path.stat().st_size for path in tmp_path.rglob("*") if path.is_file()) // 4
    data = tfr.dataset(tmp_path, fragment_bytes=size, row_index_name="row")
    table = data.to_table()
    assert table["step"].to_pylist() == steps and table["row"].to_pylist() == list(range(data.count_rows()))
    fragments = pickle.loads(pickle.dumps(list(data.get_fragments())))
    assert len(fragments) > 4
    assert_same(pa.concat_tables(fragment.to_table() for fragment in fragments), table)
    assert_same(ds.Scanner.from_dataset(data).to_table(), table)
    assert_same(data.take([119, 0, 61, 61]), table.take([119, 0, 61, 61]))
    assert_same(data.head(4), table.slice(0, 4))
    assert_same(data.to_table(filter=field("step") > 55), table.filter(field("step") > 55))
    assert data.count_rows(field("step") > 55) == sum(step > 55 for step in steps)


def test_a_log_folder_is_pruned_by_run(tmp_path):
    write_events(tmp_path)
    assert [fragment.count_rows() for fragment in tfr.dataset(tmp_path).get_fragments(field("run") == "b")] == [60]


def test_scan_mindrecord_filters_and_projects(tmp_path):
    write_shards(tmp_path)
    lf = tfr.scan_mindrecord(tmp_path).filter(pl.col("step") % 50 == 0)
    assert lf.collect().rows() == [(step, b"\xff" * 9) for step in (0, 50, 100)]


def test_a_mindrecord_fragment_holds_only_its_own_shard(tmp_path):
    sizes = []
    for name, shards in (("few", 2), ("lot", 40)):
        write_shards(tmp_path / name, shards)
        sizes.append(len(pickle.dumps(next(tfr.dataset(tmp_path / name).get_fragments()))))
    assert sizes[1] < sizes[0] + 40 * len("a.mindrecord00, ") * 2  # Each header lists the names of its whole set.
