"""Every reader, engine and command works on MindRecord."""

import json

import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import tfr_arrow as tfr
from tests.mindrecord_support import SMALL, header_of, index_rows, mixed_table, patch
from tests.s3_server import serving_s3
from tests.support import parse, run_command, unframe, write_records

TABLE = mixed_table(400)
STATISTICS = [{"desc": "labels", "statistics": {"level": [{"key": "a", "count": 2}]}}]


@pytest.fixture
def path(tmp_path):
    tfr.write_mindrecord(TABLE, tmp_path / "set" / "x", shards=2, description="mine", statistics=STATISTICS, **SMALL)
    return tmp_path / "set" / "x1"


def test_the_engines(path):
    wanted = TABLE.filter(pc.field("label") == 3).select(["ids", "name"])
    assert (
        tfr.scan_mindrecord(path)
        .filter(pl.col("label") == 3)
        .select("ids", "name")
        .collect()
        .equals(pl.from_arrow(wanted))
    )
    dataset = tfr.dataset(path)
    assert dataset.to_table(columns=["ids", "name"], filter=pc.field("label") == 3) == wanted
    assert pa.concat_tables(fragment.to_table() for fragment in dataset.get_fragments()) == TABLE
    duckdb = pytest.importorskip("duckdb", reason="duckdb is not installed")
    assert duckdb.from_arrow(dataset).aggregate("sum(label)").fetchall() == [(pc.sum(TABLE["label"]).as_py(),)]


@pytest.mark.parametrize("options", [{}, {"on_error": "skip"}])
def test_workers_share_the_rows(path, options):
    parts = [tfr.read_batches(path, shard=(index, 3), **options).read_all() for index in range(3)]
    assert pa.concat_tables(parts) == TABLE
    assert {len(part) for part in parts} == {133, 134}


def test_training_batches(path):
    first = next(iter(tfr.training_batches(path, 8, columns=["grid", "label"])))
    assert first["grid"].shape == (8, 2, 3)
    assert first["label"].tolist() == TABLE["label"][:8].to_pylist()


def test_to_parquet_and_back(path, tmp_path):
    tfr.convert(path, tmp_path / "x.parquet")
    assert pq.read_table(tmp_path / "x.parquet").to_pylist() == TABLE.to_pylist()
    tfr.convert(tmp_path / "x.parquet", tmp_path / "y.mindrecord", **SMALL)
    assert tfr.read_table(tmp_path / "y.mindrecord").to_pylist() == TABLE.to_pylist()


def test_to_tfrecord_and_back(path, tmp_path):
    tfr.convert(path, tmp_path / "x.tfrecord")
    tfr.convert(tmp_path / "x.tfrecord", tmp_path / "y.mindrecord", **SMALL)
    assert tfr.read_table(tmp_path / "y.mindrecord") == TABLE


def test_a_bucket(tmp_path):
    with serving_s3() as new_bucket:
        bucket = new_bucket()
        tfr.write_mindrecord(TABLE[:300], bucket.uri("x"), shards=2, **SMALL)
        tfr.write_mindrecord(TABLE[300:], bucket.uri("x"), append=True)
        assert tfr.read_table(bucket.uri("x0")) == TABLE
        assert sum(tfr.mindrecord.categories(bucket.uri(), "label").values()) == 400
        assert bucket.objects() == ["x0", "x0.db", "x1", "x1.db"]
        (tmp_path / "x1.db").write_bytes(bucket.get("x1.db"))
    assert len(index_rows(tmp_path / "x1")) == 250


def test_one_command_each_way(tmp_path):
    rows = [{"image/encoded": b"\xff", "ids": [1, 2], "price": 1.5}, {"image/encoded": b"\0", "ids": [3]}]
    source, dest = write_records(tmp_path / "in.tfrecord", rows), tmp_path / "x.mindrecord"
    refused = run_command("convert", source, dest, check=False)
    assert refused.returncode and "--fill-null" in refused.stderr
    run_command("convert", source, dest, "--fill-null", "price=0", "--index-fields", "price", "--page-size", 32768)
    assert ([row[-1] for row in index_rows(dest)], header_of(dest)["page_size"]) == ([1.5, 0.0], 32768)
    run_command("convert", dest, tmp_path / "back.tfrecord")
    assert [parse(payload)[0] for payload in unframe((tmp_path / "back.tfrecord").read_bytes())] == [
        {"image/encoded": [b"\xff"], "ids": [1, 2], "price": [1.5]},
        {"image/encoded": [b"\0"], "ids": [3], "price": [0.0]},
    ]


def test_inspect_shows_the_header(path):
    shown = run_command("inspect", path).stdout
    assert all(text in shown for text in ("mine", "labels", "grid, ids, image, pairs", "x0", "x1"))
    assert "tfr_arrow:" not in shown


def test_get_counts_through_the_set(path):
    assert json.loads(run_command("get", path, "--row", 333, "--column", "weight").stdout) == 333.1


def test_only_lost_and_misnamed_indexes_are_rebuilt(path):
    expected = index_rows(path)
    assert tfr.write_index(path).files == []
    for suffix in ("", ".db"):
        path.with_name(f"x1{suffix}").rename(path.with_name(f"y1{suffix}"))
    assert tfr.write_index([path.with_name("y1")]).files == [str(path.with_name("y1.db"))]
    assert index_rows(path.with_name("y1")) == expected


def test_verify_finds_a_bad_length(path):
    assert run_command("verify", path).returncode == 0
    patch(path, SMALL["header_size"], b"\xff" * 8)
    done = run_command("verify", path, check=False)
    assert done.returncode and "runs past the end" in " ".join((done.stdout + done.stderr).split())
