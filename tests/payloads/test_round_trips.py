"""Raw records and pandas lists come back as they were."""

import gzip
import math

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import tfr_arrow as tfr
from tests.support import comparable, parse, run_command, unframe, write_records

RECORDS = [b"\x2a\x07scene-%d" % number for number in range(9)]
UNKNOWN = pa.table({"record": RECORDS, "offset": range(9)})
NAN = math.nan


def payloads(result):
    return [payload for path in result.files for payload in unframe(pa.input_stream(path).read())]


def record_features(result):
    return [parse(payload)[0]["record"][0] for payload in payloads(result)]


@pytest.fixture(autouse=True)
def scenes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_records(tmp_path / "scenes", RECORDS, gzip.compress)


@pytest.mark.parametrize("to", ["parquet", "ipc"])
@pytest.mark.parametrize(
    "options",
    [{}, {"shards": 2}, {"shuffle": 1}, {"columns": ["record"]}, {"resume": True}, {"filter": pc.field("offset") >= 0}],
    ids=str,
)
def test_raw_records_are_the_same_bytes_again(to, options):
    tfr.convert("scenes", "table/", to=to, **options)
    options = {} if "filter" in options else options
    back = payloads(tfr.convert("table", "back/", to="tfrecord", **options))
    assert (sorted(back) if "shuffle" in options else back) == RECORDS


def test_raw_records_by_other_ways():
    tfr.convert("scenes", "a.parquet")
    assert payloads(tfr.convert("a.parquet", "a.tfrecord", filter=pc.field("offset") > 0)) == RECORDS[1:]
    assert payloads(tfr.convert("scenes", "b.tfrecord", columns=["record"])) == RECORDS
    assert payloads(tfr.write_tfrecord(tfr.read_table("scenes").slice(2), "c")) == RECORDS[2:]
    assert payloads(tfr.write_tfrecord(pq.read_table("a.parquet"), "d")) == RECORDS
    tfr.convert("scenes", "e.mindrecord")
    assert payloads(tfr.convert("e.mindrecord", "e.tfrecord")) == RECORDS


def test_raw_records_have_no_place_for_a_folders_value(tmp_path):
    write_records(tmp_path / "days" / "day=1" / "part", RECORDS)
    tfr.convert("days", "a.parquet")
    with pytest.raises(tfr.SchemaError, match=r"no place for the column 'day'.*partition_by.*payload='example'"):
        tfr.convert("a.parquet", "back.tfrecord")
    assert payloads(tfr.convert("a.parquet", "back.tfrecord", partition_by="day")) == RECORDS


def test_records_of_unknown_origin_need_a_choice():
    pq.write_table(UNKNOWN, "unknown.parquet")
    tfr.convert("scenes", "known.parquet")
    for write, source in [
        (tfr.write_tfrecord, UNKNOWN),
        (tfr.write_tfrecord, tfr.scan_tfrecord("scenes").select("record")),
        (tfr.convert, "unknown.parquet"),
        (tfr.convert, ["known.parquet", "unknown.parquet"]),
    ]:
        with pytest.raises(tfr.SchemaError, match=r"payload='raw'.*payload='example'"):
            write(source, "out.tfrecord", overwrite=True)
        assert payloads(write(source, "out.tfrecord", payload="raw", overwrite=True))[:9] == RECORDS
        assert record_features(write(source, "out.tfrecord", payload="example", overwrite=True))[:9] == RECORDS


def test_the_command_offers_both_choices():
    pq.write_table(UNKNOWN, "in.parquet")
    refused = run_command("convert", "in.parquet", "out.tfrecord", check=False)
    assert refused.returncode and "--payload raw" in refused.stderr and "--payload example" in refused.stderr
    for choice in ("raw", "example"):
        run_command("convert", "in.parquet", f"{choice}.tfrecord", "--payload", choice)
        assert tfr.read_table(f"{choice}.tfrecord")["record"].to_pylist() == RECORDS
    assert tfr.read_table("example.tfrecord") == UNKNOWN != tfr.read_table("raw.tfrecord")


def test_a_feature_called_record_stays_a_feature():
    tfr.write_tfrecord(tfr.read_table("scenes"), "examples", payload="example")
    assert record_features(tfr.convert("examples", "a.tfrecord", columns=["record"])) == RECORDS
    assert record_features(tfr.write_tfrecord(UNKNOWN.rename_columns(["record", "label"]), "b")) == RECORDS
    pq.write_table(UNKNOWN, "in.parquet")
    assert pq.read_table(tfr.convert("in.parquet", "out.parquet", shards=2).files) == UNKNOWN


@pytest.mark.parametrize(
    "cells",
    [
        [[1.0, NAN], [NAN]],
        [[NAN], []],
        [[1, NAN], [2]],
        [[[1.0, NAN], []], [[NAN]]],
        [[{"x": NAN}], [{"x": 1.0}]],
        [{"name": "a", "xs": [NAN]}, {"name": "b", "xs": [1.0]}],
    ],
    ids=str,
)
def test_nan_in_a_pandas_list_is_a_value(cells):
    tfr.write_tfrecord(pd.DataFrame({"e": [*cells, NAN, None, pd.NA], "outside": NAN}, index=list("abcde")), "out")
    table = tfr.read_table("out")
    assert comparable(table["e"].to_pylist()) == comparable([*cells, None, None, None])
    assert table["outside"].null_count == 5


def test_nan_in_numpy_cells_keeps_their_type_in_both_formats():
    frame = pd.DataFrame({"e": [np.array([1, NAN], "f"), np.array([NAN], "f")]})
    for write, path in [(tfr.write_tfrecord, "a.tfrecord"), (tfr.write_mindrecord, "a.mindrecord")]:
        write(frame, path)
        column = tfr.read_table(path)["e"]
        assert (column.type, repr(column.to_pylist())) == (pa.list_(pa.float32()), "[[1.0, nan], [nan]]")


@pytest.mark.parametrize("cell", [[NAN, None], ["text", NAN], [1.0, pd.NA]], ids=str)
def test_a_null_in_a_pandas_list_is_still_refused(cell):
    with pytest.raises(
        tfr.SchemaError, match=r"'e' (cannot be stored: it has a null inside a list|holds both string and)"
    ):
        tfr.write_tfrecord(pd.DataFrame({"e": [cell]}), "out")
